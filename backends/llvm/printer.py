"""What kernels for a CPU and for a GPU print alike: arithmetic, loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import DType
from ..printer import Loop, Printer
from ..tiles import Chunk
from . import arithmetic
from .text import Function, Value, constant, element_type, first_lanes


class LlvmPrinter(Printer[Value]):
    function: Function

    def constant(self, number: Any, dtype: DType) -> Value:
        return constant(number, element_type(dtype))

    def resized(self, integer: Value, element: str) -> Value:
        """As an i32 or an i64."""
        opcode = "sext" if element == "i64" else "trunc"
        return integer if integer.element == element else self.function.convert(opcode, integer, element)

    def index(self, size: Size, row: int, chunk: Chunk) -> Value:
        return self.resized(self.variables.vector(size, row, chunk), "i64")

    def clamp(self, integer: Value, last: Value | None, extent: Size) -> Value:
        code = self.function
        if last is None:
            return self.resized(integer, code.index)
        is_short = integer.element == "i32" and sizes.at_most(extent, 1 << 31)  # twice the lanes in each instruction
        integer, last = (self.resized(value, "i32" if is_short else "i64") for value in (integer, last))
        below = code.intrinsic("smin", integer, code.splat(last, integer.width))
        return self.resized(code.intrinsic("smax", below, constant(0, below.element, below.width)), code.index)

    def compute(self, function: str, operands: Sequence[Value], source: DType, result: DType) -> Value:
        return arithmetic.compute(self.function, function, operands, source, result)

    def counter(self, value: Value, bounds: Loop[Value]) -> Value:
        """As a loop's body sees it."""
        return value

    def padded(self, vector: Value, count: int, filler: Value) -> Value:
        return self.function.select(first_lanes(count, vector.width), vector, self.code.splat(filler, vector.width))

    def reduce(self, kind: str, vector: Value, dtype: DType) -> Value:
        return arithmetic.fold(self.function, kind, vector, dtype)

    def loop(self, bounds: Loop[Value], trip: Callable[[Value, Sequence[Value]], Sequence[Value]]) -> list[Value]:
        code = self.function

        def goes_on(counter: Value, carried: Sequence[Value]) -> Value:
            inside = code.binary("icmp slt", counter, bounds.end)
            return code.binary("and", inside, carried[0]) if bounds.exits else inside

        def body(values: list[Value]) -> tuple[Value, list[Value]]:
            counter, *carried = values
            following = trip(self.counter(counter, bounds), carried)
            counter = code.binary("add nsw", counter, bounds.step)
            return goes_on(counter, following), [counter, *following]

        enters = None if bounds.always_enters else goes_on(bounds.start, bounds.initial)
        return code.loop(enters, [bounds.start, *bounds.initial], body)[1:]

    def when(self, low: Value, high: Value, body: Callable[[], object]) -> None:
        def arm() -> list[Value]:
            body()
            return []

        self.function.branch(self.function.binary("icmp slt", low, high), arm)

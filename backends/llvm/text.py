"""LLVM functions as text.

Value numbering and hoisting, with tiles that are already unrolled, are all the optimisation that they get before LLVM's
code generator.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...tensors import dtypes
from ...tensors.dtypes import DType
from ..scopes import Code, IndexOperator

_ELEMENTS = {dtypes.F32: "float", dtypes.F64: "double", dtypes.BOOL: "i1"}


class Value:
    """`element` is LLVM's name for the type of a lane. The depth of a constant or an argument is 0."""

    __slots__ = ("depth", "element", "name", "type", "width")

    def __init__(self, element: str, width: int, name: str, depth: int = 0) -> None:
        self.element, self.width, self.name, self.depth = element, width, name, depth
        self.type = f"<{width} x {element}>" if width else element

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def pointer_type(space: int) -> str:
    return f"ptr addrspace({space})" if space else "ptr"


def element_type(dtype: DType) -> str:
    """In registers. A float that kernels only move, such as float16, is an integer of its size."""
    return _ELEMENTS.get(dtype) or f"i{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype == dtypes.BOOL else element_type(dtype)


def mangled(element: str, width: int) -> str:
    return (f"v{width}" if width else "") + {"float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)


def constant(number: Any, element: str, width: int = 0) -> Value:
    if element in ("float", "double"):
        rounded = float(np.float32(number)) if element == "float" else float(number)
        text = "0x" + struct.pack(">d", rounded).hex().upper()
    else:
        bits = int(element[1:])
        text = str((int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
    return Value(element, width, f"splat ({element} {text})" if width else text)


@lru_cache(maxsize=1 << 10)
def sequence(numbers: tuple[int, ...], element: str = "i32") -> Value:
    return Value(element, len(numbers), "<" + ", ".join(f"{element} {number}" for number in numbers) + ">")


def first_lanes(count: int, width: int) -> Value:
    return sequence(tuple(int(lane < count) for lane in range(width)), "i1")


class Function(Code[Value]):
    def __init__(self, declarations: dict[str, str], index: str = "i64") -> None:
        super().__init__()
        self.declarations, self.index, self._allocas = declarations, index, list[str]()
        self._block = "entry"  # the label of the one that the innermost scope's next line goes to

    def text(self, header: str) -> str:
        lines = [line if line[-1] == ":" else f"  {line}" for line in (*self._allocas, *self.scopes[0].lines)]
        return "\n".join([f"{header} #0 {{", "entry:", *lines, "}"])

    def definition(self, kind: str, name: str, expression: str) -> str:
        return f"{name} = {expression}"

    def start_block(self, label: str) -> None:
        self.do(f"{label}:")
        self._block = label

    def assign(self, element: str, width: int, instruction: str) -> Value:
        """An instruction that must stay where it is."""
        self.do(f"{(name := self.fresh('%v'))} = {instruction}")
        return Value(element, width, name, self.depth)

    def pure(self, element: str, width: int, instruction: str, depth: int, version: int | None = None) -> Value:
        """An instruction that can be hoisted to `depth`, which is the greatest among its operands."""
        return Value(element, width, self.once("%v", "", instruction, depth, version), depth)

    def alloca(self, size: int, alignment: int = 64, space: int = 0) -> Value:
        where = f", addrspace({space})" if space else ""
        self._allocas.append(f"{(name := self.fresh('%v'))} = alloca [{size} x i8], align {alignment}{where}")
        return Value(pointer_type(space), 0, name)

    def advanced(self, pointer: Value, element: str, offset: Value | int) -> Value:
        """By a number of elements. A vector of offsets gives a vector of pointers."""
        start, kind = f"getelementptr {element}, {pointer.element} {pointer.name}", pointer.element
        if isinstance(offset, int):
            return self.pure(kind, 0, f"{start}, i64 {offset}", pointer.depth) if offset else pointer
        return self.pure(kind, offset.width, f"{start}, {offset}", max(pointer.depth, offset.depth))

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(b, a.element, a.width)
        element = "i1" if "cmp" in opcode else a.element
        return self.pure(element, a.width, f"{opcode} {a.type} {a.name}, {b.name}", max(a.depth, b.depth))

    def unary(self, opcode: str, a: Value) -> Value:
        return self.pure(a.element, a.width, f"{opcode} {a}", a.depth)

    def convert(self, opcode: str, a: Value, element: str) -> Value:
        return self.pure(element, a.width, f"{opcode} {a} to {vector_type(element, a.width)}", a.depth)

    def recast(self, a: Value, element: str, width: int) -> Value:
        """The same bits, in other lanes."""
        return self.pure(element, width, f"bitcast {a} to {vector_type(element, width)}", a.depth)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.pure(a.element, a.width, f"select {condition}, {a}, {b}", max(condition.depth, a.depth, b.depth))

    def call_text(self, function: str, result: str, arguments: Sequence[Value]) -> str:
        if function not in self.declarations:
            self.declarations[function] = f"declare {result} @{function}({', '.join(a.type for a in arguments)})"
        return f"call {result} @{function}({', '.join([f'{a.type} {a.name}' for a in arguments])})"

    def call(self, function: str, element: str, width: int, arguments: Sequence[Value]) -> Value:
        """Of a function that has no side effect."""
        text = self.call_text(function, vector_type(element, width), arguments)
        return self.pure(element, width, text, max([a.depth for a in arguments]))

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """One whose result has the type of its first argument."""
        element, width = arguments[0].element, arguments[0].width
        return self.call(f"llvm.{name}.{mangled(element, width)}", element, width, arguments)

    def shuffle(self, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
        if b is None and list(picks) == list(range(a.width)):
            return a
        b = b or Value(a.element, a.width, "poison")
        text = f"shufflevector {a}, {b}, {sequence(tuple(picks))}"
        return self.pure(a.element, len(picks), text, max(a.depth, b.depth))

    def resized(self, a: Value, width: int) -> Value:
        """The first lanes, or all of them with the last repeated."""
        return a if a.width == width else self.shuffle(a, None, [min(lane, a.width - 1) for lane in range(width)])

    def splat(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        if not value.name.startswith("%"):
            return Value(value.element, width, f"splat ({value})")
        kind = vector_type(value.element, width)
        first = self.once("%v", "", f"insertelement {kind} poison, {value.type} {value.name}, i64 0", value.depth)
        text = f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer"
        return self.pure(value.element, width, text, value.depth)

    def lane(self, vector: Value, position: int) -> Value:
        text = f"extractelement {vector}, i64 {position}"
        return self.pure(vector.element, 0, text, vector.depth) if vector.width else vector

    def from_lanes(self, lanes: Sequence[Value], width: int) -> Value:
        vector = Value(lanes[0].element, width, "zeroinitializer")
        for position, value in enumerate(lanes):
            text = f"insertelement {vector}, {value}, i64 {position}"
            vector = self.pure(vector.element, width, text, max(vector.depth, value.depth))
        return vector

    def index_constant(self, numbers: int | tuple[int, ...]) -> Value:
        return Value(self.index, 0, str(numbers)) if isinstance(numbers, int) else sequence(numbers, self.index)

    def index_op(self, operator: IndexOperator, a: Value, b: Value) -> Value:
        if a.width != b.width:
            a, b = self.splat(a, a.width or b.width), self.splat(b, a.width or b.width)
        match operator:
            case "min" | "max":
                return self.intrinsic(f"s{operator}", a, b)
            case "urem":  # which shares its division with the quotient
                return self.binary("sub", a, self.binary("mul", self.binary("udiv", a, b), b))
            case "floordiv":  # for a negative number, floor(a / b) is ~(~a / b)
                sign = self.binary("ashr", a, int(self.index[1:]) - 1)
                return self.binary("xor", self.binary("udiv", self.binary("xor", a, sign), b), sign)
        return self.binary(operator, a, b)

    def pinned(self, index: Value) -> Value:
        """LLVM's loop strength reduction cannot see through `freeze`. Else it may redo a division in an inner loop."""
        return self.unary("freeze", index) if index.name.startswith("%") else index

    def _merge(self, label: str, incoming: Sequence[tuple[str, Sequence[Value]]]) -> list[Value]:
        """Starts a block with a phi for each value that the blocks before it give."""
        self.start_block(label)
        if len(incoming) == 1:
            return [Value(v.element, v.width, v.name, min(v.depth, self.depth)) for v in incoming[0][1]]
        merged = []
        for values in zip(*(values for _, values in incoming)):
            sources = ", ".join([f"[ {value.name}, %{block} ]" for value, (block, _) in zip(values, incoming)])
            merged.append(self.assign(values[0].element, values[0].width, f"phi {values[0].type} {sources}"))
        return merged

    def loop(
        self,
        enters: Value | None,
        initial: Sequence[Value],
        trip: Callable[[list[Value]], tuple[Value, Sequence[Value]]],
    ) -> list[Value]:
        """`trip` gives whether to go on, and the next values. `enters` says whether there is a first trip."""
        head, end, before = self.fresh("loop"), self.fresh("done"), self._block
        with self.scope() as lines:
            self.start_block(head)
            current = [Value(value.element, value.width, self.fresh("%v"), self.depth) for value in initial]
            again, following = trip(current)
            self.do(f"br {again}, label %{head}, label %{end}")
        lines[1:1] = [
            f"{now.name} = phi {now.type} [ {first.name}, %{before} ], [ {later.name}, %{self._block} ]"
            for now, first, later in zip(current, initial, following, strict=True)
        ]
        self.do(f"br {enters}, label %{head}, label %{end}" if enters else f"br label %{head}")
        self.scopes[-1].lines.extend(lines)
        return self._merge(end, [(self._block, following), *([(before, initial)] if enters else [])])

    def branch(self, condition: Value, *arms: Callable[[], Sequence[Value]]) -> list[Value]:
        """With one arm, or with two that give values."""
        labels, end, bodies, incoming = [self.fresh("then"), self.fresh("else")], self.fresh("join"), [], []
        for label, arm in zip(labels, arms):
            with self.scope() as lines:
                self.start_block(label)
                values = arm()
                self.do(f"br label %{end}")
            bodies += lines
            incoming.append((self._block, values))
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1] if arms[1:] else end}")
        self.scopes[-1].lines.extend(bodies)
        return self._merge(end, incoming)

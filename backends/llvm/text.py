"""Writes LLVM functions as text. Pure instructions are made once, and as far out of loops as their operands allow.

That, with register tiles that are already unrolled, is all the optimisation that the IR needs before code generation.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...support import dtypes
from ...support.dtypes import DType

_LOCAL = re.compile(r"%v\d+")


class Value(NamedTuple):
    element: str  # LLVM's name for the type
    width: int  # 0 for a scalar
    name: str

    @property
    def type(self) -> str:
        return vector_type(self.element, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def element_type(dtype: DType) -> str:
    """In registers. Floats that kernels do not compute in are just their bits."""
    return {dtypes.F32: "float", dtypes.F64: "double", dtypes.BOOL: "i1"}.get(dtype) or f"i{8 * dtype.itemsize}"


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


def sequence(numbers: Sequence[int], element: str = "i32") -> Value:
    return Value(element, len(numbers), "<" + ", ".join(f"{element} {number}" for number in numbers) + ">")


@dataclass
class _Scope:
    label: str  # of the block that its lines end in
    lines: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)


class Function:
    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self.scopes, self.allocas = [_Scope("entry")], list[str]()
        self.depths: dict[str, int] = {}
        self._count = 0

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def text(self, header: str) -> str:
        lines = (line if line.endswith(":") else f"  {line}" for line in (*self.allocas, *self.scopes[0].lines))
        return "\n".join([f"{header} #0 {{", "entry:", *lines, "}"])

    def fresh(self, depth: int) -> str:
        self._count += 1
        self.depths[name := f"%v{self._count}"] = depth
        return name

    def label(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def do(self, line: str) -> None:
        self.scopes[-1].lines.append(line)

    def start_block(self, label: str) -> None:
        self.do(f"{label}:")
        self.scopes[-1].label = label

    def assign(self, instruction: str) -> str:
        self.do(f"{(name := self.fresh(self.depth))} = {instruction}")
        return name

    def depth_of(self, text: str) -> int:
        return max([self.depths[name] for name in _LOCAL.findall(text)], default=0)

    def pure(self, instruction: str, at_least: int = 0) -> str:
        depth = max(self.depth_of(instruction), at_least)
        scope = self.scopes[depth]
        if (name := scope.known.get(instruction)) is None:
            name = scope.known[instruction] = self.fresh(depth)
            scope.lines.append(f"{name} = {instruction}")
        return name

    def alloca(self, size: int) -> str:
        self.allocas.append(f"{(name := self.fresh(0))} = alloca [{size} x i8], align 64")
        return name

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        b = b if isinstance(b, Value) else constant(b, a.element, a.width)
        element = "i1" if "cmp" in opcode else a.element
        return Value(element, a.width, self.pure(f"{opcode} {a}, {b.name}"))

    def convert(self, opcode: str, a: Value, element: str) -> Value:
        return Value(element, a.width, self.pure(f"{opcode} {a} to {vector_type(element, a.width)}"))

    def recast(self, a: Value, element: str, width: int) -> Value:
        """The same bits, in other lanes."""
        return Value(element, width, self.pure(f"bitcast {a} to {vector_type(element, width)}"))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return a._replace(name=self.pure(f"select {condition}, {a}, {b}"))

    def call_text(self, function: str, result: str, arguments: Sequence[Value]) -> str:
        if function not in self.declarations:
            self.declarations[function] = f"declare {result} @{function}({', '.join(a.type for a in arguments)})"
        return f"call {result} @{function}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """One whose result has the type of its first argument."""
        first = arguments[0]
        text = self.call_text(f"llvm.{name}.{mangled(first.element, first.width)}", first.type, arguments)
        return first._replace(name=self.pure(text))

    def shuffle(self, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
        if b is None and list(picks) == list(range(a.width)):
            return a
        return Value(
            a.element, len(picks), self.pure(f"shufflevector {a}, {b or f'{a.type} poison'}, {sequence(picks)}")
        )

    def resized(self, a: Value, width: int) -> Value:
        """The first lanes, or all of them with the last repeated."""
        return self.shuffle(a, None, [min(lane, a.width - 1) for lane in range(width)])

    def splat(self, a: Value, width: int) -> Value:
        if a.width == width:
            return a
        if not a.name.startswith("%"):
            return Value(a.element, width, f"splat ({a})")
        kind = vector_type(a.element, width)
        first = self.pure(f"insertelement {kind} poison, {a}, i64 0")
        return Value(
            a.element, width, self.pure(f"shufflevector {kind} {first}, {kind} poison, <{width} x i32> zeroinitializer")
        )

    def lane(self, a: Value, position: int) -> Value:
        return Value(a.element, 0, self.pure(f"extractelement {a}, i64 {position}")) if a.width else a

    def from_lanes(self, lanes: Sequence[Value], width: int) -> Value:
        result = Value(lanes[0].element, width, "zeroinitializer")
        for position, value in enumerate(lanes):
            result = result._replace(name=self.pure(f"insertelement {result}, {value}, i64 {position}"))
        return result

    def _close(self) -> str:
        scope = self.scopes.pop()
        self.scopes[-1].lines += scope.lines
        return scope.label

    def _open(self, label: str) -> None:
        self.scopes.append(_Scope(label, [f"{label}:"]))

    def _merge(self, label: str, incoming: Sequence[tuple[str, Sequence[Value]]]) -> list[Value]:
        self.start_block(label)
        merged = []
        for values in zip(*(values for _, values in incoming)):
            sources = ", ".join(f"[ {value.name}, %{block} ]" for value, (block, _) in zip(values, incoming))
            merged.append(values[0]._replace(name=self.assign(f"phi {values[0].type} {sources}")))
        return merged

    def loop(
        self,
        enters: Value | None,
        initial: Sequence[Value],
        trip: Callable[[list[Value]], tuple[Value, Sequence[Value]]],
    ) -> list[Value]:
        """`trip` gives whether to go on, and the next values. `enters` says whether there is a first trip."""
        head, end, before = self.label("loop"), self.label("done"), self.scopes[-1].label
        self._open(head)
        current = [value._replace(name=self.fresh(self.depth)) for value in initial]
        again, following = trip(current)
        self.do(f"br {again}, label %{head}, label %{end}")
        scope = self.scopes[-1]
        scope.lines[1:1] = [
            f"{now.name} = phi {now.type} [ {first.name}, %{before} ], [ {later.name}, %{scope.label} ]"
            for now, first, later in zip(current, initial, following, strict=True)
        ]
        self.scopes[-2].lines.append(f"br {enters}, label %{head}, label %{end}" if enters else f"br label %{head}")
        return self._merge(end, [(self._close(), following), *([(before, initial)] if enters else [])])

    def branch(self, condition: Value, *arms: Callable[[], Sequence[Value]]) -> list[Value]:
        """With one arm, or with two that give values."""
        labels, end, outer, closed = [self.label("then"), self.label("else")], self.label("join"), self.scopes[-1], []
        for label, arm in zip(labels, arms):
            self._open(label)
            values = arm()
            self.do(f"br label %{end}")
            closed.append((self.scopes.pop(), values))
        outer.lines.append(f"br {condition}, label %{labels[0]}, label %{labels[1] if arms[1:] else end}")
        outer.lines += [line for scope, _ in closed for line in scope.lines]
        return self._merge(end, [(scope.label, values) for scope, values in closed])

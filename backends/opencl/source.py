"""Pieces of OpenCL C: types, literals, the body of a kernel, and the functions that kernels share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...dialects.syntax import short_float
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, F32, F64, I64, DType
from ..scopes import Code, IndexOperator

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def stored_type(dtype: DType) -> str:
    """A boolean is a byte. A float that kernels only move, such as float16, is an integer of its size."""
    if dtype in (F32, F64):
        return "float" if dtype == F32 else "double"
    return _INTEGERS[dtype.itemsize] if dtype.kind == "i" else f"u{_INTEGERS[dtype.itemsize]}"


class Kind(NamedTuple):
    """A scalar or a vector. A vector of booleans is a vector of ints with -1 for true, as comparisons give it."""

    dtype: DType
    width: int = 1

    def __str__(self) -> str:
        if self.dtype == BOOL:
            return "bool" if self.width == 1 else f"int{self.width}"
        return stored_type(self.dtype) + (str(self.width) if self.width > 1 else "")

    def of(self, dtype: Any) -> Kind:
        return Kind(np.dtype(dtype), self.width)

    def converted(self, text: str) -> str:
        return f"({self})({text})" if self.width == 1 else f"convert_{self}({text})"

    def number(self, value: Any) -> str:
        return self.filled(literal(value, self.dtype))

    def filled(self, scalar: str) -> str:
        if self.width == 1:
            return scalar
        return f"({self})(-(int){scalar})" if self.dtype == BOOL else f"({self})({scalar})"


# No launch has an offset, but a driver cannot know that. It keeps constants from folds that drivers get wrong.
HIDDEN_ZERO = "get_global_offset(0)"
_HIDDEN_NAN = f"as_float(0x7fc00000u + (uint){HIDDEN_ZERO})"  # PoCL folds `exp` of a known NaN to 0 or an infinity


def literal(value: Any, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype in (F32, F64):
        if math.isfinite(value):
            text = f"{short_float(np.float32(value))}f" if dtype == F32 else repr(float(value))
        else:
            text = _HIDDEN_NAN if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
            text = text if dtype == F32 else f"(double){text}"
    elif dtype.itemsize < 4:
        text = f"({stored_type(dtype)}){int(value)}"
    else:
        suffix = "U" * (dtype.kind == "u") + "L" * (dtype.itemsize == 8)
        is_lowest = value < 0 and value == dtypes.extremes(dtype)[0]
        text = f"{int(value) + 1}{suffix} - 1" if is_lowest else f"{int(value)}{suffix}"
    return f"({text})" if text.startswith("-") else text


def lane_of(vector: str, lane: int) -> str:
    return f"{vector}.s{lane:x}"


class Helpers:
    """The functions that a program's kernels call, each defined when it is first wanted."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.uses_doubles = False

    def define(self, name: str, result: object, parameters: Sequence[str], *lines: str) -> str:
        if name not in self.definitions:
            body = [line if line.startswith("#") else f"    {line}" for line in lines]
            self.definitions[name] = "\n".join([f"static {result} {name}({', '.join(parameters)}) {{", *body, "}"])
        return name


class Value(NamedTuple):
    name: str  # a variable or a literal, or an expression that is cheap to repeat: an index, a lane or a splat
    kind: Kind
    depth: int = 0
    scalar: str = ""  # for a splat, what is in every lane

    @property
    def width(self) -> int:
        return self.kind.width if self.kind.width > 1 else 0


class Writer(Code[Value]):
    """Sums and products of indices stay in line, where they are easier to read. The driver's compiler hoists them."""

    def __init__(self, helpers: Helpers, index: Kind) -> None:
        super().__init__()
        self.helpers, self.index = helpers, index

    def definition(self, kind: str, name: str, expression: str) -> str:
        return f"const {kind} {name} = {expression};"

    def pure(self, kind: Kind, expression: str, depth: int, version: int | None = None, stem: str = "v") -> Value:
        return Value(self.once(stem, str(kind), expression, depth, version), kind, depth)

    def named(self, value: Value, stem: str = "v") -> Value:
        return value if value.name.isidentifier() else self.pure(value.kind, value.name, value.depth, stem=stem)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        with self.scope() as lines:
            yield
        self.scopes[-1].lines.extend([f"{head} {{", *(f"    {line}" for line in lines), "}"])

    def splat(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        kind = Kind(value.kind.dtype, width)
        return Value(kind.filled(value.name), kind, value.depth, value.name)

    def lane(self, vector: Value, position: int) -> Value:
        if not vector.width:
            return vector
        text = vector.scalar or lane_of(vector.name, position)
        return Value(f"({text} != 0)" if vector.kind.dtype == BOOL else text, Kind(vector.kind.dtype), vector.depth)

    def from_lanes(self, lanes: Sequence[Value], dtype: DType) -> Value:
        kind, sign = Kind(dtype, len(lanes)), "-(int)" * (dtype == BOOL)
        text = f"({kind})({', '.join(sign + lane.name for lane in lanes)})" if lanes[1:] else lanes[0].name
        return self.pure(kind, text, max(lane.depth for lane in lanes))

    def index_constant(self, numbers: int | tuple[int, ...]) -> Value:
        assert isinstance(numbers, int), "OpenCL computes indices a lane at a time"
        return Value(str(numbers) if abs(numbers) < 1 << 31 else f"{numbers}L", self.index)

    def index_op(self, operator: IndexOperator, a: Value, b: Value) -> Value:
        return Value(self._index_text(operator, a.name, b.name), self.index, max(a.depth, b.depth))

    def _index_text(self, operator: IndexOperator, a: str, b: str) -> str:
        kind = self.index
        # An overloaded function needs both operands in one type, and a small number by itself is an int.
        typed = lambda text: f"{text}L" if kind.dtype == I64 and text.removeprefix("-").isdigit() else text
        match operator:
            case "add":
                return f"{a} - {b[1:]}" if b.startswith("-") else f"{a} + {b}"
            case "sub":
                return f"{a} - {_factor(b)}"
            case "mul" if b.startswith("-") and b[1:].isdigit():  # the sign goes first, where a sum can take it over
                return f"-{_factor(a)}" + f" * {b[1:]}" * (b != "-1")
            case "mul":
                return f"{_factor(a)} * {_factor(b)}"
            case "min" | "max":
                return f"{operator}({typed(a)}, {typed(b)})"
            case "udiv" | "urem":  # unsigned division is the cheaper
                return f"(u{kind}){a if a.isidentifier() else f'({a})'} {'/' if operator == 'udiv' else '%'} {b}"
        parameters, line = [f"{kind} a", f"{kind} b"], "return a < 0 ? ~(~a / b) : a / b;"
        return f"{self.helpers.define(f'floor_divide_{kind}', kind, parameters, line)}({a}, {b})"

    def pinned(self, index: Value) -> Value:
        return self.named(index, "at")


def _factor(text: str) -> str:
    """In brackets, if it may be a sum or has a sign."""
    return f"({text})" if "+" in text or "-" in text else text

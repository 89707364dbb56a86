"""Pieces of OpenCL C: types, literals, nested blocks, and the functions that kernels share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...dialects.syntax import short_float
from ...support import dtypes
from ...support.dtypes import BOOL, F32, F64, DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def stored_type(dtype: DType) -> str:
    """Booleans are bytes, and the types that kernels only move are their bits."""
    if dtype in (F32, F64):
        return "float" if dtype == F32 else "double"
    return _INTEGERS[dtype.itemsize] if dtype.kind == "i" else f"u{_INTEGERS[dtype.itemsize]}"


class Kind(NamedTuple):
    """A scalar or a vector. A vector of booleans is what comparing ints gives: -1 for true."""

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


def literal(value: Any, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype in (F32, F64):
        if math.isfinite(value):
            text = f"{short_float(np.float32(value))}f" if dtype == F32 else repr(float(value))
        else:
            text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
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


class Writer:
    """Lines in nested blocks. A line may go to an outer block, where it comes before the block that is open."""

    def __init__(self) -> None:
        self.blocks: list[list[str]] = [[]]
        self.known: list[dict[str, str]] = [{}]  # for each block, the names of the expressions that it has computed

    @property
    def depth(self) -> int:
        return len(self.blocks) - 1

    def line(self, text: str, depth: int = -1) -> None:
        self.blocks[depth].append(text)

    @contextmanager
    def block(self, *head: str) -> Iterator[None]:
        self.blocks.append([])
        self.known.append({})
        yield
        self.known.pop()
        lines = self.blocks.pop()
        self.blocks[-1] += [*head[:-1], f"{head[-1]} {{", *(f"    {line}" for line in lines), "}"]

"""Loads and stores of one vector: whole, in part, or a lane at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ...support import sizes
from ...support.dtypes import BOOL, U8, DType
from ...support.sizes import Size
from .addressing import Indexer
from .source import Kind, lane_of, literal, stored_type

WIDEST = 16


class Chunk(NamedTuple):
    """The lanes of a tile that one vector holds."""

    start: int
    count: int
    width: int


def chunks(lanes: int) -> list[Chunk]:
    counts = [(start, min(WIDEST, lanes - start)) for start in range(0, lanes, WIDEST)]
    return [Chunk(start, count, 1 << (count - 1).bit_length()) for start, count in counts]


class Memory(NamedTuple):
    name: str
    space: str  # global, local or private
    dtype: DType


@dataclass(frozen=True)
class Run:
    """Where the lanes of one vector lie, and how many of them are real."""

    indexer: Indexer
    memory: Memory
    width: int
    offset: Callable[[int], Size]  # of a lane
    is_contiguous: bool
    real: Size

    @property
    def kind(self) -> Kind:
        """As it is in memory."""
        return Kind(U8 if self.memory.dtype == BOOL else self.memory.dtype, self.width)

    def _element(self, lane: int) -> str:
        return f"{self.memory.name}[{self.indexer.text(self.offset(lane))}]"

    def _lanes(self) -> list[tuple[int, str]]:
        """Those that may be real, each with the test of whether it is."""
        if isinstance(self.real, int):
            return [(lane, "") for lane in range(min(self.real, self.width))]
        return [(lane, f"{lane} < {self.indexer.text(self.real)}") for lane in range(self.width)]

    def _aligned(self, qualifier: str) -> str | None:
        """The whole vector as an lvalue. A GPU moves that with one instruction, which `vload` cannot promise."""
        if self.memory.space == "private" or sizes.split_multiples(self.offset(0), self.width)[1] != 0:
            return None
        return f"*({self.memory.space} {qualifier}{self.kind} *)&{self._element(0)}"

    def load(self) -> str:
        text = self._load_stored()
        if self.memory.dtype != BOOL:
            return text
        return f"({text}) != 0" if self.width == 1 else f"convert_int{self.width}({text}) != 0"

    def _load_stored(self) -> str:
        kind, width, space, element = self.kind, self.width, self.memory.space, stored_type(self.memory.dtype)
        if self.is_contiguous and width > 1 and self.real == width:
            return self._aligned("const ") or f"vload{width}(0, &{self._element(0)})"
        if self.is_contiguous and width > 1:
            name = self.indexer.helpers.define(
                f"load_some_{space}_{kind}",
                kind,
                [f"{space} const {element} *from", "int count"],
                f"if (count >= {width}) return vload{width}(0, from);",
                f"{element} lanes[{width}] = {{0}};",
                "for (int lane = 0; lane < count; lane++) lanes[lane] = from[lane];",
                f"return vload{width}(0, lanes);",
            )
            return f"{name}(&{self._element(0)}, {self.indexer.text(self.real)})"
        zero = literal(0, kind.dtype)
        lanes = [f"{test} ? {self._element(at)} : {zero}" if test else self._element(at) for at, test in self._lanes()]
        lanes += [zero] * (width - len(lanes))
        return lanes[0] if width == 1 else f"({kind})({', '.join(lanes)})"

    def store(self, value: str) -> list[str]:
        """`value` is a name, if the lanes are not contiguous."""
        kind, width, space, element = self.kind, self.width, self.memory.space, stored_type(self.memory.dtype)
        sign = "-" if self.memory.dtype == BOOL and width > 1 else ""
        if not self.is_contiguous or width == 1:
            lane = lambda at: value if width == 1 else sign + lane_of(value, at)
            return [f"if ({test}) " * bool(test) + f"{self._element(at)} = {lane(at)};" for at, test in self._lanes()]
        value = kind.converted(f"-{value}") if sign else value
        if self.real == width:
            place = self._aligned("")
            return [f"{place} = {value};" if place else f"vstore{width}({value}, 0, &{self._element(0)});"]
        name = self.indexer.helpers.define(
            f"store_some_{space}_{kind}",
            "void",
            [f"{kind} value", f"{space} {element} *to", "int count"],
            f"if (count >= {width}) {{ vstore{width}(value, 0, to); return; }}",
            f"{element} lanes[{width}];",
            f"vstore{width}(value, 0, lanes);",
            "for (int lane = 0; lane < count; lane++) to[lane] = lanes[lane];",
        )
        return [f"{name}({value}, &{self._element(0)}, {self.indexer.text(self.real)});"]

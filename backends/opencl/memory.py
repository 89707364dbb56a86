"""Loads and stores of one vector: whole, in part, or a lane at a time."""

from __future__ import annotations

from typing import NamedTuple

from ...dialects.simd import LANE, ROW
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import BOOL, U8
from ..indexing import Variables
from ..printer import Access, Memory
from ..tiles import Chunk, Widths
from .source import Kind, Value, Writer, literal, stored_type


class Buffer(NamedTuple):
    name: str
    space: str  # global, local or private


class VectorMemory(Memory[Value]):
    def __init__(
        self, access: Access, variables: Variables[Value], widths: Widths, writer: Writer, buffer: Buffer
    ) -> None:
        super().__init__(access, variables, widths)
        self.writer, (self.name, self.space), self.element = writer, buffer, stored_type(access.dtype)

    def _stored_kind(self, chunk: Chunk) -> Kind:
        return Kind(U8 if self.access.dtype == BOOL else self.access.dtype, chunk.width or 1)

    def _at(self, row: int, lane: int) -> str:
        return f"{self.name}[{self.variables.scalar(self.access.offset, row, lane).name}]"

    def _active(self, chunk: Chunk) -> Size:
        """How many of its lanes are not masked."""
        return chunk.count if self.access.count is None else sizes.minimum(self.access.count - chunk.start, chunk.count)

    def _active_text(self, chunk: Chunk) -> str:
        return self.variables.scalar(self._active(chunk)).name

    def _lanes(self, row: int, chunk: Chunk) -> list[tuple[str, str]]:
        """The elements that may be active, each with the test of whether it is."""
        if isinstance(active := self._active(chunk), int):
            return [(self._at(row, chunk.start + lane), "") for lane in range(active)]
        count = self._active_text(chunk)
        return [(self._at(row, chunk.start + lane), f"{lane} < {count}") for lane in range(chunk.count)]

    def _aligned(self, row: int, chunk: Chunk, qualifier: str) -> str | None:
        """The whole vector as an lvalue. A GPU moves that with one instruction, which `vload` cannot promise."""
        offset = sizes.substitute(self.access.offset, {str(ROW): row, str(LANE): chunk.start})
        if self.space == "private" or sizes.split_multiples(offset, chunk.width)[1] != 0:
            return None
        return f"*({self.space} {qualifier}{self._stored_kind(chunk)} *)&{self._at(row, chunk.start)}"

    def load(self, row: int, chunk: Chunk) -> Value:
        access, text = self.access, self._load_stored(row, chunk)
        if access.dtype == BOOL:
            text = f"convert_int{chunk.width}({text}) != 0" if chunk.width else f"({text}) != 0"
        return self.writer.pure(Kind(access.dtype, chunk.width or 1), text, access.depth, access.version)

    def _load_stored(self, row: int, chunk: Chunk) -> str:
        kind, width = self._stored_kind(chunk), chunk.width
        if not width or self.lane_stride != 1:
            zero = literal(0, kind.dtype)
            lanes = [f"{test} ? {element} : {zero}" if test else element for element, test in self._lanes(row, chunk)]
            lanes += [zero] * (kind.width - len(lanes))
            return f"({kind})({', '.join(lanes)})" if width else lanes[0]
        if self._active(chunk) == width:
            return self._aligned(row, chunk, "const ") or f"vload{width}(0, &{self._at(row, chunk.start)})"
        name = self.writer.helpers.define(
            f"load_some_{self.space}_{kind}",
            kind,
            [f"{self.space} const {self.element} *from", "int count"],
            f"if (count >= {width}) return vload{width}(0, from);",
            f"{self.element} lanes[{width}] = {{0}};",
            "for (int lane = 0; lane < count; lane++) lanes[lane] = from[lane];",
            f"return vload{width}(0, lanes);",
        )
        return f"{name}(&{self._at(row, chunk.start)}, {self._active_text(chunk)})"

    def store(self, row: int, chunk: Chunk, vector: Value) -> None:
        writer, kind, width = self.writer, self._stored_kind(chunk), chunk.width
        if not width or self.lane_stride != 1:
            for lane, (element, test) in enumerate(self._lanes(row, chunk)):
                writer.do(f"if ({test}) " * bool(test) + f"{element} = {writer.lane(vector, lane).name};")
            return
        value = kind.converted(f"-{vector.name}") if self.access.dtype == BOOL else vector.name
        if self._active(chunk) == width:
            place = self._aligned(row, chunk, "")
            writer.do(f"{place} = {value};" if place else f"vstore{width}({value}, 0, &{self._at(row, chunk.start)});")
            return
        name = writer.helpers.define(
            f"store_some_{self.space}_{kind}",
            "void",
            [f"{kind} value", f"{self.space} {self.element} *to", "int count"],
            f"if (count >= {width}) {{ vstore{width}(value, 0, to); return; }}",
            f"{self.element} lanes[{width}];",
            f"vstore{width}(value, 0, lanes);",
            "for (int lane = 0; lane < count; lane++) to[lane] = lanes[lane];",
        )
        writer.do(f"{name}({value}, &{self._at(row, chunk.start)}, {self._active_text(chunk)});")

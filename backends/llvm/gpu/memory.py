"""Loads and stores, in runs of neighbouring lanes. A GPU moves up to 16 bytes at once, if they are aligned to that."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

from ....dialects.simd import LANE, ROW
from ....runtime.gpu_queue import VECTOR_BYTES
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import BOOL
from ...indexing import Variables
from ...printer import Access, Memory
from ...tiles import Chunk, Widths
from ..text import Function, Value, constant, memory_type, vector_type


class _Run(NamedTuple):
    lane: int  # the first
    count: int  # a power of two
    alignment: int  # in bytes


class RunMemory(Memory[Value]):
    def __init__(
        self, access: Access, variables: Variables[Value], widths: Widths, code: Function, base: Value
    ) -> None:
        super().__init__(access, variables, widths)
        self.code, self.base, self.element, self.size = code, base, memory_type(access.dtype), access.dtype.itemsize
        self.is_gathered = any(tile.tile[1] > 1 for tile in variables.inputs(access.offset))

    def _offset(self, row: int, lane: int) -> Size:
        return sizes.substitute(self.access.offset, {str(ROW): row, str(LANE): lane})

    def _runs(self, row: int, chunk: Chunk) -> Iterator[_Run]:
        lane, end, limit = chunk.start, chunk.start + chunk.count, self.access.count
        end = min(end, limit) if isinstance(limit, int) and chunk.width else end
        while lane < end:
            first = self._offset(row, lane)
            aligned = math.gcd(VECTOR_BYTES // self.size, *sizes.terms_of(first).values())
            count = 1
            while (
                not self.is_gathered
                and count < min(aligned, end - lane)
                and self._offset(row, lane + count) == first + count
            ):
                count += 1
            yield (run := _Run(lane, 1 << count.bit_length() - 1, aligned * self.size))
            lane += run.count

    def _pointer(self, row: int, lane: int) -> Value:
        """Elements a constant distance apart share one computed address, and differ in an immediate."""
        code, (terms, fixed) = self.code, self.variables.scalar_terms(self.access.offset, row, lane)
        origin = code.advanced(self.base, self.element, reduce(partial(code.index_op, "add"), terms) if terms else 0)
        return code.advanced(origin, self.element, fixed)

    def _exists(self, lane: int) -> Value | None:
        """Whether the lane is not masked, unless that is certain."""
        count = self.access.count
        return (
            None
            if count is None or isinstance(count, int)
            else self.code.binary("icmp sgt", self.variables.scalar(count), lane)
        )

    def load(self, row: int, chunk: Chunk) -> Value:
        code, access, lanes = self.code, self.access, list[Value]()
        for run in self._runs(row, chunk):
            pointer, width = self._pointer(row, run.lane), run.count if run.count > 1 else 0
            # Any buffer has one whole vector, so a masked lane needs no branch.
            if (exists := self._exists(run.lane)) is not None:
                pointer = code.select(exists, pointer, self.base)
            note = ", !invariant.load !0" if access.version is None else ""
            text = f"load {vector_type(self.element, width)}, {pointer}, align {run.alignment}{note}"
            loaded = code.pure(self.element, width, text, access.depth, access.version)
            if width == chunk.width:
                break
            lanes += [code.lane(loaded, at) for at in range(run.count)]
        else:
            loaded = code.from_lanes(lanes or [constant(0, self.element)], chunk.width)
        return code.binary("icmp ne", loaded, 0) if access.dtype == BOOL else loaded

    def store(self, row: int, chunk: Chunk, vector: Value) -> None:
        value = self.code.convert("zext", vector, "i8") if self.access.dtype == BOOL else vector
        for run in self._runs(row, chunk):
            self._store_run(row, run, value, run.lane - chunk.start)

    def _store_run(self, row: int, run: _Run, vector: Value, at: int) -> None:
        code, pointer = self.code, self._pointer(row, run.lane)
        part = code.shuffle(vector, None, range(at, at + run.count)) if run.count > 1 else code.lane(vector, at)

        def whole() -> list[Value]:
            code.do(f"store {part}, {pointer}, align {run.alignment}")
            return []

        def in_part() -> list[Value]:
            for lane in range(run.count - 1):
                self._store_run(row, _Run(run.lane + lane, 1, self.size), vector, at + lane)
            return []

        if (exists := self._exists(run.lane + run.count - 1)) is None:
            whole()
        else:
            code.branch(exists, whole, *[in_part] * (run.count > 1))

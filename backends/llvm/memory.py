"""Loads and stores of tiles: contiguous, strided, transposed in registers, or gathered."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dialects.simd import dtype_of
from ...machines.cpus import Cpu
from ...tensors.dtypes import BOOL
from ..indexing import Variables
from ..printer import Access, Memory
from ..tiles import Chunk, LazyTile, Widths, chunks
from .text import Function, Value, constant, first_lanes, mangled, memory_type, sequence, vector_type

_SHUFFLED_STRIDE = 4  # up to this stride, a load reads whole vectors and shuffles the wanted lanes together


class VectorMemory(Memory[Value]):
    def __init__(
        self, access: Access, variables: Variables[Value], widths: Widths, code: Function, cpu: Cpu, base: Value
    ) -> None:
        super().__init__(access, variables, widths)
        self.code, self.cpu, self.base, self.tile, self.count = code, cpu, base, access.tile, access.count
        held = dtype_of(access.buffer)
        self.unit, self.element = memory_type(held), memory_type(access.dtype)  # of the buffer, and of the tile
        self.units_per_element = access.dtype.itemsize // held.itemsize
        self.is_boolean = held == BOOL
        is_column_major = self.row_stride == 1 and self.lane_stride not in (None, 0, 1)
        self.is_transposed = is_column_major and min(self.tile) > 1 and self.count is None
        self._transposed: dict[Chunk, list[Value]] = {}
        self._origins: dict[tuple[int, int], tuple[Value, int]] = {}

    def pointer(self, row: int, lane: int) -> Value:
        """Of one element. Elements a constant distance apart share one computed address, and differ in an immediate."""
        distance = 0
        if isinstance(self.lane_stride, int):
            distance, lane = lane * self.lane_stride, 0
            if isinstance(self.row_stride, int):
                distance, row = distance + row * self.row_stride, 0
        if (row, lane) not in self._origins:
            origin, (terms, fixed) = self.base, self.variables.scalar_terms(self.access.offset, row, lane)
            for term in terms:
                origin = self.code.advanced(origin, self.unit, term)
            self._origins[row, lane] = origin, fixed
        origin, fixed = self._origins[row, lane]
        return self._moved(origin, fixed + distance)

    def _moved(self, pointer: Value, elements: int) -> Value:
        return self.code.advanced(pointer, self.unit, elements)

    def _pointers(self, row: int, chunk: Chunk) -> Value:
        return self.code.advanced(self.base, self.unit, self.variables.vector(self.access.offset, row, chunk))

    def _active_lanes(self, chunk: Chunk) -> int | None:
        """How many are not masked, if that is known."""
        if self.count is None:
            return chunk.count
        return max(0, min(chunk.count, self.count - chunk.start)) if isinstance(self.count, int) else None

    def _mask(self, chunk: Chunk) -> Value:
        if (active := self._active_lanes(chunk)) is not None:
            return first_lanes(active, chunk.width)
        count = self.code.convert("trunc", self.variables.scalar(0 if self.count is None else self.count), "i32")
        lanes = sequence(tuple(range(chunk.start, chunk.start + chunk.width)))
        return self.code.binary("icmp slt", lanes, self.code.splat(count, chunk.width))

    def prefetch(self) -> None:
        locality = 4 - self.cpu.prefetch_level
        hints = [constant(number, "i32") for number in (0, locality, 1)]  # to read, and as data
        self.code.do(self.code.call_text("llvm.prefetch.p0", "void", [self.pointer(0, 0), *hints]))

    def _read(self, instruction: str, width: int) -> Value:
        return self.code.pure(self.element, width, instruction, self.access.depth, self.access.version)

    def _load(self, pointer: Value, width: int) -> Value:
        note = ", !invariant.load !0" if self.access.version is None else ""
        return self._read(f"load {vector_type(self.element, width)}, ptr {pointer.name}, align 1{note}", width)

    def _masked_load(self, pointer: Value, mask: Value) -> Value:
        verb = "gather" if pointer.width else "load"
        kind = f"{verb}.{mangled(self.element, mask.width)}.{mangled('ptr', pointer.width)}"
        other = Value(self.element, mask.width, "zeroinitializer")
        arguments = [pointer, constant(1, "i32"), mask, other]
        return self._read(self.code.call_text(f"llvm.masked.{kind}", other.type, arguments), mask.width)

    def _load_run(self, pointer: Value, count: int, width: int) -> Value:
        """Consecutive elements, into the first lanes."""
        if count < width and count & (count - 1) and self.cpu.has("avx512bw"):
            return self._masked_load(pointer, first_lanes(count, width))
        return self.code.resized(self._load(pointer, count), width)

    def load(self, row: int, chunk: Chunk) -> Value:
        value = self._load_chunk(row, chunk)
        return self.code.binary("icmp ne", value, 0) if self.is_boolean else value

    def _load_chunk(self, row: int, chunk: Chunk) -> Value:
        code, step, active = self.code, self.lane_stride, self._active_lanes(chunk)
        if self.units_per_element > 1 and step != 0:
            step = 1 if step == self.units_per_element else None
        if not chunk.width or step == 0:
            return code.splat(self._load(self.pointer(row, 0), 0), chunk.width)
        if active == 0:
            return Value(self.element, chunk.width, "zeroinitializer")
        if active is None and step == 1:
            return self._masked_load(self.pointer(row, chunk.start), self._mask(chunk))
        if step is None and self._is_byte_table() and self.cpu.has("avx512vbmi"):
            return self._permuted_bytes(self.variables.vector(self.access.offset, row, chunk))
        if active is None or step is None:
            return self._masked_load(self._pointers(row, chunk), self._mask(chunk))
        if step == 1:
            return self._load_run(self.pointer(row, chunk.start), active, chunk.width)
        if self.is_transposed:
            if chunk not in self._transposed:
                self._transposed[chunk] = self._load_transposed(chunk)
            return self._transposed[chunk][row]
        if isinstance(step, int) and abs(step) <= _SHUFFLED_STRIDE and active == chunk.width:
            lowest = 0 if step > 0 else active - 1
            wanted = [(lane - lowest) * step for lane in range(active)]
            return self._pick(self.pointer(row, chunk.start + lowest), max(wanted) + 1, [wanted])[0]
        return code.from_lanes([self._load(self.pointer(row, chunk.start + i), 0) for i in range(active)], chunk.width)

    def _is_byte_table(self) -> bool:
        """Whether data chooses among 256 bytes that the kernel only reads."""
        is_constant_byte = (self.element, self.unit, self.access.version) == ("i8", "i8", None)
        return is_constant_byte and self.variables.extents.get(self.access.offset) == 256

    def _permuted_bytes(self, positions: Value) -> Value:
        """With AVX-512 VBMI, whose permutation picks from 128 bytes. x86 has no gather of bytes."""
        code, quarters = self.code, [self._load(self._moved(self.base, start), 64) for start in range(0, 256, 64)]
        short = code.convert("trunc", positions, "i8")
        picks = code.shuffle(short, None, [min(lane, short.width) for lane in range(64)])  # further lanes are poison
        lower, upper = (
            code.call("llvm.x86.avx512.vpermi2var.qi.512", "i8", 64, [a, picks, b])
            for a, b in (quarters[:2], quarters[2:])
        )
        return code.select(code.binary("icmp slt", short, 0), *(code.resized(x, short.width) for x in (upper, lower)))

    def _pick(self, pointer: Value, span: int, selections: Sequence[Sequence[int]]) -> list[Value]:
        """Reads `span` elements in whole vectors, of which the last may overlap, and shuffles each selection out."""
        width = len(selections[0])
        starts = [min(start, span - width) for start in range(0, span, width)]
        joined = self._concatenated([self._load(self._moved(pointer, start), width) for start in starts])
        position = lambda item: item // width * width + item - starts[item // width]
        return [self.code.shuffle(joined, None, [position(item) for item in wanted]) for wanted in selections]

    def _concatenated(self, vectors: Sequence[Value]) -> Value:
        if len(vectors) == 1:
            return vectors[0]
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        return self._concatenated([self.code.shuffle(a, b, range(2 * a.width)) for a, b in pairs])

    def _load_transposed(self, chunk: Chunk) -> list[Value]:
        code, rows, width = self.code, self.tile[0], chunk.width
        pitch = 1 << (rows - 1).bit_length()
        if self.lane_stride == rows and chunk.count == width and rows <= _SHUFFLED_STRIDE:
            return self._pick(
                self.pointer(0, chunk.start), rows * width, [range(r, rows * width, rows) for r in range(rows)]
            )
        runs = [
            self._load_run(self.pointer(0, chunk.start + min(i, chunk.count - 1)), rows, pitch) for i in range(width)
        ]
        vectors = self._regrouped(runs, width)
        for _ in range(pitch.bit_length() - 1):  # each round separates even elements from odd ones
            pairs = list(zip(vectors[::2], vectors[1::2]))
            vectors = [code.shuffle(a, b, range(odd, 2 * width, 2)) for odd in (0, 1) for a, b in pairs]
        return vectors

    def _regrouped(self, vectors: Sequence[Value], width: int) -> list[Value]:
        """The same elements in the same order, in vectors of another width."""
        have = vectors[0].width
        if have <= width:
            return [self._concatenated(vectors[i : i + width // have]) for i in range(0, len(vectors), width // have)]
        return [self.code.shuffle(v, None, range(i, i + width)) for v in vectors for i in range(0, have, width)]

    def _write(self, pointer: Value, value: Value) -> None:
        if self.access.is_nontemporal and self.cpu.is_x86:
            alignment = math.gcd(max(value.width, 1) * self.access.dtype.itemsize, self.cpu.line_bytes)
            self.code.do(f"store {value}, ptr {pointer.name}, align {alignment}, !nontemporal !{{i32 1}}")
        else:
            self.code.do(f"store {value}, ptr {pointer.name}, align 1")

    def _masked_store(self, pointer: Value, value: Value, mask: Value) -> None:
        verb = "scatter" if pointer.width else "store"
        kind = f"{verb}.{mangled(value.element, value.width)}.{mangled('ptr', pointer.width)}"
        self.code.do(self.code.call_text(f"llvm.masked.{kind}", "void", [value, pointer, constant(1, "i32"), mask]))

    def _store_run(self, pointer: Value, value: Value, count: int) -> None:
        if count & (count - 1) and self.cpu.has("avx512bw"):
            self._masked_store(pointer, value, first_lanes(count, value.width))
        else:
            self._write(pointer, self.code.resized(value, count))

    def _as_stored(self, value: Value) -> Value:
        return self.code.convert("zext", value, "i8") if self.is_boolean else value

    def store(self, row: int, chunk: Chunk, vector: Value) -> None:
        value, active = self._as_stored(vector), self._active_lanes(chunk)
        if not chunk.width:
            self._write(self.pointer(row, 0), value)
        elif active is None and self.lane_stride == 1:
            self._masked_store(self.pointer(row, chunk.start), value, self._mask(chunk))
        elif active is None or self.lane_stride is None:
            self._masked_store(self._pointers(row, chunk), value, self._mask(chunk))
        elif self.lane_stride == 1:
            self._store_run(self.pointer(row, chunk.start), value, active)
        else:
            for lane in range(active):
                self._write(self.pointer(row, chunk.start + lane), self.code.lane(value, lane))

    def store_tile(self, value: LazyTile[Value]) -> None:
        if not self.is_transposed:
            return super().store_tile(value)
        for chunk in chunks(self.tile[1], self.widths):
            self._store_transposed(chunk, [self._as_stored(value.at(row, chunk)) for row in range(self.tile[0])])

    def _store_transposed(self, chunk: Chunk, vectors: list[Value]) -> None:
        code, rows, width = self.code, self.tile[0], chunk.width
        pitch = 1 << (rows - 1).bit_length()
        if self.lane_stride == rows and chunk.count == width and rows <= _SHUFFLED_STRIDE:
            joined, first = self._concatenated(vectors), self.pointer(0, chunk.start)
            for start in range(0, rows * width, width):
                picks = [item % rows * width + item // rows for item in range(start, start + width)]
                self._write(self._moved(first, start), code.shuffle(joined, None, picks))
            return
        vectors = [*vectors, *[vectors[-1]] * (pitch - rows)]
        zips = [[start + i // 2 + i % 2 * width for i in range(width)] for start in (0, width // 2)]
        for _ in range(pitch.bit_length() - 1):
            vectors = [code.shuffle(a, b, picks) for a, b in zip(vectors, vectors[pitch // 2 :]) for picks in zips]
        for lane, run in enumerate(self._regrouped(vectors, pitch)[: chunk.count]):
            self._store_run(self.pointer(0, chunk.start + lane), run, rows)

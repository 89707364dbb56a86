"""Loads and stores of tiles: contiguous, strided, transposed in registers, or gathered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from ...dialects.simd import LANE, ROW, Tile
from ...machines.cpus import Cpu
from ...support import indices, sizes
from ...support.dtypes import BOOL, DType
from ...support.sizes import Size
from .addressing import Indexer
from .text import Function, Value, constant, mangled, memory_type, sequence, vector_type
from .tiles import SCALAR, Chunk

_SHUFFLED_STRIDE = 4  # up to this, a strided load reads everything in between and picks


def permuted_bytes(code: Function, table: str, positions: Value) -> Value:
    """Entries of a table of 256 bytes, by AVX-512 VBMI. x86 has no gather of bytes, and takes 3 instructions a lane."""
    quarters = []
    for start in range(0, 256, 64):
        pointer = code.pure(f"getelementptr i8, ptr {table}, i64 {start}")
        quarters.append(Value("i8", 64, code.pure(f"load <64 x i8>, ptr {pointer}, align 1", code.depth)))
    short = code.convert("trunc", positions, "i8")
    picks = code.shuffle(short, None, [min(lane, short.width) for lane in range(64)])  # the others may be anything
    lower, upper = (
        picks._replace(name=code.pure(code.call_text("llvm.x86.avx512.vpermi2var.qi.512", picks.type, [a, picks, b])))
        for a, b in (quarters[:2], quarters[2:])
    )
    return code.select(code.binary("icmp slt", short, 0), *(code.resized(x, short.width) for x in (upper, lower)))


class Place:
    """Where in a buffer a tile lies. `indexer` evaluates expressions for one piece of the tile."""

    def __init__(
        self,
        code: Function,
        cpu: Cpu,
        indexer: Callable[[int, Chunk], Indexer],
        base: str,
        dtype: DType,
        offset: Size,
        tile: Tile,
        count: Size | None,
        looked_up: Tile,
    ) -> None:
        self.code, self.cpu, self.indexer, self.base = code, cpu, indexer, base
        self.dtype, self.offset, self.tile, self.count = dtype, offset, tile, count
        self.unit = self.element = memory_type(dtype)
        self.lane_step = None if looked_up[1] > 1 else indices.stride(offset, LANE)
        self.row_step = None if looked_up[0] > 1 else indices.stride(offset, ROW)
        self.parts = 1  # how many of the buffer's elements make one of the tile's
        self.depth = 0  # of the scope that loads belong to, whenever they come to be emitted
        self.version: int | None = None  # if the kernel writes the buffer: which of its states is read
        self.is_byte_table = False  # whether the offset alone chooses among 256 bytes that the kernel only reads
        self._transposed: dict[Chunk, list[Value]] = {}
        self._rows: dict[int, tuple[str, int]] = {}

    @cached_property
    def is_transposed(self) -> bool:
        crossing = self.lane_step not in (None, 0, 1) and self.row_step == 1
        return crossing and min(self.tile) > 1 and self.count is None

    def pointer(self, row: int, lane: int) -> str:
        """Of one element, where the lanes are evenly spaced."""
        if not isinstance(self.lane_step, int):
            offset = sizes.substitute(self.offset, {"row": row, "lane": lane})
            base, fixed = self.indexer(row, SCALAR).pointer(self.base, self.unit, offset)
        else:
            own, fixed = (0, row * self.row_step) if isinstance(self.row_step, int) else (row, 0)
            if own not in self._rows:
                offset = sizes.substitute(self.offset, {"row": own, "lane": 0})
                self._rows[own] = self.indexer(own, SCALAR).pointer(self.base, self.unit, offset)
            base, fixed = self._rows[own][0], fixed + self._rows[own][1] + lane * self.lane_step
        return self._moved(base, fixed)

    def _moved(self, pointer: str, elements: int) -> str:
        return self.code.pure(f"getelementptr {self.unit}, ptr {pointer}, i64 {elements}") if elements else pointer

    def _real_lanes(self, chunk: Chunk) -> int | None:
        if not isinstance(self.count, int | None):
            return None
        return chunk.count if self.count is None else max(0, min(chunk.count, self.count - chunk.start))

    def _mask(self, chunk: Chunk) -> Value:
        if (real := self._real_lanes(chunk)) is not None:
            return sequence([int(lane < real) for lane in range(chunk.width)], "i1")
        count = self.code.convert(
            "trunc", self.indexer(0, SCALAR).value(0 if self.count is None else self.count), "i32"
        )
        lanes = sequence([chunk.start + lane for lane in range(chunk.width)])
        return self.code.binary("icmp slt", lanes, self.code.splat(count, chunk.width))

    def _pointers(self, row: int, chunk: Chunk) -> Value:
        offsets = self.code.splat(self.indexer(row, chunk).value(self.offset), chunk.width)
        return Value("ptr", chunk.width, self.code.pure(f"getelementptr {self.unit}, ptr {self.base}, {offsets}"))

    def _read(self, instruction: str, width: int) -> Value:
        note = "" if self.version is None else f"  ; after {self.version} stores"  # which also keeps the states apart
        return Value(self.element, width, self.code.pure(instruction + note, self.depth))

    def _load(self, pointer: str, width: int) -> Value:
        note = ", !invariant.load !0" if self.version is None else ""
        return self._read(f"load {vector_type(self.element, width)}, ptr {pointer}, align 1{note}", width)

    def _masked_load(self, pointer: Value, mask: Value) -> Value:
        verb = "gather" if pointer.width else "load"
        kind = f"{verb}.{mangled(self.element, mask.width)}.{mangled('ptr', pointer.width)}"
        other = Value(self.element, mask.width, "zeroinitializer")
        arguments = [pointer, constant(1, "i32"), mask, other]
        return self._read(self.code.call_text(f"llvm.masked.{kind}", other.type, arguments), mask.width)

    def _load_run(self, pointer: str, count: int, width: int) -> Value:
        if count == width:
            return self._load(pointer, width)
        if self.cpu.has("avx512bw") and count & (count - 1):
            return self._masked_load(Value("ptr", 0, pointer), sequence([int(i < count) for i in range(width)], "i1"))
        return self.code.resized(self._load(pointer, count), width)

    def load(self, row: int, chunk: Chunk) -> Value:
        value = self._load_chunk(row, chunk)
        return self.code.binary("icmp ne", value, 0) if self.dtype == BOOL else value

    def _load_chunk(self, row: int, chunk: Chunk) -> Value:
        code, step, real = self.code, self.lane_step, self._real_lanes(chunk)
        if self.parts > 1 and step != 0:
            step = 1 if step == self.parts else None
        if not chunk.width or step == 0:
            return code.splat(self._load(self.pointer(row, 0), 0), chunk.width)
        if real == 0:
            return Value(self.element, chunk.width, "zeroinitializer")
        if real is None and step == 1:
            return self._masked_load(Value("ptr", 0, self.pointer(row, chunk.start)), self._mask(chunk))
        if step is None and self.is_byte_table and self.cpu.has("avx512vbmi"):
            return permuted_bytes(code, self.base, code.splat(self.indexer(row, chunk).value(self.offset), chunk.width))
        if real is None or step is None:
            return self._masked_load(self._pointers(row, chunk), self._mask(chunk))
        if step == 1:
            return self._load_run(self.pointer(row, chunk.start), real, chunk.width)
        if self.is_transposed:
            if chunk not in self._transposed:
                self._transposed[chunk] = self._load_transposed(chunk)
            return self._transposed[chunk][row]
        if isinstance(step, int) and abs(step) <= _SHUFFLED_STRIDE and real == chunk.width:
            lowest = 0 if step > 0 else real - 1
            wanted = [(lane - lowest) * step for lane in range(real)]
            return self._pick(self.pointer(row, chunk.start + lowest), max(wanted) + 1, [wanted])[0]
        return code.from_lanes([self._load(self.pointer(row, chunk.start + i), 0) for i in range(real)], chunk.width)

    def _pick(self, pointer: str, span: int, selections: Sequence[Sequence[int]]) -> list[Value]:
        """Vectors of chosen elements from a run, which is read in whole vectors whose last may overlap."""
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
        if self.lane_step == rows and chunk.count == width and rows <= _SHUFFLED_STRIDE:
            return self._pick(
                self.pointer(0, chunk.start), rows * width, [range(r, rows * width, rows) for r in range(rows)]
            )
        runs = [
            self._load_run(self.pointer(0, chunk.start + min(i, chunk.count - 1)), rows, pitch) for i in range(width)
        ]
        vectors = self._regrouped(runs, width)
        for _ in range(pitch.bit_length() - 1):  # each round moves one bit of the position into the vector's number
            pairs = list(zip(vectors[::2], vectors[1::2]))
            vectors = [code.shuffle(a, b, range(odd, 2 * width, 2)) for odd in (0, 1) for a, b in pairs]
        return vectors

    def _regrouped(self, vectors: Sequence[Value], width: int) -> list[Value]:
        """The same elements in the same order, in vectors of another width."""
        have = vectors[0].width
        if have <= width:
            return [self._concatenated(vectors[i : i + width // have]) for i in range(0, len(vectors), width // have)]
        return [self.code.shuffle(v, None, range(i, i + width)) for v in vectors for i in range(0, have, width)]

    def _write(self, pointer: str, value: Value) -> None:
        self.code.do(f"store {value}, ptr {pointer}, align 1")

    def _masked_store(self, pointer: Value, value: Value, mask: Value) -> None:
        kind = f"{'scatter' if pointer.width else 'store'}.{mangled(*value[:2])}.{mangled('ptr', pointer.width)}"
        self.code.do(self.code.call_text(f"llvm.masked.{kind}", "void", [value, pointer, constant(1, "i32"), mask]))

    def _store_run(self, pointer: str, value: Value, count: int) -> None:
        if self.cpu.has("avx512bw") and count & (count - 1):
            self._masked_store(
                Value("ptr", 0, pointer), value, sequence([int(i < count) for i in range(value.width)], "i1")
            )
        else:
            self._write(pointer, self.code.resized(value, count))

    def store(self, piece: Callable[[int, Chunk], Value], parts: Sequence[Chunk]) -> None:
        code = self.code
        stored = lambda *at: code.convert("zext", piece(*at), "i8") if self.dtype == BOOL else piece(*at)
        if self.is_transposed:
            for chunk in parts:
                self._store_transposed(chunk, [stored(row, chunk) for row in range(self.tile[0])])
            return
        for row, chunk in ((row, chunk) for row in range(self.tile[0]) for chunk in parts):
            if (real := self._real_lanes(chunk)) == 0:
                continue
            value = stored(row, chunk)
            if not chunk.width:
                self._write(self.pointer(row, 0), value)
            elif real is None and self.lane_step == 1:
                self._masked_store(Value("ptr", 0, self.pointer(row, chunk.start)), value, self._mask(chunk))
            elif real is None or self.lane_step is None:
                self._masked_store(self._pointers(row, chunk), value, self._mask(chunk))
            elif self.lane_step == 1:
                self._store_run(self.pointer(row, chunk.start), value, real)
            else:
                for lane in range(real):
                    self._write(self.pointer(row, chunk.start + lane), code.lane(value, lane))

    def _store_transposed(self, chunk: Chunk, vectors: list[Value]) -> None:
        code, rows, width = self.code, self.tile[0], chunk.width
        pitch = 1 << (rows - 1).bit_length()
        if self.lane_step == rows and chunk.count == width and rows <= _SHUFFLED_STRIDE:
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

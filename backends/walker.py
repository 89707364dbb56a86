"""Walks a scheduled kernel for any back end: splits its tiles into vectors, and unrolls its loops.

    %x = simd.load %in[lane] : <1x16xf32>         x0 = load in[0:8]
    %y = simd.neg %x : <1x16xf32>            →    store out[0:8], -x0
    simd.store %out[lane], %y <tile=[1, 16]>      x1 = load in[8:16]
                                                  store out[8:16], -x1

Only stores, control flow and ops between work-items are printed where they stand. Any other op waits until one of those
needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Generic, NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import device, loop, simd
from ..dialects.quick_operation import ops_in
from ..dialects.simd import Tile, dtype_of, tile_of
from ..symbolic import sizes
from ..symbolic.sizes import Size
from ..tensors.dtypes import DType
from .printer import Access, DevicePrinter, Loop, Memory, Printer
from .scopes import V
from .tiles import Chunk, LazyTile, chunks, companions, positions

_LONGEST_CHAIN = 60  # of lazy tiles that wait for each other, well within Python's limit on recursion
_FETCHES = "fetches"


def print_kernel(printer: Printer[V]) -> None:
    walker = _Walker(printer)
    printer.begin()
    walker.block(printer.kernel.body.block)


class _Contents(NamedTuple):
    """Of an op's regions, at any depth."""

    written: dict[SSAValue, None]  # the buffers, in a fixed order
    has_barrier: bool
    has_loop: bool  # one that is not wholly unrolled


class _Walker(Generic[V]):
    def __init__(self, printer: Printer[V]) -> None:
        self.printer, self.code = printer, printer.code
        self.variables, self.widths = printer.variables, printer.widths
        self.values: dict[SSAValue, LazyTile[V]] = {}
        self.contents: dict[Operation, _Contents] = {}
        written, self.has_barrier, _ = self._summarize(printer.kernel)
        self.versions = dict.fromkeys(written, 0)  # how many stores each buffer has had
        # What the current scope may not have emitted yet: the loads of each buffer that is written. Where there is
        # a barrier, also every value under None, and the other loads under `_FETCHES`.
        self.pending: dict[SSAValue | str | None, list[LazyTile[V]]] = {}

    def _summarize(self, op: Operation) -> _Contents:
        written, has_barrier, has_loop = {}, False, False
        for inner in (inner for region in op.regions for inner in region.ops):
            if isinstance(inner, simd.StoreOp):
                written[inner.buffer] = None
            elif inner.regions:
                nested = self._summarize(inner)
                written |= nested.written
                has_barrier |= nested.has_barrier
                has_loop |= nested.has_loop or (isinstance(inner, loop.ForOp) and not _unrolls_wholly(inner))
            else:
                has_barrier |= isinstance(inner, device.BarrierOp)
        self.contents[op] = _Contents(written, has_barrier, has_loop)
        return self.contents[op]

    def block(self, block: Block) -> list[LazyTile[V]]:
        """Gives what the block yields."""
        for op in ops_in(block):
            if isinstance(op, loop.YieldOp):
                return [self.values[value] for value in op.operands]
            self._op(op)
        return []

    def _op(self, op: Operation) -> None:
        printer, variables = self.printer, self.variables
        match op:
            case simd.ComputeOp() | simd.AccumulateOp():
                self._compute(op)
            case simd.PackOp():
                parts = [self.values[value] for value in op.inputs]
                self._defer(op.result, lambda row, chunk: printer.pack([x.at(row, chunk) for x in parts]), parts)
            case simd.LoadOp():
                memory = self._memory(op, dtype_of(op.result), tile_of(op.result), op.count)
                loaded = self._defer(op.result, memory.load, variables.inputs(memory.access.offset))
                if op.buffer in self.versions:
                    self.pending.setdefault(op.buffer, []).append(loaded)
                elif self.has_barrier:
                    self.pending.setdefault(_FETCHES, []).append(loaded)
            case simd.StoreOp():
                self._flush([op.buffer])
                self._memory(op, dtype_of(op.buffer), op.tile, op.count).store_tile(self.values[op.value])
                self.versions[op.buffer] += 1
            case simd.ConstantOp():
                number = printer.constant(op.value, dtype_of(op.result))
                self._defer(op.result, lambda row, chunk: number, ())
            case simd.IndexOp():
                index = variables.resolve(op.value)
                self._defer(op.result, lambda row, chunk: printer.index(index, row, chunk), variables.inputs(index))
            case simd.FoldOp():
                operand = self.values[op.input]
                self._defer(op.result, lambda row, chunk: self._fold(op, operand, row), [operand])
            case simd.PrefetchOp():
                self._memory(op, dtype_of(op.buffer), (1, 1), None).prefetch()
            case loop.LocalOp():
                printer.local(op)
            case loop.LetOp():
                self._let(op)
            case loop.DefineOp():
                variables.define(op.symbol, printer.named(variables.scalar(variables.resolve(op.value))))
            case loop.WhenOp():
                self._when(op)
            case loop.ForOp():
                self.values.update(zip(op.results, self._for(op)))
            case device.ItemsOp() if isinstance(printer, DevicePrinter):
                for variable, _ in op.axes:
                    variables.define(variable, printer.work_item())
                self.block(op.body.block)
            case device.LocalOp() if isinstance(printer, DevicePrinter):
                printer.group_local(op)
            case device.BarrierOp() if isinstance(printer, DevicePrinter):
                self._flush([None])
                printer.barrier(op)
                self.versions = {buffer: version + 1 for buffer, version in self.versions.items()}
            case device.SubgroupOp() if isinstance(printer, DevicePrinter):
                self._exchange(printer, op)
            case _:
                raise printer.refusal(op.name)

    def _defer(self, value: SSAValue, emit: Callable[[int, Chunk], V], inputs: Iterable[LazyTile[V]]) -> LazyTile[V]:
        chain = 1 + max([tile.chain for tile in inputs], default=0)
        self.values[value] = tile = LazyTile(self.code, tile_of(value), emit, chain)
        if chain > _LONGEST_CHAIN:
            tile.force(self.widths)
        elif self.has_barrier:
            self.pending.setdefault(None, []).append(tile)
        return tile

    def _flush(self, keys: Iterable[SSAValue | str | None]) -> None:
        for key in keys:
            for tile in self.pending.pop(key, ()):
                tile.force(self.widths)

    def _flush_before(self, op: Operation) -> None:
        """Emits what must not move past the stores and barriers inside the op."""
        written, has_barrier, _ = self.contents[op]
        self._flush([None] if has_barrier else written)

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        """What is still pending when a scope ends is dead."""
        outer, self.pending = self.pending, {}
        yield
        self.pending = outer

    def _memory(self, op: simd.MemoryOp, dtype: DType, tile: Tile, count: Size | None) -> Memory[V]:
        offset, count = self.variables.resolve(op.offset), None if count is None else self.variables.resolve(count)
        buffer, is_nontemporal = op.buffer, isinstance(op, simd.StoreOp) and op.nontemporal
        return self.printer.memory(
            Access(buffer, dtype, tile, offset, count, self.code.depth, self.versions.get(buffer), is_nontemporal)
        )

    def _compute(self, op: simd.ComputeOp | simd.AccumulateOp) -> None:
        printer, (result,), inputs = self.printer, op.results, [*op.operands]
        operands, source, dtype = [self.values[value] for value in inputs], dtype_of(inputs[-1]), dtype_of(result)
        if isinstance(op, simd.DotOp):
            product = op
            emit = lambda row, chunk: printer.dot(product, [tile.at(row, chunk) for tile in operands])
        else:
            function = op.FUNCTION if isinstance(op, simd.ComputeOp) else "fma"
            simd.refuse_narrow(function, source, dtype)
            emit = lambda row, chunk: printer.compute(function, [x.at(row, chunk) for x in operands], source, dtype)
        self._defer(result, emit, operands).companions = companions(tile_of(result), self.widths)

    def _exchange(self, printer: DevicePrinter[V], op: device.SubgroupOp) -> None:
        """Printed where it stands, since the items of a subgroup must all come to it. Each row is one vector."""
        operands = [self.values[value] for value in op.operands]
        if isinstance(op, device.MatrixOp):
            counts = [layout.elements for layout in (op.described.lhs, op.described.rhs, op.described.total)]
            rows = [printer.matrix(op, [x.at(0, Chunk(0, n, n)) for x, n in zip(operands, counts)])]
        else:
            assert isinstance(op, device.ShuffleOp)
            rows = [printer.shuffle(op, value) for value in operands[0].force(self.widths)]
        self.values[op.result] = LazyTile(self.code, tile_of(op.result), lambda row, chunk: rows[row])

    def _fold(self, op: simd.FoldOp, operand: LazyTile[V], row: int) -> V:
        """Combines the vectors of each width first, since it is across lanes that reducing is slow."""
        printer, dtype, by_width = self.printer, dtype_of(op.result), dict[int, V]()
        simd.refuse_narrow(op.kind, dtype, dtype)
        combine = lambda a, b: printer.compute(op.kind, [a, b], dtype, dtype)
        for chunk in chunks(operand.tile[1], self.widths):
            vector = operand.at(row, chunk)
            if chunk.count < chunk.width:
                vector = printer.padded(vector, chunk.count, printer.constant(loop.identity(op.kind, dtype), dtype))
            by_width[chunk.width] = combine(by_width[chunk.width], vector) if chunk.width in by_width else vector
        return reduce(combine, [printer.reduce(op.kind, vector, dtype) for vector in by_width.values()])

    def _let(self, op: loop.LetOp) -> None:
        variables, source = self.variables, self.values[op.value]
        last = None if _is_within(op.value, op.extent) else variables.scalar(variables.resolve(op.extent - 1))
        clamped = lambda row, chunk: self.printer.clamp(source.at(row, chunk), last, op.extent)
        symbol = variables.define(op.symbol, LazyTile(self.code, source.tile, clamped, source.chain + 2))
        variables.extents[symbol] = op.extent

    def _when(self, op: loop.WhenOp) -> None:
        low, high = self.variables.resolve(op.low), self.variables.resolve(op.high)
        if not sizes.at_most(high, low):
            self._flush_before(op)
            bounds = self.variables.scalar(low), self.variables.scalar(high)
            with self._inner_scope():
                self.printer.when(*bounds, lambda: self.block(op.body.block))

    def _for(self, op: loop.ForOp) -> list[LazyTile[V]]:
        code, variables, widths, block = self.code, self.variables, self.widths, op.body.block
        ((variable, extent),), tiles = op.axes, [tile_of(result) for result in op.results]
        start, end = variables.resolve(op.start), variables.resolve(extent)
        is_whole = end - start == op.unroll and not op.exits
        # On a CPU, a loop that is wholly unrolled is as lazy as straight-line code, so that rows can share their loads.
        # That keeps operands of all its trips live, for which a large tile leaves no room, and a device has barriers.
        is_large = 2 * sum(len(positions(tile, widths)) for tile in tiles) >= widths.registers
        finishes_trips = not is_whole or is_large

        def unrolled(first: Size, carried: list[LazyTile[V]]) -> list[LazyTile[V]]:
            for step in range(op.unroll):
                variables.bind(variable, first + step)
                self.values.update(zip(block.args, carried))
                carried = broadcast(self.block(block))
                if finishes_trips:
                    flattened(carried)
            return carried

        def broadcast(values: Sequence[LazyTile[V]]) -> list[LazyTile[V]]:
            pairs = zip(values, tiles)
            return [x if x.tile == tile else LazyTile(code, tile, x.at, x.chain + 1) for x, tile in pairs]

        def flattened(values: Sequence[LazyTile[V]]) -> list[V]:
            return [vector for value in values for vector in value.force(widths)]

        def regrouped(vectors: Sequence[V]) -> list[LazyTile[V]]:
            rest = iter(vectors)
            tables = [{at: next(rest) for at in positions(tile, widths)} for tile in tiles]
            return [LazyTile(code, tile, lambda *at, table=table: table[at]) for tile, table in zip(tiles, tables)]

        def trip(counter: V, carried: Sequence[V]) -> list[V]:
            with self._inner_scope():
                return flattened(unrolled(variables.define(variable, counter), regrouped(carried)))

        self._flush([_FETCHES])  # a device starts these now, and waits for them only where they are used
        self._flush_before(op)
        initial = broadcast([self.values[value] for value in op.initial])
        if is_whole:
            return unrolled(start, initial)
        enters = isinstance(end - start, int) and sizes.at_most(start + 1, end) and not op.exits
        first, limit, is_innermost = variables.scalar(start), variables.scalar(end), not self.contents[op].has_loop
        bounds = Loop(first, limit, op.unroll, flattened(initial), op.exits, enters, is_innermost)
        return regrouped(self.printer.loop(bounds, trip))


def _unrolls_wholly(op: loop.ForOp) -> bool:
    return op.trips - op.start == op.unroll and not op.exits


def _is_within(index: SSAValue, extent: Size) -> bool:
    """Whether it was widened from an unsigned type that has no more values than the extent."""
    if not isinstance(cast := index.owner, simd.COMPUTE["cast"]):
        return False
    source, wide = dtype_of(cast.operands[0]), dtype_of(index)
    return source.kind == "u" and source.itemsize < wide.itemsize and sizes.at_most(256**source.itemsize, extent)

"""Runs the body of a map or of a kernel: the `loop` ops, and the `simd` ops that touch memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import host, loop, nn, simd
from ...dialects.nn.op import COMBINE
from ...dialects.simd import Tile, tile_of
from ...errors import UnsupportedError
from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Size
from ...tensors import dtypes
from . import arithmetic
from .memory import Buffer, Journal, Memory, Race, Rivals, Violation
from .points import Points, column

_ELEMENTS_AT_ONCE = 1 << 18


class Nest:
    """A parallel nest that is running. Its points have their numbers under this key."""

    called = "points"

    def __init__(self, first: int) -> None:
        self.first = column(first)

    def numbers(self, points: Points, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """As in `Rivals`."""
        return self.first, points[self]


@dataclass(frozen=True)
class Window:
    """What a tensor is to the points: `size` elements of some memory, from the start that they have under this key."""

    memory: Memory
    size: int
    depth: int = 0  # of the outermost nest whose points share it


class KernelRun:
    def __init__(self, kernel: Operation, buffers: Mapping[SSAValue, Buffer], blur: arithmetic.Blur | None) -> None:
        self.blur, ops = blur, list(kernel.walk())
        self.windows = {value: Window(buffer.memory, buffer.size) for value, buffer in buffers.items()}
        targets = [op.operands[0] for op in ops if isinstance(op, loop.WriteOp | simd.StoreOp)]
        self.changing = {buffers[value].memory for value in targets if value in buffers}
        tiles = [tile_of(value) for op in ops for value in op.results if isinstance(value.type, simd.TileType)]
        self.most = max(1, _ELEMENTS_AT_ONCE // math.prod(simd.widest(tiles)))
        self.nests: list[Nest] = []
        self.numbered = 0
        self.journal: Journal | None = None
        self.in_order: set[loop.ForOp] = set()  # those whose trips have turned out to depend on each other

    def run(self, axes: Axes, body: Block, symbols: Mapping[str, int]) -> None:
        points = Points()
        points.update(symbols)
        for window in self.windows.values():
            window.memory.require_alive()
            window.memory.marks.clear()
            points[window] = 0
        with np.errstate(all="ignore"):
            self.run_parallel(points, axes, body)

    def take_numbers(self, count: int) -> np.ndarray:
        self.numbered += count
        return np.arange(self.numbered - count, self.numbered) + 1

    @contextmanager
    def inside(self, nest: Nest) -> Iterator[None]:
        self.nests.append(nest)
        try:
            yield
        finally:
            self.nests.pop()

    def run_parallel(
        self, points: Points, axes: Axes, body: Block, start: Size = 0, take: Callable[..., None] | None = None
    ) -> None:
        """`take` gets each batch of points, and what the body yielded for them."""
        with self.inside(nest := Nest(self.take_numbers(1).item())):
            for inner in points.spread(axes, self.most, start):
                inner[nest] = column(self.take_numbers(inner.count))
                yielded = self.run_block(inner, body)
                if take is not None:
                    take(inner, *yielded)

    def run_block(self, points: Points, block: Block) -> list[np.ndarray]:
        for op in block.ops:
            if isinstance(op, loop.YieldOp):
                return [points[value] for value in op.operands]
            self.run_op(points, op)
        return []

    def run_op(self, points: Points, op: Operation) -> None:
        match op:
            case simd.ComputeOp():
                points[op.result] = arithmetic.compute(op, [points[value] for value in op.operands], self.blur)
            case simd.AccumulateOp():
                points[op.result] = arithmetic.accumulate(op, *(points[value] for value in op.operands))
            case simd.PackOp():
                points[op.result] = arithmetic.pack([points[value] for value in op.operands])
            case simd.FoldOp():
                points[op.result] = arithmetic.fold(op, points[op.input])
            case simd.ConstantOp():
                points[op.result] = column(op.value).astype(op.result.type.dtype)
            case simd.IndexOp():
                points[op.result] = self._in_tile(points, op.value, tile_of(op.result))
            case loop.ReadOp():
                points[op.result] = self._read_as(points, op.tensor, self._offset(points, op), op.result)
            case loop.WriteOp():
                self._write(points, op.tensor, self._offset(points, op), points[op.value])
            case simd.LoadOp():
                points[op.result] = self._load(points, op)
            case simd.StoreOp():
                offsets = self._in_tile(points, op.offset, op.tile)
                self._write(points, op.buffer, offsets, points[op.value], self._real_lanes(points, op.count, op.tile))
            case loop.LocalOp():
                self.allocate(points, op.result)
            case loop.LetOp():
                wide = points[op.value].astype(np.int64)
                points[str(op.symbol)] = np.maximum(np.minimum(wide, points.index(op.extent) - 1), 0)
            case loop.DefineOp():
                points[str(op.symbol)] = value = points.index(op.value)
                message = f"defines {op.symbol} as {{0}}, which is not below {{1}}"
                _require_below(value, points.index(op.extent), message)
            case loop.WhenOp():
                if (chosen := points.where(points.each(points.index(op.low) < points.index(op.high)))).count:
                    self.run_block(chosen, op.body.block)
            case loop.ReductionOp():
                points[op.result] = self._reduce(points, op)
            case loop.AttendOp():
                points[op.result] = self._attend(points, op)
            case loop.ForOp():
                if op.results or op in self.in_order or not self._try_at_once(points, op):
                    points.update(zip(op.results, self._run_in_order(points, op)))
            case loop.EachOp() | loop.MapOp() if not op.results:
                self.run_parallel(points, op.axes, op.body.block)
            case loop.TileOp():
                lanes = op.lanes if op.count is None else sizes.minimum(op.count, op.lanes)
                self.run_parallel(points, ((simd.ROW, op.rows), (simd.LANE, lanes)), op.body.block)
            case simd.PrefetchOp():
                pass
            case _:
                raise UnsupportedError(f"the interpreter cannot run {op.name} in a kernel")

    def allocate(self, points: Points, tensor: SSAValue) -> None:
        """Gives each point memory of its own."""
        size = int(points.index(nn.type_of(tensor).count).max())
        if (earlier := self.windows.get(tensor)) is not None:
            self.changing.discard(earlier.memory)
        memory = Memory.unwritten(simd.dtype_of(tensor), size * points.count)
        self.changing.add(memory)
        self.windows[tensor] = window = Window(memory, size, len(self.nests))
        points[window] = column(np.arange(points.count) * size)

    def _reduce(self, points: Points, op: loop.ReductionOp) -> np.ndarray:
        dtype, combine, tile = op.result.type.dtype, COMBINE[op.kind], tile_of(op.result)
        totals = np.full((points.count, *tile), loop.identity(op.kind, dtype), arithmetic.accumulator(dtype))
        is_blurred = self.blur is not None and dtypes.is_float(dtype) and op.kind in ("add", "mul")
        magnitudes, counts = np.zeros(totals.shape if is_blurred else 0), np.zeros((points.count, 1, 1))
        points[op] = column(np.arange(points.count))

        def take(inner: Points, *yielded: np.ndarray) -> None:
            term = arithmetic.product(op, *yielded) if isinstance(op, loop.ContractOp) else yielded[0]
            terms, owners = np.broadcast_to(term, (inner.count, *tile)), inner.each(inner[op])
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            at = owners[starts]
            totals[at] = combine(totals[at], combine.reduceat(terms, starts, dtype=totals.dtype))
            if is_blurred:
                magnitudes[at] += np.add.reduceat(np.abs(terms) if op.kind == "add" else np.ones(terms.shape), starts)
                counts[at, 0, 0] += np.diff(starts, append=len(owners))

        self.run_parallel(points, op.axes, op.body.block, take=take)
        for initial in op.operands:
            totals = totals + points[initial]
            magnitudes = magnitudes + np.abs(points[initial]) if is_blurred else magnitudes
        if self.blur is None or not is_blurred:
            return totals.astype(dtype)
        scale = arithmetic.drift(counts) if op.kind == "add" else np.abs(totals)
        return self.blur(totals.astype(dtype), magnitudes * scale)

    def _attend(self, points: Points, op: loop.AttendOp) -> np.ndarray:
        peaks, (totals, sums, magnitudes) = np.full(points.count, -np.inf), np.zeros((3, points.count))
        points[op] = column(np.arange(points.count))

        def is_seen(inner: Points) -> np.ndarray:
            key, bounds = inner.each(inner.index(op.axes[0][0])), [inner.each(inner[x]) for x in op.bounds]
            return (key >= bounds[0]) & (key < bounds[1]) if bounds else key >= 0

        def find_peaks(inner: Points, scores: np.ndarray, _: np.ndarray) -> None:
            np.maximum.at(peaks, inner.each(inner[op])[seen := is_seen(inner)], inner.each(scores)[seen])

        def add_up(inner: Points, scores: np.ndarray, values: np.ndarray) -> None:
            weights = np.exp(inner.each(scores) - peaks[owners := inner.each(inner[op])])
            weights = np.where(np.isfinite(peaks[owners]), weights, 0) if op.nan_is_zero else weights
            terms, seen = weights * inner.each(values), is_seen(inner)
            for array, addends in ((totals, weights), (sums, terms), (magnitudes, np.abs(terms))):
                np.add.at(array, owners[seen], addends[seen])

        for take in (find_peaks, add_up):
            self.run_parallel(points, op.axes, op.body.block, take=take)
        result, scale = (column(np.where(totals == 0, x, x / totals)) for x in (sums, magnitudes))
        result = result.astype(op.result.type.dtype)
        return result if self.blur is None else self.blur(result, scale)

    def _try_at_once(self, points: Points, op: loop.ForOp) -> bool:
        """Most loops over tiles are parallel in all but name. If this one is not, what it did is undone."""
        outer, depth = self.journal, len(self.nests)
        self.journal = journal = []
        try:
            self.run_parallel(points, op.axes, op.body.block, op.start)
        except Violation as violation:
            for array, offsets, held in reversed(journal):
                array[offsets] = held
            if not isinstance(violation, Race) or violation.depth is None or violation.depth >= depth:
                self.in_order.add(op)
            return False
        finally:
            self.journal = outer
        if outer is not None:
            outer += journal
        return True

    def _run_in_order(self, points: Points, op: loop.ForOp) -> list[np.ndarray]:
        ((variable, extent),), block = op.axes, op.body.block
        counters, ends = points.each(points.index(op.start)), points.each(points.index(extent))
        shapes = [(points.count, *tile_of(result)) for result in op.results]
        carried = [np.broadcast_to(points[value], shape) for value, shape in zip(op.initial, shapes)]
        running = counters < ends
        while (running := running & points.each(carried[0]) if op.exits else running).any():
            trip = points.where(running)
            chosen = slice(None) if trip.picks is None else trip.picks
            trip[str(variable)] = column(counters[chosen])
            trip.update((argument, value[chosen]) for argument, value in zip(block.args, carried))
            for position, value in enumerate(self.run_block(trip, block)):
                carried[position] = carried[position].copy()
                carried[position][chosen] = value
            counters = counters + 1
            running &= counters < ends
        return carried

    def _in_tile(self, points: Points, size: Size, tile: Tile) -> np.ndarray:
        points = points.all()  # inside a loop.tile, these two names are taken
        points["row"], points["lane"] = np.arange(tile[0]).reshape(1, -1, 1), np.arange(tile[1]).reshape(1, 1, -1)
        value = points.index(size)
        if any(have not in (1, want) for have, want in zip(value.shape[1:], tile)):
            raise Violation(f"computes {size}, which varies in more rows or lanes than its tile has")
        return value

    def _real_lanes(self, points: Points, count: Size | None, tile: Tile) -> np.ndarray | None:
        return None if count is None else np.arange(tile[1]).reshape(1, 1, -1) < points.index(count)

    def _offset(self, points: Points, op: loop.AccessOp) -> np.ndarray:
        if isinstance(op.tensor.type, host.BufferType):  # which has no shape to check against
            return points.index(op.offset)
        offset = column(0)
        for axis, (item, size) in enumerate(zip(op.index, op.seen_shape)):
            position, extent = points.index(item), points.index(size)
            verb = "reads" if op.results else "writes"
            _require_below(position, extent, f"{verb} out of bounds, at {{0}} in axis {axis} of size {{1}}")
            offset = offset * extent + position
        return offset

    def _load(self, points: Points, op: simd.LoadOp) -> np.ndarray:
        tile = tile_of(op.result)
        offsets, real = self._in_tile(points, op.offset, tile), self._real_lanes(points, op.count, tile)
        return self._read_as(points, op.buffer, offsets, op.result, real)

    def _read_as(
        self, points: Points, tensor: SSAValue, offsets: np.ndarray, result: SSAValue, real: np.ndarray | None = None
    ) -> np.ndarray:
        """A result that is wider than the tensor's elements takes several."""
        parts = range((dtype := simd.dtype_of(result)).itemsize // simd.dtype_of(tensor).itemsize)
        pieces = [self._read(points, tensor, offsets + part, real) for part in parts]
        return pieces[0].view(dtype) if len(pieces) == 1 else np.stack(pieces, -1).view(dtype)[..., 0]

    def _read(
        self, points: Points, tensor: SSAValue, offsets: np.ndarray, real: np.ndarray | None = None
    ) -> np.ndarray:
        window = self.windows[tensor]
        shape = np.broadcast_shapes(offsets.shape, () if real is None else real.shape)
        shape = (points.count, *shape[1:]) if window.memory in self.changing else shape
        values = window.memory.read(*self._place(points, window, offsets, shape, real, "reads"), self.journal)
        if real is None:
            return values.reshape(shape)
        tile = np.broadcast_to(arithmetic.junk(values.dtype, shape[2]), shape).copy()
        tile[np.broadcast_to(real, shape)] = values
        return tile

    def _write(
        self, points: Points, tensor: SSAValue, offsets: np.ndarray, values: np.ndarray, real: np.ndarray | None = None
    ) -> None:
        window = self.windows[tensor]
        shape = np.broadcast_shapes(
            (points.count, 1, 1), offsets.shape, values.shape, () if real is None else real.shape
        )
        places, rivals = self._place(points, window, offsets, shape, real, "writes")
        window.memory.write(places, _flat(values, shape, real), rivals, self.journal)

    def _place(
        self,
        points: Points,
        window: Window,
        offsets: np.ndarray,
        shape: Sequence[int],
        real: np.ndarray | None,
        verb: str,
    ) -> tuple[np.ndarray, list[Rivals]]:
        own = offsets if real is None else _flat(offsets, shape, real)
        _require_below(own, window.size, f"{verb} out of bounds, at {{0}} in a buffer of {{1}} elements")
        nests = list(enumerate(self.nests))[window.depth :] if window.memory in self.changing else []
        rivals = [
            Rivals(depth, nest.called, *(_flat(numbers, shape, real) for numbers in nest.numbers(points, window)))
            for depth, nest in nests
        ]
        return _flat(offsets + points[window], shape, real), rivals


def _flat(values: np.ndarray, shape: Sequence[int], real: np.ndarray | None) -> np.ndarray:
    whole = values if values.shape == shape else np.broadcast_to(values, shape)
    return whole.reshape(-1) if real is None else whole[np.broadcast_to(real, shape)]


def _require_below(values: np.ndarray, limits: np.ndarray | int, message: str) -> None:
    if (outside := (values < 0) | (values >= limits)).any():
        raise Violation(message.format(*(np.broadcast_to(x, outside.shape)[outside][0] for x in (values, limits))))

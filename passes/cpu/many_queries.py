"""Attention for a prompt: a task takes a block of queries through the keys that any of them sees.

The queries are the lanes. So a key or a value is broadcast from wherever it lies, and the softmax crosses no lanes.
"""

from __future__ import annotations

import math

from xdsl.ir import SSAValue

from ...dialects import loop, simd
from ...dialects.loop import MapBuilder, MapOp, Scalar
from ...dialects.simd import ROW
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import F32, I32, I64, DType
from ..kernels.online_softmax import Running
from .queries import Queries, lane_of

_TASKS_PER_THREAD = 64  # later queries see more keys, so small tasks keep the threads level


def _as_word(read: loop.ReadOp) -> DType:
    """A type that holds its values, and that vectors transpose quickly."""
    dtype = read.result.type.dtype
    return dtype if dtype.itemsize >= 4 else F32


class ManyQueries(Queries):
    def build(self, is_used: Size, threads: int) -> MapOp:
        lanes, blocks = self.schedule.queries, sizes.ceildiv(self.count, self.schedule.queries)
        body = self.body = MapBuilder([points := self.batches * blocks * is_used], self.kernel.result_types, "w")
        batch, block = body.ranges.unflatten(body.point[0], (self.batches, blocks))
        self.batch = self.at(self.scores.batch, body.define("n", batch, self.batches))
        self.first_row, self.lanes, self.lane = body.define("n", block, blocks) * lanes, lanes, lane_of(lanes)
        self.features = sizes.fixed(self.scores.contraction.trips)
        self.padded_width = math.ceil(self.found.width / self.schedule.rows) * self.schedule.rows
        by_query = lambda count, dtype=self.dtype: body.local(dtype, (count * lanes,))
        self.by_row, self.queries = by_query(max(self.features, self.found.width)), by_query(self.features)
        self.weights, self.sums, self.bounds = (
            by_query(self.schedule.keys),
            by_query(self.padded_width),
            by_query(2, I64),
        )

        first, end, self.shared_first, self.shared_end = (body.let(x, self.keys + 1) for x in self._gather_queries())
        self.masks = {op: [by_query(self.schedule.keys, _as_word(op)) for _ in range(2)] for op in self._masks()}
        self._transpose(self.by_row, self.queries, lanes, self.features)
        body.loop(self.padded_width, lambda at: self._put(self.sums, at, body.constant(0, self.dtype)), prefix="j")
        step = self.schedule.keys

        def trip(number: Size, peak: Scalar, total: Scalar) -> list[Scalar]:
            start = body.define("n", first + number * step, self.keys)
            return self._step(start, body.define("n", sizes.clamp(end - start, 1, step), step + 1), peak, total)

        start, trips = Running.start(body, self.found.attend, 0), sizes.ceildiv(sizes.maximum(end - first, 0), step)
        self._scatter_results(*body.loop(trips, trip, start, [(1, lanes)] * 2, "k"))
        return self.finished(
            sizes.minimum(points, _TASKS_PER_THREAD * threads) if threads > 1 else 1, self.kernel.strategy
        )

    def _get(self, memory: SSAValue, line: Size, rows: int = 1) -> Scalar:
        return self.tile((rows, self.lanes)).load(memory, line * self.lanes + self.lane)

    def _put(self, memory: SSAValue, line: Size, value: Scalar, rows: int = 1) -> None:
        self.tile((rows, self.lanes)).store(memory, line * self.lanes + self.lane, value)

    def _row(self, number: Size) -> dict[str, Size]:
        """Rows past the last repeat it."""
        return self.at(self.scores.rows, sizes.minimum(self.first_row + number, sizes.maximum(self.count - 1, 0)))

    def _gather_queries(self) -> list[Scalar]:
        """Gives the range of keys that any query sees, and the range that all of them see."""
        body, terms = self.body, self.scores.contraction.axes

        def take(number: Size, *ranges: Scalar) -> list[Scalar]:
            first, end = self.range_of(row := self._row(number))
            self.tile().store(self.bounds, number, first)
            self.tile().store(self.bounds, self.lanes + number, end)

            def copy(at: Size, lanes: int) -> None:
                tile = self.tile((1, lanes))
                tile.bindings |= row | self.at(terms, at)
                tile.store(
                    self.by_row, number * self.features + at, self.value(self.scores.left, tile).cast(self.dtype)
                )

            self.in_vectors(self.features, self.schedule.lanes, copy)
            return [ranges[0].min(first), ranges[1].max(end), ranges[2].max(first), ranges[3].min(end)]

        none, every = body.index(0), body.index(self.keys)
        return body.loop(self.lanes, take, [every, none, none, every], prefix="r")

    def _masks(self) -> list[loop.ReadOp]:
        """The reads that differ with both the query and the key, and that run along the keys."""
        rows, key = sizes.symbols_of([variable for variable, _ in self.scores.rows]), self.scores.column[0]
        reads = [op for op in self.found.score.ops if isinstance(op, loop.ReadOp)]
        return [op for op in reads if rows & sizes.symbols_of(op.offset) and indices.mentions(op.offset, key)]

    def _turn_mask(self, read: loop.ReadOp, start: Size, count: Size) -> None:
        """Its elements would else be gathered one by one."""
        step, (by_row, by_key) = self.schedule.keys, self.masks[read]

        def copy(number: Size) -> None:
            tile = self.tile((1, step), self._row(number) | {self.key: start + lane_of(step)}, count)
            is_real, word = self.body.index(lane_of(step), (1, step)) < count, tile.copy_read(read).cast(_as_word(read))
            self.tile((1, step)).store(by_row, number * step + lane_of(step), is_real.select(word, 0))

        self.body.loop(self.lanes, copy, prefix="r")
        self._transpose(by_row, by_key, self.lanes, step)

    def _transpose(self, source: SSAValue, destination: SSAValue, rows: int, columns: int) -> None:
        def across(row: Size, lanes: int) -> None:
            def square(column: Size, count: int) -> None:
                tile, column = self.tile((count, lanes)), sizes.substitute(column, {"lane": ROW})
                tile.store(destination, column * rows + row, tile.load(source, row * columns + column))

            self.in_vectors(columns, self.vector, square)

        self.in_vectors(rows, self.vector, across)

    def _step(self, start: Size, count: Size, peak: Scalar, total: Scalar) -> list[Scalar]:
        body, step, vector = self.body, self.schedule.keys, [(1, self.lanes)]
        first, end = ((self._get(self.bounds, at) - start).max(0).min(step).cast(I32) for at in (0, 1))
        self.is_seen = lambda key: (key.cast(I32) >= first) & (key.cast(I32) < end)
        for read in self.masks:
            self._turn_mask(read, start, count)
        body.loop(sizes.ceildiv(count, self.schedule.rows), lambda at: self._scores(start, count, at), prefix="t")
        lowest = Running.start(body, self.found.attend, 0)[:1]
        (highest,) = body.loop(count, lambda key, most: [most.max(self._get(self.weights, key))], lowest, vector, "j")
        now = Running(self.found.attend, peak, total, [body.constant(1, self.dtype)]).raised_to(highest)
        count = self._unless_masked(start, count, now.weight(highest)) if self._may_mask() else count

        def weigh(key: Size, total: Scalar) -> list[Scalar]:
            self._put(self.weights, key, weight := now.weight(self._get(self.weights, key)))
            return [total + weight]

        (total,) = body.loop(count, weigh, [now.total], vector, "j")
        # A weight of zero would not cancel a NaN, so where some query does not see some key, it takes a choice.
        hidden = sizes.maximum(self.shared_first - start, start + count - self.shared_end)
        with body.when(*((hidden, 1) if self.found.attend.bounds else (0, 1))):
            self._add_values(start, count, now.sums[0], False)
        with body.when(0, hidden if self.found.attend.bounds else 0):
            self._add_values(start, count, now.sums[0], True)
        return [now.peak, total]

    def _may_mask(self) -> bool:
        return bool(self.masks) or any(isinstance(op, simd.COMPUTE["select"]) for op in self.found.score.ops)

    def _unless_masked(self, start: Size, count: Size, heaviest: Scalar) -> Size:
        """None of a block's keys count if all their weights are zero, unless a value is one that zero cannot cancel."""
        body = self.body
        is_zero = lambda x: (self.folded("add", x) if x.tile[1] > 1 else x).equals(0)
        suspects = body.let(is_zero(heaviest).select(body.index(count), 0), self.schedule.keys + 1)

        lanes = min(self.vector, self.found.width)

        def add(key: Size, zero: Scalar) -> list[Scalar]:
            for at in range(0, self.found.width, lanes):
                column = min(at, self.found.width - lanes) + lane_of(lanes)
                tile = self.tile((1, lanes), {self.key: start + key, self.column: column})
                zero = self.value(self.found.value, tile).fma(0, zero)
            return [zero]

        (zero,) = body.loop(suspects, add, [body.constant(0, self.dtype)], [(1, lanes)], "k")
        return body.let(body.index(count) - is_zero(zero).select(body.index(suspects), 0), self.schedule.keys + 1)

    def _scores(self, start: Size, count: Size, number: Size) -> None:
        body, rows, terms = self.body, self.schedule.rows, self.scores.contraction.axes
        tile = self.tile((rows, self.lanes))
        own = number * rows + (ROW if rows > 1 else 0)
        key = {self.key: start + sizes.minimum(own, count - 1)}

        def multiply(at: Size, total: Scalar) -> list[Scalar]:
            keys = self.value(self.scores.right, self.tile(tile.tile, key | self.at(terms, at))).cast(self.dtype)
            return [keys.fma(self._get(self.queries, at), total)]

        zero, unroll = body.constant(0, self.dtype), math.gcd(self.features, 2)
        (products,) = body.loop(self.features, multiply, [zero], [tile.tile], "k", unroll=unroll)
        tile.bindings |= key | self._row(self.lane)
        for read, (_, by_key) in self.masks.items():
            tile.values[read.result] = self._get(by_key, own, rows).cast(read.result.type.dtype)
        scores = self.value(self.found.score, tile, products)
        if self.found.attend.bounds:
            scores = self.is_seen(body.index(own, (rows, 1))).select(scores, -math.inf)
        self._put(self.weights, own, scores, rows)

    def _add_values(self, start: Size, count: Size, scale: Scalar, is_masked: bool) -> None:
        body, rows, width = self.body, self.schedule.rows, self.found.width

        def columns(number: Size) -> None:
            own = number * rows + (ROW if rows > 1 else 0)
            column = own if width % rows == 0 else sizes.minimum(own, width - 1)

            def add(key: Size, total: Scalar) -> list[Scalar]:
                tile = self.tile((rows, self.lanes), {self.key: start + key, self.column: column})
                added = self.value(self.found.value, tile).fma(self._get(self.weights, key), total)
                return [self.is_seen(body.index(key)).select(added, total) if is_masked else added]

            (sums,) = body.loop(count, add, [self._get(self.sums, own, rows) * scale], [(rows, self.lanes)], "k")
            self._put(self.sums, own, sums, rows)

        body.loop(self.padded_width // rows, columns, prefix="t")

    def _scatter_results(self, peak: Scalar, total: Scalar) -> None:
        body, width, has_keys = self.body, self.found.width, self._get(self.bounds, 0) < self._get(self.bounds, 1)

        def divide(at: Size) -> None:
            (result,) = Running(self.found.attend, peak, total, [self._get(self.sums, at)]).results(has_keys)
            self._put(self.sums, at, result)

        body.loop(width, divide, prefix="j")
        self._transpose(self.sums, self.by_row, width, self.lanes)

        def row(number: Size) -> None:
            own = self._row(number)
            result = lambda at, lanes: self.tile((1, lanes)).load(self.by_row, number * width + at)
            self.in_vectors(
                width, self.schedule.lanes, lambda at, lanes: self.finish(own, at, lanes, result(at, lanes))
            )

        body.loop(sizes.clamp(self.count - self.first_row, 0, self.lanes), row, prefix="r")

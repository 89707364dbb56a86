"""Attention while decoding, which only waits for the cache to come from memory.

Threads share out the blocks of keys. A point attends to one block for the heads that share those keys, and a second
kernel merges the blocks.
"""

from __future__ import annotations

import math

from ...dialects import cpu, loop, simd
from ...dialects.attributes import TensorType
from ...dialects.loop import MapBuilder, MapOp, Scalar
from ...dialects.simd import ROW
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..kernels.online_softmax import Running, weight_of
from .queries import Bindings, Queries, lane_of

_TASKS_PER_THREAD = 2
_SHARED_KEYS = 96  # for all heads together; fewer take less time than waking a thread does


class FewQueries(Queries):
    def build(self, is_used: Size, threads: int) -> list[MapOp]:
        self.blocks, self.pitch = sizes.ceildiv(self.keys, self.schedule.keys), self.found.width + 2
        parts = self._parts(is_used, threads)
        return [parts, self._merged(parts, is_used, threads)]

    def _heads(self) -> int:
        """Of a tile. They must see the same keys."""
        bounds = {name for bound in self.found.attend.bounds for name in loop.factor_of(bound, {}).symbols}
        last = [extent for variable, extent in self.scores.rows[-1:] if str(variable) not in bounds]
        return max(n for n in range(1, cpu.MOST_HEADS + 1) if n == 1 or any(extent % n == 0 for extent in last))

    def _place(self, batch: Size, row: Size, block: Size) -> Size:
        """Of a block's sums, which its peak and its total follow."""
        return ((batch * self.count + row) * self.blocks + block) * self.pitch

    def _parts(self, is_used: Size, threads: int) -> MapOp:
        heads, step, width = self._heads(), self.schedule.keys, self.found.width
        extents = (self.blocks, self.batches, self.count // heads)
        kind = TensorType.of(self.dtype, [self.batches * self.count * self.blocks * is_used, self.pitch])
        body = self.body = MapBuilder([points := sizes.product(extents) * is_used], [kind], "w")
        digits = body.ranges.unflatten(body.point[0], extents)
        block, batch, group = (body.define("n", digit, extent) for digit, extent in zip(digits, extents))
        self.batch, head = self.at(self.scores.batch, batch), ROW if heads > 1 else 0
        tile = self.tile((heads, step))
        rows, place = self.at(self.scores.rows, group * heads + head), self._place(batch, group * heads + head, block)
        first, end = (body.let(x, self.keys + 1) for x in self.range_of(self.at(self.scores.rows, group * heads)))
        start = body.define("n", sizes.minimum(sizes.maximum(first, block * step), self.keys), self.keys + 1)
        count = body.define("n", sizes.clamp(sizes.minimum(end, (block + 1) * step) - start, 0, step), step + 1)
        weights = body.local(self.dtype, (heads * step,))

        def score(key: Size) -> None:
            self._prefetch(start + key)
            own = self.tile((heads, 1), rows | {self.key: start + key})
            own.store(weights, head * step + key, self._products(own.bindings, heads))

        body.loop(count, score, prefix="k")
        tile = self.tile((heads, step), rows | {self.key: start + lane_of(step)}, count if step > 1 else None)
        with body.when(0, count):
            scores = self.value(self.found.score, tile, tile.load(weights, head * step + lane_of(step)))
            scores = (body.index(lane_of(step), (1, step)) < count).select(scores, -math.inf)
            peak = self.folded("max", scores)
            powers = weight_of(self.found.attend, scores, peak)
            tile.store(weights, head * step + lane_of(step), powers)
            self.tile((heads, 1)).store(body.outputs[0], place + width, peak)
            self.tile((heads, 1)).store(body.outputs[0], place + width + 1, self.folded("add", powers))
        with body.when(count, 1):
            for at, number in enumerate(Running.start(body, self.found.attend, 0)):
                self.tile((heads, 1)).store(body.outputs[0], place + width + at, number)

        def add_values(column: Size, lanes: int) -> None:
            def add(key: Size, total: Scalar) -> list[Scalar]:
                own = self.tile((heads, lanes), {self.key: start + key, self.column: column})
                return [own.load(weights, head * step + key).fma(self.value(self.found.value, own), total)]

            (sums,) = body.loop(count, add, [body.constant(0, self.dtype)], [(heads, lanes)], "k")
            self.tile((heads, lanes)).store(body.outputs[0], place + column, sums)

        self.in_vectors(width, max(1, self.schedule.lanes // (1 + (heads > 4))), add_values)
        is_shared = sizes.is_less(_SHARED_KEYS, self.keys * self.batches) if threads > 1 else 0
        return self.finished(
            sizes.minimum(points, 1 + is_shared * (_TASKS_PER_THREAD * threads - 1)), "attention parts"
        )

    def _prefetch(self, key: Size) -> None:
        """This key's value, and the key that is a block ahead."""
        terms = self.scores.contraction.axes
        for factor, ahead, axes in (
            (self.found.value, 0, ((self.found.column, self.found.width),)),
            (self.scores.right, self.schedule.keys, terms),
        ):
            reads = [op for op in factor.ops if isinstance(op, loop.ReadOp) and self.key in sizes.symbols_of(op.offset)]
            for read in reads:
                line = 64 // read.result.type.dtype.itemsize
                for at in range(0, sizes.fixed(sizes.product(extent for _, extent in axes)), line):
                    tile = self.tile(bindings={self.key: key + ahead} | self.at(axes, at))
                    self.body.add(simd.PrefetchOp.make([read.tensor], index=(tile.size(read.offset),)))

    def _products(self, bindings: Bindings, heads: int) -> Scalar:
        terms, features = self.scores.contraction.axes, sizes.fixed(self.scores.contraction.trips)
        sums: dict[int, Scalar] = {}  # by their lanes
        for at in range(0, features, self.vector):
            tile = self.tile((heads, lanes := min(self.vector, features - at)), bindings)
            tile.bindings |= self.at(terms, at + lane_of(lanes))
            left, right = (self.value(x, tile).cast(self.dtype) for x in (self.scores.left, self.scores.right))
            product = left.fma(right, sums[lanes]) if lanes in sums else left * right
            if product.tile[1] != lanes:  # the same term in every lane still counts once for each
                product = (self.body.index(lane_of(lanes), (1, lanes)) >= 0).select(product, 0)
            sums[lanes] = product
        whole, *rest = (self.folded("add", partial) for partial in sums.values())
        return whole + rest[0] if rest else whole

    def _merged(self, parts: MapOp, is_used: Size, threads: int) -> MapOp:
        width, points = self.found.width, self.batches * self.count * is_used
        body = self.body = MapBuilder([points], self.kernel.result_types, "w")
        batch, number = body.ranges.unflatten(body.point[0], (self.batches, self.count))
        self.batch, row = self.at(self.scores.batch, batch), self.at(self.scores.rows, number)
        read = lambda block, at, lanes=1: self.tile((1, lanes)).load(
            parts.results[0], self._place(batch, number, block) + at
        )
        lowest, zero = Running.start(body, self.found.attend, 0)
        (peak,) = body.loop(self.blocks, lambda block, most: [most.max(read(block, width))], [lowest], prefix="k")
        first, end = self.range_of(row)

        def columns(column: Size, lanes: int) -> None:
            def add(block: Size, total: Scalar, sums: Scalar) -> list[Scalar]:
                weight = weight_of(self.found.attend, read(block, width), peak)
                return [weight.fma(read(block, width + 1), total), weight.fma(read(block, column, lanes), sums)]

            total, sums = body.loop(self.blocks, add, [zero, zero], [(1, 1), (1, lanes)], "k")
            self.finish(row, column, lanes, Running(self.found.attend, peak, total, [sums]).results(first < end)[0])

        self.in_vectors(width, 2 * self.schedule.lanes, columns)
        tasks = sizes.clamp(points * self.blocks // (4 * _SHARED_KEYS), 1, threads)
        return self.finished(tasks, self.kernel.strategy)

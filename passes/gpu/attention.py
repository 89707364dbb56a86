"""`#gpu.attention`: a work-group takes a block of queries through the keys, and their scores stay on the chip.

For each block of keys it sums the scores as a staged product does, turns them to weights in local memory, and
multiplies those by the values.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ...dialects import gpu, loop, simd
from ...dialects.loop import MapAnalysis, Scalar
from ...dialects.simd import LANE, ROW
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import DType
from ..kernels.online_softmax import Running, key_range
from .epilogue import Share, finish
from .factors import Block, Side, Staging, sides_of, staged_sum
from .grid import Grid, named
from .products import staged_tile, staging_of


def _weights_staging(schedule: gpu.Attention, dtype: DType) -> Staging:
    return Staging(dtype, schedule.tiles.panel, 1, schedule.item[1], by_position=True)


def local_elements(schedule: gpu.Attention, width: int, dtype: DType) -> int:
    """At most: the staged queries, keys and values, the weights, and two reductions without shuffles."""
    tiles, (rows, keys) = schedule.tiles, schedule.tiles.block
    staged = sum(map(staging_of(tiles, dtype).elements, (rows, keys, math.ceil(width / keys) * keys)))
    meeting = 2 * tiles.items * schedule.item[0] * (schedule.subgroup < schedule.group[1])
    return staged + _weights_staging(schedule, dtype).elements(rows) + meeting


def attend(grid: Grid, schedule: gpu.Attention) -> None:
    found = loop.attention_products(MapAnalysis(grid.kernel))
    assert found is not None, "the schedule's verifier has seen to it"
    scores, tiles = found.scores, schedule.tiles
    extents = [*(extent for _, extent in scores.batch), sizes.ceildiv(scores.row_count, tiles.block[0])]
    with grid.groups(sizes.product(extents), tiles.items) as (group, _):
        *point, band = grid.digits(group, extents)
        _Group(grid, found, schedule, named(scores.batch, point), band * tiles.block[0]).build()


class _Group:
    def __init__(
        self, grid: Grid, found: loop.AttentionProducts, schedule: gpu.Attention, batch: Mapping[str, Size], row: Size
    ) -> None:
        self.grid, self.found, self.schedule, self.batch, self.first_row = grid, found, schedule, batch, row
        self.dtype, self.keys = found.attend.result.type.dtype, schedule.tiles.panel
        down, across = grid.digits(grid.member, schedule.group)
        self.own_row, self.own_column = down * schedule.item[0], across * schedule.item[1]
        self.rows = self.own_row + (ROW if schedule.item[0] > 1 else 0)
        self.vectors = math.ceil(found.width / self.keys)  # of each row of the result, for one item

    def build(self) -> None:
        grid, found, tile = self.grid, self.found, self.schedule.item
        start, tiles = (
            Running.start(grid.body, found.attend, self.vectors),
            [(tile[0], 1), *[tile] * (self.vectors + 1)],
        )
        self.first, self.end = self._range_of(self.rows, tile[0])
        first, end = self._blocks()
        peak, total, *sums = grid.body.loop(end, self._trip, start, tiles, "k", start=first)
        results = Running(found.attend, peak, self._along_row("add", total), sums).results(self.first < self.end)
        row, column = self.first_row + self.own_row, self.own_column
        share = Share(tile, self.vectors, lambda at: row + at, lambda at: column + at * self.keys, self.keys)
        finish(grid, found.attend, results, share, self.batch, found.scores.rows, (found.column, found.width))

    def _range_of(self, rows: Size, count: int) -> tuple[Scalar, Scalar]:
        item = self.grid.item(self.batch, (count, 1))
        item.bindings |= sides_of(self.found.scores)[0].at(self.grid, self.first_row + rows)
        return key_range(item, self.found.attend)

    def _blocks(self) -> tuple[Size, Size]:
        """The range of blocks of keys that any of the group's queries sees. Every item finds the same."""
        body, count = self.grid.body, self.found.attend.trips
        if not self.found.attend.bounds:
            return 0, sizes.ceildiv(count, self.keys)

        def widen(row: Size, least: Scalar, most: Scalar) -> list[Scalar]:
            first, end = self._range_of(row, 1)
            return [least.min(first), most.max(end)]

        bounds = body.loop(self.schedule.tiles.block[0], widen, [body.index(count), body.index(0)], prefix="r")
        first, end = (body.let(bound, count + 1) for bound in bounds)
        return first // self.keys, sizes.ceildiv(end, self.keys)

    def _is_seen(self, key: Size, lanes: int) -> Scalar:
        index = self.grid.body.index(key, (1, lanes))
        return (index >= self.first) & (index < self.end)

    def _along_row(self, kind: str, value: Scalar) -> Scalar:
        own = self.grid.body.pure(simd.FoldOp, [value], self.dtype, (value.tile[0], 1), kind=kind)
        return self.grid.combined(kind, own, self.schedule.group[1], self.schedule.subgroup)

    def _trip(self, block: Size, peak: Scalar, total: Scalar, *sums: Scalar) -> list[Scalar]:
        scores = self._scores(block * self.keys)
        now = Running(self.found.attend, peak, total, sums).raised_to(self._along_row("max", scores))
        weights = now.weight(scores)
        return [now.peak, now.total + weights, *self._weighted(block * self.keys, weights, now.sums)]

    def _scores(self, first_key: Size) -> Scalar:
        """Those of keys that a query does not see are -inf."""
        grid, product, lanes = self.grid, self.found.scores, self.schedule.item[1]
        (variable, count), key = product.column, first_key + self.own_column
        sums = staged_tile(grid, product, self.schedule.tiles, self.batch, self.first_row, first_key)
        is_whole = count % self.keys == 0
        real = None if is_whole else sizes.clamp(count - key, 0, lanes)
        item = grid.item({**self.batch, str(variable): key + LANE}, self.schedule.item, real)
        item.bindings |= sides_of(product)[0].at(grid, self.first_row + self.rows)
        for op in self.found.score.ops:
            if op is product.contraction:
                item.values[op.results[0]] = sums
            else:
                item.copy(op)
        scores = item.values[self.found.score.value]
        is_plain = is_whole and not self.found.attend.bounds
        return scores if is_plain else self._is_seen(key + LANE, lanes).select(scores, -math.inf)

    def _weighted(self, first_key: Size, weights: Scalar, sums: Sequence[Scalar]) -> list[Scalar]:
        grid, found, tile, depth = self.grid, self.found, self.schedule.item, self.schedule.staged
        layout, height = _weights_staging(self.schedule, self.dtype), self.schedule.tiles.block[0]
        memory, line = grid.local(self.dtype, layout.elements(height)), self.rows * layout.pitch(height)
        if found.attend.bounds:  # a weight of zero would not cancel a NaN, so such keys get a mark
            weights = self._is_seen(first_key + self.own_column + LANE, tile[1]).select(weights, -1.0)
        grid.item({}, tile).store(memory, line + self.own_column + LANE, weights)
        side = Side(found.value, ((found.column, found.width),), found.attend.axes)
        values = Block(grid, side, staging_of(self.schedule.tiles, self.dtype), self.batch, 0, self.vectors * self.keys)

        def multiply(stage: Size, copy: Size, totals: Sequence[Scalar]) -> list[Scalar]:
            def step(key: Size, *carried: Scalar) -> list[Scalar]:
                item = grid.item({}, tile)
                weight = item.load(memory, line + stage * depth + key)
                places = (
                    values.offset(copy, at * self.keys + self.own_column + LANE, key) for at in range(self.vectors)
                )
                added = [weight.fma(item.load(values.memory, place), total) for place, total in zip(places, carried)]
                return [(weight < 0).select(*pair) for pair in zip(carried, added)] if found.attend.bounds else added

            return grid.body.loop(depth, step, totals, [tile] * len(totals), "k", unroll=depth)

        return staged_sum([values], first_key, self.keys, sums, tile, multiply, whole_to=self.keys)

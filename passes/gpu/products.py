"""`#gpu.tiles`: each work-item sums a tile of a contraction in registers, and then runs the epilogue on it.

With `staged`, a work-group first copies a few terms of both factors to local memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from xdsl.ir import SSAValue

from ...dialects import gpu, loop
from ...dialects.loop import Factor, MapAnalysis, Scalar
from ...dialects.simd import LANE, ROW
from ...symbolic import indices, sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Size
from ..kernels.vectorizer import Vectorizer, multiply_add, widened
from .grid import Grid, real_lanes

SKEW = 4  # elements between the lines of a staged tile, so that a transposing store reaches different banks


def tile_product(grid: Grid, schedule: gpu.Tiles) -> None:
    product = gpu.matrix_product(MapAnalysis(grid.kernel))
    assert product is not None, "the schedule's verifier has seen to it"
    (_Staged if schedule.staged else _Direct)(grid, product, schedule).build()


def _named(axes: Axes, index: list[Size]) -> dict[str, Size]:
    return {str(variable): item for (variable, _), item in zip(axes, index, strict=True)}


class _Product:
    """What both forms share. The columns are cut into panels."""

    def __init__(self, grid: Grid, product: gpu.MatrixProduct, schedule: gpu.Tiles) -> None:
        self.grid, self.product, self.schedule = grid, product, schedule
        self.tile, self.panel = schedule.item, schedule.panel
        self.dtype, self.terms = product.contraction.result.type.dtype, product.contraction.axes
        self.panels = sizes.ceildiv(product.column[1], self.panel)

    def row_at(self, position: Size) -> dict[str, Size]:
        """Rows past the end repeat the last one."""
        ranges, count = self.grid.body.ranges, self.product.row_count
        inside = (
            position if ranges.at_most(position + 1, count) else sizes.minimum(position, sizes.maximum(count - 1, 0))
        )
        return _named(self.product.rows, ranges.unflatten(inside, tuple(extent for _, extent in self.product.rows)))

    def evaluate(self, item: Vectorizer, factor: Factor) -> Scalar:
        """In the accumulator's type."""
        for op in factor.ops:
            item.copy(op)
        is_rhs = (factor is self.product.right) != self.product.is_swapped
        return widened(self.product.contraction, item.values[factor.value], is_rhs)

    def right(self, bindings: Mapping[str, Size], panel: Size, first: Size) -> Scalar:
        """A vector from the column `first` of a panel on."""
        (variable, extent), lanes, start = self.product.column, self.tile[1], panel * self.panel + first
        count = None if extent % self.panel == 0 else sizes.clamp(extent - start, 0, lanes)
        if lanes > 1:
            column = start + LANE
        else:  # a scalar has no mask, so columns past the end repeat the last one
            column, count = start if count is None else sizes.minimum(start, sizes.maximum(extent - 1, 0)), None
        item = self.grid.item({**bindings, str(variable): column}, (1, lanes), count)
        return self.evaluate(item, self.product.right)

    def summed(self, extent: Size, step: Callable[[Size, Scalar], Scalar], total: Scalar, unroll: int = 1) -> Scalar:
        trip = lambda k, total: [step(k, total)]
        return self.grid.body.loop(extent, trip, [total], [self.tile], "k", unroll=unroll)[0]

    def finish(self, total: Scalar, batch: Mapping[str, Size], first_row: Size, first_column: Size) -> None:
        """The epilogue, for one row after another."""
        grid, body, product, (rows, lanes) = self.grid, self.grid.body, self.product, self.tile
        lane = LANE if lanes > 1 else 0
        sums = body.local(self.dtype, (rows * lanes,)) if rows > 1 else None
        if sums is not None:
            grid.item({}, self.tile).store(sums, ROW * lanes + lane, total)

        def finish_row(row: Size) -> None:
            with body.when(first_row + row, product.row_count):
                number = body.define("u", first_row + row, product.row_count)
                point = _named(product.rows, grid.digits(number, [extent for _, extent in product.rows]))
                point[str(product.column[0])] = first_column + lane
                item = grid.item({**batch, **point}, (1, lanes), real_lanes(first_column, lanes, product.column[1]))
                own = total if sums is None else grid.item({}, (1, lanes)).load(sums, row * lanes + lane)
                for op in grid.kernel.body.ops:
                    if op is product.contraction:
                        item.values[op.results[0]] = own + item.values[op.operands[0]] if op.operands else own
                    else:
                        item.copy(op)

        body.loop(rows, finish_row, prefix="r", unroll=rows if self.schedule.unroll_epilogue else 1)


class _Direct(_Product):
    """Each item reads its factors from memory."""

    def build(self) -> None:
        grid, product, rows = self.grid, self.product, self.tile[0]
        tiles = sizes.ceildiv(product.row_count, rows)
        run = self.schedule.run
        extents = [*(extent for _, extent in product.batch), sizes.ceildiv(tiles, run), self.panels, run]
        with (
            grid.spread(extents, self.schedule.items) as (*point, block, panel, turn),
            grid.below(block * run + turn, tiles, run),
        ):
            batch, first_row = _named(product.batch, point), grid.body.define("i", block * run + turn, tiles) * rows

            def over(axes: Axes, bindings: dict[str, Size], total: Scalar) -> Scalar:
                if axes:
                    (variable, extent), inner = axes[0], axes[1:]
                    return self.summed(extent, lambda k, sum: over(inner, bindings | {str(variable): k}, sum), total)
                left = grid.item(bindings, (rows, 1))
                left.bindings |= self.row_at(first_row + (ROW if rows > 1 else 0))
                a = self.evaluate(left, product.left)
                return multiply_add(a, self.right(bindings, panel, 0), total)

            self.finish(
                over(self.terms, batch, grid.body.constant(0, self.dtype)), batch, first_row, panel * self.panel
            )


class _Staged(_Product):
    """The group copies `depth` terms of its rows and its columns to local memory, and multiplies them from there."""

    def __init__(self, grid: Grid, product: gpu.MatrixProduct, schedule: gpu.Tiles) -> None:
        super().__init__(grid, product, schedule)
        self.depth, self.items, self.block_rows = schedule.staged, schedule.items, schedule.block[0]
        self.pitch = self.block_rows + SKEW

    def build(self) -> None:
        grid, product, (rows, lanes) = self.grid, self.product, self.tile
        extents = [
            *(extent for _, extent in product.batch),
            sizes.ceildiv(product.row_count, self.block_rows),
            self.panels,
        ]
        with grid.groups(sizes.product(extents), self.items) as (group, self.item):
            *point, band, panel = grid.digits(group, extents)
            down, across = grid.digits(self.item, self.schedule.group)
            batch = _named(product.batch, point)
            lefts, rights = (grid.local(self.dtype, self.depth * width) for width in (self.pitch, self.panel))

            def multiply(k: Size, total: Scalar) -> Scalar:
                item = grid.item({}, self.tile)
                a = item.load(lefts, k * self.pitch + down * rows + ROW)
                return multiply_add(a, item.load(rights, k * self.panel + across * lanes + LANE), total)

            def stage(number: Size, total: Scalar) -> Scalar:
                self._stage_left(lefts, batch, band * self.block_rows, number * self.depth)
                self._stage_right(rights, batch, panel, number * self.depth)
                grid.barrier()
                total = self.summed(self.depth, multiply, total, unroll=self.depth)
                grid.barrier()
                return total

            stages = sizes.ceildiv(product.contraction.trips, self.depth)
            total = self.summed(stages, stage, grid.body.constant(0, self.dtype))
            first_column = panel * self.panel + across * lanes
            with grid.below(first_column, product.column[1], self.panel):
                self.finish(total, batch, band * self.block_rows + down * rows, first_column)

    def _together(self, extents: list[int], copy: Callable[..., None]) -> None:
        """Shares the points of these axes out among the items."""
        grid, count = self.grid, math.prod(extents)

        def trip(turn: Size) -> None:
            with grid.below(number := turn * self.items + self.item, count, self.items):
                copy(*grid.digits(grid.body.define("u", number, count), extents, "j"))

        grid.body.loop(math.ceil(count / self.items), trip)

    def _term(self, number: Size, lanes: int, evaluate: Callable[[dict[str, Size]], Scalar]) -> Scalar:
        """A factor for `lanes` terms from this one on. Past the last, both are zero, so that no infinity counts."""
        body, count = self.grid.body, self.product.contraction.trips
        (*outer, last), is_whole = [extent for _, extent in self.terms], count % self.depth == 0
        step = number // lanes if is_whole else sizes.minimum(number // lanes, sizes.maximum(count // lanes - 1, 0))
        *index, inner = self.grid.digits(body.define("u", step, count // lanes), [*outer, last // lanes], "k")
        value = evaluate(_named(self.terms, [*index, inner * lanes + (LANE if lanes > 1 else 0)]))
        return value if is_whole else (body.index(number) < count).select(value, 0)

    def _stage_left(self, memory: SSAValue, batch: dict[str, Size], first_row: Size, first_term: Size) -> None:
        variable, extent = self.terms[-1]
        reads = [op for op in self.product.left.ops if isinstance(op, loop.ReadOp)]
        in_a_row = all(indices.stride(read.offset, variable) in (0, 1) for read in reads)
        lanes = self.tile[1] if in_a_row and extent % self.tile[1] == 0 and self.depth % self.tile[1] == 0 else 1

        def copy(row: Size, run: Size) -> None:
            item = self.grid.item(batch | self.row_at(first_row + row), (1, lanes))

            def evaluate(terms: dict[str, Size]) -> Scalar:
                item.bindings |= terms
                return self.evaluate(item, self.product.left)

            value = self._term(first_term + run * lanes, lanes, evaluate)
            item.store(memory, (run * lanes + (LANE if lanes > 1 else 0)) * self.pitch + row, value)

        self._together([self.block_rows, self.depth // lanes], copy)

    def _stage_right(self, memory: SSAValue, batch: dict[str, Size], panel: Size, first_term: Size) -> None:
        lanes = self.tile[1]

        def copy(term: Size, run: Size) -> None:
            value = self._term(first_term + term, 1, lambda terms: self.right(batch | terms, panel, run * lanes))
            self.grid.item({}, (1, lanes)).store(memory, term * self.panel + run * lanes + LANE, value)

        self._together([self.depth, self.schedule.group[1]], copy)

"""`#gpu.tiles`: each work-item sums a tile of a contraction in registers, and then runs the epilogue on it.

With `staged`, a work-group first copies a few terms of both factors to local memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...dialects import gpu, loop
from ...dialects.loop import MapAnalysis, Scalar
from ...dialects.simd import LANE, ROW
from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Size
from ...tensors.dtypes import DType
from ..kernels.vectorizer import multiply_add
from .epilogue import Share, finish
from .factors import Block, Staging, sides_of, staged_sum
from .grid import Grid, named


def product_of(grid: Grid) -> loop.MatrixProduct:
    product = loop.matrix_product(MapAnalysis(grid.kernel))
    assert product is not None, "the schedule's verifier has seen to it"
    return product


def tile_product(grid: Grid, schedule: gpu.Tiles) -> None:
    product, (rows, lanes) = product_of(grid), schedule.item
    with (_staged if schedule.staged else _direct)(grid, product, schedule) as (total, batch, row, column):
        share = Share((rows, lanes), 1, lambda number: row + number, lambda _: column, schedule.panel)
        finish(grid, product.contraction, [total], share, batch, product.rows, product.column, schedule.unroll_epilogue)


Summed = tuple[Scalar, Mapping[str, Size], Size, Size]  # an item's tile, its batch, and its first row and column


@contextmanager
def _direct(grid: Grid, product: loop.MatrixProduct, schedule: gpu.Tiles) -> Iterator[Summed]:
    """Each item reads its factors from memory."""
    (left, right), (rows, lanes), run = sides_of(product), schedule.item, schedule.run
    tiles, panels = sizes.ceildiv(product.row_count, rows), sizes.ceildiv(product.column[1], schedule.panel)
    extents = [*(extent for _, extent in product.batch), sizes.ceildiv(tiles, run), panels, run, schedule.group[1]]
    with (
        grid.spread(extents, schedule.items) as (*point, block, panel, turn, across),
        grid.below(block * run + turn, tiles, run),
    ):
        batch, first_row = named(product.batch, point), grid.body.define("i", block * run + turn, tiles) * rows
        first_column = panel * schedule.panel + across * lanes

        def over(axes: Axes, bindings: dict[str, Size], total: Scalar) -> Scalar:
            if axes:
                (variable, extent), inner = axes[0], axes[1:]
                trip = lambda k, total: [over(inner, bindings | {str(variable): k}, total)]
                return grid.body.loop(extent, trip, [total], [schedule.item], "k")[0]
            item = grid.item(bindings, (rows, 1))
            item.bindings |= left.at(grid, first_row + (ROW if rows > 1 else 0))
            a = left.evaluate(item)
            return multiply_add(a, right.vector(grid, bindings, first_column, lanes, schedule.panel), total)

        zero = grid.body.constant(0, product.contraction.result.type.dtype)
        yield over(product.contraction.axes, batch, zero), batch, first_row, first_column


@contextmanager
def blocks_of(
    grid: Grid, product: loop.MatrixProduct, block: tuple[int, int], items: int
) -> Iterator[tuple[dict[str, Size], Size, Size]]:
    """A work-group for each block of the result. Gives its batch, its first row and its first column."""
    counts = sizes.ceildiv(product.row_count, block[0]), sizes.ceildiv(product.column[1], block[1])
    extents = [*(extent for _, extent in product.batch), *counts]
    with grid.groups(sizes.product(extents), items) as (group, _):
        *point, band, panel = grid.digits(group, extents)
        yield named(product.batch, point), band * block[0], panel * block[1]


def staging_of(schedule: gpu.Tiles, dtype: DType) -> Staging:
    return Staging(dtype, schedule.staged, schedule.buffers, schedule.item[1], by_position=False)


def staged_tile(
    grid: Grid, product: loop.MatrixProduct, schedule: gpu.Tiles, batch: Mapping[str, Size], row: Size, column: Size
) -> Scalar:
    """This item's tile of the block from that row and column on."""
    body, (rows, lanes), dtype = grid.body, schedule.item, product.contraction.result.type.dtype
    down, across = grid.digits(grid.member, schedule.group)
    lefts, rights = (
        Block(grid, side, staging_of(schedule, dtype), batch, first, width)
        for side, first, width in zip(sides_of(product), (row, column), schedule.block)
    )

    def multiply(_: Size, copy: Size, totals: Sequence[Scalar]) -> list[Scalar]:
        def step(term: Size, total: Scalar) -> list[Scalar]:
            item = grid.item({}, schedule.item)
            a = item.load(lefts.memory, lefts.offset(copy, down * rows + ROW, term))
            return [multiply_add(a, item.load(rights.memory, rights.offset(copy, across * lanes + LANE, term)), total)]

        return body.loop(schedule.staged, step, totals, [schedule.item], "k", unroll=schedule.staged)

    zero = body.constant(0, dtype)
    return staged_sum([lefts, rights], 0, product.contraction.trips, [zero], schedule.item, multiply)[0]


@contextmanager
def _staged(grid: Grid, product: loop.MatrixProduct, schedule: gpu.Tiles) -> Iterator[Summed]:
    with blocks_of(grid, product, schedule.block, schedule.items) as (batch, row, column):
        total = staged_tile(grid, product, schedule, batch, row, column)
        down, across = grid.digits(grid.member, schedule.group)
        yield total, batch, row + down * schedule.item[0], column + across * schedule.item[1]

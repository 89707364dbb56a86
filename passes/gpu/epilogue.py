"""Runs the rest of a map's body on the sums that one work-item holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation

from ...dialects.loop import ContractOp, Scalar
from ...dialects.simd import LANE, ROW, Tile
from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Expr, Size
from .grid import Grid, named, real_lanes


class Share(NamedTuple):
    """Where an item's sums belong in the result. Each is a tile, and they come row by row, `across` in each."""

    tile: Tile
    across: int
    row: Callable[[Size], Size]  # from the number of one of the item's rows
    column: Callable[[Size], Size]  # of a tile's first lane, from its number across
    block_width: int  # the columns go on to the next multiple of this


def finish(
    grid: Grid,
    op: Operation,
    totals: Sequence[Scalar],
    share: Share,
    batch: Mapping[str, Size],
    rows: Axes,
    column: tuple[Expr, Size],
    unroll: bool = True,
) -> None:
    """The totals stand for the result of `op`. A tile of one row may also hold `share.tile`, row after row."""
    body, (height, lanes), across = grid.body, share.tile, share.across
    lane, row_count = LANE if lanes > 1 else 0, sizes.product(extent for _, extent in rows)
    initial = op.initial if isinstance(op, ContractOp) else None
    own_rows = len(totals) // across * height
    sums = body.local(totals[0].dtype, (len(totals) * height * lanes,)) if own_rows * across > 1 else None
    for at, total in enumerate(totals if sums is not None else ()):
        tile = (1, height * lanes) if total.tile == (1, height * lanes) else share.tile
        within = (ROW * lanes if tile[0] > 1 else 0) + (LANE if tile[1] > 1 else 0)
        grid.item({}, tile).store(sums, at * height * lanes + within, total)  # pyright: ignore[reportArgumentType]

    def finish_vector(point: Mapping[str, Size], row: Size, number: Size) -> None:
        with grid.below(first := share.column(number), column[1], share.block_width):
            item = grid.item({**point, str(column[0]): first + lane}, (1, lanes), real_lanes(first, lanes, column[1]))
            place = ((row // height * across + number) * height + row % height) * lanes + lane
            own = totals[0] if sums is None else grid.item({}, (1, lanes)).load(sums, body.ranges.simplify(place))
            for inner in grid.kernel.body.ops:
                if inner is op:
                    item.values[op.results[0]] = own + item.values[initial] if initial else own
                else:
                    item.copy(inner)

    def finish_row(row: Size) -> None:
        with body.when(position := share.row(row), row_count):
            digits = grid.digits(body.define("u", position, row_count), [extent for _, extent in rows])
            point = {**batch, **named(rows, digits)}
            body.loop(across, lambda number: finish_vector(point, row, number), prefix="r", unroll=across)

    body.loop(own_rows, finish_row, prefix="r", unroll=own_rows if unroll else 1)

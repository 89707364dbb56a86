"""The schedule that suits any map: a work-item for each point, or for a vector of neighbouring points."""

from __future__ import annotations

from ....dialects import loop
from ....dialects.simd import LANE
from ....support import sizes
from ....support.sizes import Expr, Size
from ..survey import Survey, estimate
from .grid import Grid, Item, power_of_two, real_lanes


def scattered(survey: Survey, variable: Expr) -> float:
    """The share of the accesses that are not side by side for neighbours along the axis."""
    accesses = [access for access in survey.accesses if not isinstance(access.op.tensor.owner, loop.LocalOp)]
    weights = [max(estimate(survey.trips(access.op)), 1) * (1 + access.is_write) for access in accesses]
    apart = sum(weight for weight, access in zip(weights, accesses) if access.stride(variable) not in (0, 1))
    return apart / max(sum(weights), 1)


def spread_points(grid: Grid) -> None:
    survey, axes = grid.survey, list(grid.kernel.axes)
    if axes:  # neighbouring items should touch neighbouring elements
        axes.append(axes.pop(axes.index(min(reversed(axes), key=lambda axis: scattered(survey, axis[0])))))
    lanes = _lanes_along(grid, *axes[-1]) if axes else 1
    extents = [extent for _, extent in axes]
    with grid.spread([*extents[:-1], *(sizes.ceildiv(extent, lanes) for extent in extents[-1:])]) as point:
        count = None
        if lanes > 1:
            count, point[-1] = real_lanes(point[-1] * lanes, lanes, extents[-1]), point[-1] * lanes + LANE
        bindings = {str(variable): index for (variable, _), index in zip(axes, point)}
        Item(grid, bindings, (1, lanes), count).copy_block(grid.kernel.body.block)


def _lanes_along(grid: Grid, variable: Expr, extent: Size) -> int:
    survey = grid.survey
    if str(variable) in survey.control or survey.has_data_control or scattered(survey, variable) > 0.4:
        return 1
    if not isinstance(extent, int):
        return grid.lanes
    whole = min(grid.lanes, extent & -extent)
    return whole if whole >= min(4, grid.lanes) or extent < 4 else min(grid.lanes, power_of_two(extent))

"""`#gpu.points`: a work-item for each point, or for a vector of neighbouring points."""

from __future__ import annotations

from ...dialects import gpu
from ...dialects.simd import LANE
from ...symbolic import sizes
from .grid import Grid, real_lanes


def spread_points(grid: Grid, schedule: gpu.Points) -> None:
    axes, lanes = sorted(grid.kernel.axes, key=lambda axis: axis[0] == schedule.axis), schedule.lanes
    extents = [extent for _, extent in axes]
    with grid.spread(
        [*extents[:-1], *(sizes.ceildiv(extent, lanes) for extent in extents[-1:])], schedule.items
    ) as point:
        count = None
        if lanes > 1:
            count, point[-1] = real_lanes(point[-1] * lanes, lanes, extents[-1]), point[-1] * lanes + LANE
        bindings = {str(variable): index for (variable, _), index in zip(axes, point)}
        grid.item(bindings, (1, lanes), count).copy_block(grid.kernel.body.block)

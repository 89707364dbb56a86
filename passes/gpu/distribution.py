"""Chooses how each map runs on a device."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ....dialects import loop, simd
from ....dialects.base import node_name
from ....support import dtypes
from ....support.errors import InputError, UnsupportedError
from ...loops.normalize import replace_map
from ...target import target_of
from ..packing import release_unused
from ..tables import Tables
from .grid import Grid
from .points import spread_points
from .products import tile_product
from .rows import share_rows


@dataclass(frozen=True)
class MapToDevice(ModulePass):
    """Gives a work-item a tile of a product, a share of a long row, or else a few neighbouring points."""

    name = "map-to-device"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        if target.kind != "opencl":
            raise InputError(f"{self.name} needs the target 'opencl', not '{target.kind}'", "add --target opencl")
        tables = Tables(op)
        for kernel in tables.order:
            sources, grid = loop.captured(kernel), Grid(kernel, target.gpu)
            if kernel.trips != 0 and any(access.is_write for access in grid.survey.accesses):
                _check_types(grid)
                if not tile_product(grid) and not share_rows(grid):
                    spread_points(grid)
            replace_map(kernel, grid.finish())
            tables.note_scheduled(kernel, grid.setting.panels)
            release_unused(sources)


def _check_types(grid: Grid) -> None:
    types = {simd.dtype_of(value) for op in grid.survey.ops for value in op.results}
    if dtypes.F64 in types and not grid.device.limits.doubles:
        name = node_name(grid.kernel)
        which = f"node '{name}'" if name else "the model"
        raise UnsupportedError(
            f"{which} computes in float64, which the device lacks", "choose another device, or the target 'cpu'"
        )

"""Turns each map into work-groups of work-items, as its schedule says."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import device, gpu, loop, nn
from ...dialects.base import node_name
from ...dialects.loop import LoopSchedule, MapOp
from ...dialects.program import target_of
from ...errors import InputError
from ...machines.gpus import Gpu
from ...symbolic import sizes
from ..kernels.scheduled import annotate_loops, is_lowered, schedule_need, schedule_of
from ..loops.normalize import replace_map
from ..needs import needs
from .attention import attend
from .grid import Grid
from .matrices import multiply_matrices
from .points import spread_points
from .products import tile_product
from .rows import share_rows


@needs(schedule_need("a GPU schedule on every map", (gpu.Points, gpu.Rows, gpu.Tiles, gpu.Matrices, gpu.Attention)))
class Distribute(ModulePass):
    """Makes each map one over work-groups, whose items compute on whole tiles.

        loop.map (i0 < 1024) attributes {schedule = #gpu.points<axis=i0, lanes=4, items=64>} { … loop.read %x[i0] … }

    becomes

        loop.map (w0 < 4) {
          device.items (l0 < 64) {
            loop.define <symbol=u0, extent=256, value=w0 * 64 + l0>
            %v = simd.load %x[u0 * 4 + lane] : <1x4xf32>
            …
          }
        }
    """

    name = "distribute"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine = target_of(op).machine_as(Gpu, self.name)
        for kernel in [kernel for kernel in loop.maps_of(op) if not is_lowered(kernel)]:
            schedule, grid = schedule_of(kernel), Grid(kernel)
            if isinstance(schedule, LoopSchedule):
                annotate_loops(kernel, schedule)
            if kernel.trips != 0 and any(isinstance(inner, loop.WriteOp) for inner in kernel.walk()):
                match schedule:
                    case gpu.Tiles():
                        tile_product(grid, schedule)
                    case gpu.Matrices():
                        multiply_matrices(grid, schedule)
                    case gpu.Attention():
                        attend(grid, schedule)
                    case gpu.Rows():
                        share_rows(grid, schedule)
                    case gpu.Points():
                        spread_points(grid, schedule)
            replace_map(kernel, distributed := grid.finish())
            _check_limits(distributed, machine)


def _check_limits(kernel: MapOp, machine: Gpu) -> None:
    ops, limits = list(kernel.body.block.ops), machine.limits
    items = max((op.count for op in ops if isinstance(op, device.ItemsOp)), default=0)
    shared = [nn.type_of(op.result) for op in ops if isinstance(op, device.LocalOp)]
    local = sum(sizes.fixed(kind.count) * kind.dtype.itemsize for kind in shared)
    for needed, most, what in (
        (items, limits.items, "work-items"),
        (local, limits.local_bytes, "bytes of local memory"),
    ):
        if needed > most:
            which = f"node '{node_name(kernel)}'" if node_name(kernel) else "a map"
            raise InputError(
                f"the schedule of {which} needs {needed} {what} in a work-group, and the device has {most}",
                "make its groups smaller, or remove it",
            )

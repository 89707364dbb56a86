"""Draws legal schedules. Every one of them must give a map's right result."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from ..dialects import cpu, gpu, loop
from ..dialects.loop import SCHEDULE_KEY, MapAnalysis, ScheduleAttr
from ..dialects.program import target_of
from ..machines.gpus import Gpu
from ..passes.host.forms import has_buffers
from ..passes.kernels.scheduled import is_scheduled
from .draft import Choose

T = TypeVar("T")
_ATTEMPTS = 20  # for each map; one that has no legal draw by then is left to `choose-schedules`


@dataclass(frozen=True)
class DrawSchedules(ModulePass):
    """Gives the maps of a module in the phase `loops` schedules at random, for the module's target."""

    name = "draw-schedules"
    seed: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        draw = gpu_schedule if isinstance(target_of(op).machine, Gpu) else cpu_schedule
        choose = random.Random(self.seed).randrange
        for kernel in [] if has_buffers(op) else list(_unscheduled(op)):
            if (schedule := _legal(draw, MapAnalysis(kernel), choose)) is not None:
                kernel.attributes[SCHEDULE_KEY] = schedule


def _unscheduled(module: ModuleOp) -> Iterator[loop.MapOp]:
    for kernel in loop.maps_of(module):
        yield from () if is_scheduled(kernel) else (kernel, *loop.stages_of(kernel))


def _legal(
    draw: Callable[[MapAnalysis, Choose], ScheduleAttr], analysis: MapAnalysis, choose: Choose
) -> ScheduleAttr | None:
    for _ in range(_ATTEMPTS):
        schedule = draw(analysis, choose)
        try:
            schedule.verify_on(analysis.kernel)
        except VerifyException:
            continue
        return schedule
    return None


def cpu_schedule(analysis: MapAnalysis, choose: Choose) -> ScheduleAttr:
    """A random schedule, which may be illegal."""
    kernel = analysis.kernel
    tasks = 1 if isinstance(kernel.parent_op(), loop.MapOp) else _pick(choose, (1, 2, 3, 7))
    if loop.stages_of(kernel):
        return cpu.TasksAttr(cpu.Tasks(tasks, 1 + choose(3)))
    if loop.attention_products(analysis) and choose(6):
        rows, lanes = _pick(choose, (1, 2, 3, 8)), [_pick(choose, (1, 3, 8, 20, 48)) for _ in range(2)]
        keys, few = rows * _pick(choose, (1, 2, 8)), _pick(choose, (0, 4, 100))
        return cpu.AttentionAttr(cpu.Attention(lanes[0], rows, keys, few, lanes[1]))
    axes = [variable for variable, _ in kernel.axes]
    # Packing, dot products and prefetching need several choices to agree, which even chances seldom bring about.
    is_usual = analysis.contraction is not None and bool(choose(2))
    lane_axis = axes.pop(-1 if is_usual else choose(len(axes))) if axes and (is_usual or choose(6)) else None
    row_axes = tuple(axes.pop(choose(len(axes))) for _ in range(min(max(choose(3), is_usual), len(axes))))
    lanes = 1 if lane_axis is None else _pick(choose, (1, 2, 3, 4, 8, 16, 20))
    flags: dict[str, Any] = {name: bool(choose(2)) for name in ("mask_lanes", "prefetch_band", "roll_epilogue")}
    flags |= {name: bool(choose(6 if is_usual else 2)) for name in ("pack", "dot", "prefetch")}
    row_block = _pick(choose, (None, 1, 4, 8) if is_usual else (None, None, 1, 4))
    tiles = cpu.Tiles(
        lane_axis=lane_axis,
        lanes=lanes,
        row_axes=row_axes,
        rows=_pick(choose, (1, 2, 3, 5)) if row_axes else 1,
        last_rows=_pick(choose, cpu.LAST_ROWS),
        row_block=row_block,
        strip=_pick(choose, (None, 2, 3)) if axes and row_block is None else None,
        tasks=tasks,
        parallel=1 + choose(4),
        **flags,
        **_loop_choices(analysis, choose, lanes),
    )
    return cpu.TilesAttr(tiles)


def gpu_schedule(analysis: MapAnalysis, choose: Choose) -> ScheduleAttr:
    """A random schedule, which may be illegal. Its work-groups fit any device, or are a few subgroups."""
    module = analysis.kernel.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    machine = target_of(module).machine_as(Gpu, DrawSchedules.name)
    subgroup = _pick(choose, [size for size in (1, 2, 4, 32) if size <= machine.subgroup])
    pair = lambda *options: (_pick(choose, options), _pick(choose, options))
    if loop.attention_products(analysis) and choose(4):
        item = _pick(choose, (1, 2, 3)), _pick(choose, (2, 4))
        return gpu.AttentionAttr(gpu.Attention(item, pair(1, 2, 4), _pick(choose, (1, 2, 4, 8)), subgroup))
    if analysis.contraction is not None and machine.profile.matrices and choose(2):
        one = _pick(choose, machine.profile.matrices)
        staged, buffers = one.terms * _pick(choose, (1, 2)), _pick(choose, (1, 2))
        return gpu.MatricesAttr(gpu.Matrices(one.name, pair(1, 2), pair(1, 2), staged, buffers, bool(choose(2))))
    if analysis.contraction is not None and choose(4):
        tiles = gpu.Tiles(
            item=(_pick(choose, (1, 2, 3, 4)), _pick(choose, (1, 2, 3, 4, 8))),
            group=(_pick(choose, (1, 2, 3, 4)), _pick(choose, (1, 2, 4, 5))),
            staged=_pick(choose, (0, 0, 1, 3, 4, 8, 8)),
            run=_pick(choose, (1, 2, 3)),
            pack=bool(choose(2)),
            unroll_epilogue=bool(choose(2)),
            buffers=_pick(choose, (1, 2)),
        )
        return gpu.TilesAttr(tiles)
    if analysis.structured and choose(2):
        items = max(_pick(choose, (2, 4, 16)), subgroup * _pick(choose, (1, 2)))
        return gpu.RowsAttr(gpu.Rows(items=items, subgroup=subgroup, **_loop_choices(analysis, choose, 1)))
    axis = _pick(choose, [None, *(variable for variable, _ in analysis.kernel.axes)])
    lanes, items = 1 if axis is None else _pick(choose, (1, 2, 3, 4, 8)), _pick(choose, (1, 2, 5, 16))
    return gpu.PointsAttr(gpu.Points(axis=axis, lanes=lanes, items=items, **_loop_choices(analysis, choose, lanes)))


def _loop_choices(analysis: MapAnalysis, choose: Choose, lanes: int) -> dict[str, Any]:
    swept = [nest.axes[-1][0] for nest in analysis.innermost] if lanes == 1 else []
    every = [axis for nest in analysis.structured if isinstance(nest, loop.UnorderedOp) for axis, _ in nest.axes]
    return {
        "loop_lanes": tuple((axis, _pick(choose, (2, 3, 4, 16))) for axis in dict.fromkeys(swept) if choose(2)),
        "unroll": tuple((axis, _pick(choose, (2, 3, 4))) for axis in dict.fromkeys(every) if choose(2)),
    }


def _pick(choose: Choose, options: Sequence[T]) -> T:
    return options[choose(len(options))]

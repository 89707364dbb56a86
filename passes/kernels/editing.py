"""Lets a user's pattern or pass write a schedule, and refuses one that would be wrong or lost."""

from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.utils.exceptions import VerifyException

from ...dialects import cpu, gpu, loop, syntax
from ...dialects.base import node_name
from ...dialects.loop import SCHEDULE_KEY, MapOp, Schedule, ScheduleAttr
from ...errors import InputError
from ..pipeline import phase_of
from .scheduled import OPERATIONS_KEY, TRAFFIC_KEY, is_lowered

_ATTRIBUTES: dict[type, Any] = {
    kind.SCHEDULE: kind for kind in (cpu.TilesAttr, cpu.TasksAttr, gpu.PointsAttr, gpu.RowsAttr, gpu.TilesAttr)
}


def set_schedule(kernel: MapOp, schedule: Schedule | None, rewriter: PatternRewriter | None = None) -> None:
    """None leaves the choice to `choose-schedules`. Setting what the map has already does not count as a rewrite."""
    if not isinstance(kernel, MapOp):
        raise InputError(f"only a loop.map has a schedule, not {getattr(kernel, 'name', type(kernel).__name__)}")
    which = f"the map of node '{node_name(kernel)}'" if node_name(kernel) else "a map"
    _require_open(kernel, which)
    attribute = None if schedule is None else _checked(schedule, kernel, which)
    if attribute == kernel.attributes.get(SCHEDULE_KEY):
        return
    if attribute is None:  # with its notes but no schedule, the map would pass for one that is lowered
        for key in (SCHEDULE_KEY, OPERATIONS_KEY, TRAFFIC_KEY):
            kernel.attributes.pop(key, None)
    else:
        kernel.attributes[SCHEDULE_KEY] = attribute
    if rewriter is not None:
        rewriter.notify_op_modified(kernel)


def _require_open(kernel: MapOp, which: str) -> None:
    module = kernel.get_toplevel_object()
    if isinstance(module, ModuleOp) and phase_of(module) not in ("loops", "schedule"):
        raise InputError(
            f"a schedule on {which} would be lost, since the phase 'loops' has yet to fuse and rebuild its maps",
            "set it in a pattern that follows that phase, as in -p loops,my-pattern",
        )
    if is_lowered(kernel) or any(isinstance(op, loop.TileOp) for op in kernel.walk()):
        raise InputError(f"{which} already follows a schedule", "set it right after 'loops' or choose-schedules")


def _checked(schedule: Schedule, kernel: MapOp, which: str) -> ScheduleAttr:
    if type(schedule) not in _ATTRIBUTES:
        raise InputError(
            f"{schedule!r} is not a schedule", "give a cpu.Tiles, cpu.Tasks, gpu.Points, gpu.Rows or gpu.Tiles"
        )
    variables = {str(variable): variable for op in kernel.walk() for variable, _ in loop.variables_of(op)}

    def resolved(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(resolved, value))
        return variables.get(value, value) if isinstance(value, str) else value

    values = {name: resolved(syntax.normalized(value)) for name, value in vars(schedule).items()}
    attribute = _ATTRIBUTES[type(schedule)](replace(schedule, **values))
    try:
        attribute.verify_on(kernel)
    except VerifyException as error:
        raise InputError(f"on {which}, {error}") from None
    return attribute

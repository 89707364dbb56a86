"""How passes find a map's schedule, and what they note on a map for profiles."""

from __future__ import annotations

from typing import TypeVar

from ...dialects import loop
from ...dialects.attributes import Param
from ...dialects.base import node_name
from ...dialects.loop import SCHEDULE_KEY, LoopSchedule, MapOp, Schedule, ScheduleAttr
from ...errors import NotReady
from ...symbolic.sizes import Size
from ..needs import before
from ..remarks import listener, remark

OPERATIONS_KEY = "operations"  # on a scheduled map: the arithmetic that it does, without any repeated work
TRAFFIC_KEY = "traffic"  # and the bytes that it touches, if that may be less than all of its tensors

ScheduleT = TypeVar("ScheduleT", bound=Schedule)


def schedule_of(kernel: MapOp) -> Schedule | None:
    found = kernel.attributes.get(SCHEDULE_KEY)
    return found.data if isinstance(found, ScheduleAttr) else None


def is_scheduled(kernel: MapOp) -> bool:
    """Whether the map has a schedule, or has already been rewritten to follow one."""
    return SCHEDULE_KEY in kernel.attributes or OPERATIONS_KEY in kernel.attributes


def is_planned(kernel: MapOp) -> bool:
    """Whether a choice has been made for the map, which a change to its axes or its body would spoil."""
    return is_scheduled(kernel) or not kernel.results or bool(loop.stages_of(kernel))


def is_lowered(kernel: MapOp) -> bool:
    return SCHEDULE_KEY not in kernel.attributes and OPERATIONS_KEY in kernel.attributes


def required_schedule(
    kernel: MapOp, kinds: tuple[type[ScheduleT], ...], step: str, earlier: str = "choose-schedules"
) -> ScheduleT:
    """For the pass named `step`, which obeys these kinds, as the pass `earlier` leaves them."""
    if isinstance(schedule := schedule_of(kernel), kinds):
        return schedule
    which = f"the map of node '{node_name(kernel)}'" if node_name(kernel) else "a map"
    if schedule is None:
        raise NotReady(
            f"the pass '{step}' needs a schedule on {which}", before(*dict.fromkeys(["choose-schedules", earlier]))
        )
    is_foreign = type(schedule).__module__ != kinds[0].__module__
    way_out = "remove it, or compile for the target that it is for" if is_foreign else before(earlier)
    raise NotReady(f"the pass '{step}' cannot obey #{kernel.attributes[SCHEDULE_KEY].name} on {which}", way_out)


def propose(kernel: MapOp, schedule: ScheduleAttr) -> None:
    """Gives the map the schedule, unless it has one."""
    own = kernel.attributes.setdefault(SCHEDULE_KEY, schedule)
    if listener():
        remark(kernel, str(own) if own == schedule else f"keeps {own}, where the cost model would choose {schedule}")


def note_work(kernel: MapOp, operations: Size, traffic: Size = 0) -> None:
    kernel.attributes[OPERATIONS_KEY] = Param(operations)
    if traffic != 0:
        kernel.attributes[TRAFFIC_KEY] = Param(traffic)


def annotate_loops(kernel: MapOp, schedule: LoopSchedule) -> None:
    """Copies the schedule's choices for the loops in the body onto those loops."""
    lanes, unroll = dict(schedule.loop_lanes), dict(schedule.unroll)
    for op in kernel.body.walk() if lanes or unroll else ():
        if isinstance(op, loop.UnorderedOp) and op.axes:
            op.lanes = lanes.get(op.axes[-1][0], 1)
            if any(variable in unroll for variable, _ in op.axes):
                op.unroll = tuple(unroll.get(variable, 1) for variable, _ in op.axes)

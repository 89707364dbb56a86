"""How passes find a map's schedule, and what they note on a map for profiles."""

from __future__ import annotations

from typing import TypeVar

from xdsl.ir import Operation

from ...dialects import loop
from ...dialects.attributes import Param
from ...dialects.loop import SCHEDULE_KEY, LoopSchedule, MapOp, Schedule, ScheduleAttr
from ...symbolic.sizes import Size
from ..needs import Lack, Need, before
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


def stands_alone(kernel: MapOp) -> bool:
    """Whether the map has a schedule, or will get one that orders its work in its own way."""
    return is_scheduled(kernel) or kernel.strategy in ("attention", "blocks")


def is_lowered(kernel: MapOp) -> bool:
    return SCHEDULE_KEY not in kernel.attributes and OPERATIONS_KEY in kernel.attributes


def schedule_need(summary: str, kinds: tuple[type[Schedule], ...], earlier: str = "choose-schedules") -> Need:
    """That each map that is not lowered yet, and its stages, have one of these kinds, as `earlier` leaves it."""

    def lack(op: Operation) -> Lack | None:
        if not isinstance(op, MapOp) or is_lowered(op):
            return None
        for own in [op, *loop.stages_of(op)]:
            if (schedule := schedule_of(own)) is None:
                return Lack("has none", before(*dict.fromkeys(["choose-schedules", earlier])))
            if not isinstance(schedule, kinds):
                is_foreign = type(schedule).__module__ != kinds[0].__module__
                way_out = "remove it, or compile for the target that it is for" if is_foreign else before(earlier)
                return Lack(f"has #{own.attributes[SCHEDULE_KEY].name}", way_out)
        return None

    return Need(summary, lack)


def schedule_as(kernel: MapOp, *kinds: type[ScheduleT]) -> ScheduleT:
    """For a pass whose needs have made sure of it."""
    schedule = schedule_of(kernel)
    assert isinstance(schedule, kinds)
    return schedule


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
    for op in kernel.walk() if lanes or unroll else ():
        if isinstance(op, loop.UnorderedOp) and op.axes:
            op.lanes = lanes.get(op.axes[-1][0], 1)
            if any(variable in unroll for variable, _ in op.axes):
                op.unroll = tuple(unroll.get(variable, 1) for variable, _ in op.axes)

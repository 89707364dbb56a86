"""Schedules from a tuning file, which replace those that the rules chose."""

from __future__ import annotations

import hashlib

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import ParseError, VerifyException

from ...dialects import loop
from ...dialects.attributes import Param
from ...dialects.loop import SCHEDULE_KEY, MapOp, ScheduleAttr
from ...dialects.program import target_of
from ...machines import Target
from ...machines.cpus import Cpu
from ..remarks import remark
from .structure import structural_key, type_and_constness

SCHEDULES_KEY = "lowerdeck.schedules"  # on the module: rows of a machine, a kernel's key and its schedule


def machine_key(target: Target) -> str:
    if isinstance(machine := target.machine, Cpu):
        return f"{target.kind} {machine.name}, threads={target.threads}"
    return " ".join([target.kind, target.profile, *map(str, target.limits)])


def kernel_key(kernel: MapOp) -> str:
    """The same in every process and model for maps that do the same, whatever their schedule."""
    axes, _, *parts = structural_key(kernel, type_and_constness)[0]
    return hashlib.sha256(" ".join(map(str, [axes, *parts])).encode()).hexdigest()[:16]


def tunable(module: ModuleOp) -> list[MapOp]:
    return [
        kernel for kernel in loop.all_maps(module) if SCHEDULE_KEY in kernel.attributes and not loop.stages_of(kernel)
    ]


class ApplySchedules(ModulePass):
    """Gives maps the schedules that `--schedules` has put on the module, and passes over those that do not apply."""

    name = "apply-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not isinstance(rows := op.attributes.pop(SCHEDULES_KEY, None), Param):
            return
        own, used = machine_key(target_of(op)), set[str]()
        texts = {key: text for machine, key, text in rows.data if machine == own}
        for kernel in tunable(op) if texts else ():
            if (key := kernel_key(kernel)) in texts:
                used.add(key)
                remark(kernel, _applied(ctx, kernel, texts[key]))
        for machine in dict.fromkeys(machine for machine, _, _ in rows.data if machine != own):
            remark(op, f"passes over the schedules for '{machine}', since this is '{own}'")
        for key in sorted(texts.keys() - used):
            remark(op, f"passes over the schedule for {key}, since the model has no such kernel")


def _applied(ctx: Context, kernel: MapOp, text: str) -> str:
    try:
        schedule = Parser(ctx, text).parse_attribute()
        if not isinstance(schedule, ScheduleAttr) or type(schedule) is not type(kernel.attributes[SCHEDULE_KEY]):
            return f"passes over {text}, which is of another kind"
        schedule.verify_on(kernel)
    except (ParseError, VerifyException) as error:
        return f"passes over {text}: {str(error).splitlines()[-1].strip()}"
    kernel.attributes[SCHEDULE_KEY] = schedule
    return f"takes {text}"

"""Passes that stand for several others."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.program import target_of
from .running import run_pass


class PassGroup(ModulePass):
    members: ClassVar[Sequence[ModulePass]] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in self.members:
            run_pass(step, ctx, op, check=False)


class ChooseSchedules(ModulePass):
    """Runs the passes in which the module's target decides, after which every map has a schedule.

    A schedule that is already there is kept. On a CPU these are `split-batches`, `fuse-bands` and
    `choose-cpu-schedules`, and on a GPU `choose-gpu-schedules`.
    """

    name = "choose-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in target_of(op).planning_passes():
            run_pass(step, ctx, op, check=False)

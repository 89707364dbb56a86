"""The `device` ops. The items of a group run in step, so a missing barrier shows as a race, not as a wrong value."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import device, loop
from .arithmetic import Blur
from .kernels import KernelRun, Nest, Window
from .memory import Buffer, Violation
from .points import Points, column


class _Groups(Nest):
    """A barrier gives the items of a group new numbers, after which what they did before is nobody's."""

    called = "work-items, with no barrier between,"

    def __init__(self, firsts: np.ndarray, items: int) -> None:
        self.items, self.for_locals, self.for_buffers = items, firsts, firsts.copy()

    def numbers(self, points: Points, window: Window) -> tuple[np.ndarray, np.ndarray]:
        group, item = np.divmod(points[self], self.items)
        first = (self.for_locals if window.depth else self.for_buffers)[group]
        return first, first + 1 + item


class WorkGroupRun(KernelRun):
    def __init__(self, kernel: Operation, buffers: Mapping[SSAValue, Buffer], blur: Blur | None) -> None:
        super().__init__(kernel, buffers, blur)
        for op in kernel.walk():
            if isinstance(op, device.BarrierOp):
                self.in_order.update(outer for outer in loop.enclosing(op) if isinstance(outer, loop.ForOp))

    def run_op(self, points: Points, op: Operation) -> None:
        match op:
            case device.LocalOp():
                self.allocate(points, op.result)
            case device.ItemsOp():
                with self.inside(groups := _Groups(self._new_numbers(points.count, op.count), op.count)):
                    (items,) = points.spread(op.axes, sys.maxsize)
                    items[groups] = column(np.arange(items.count))
                    self.run_block(items, op.body.block)
            case device.BarrierOp():
                self._barrier(points, op)
            case _:
                super().run_op(points, op)

    def _new_numbers(self, groups: int, items: int) -> np.ndarray:
        return self.take_numbers(groups * (items + 1))[:: items + 1]

    def _barrier(self, points: Points, op: device.BarrierOp) -> None:
        if not isinstance(groups := self.nests[-1], _Groups):
            raise Violation("has a barrier in a loop whose points have no order")
        present, counts = np.unique(points.each(points[groups]) // groups.items, return_counts=True)
        if counts.min() < groups.items:
            raise Violation(f"has a barrier that only {counts.min()} of a group's {groups.items} work-items reach")
        groups.for_locals[present] = self._new_numbers(len(present), groups.items)
        if op.buffers:
            groups.for_buffers[present] = groups.for_locals[present]

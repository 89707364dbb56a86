"""The `device` ops. The items of a group run in step, so a missing barrier shows as a race, not as a wrong value."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import device, loop
from ...dialects.simd import Tile, tile_of
from .arithmetic import Blur, accumulator
from .kernels import KernelRun, Nest, Window
from .memory import Buffer, Violation, differ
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
            if isinstance(op, device.BarrierOp | device.SubgroupOp):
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
            case device.ShuffleOp():
                values = self._by_subgroup(points, op, op.value, tile_of(op.value))
                points[op.result] = values[:, np.arange(op.items) ^ op.partner].reshape(points.count, -1, 1)
            case device.MatrixOp():
                points[op.result] = self._multiply(points, op)
            case _:
                super().run_op(points, op)

    def _new_numbers(self, groups: int, items: int) -> np.ndarray:
        return self.take_numbers(groups * (items + 1))[:: items + 1]

    def _meeting(self, points: Points, what: str, items: int | None = None) -> tuple[_Groups, np.ndarray]:
        """The numbers of the groups, or of the subgroups of `items`, that have come here. Each must be whole."""
        if not isinstance(groups := self.nests[-1], _Groups):
            raise Violation(f"has {what} in a loop whose points have no order")
        whose, items = ("a subgroup", items) if items else ("a group", groups.items)
        present, counts = np.unique(points.each(points[groups]) // items, return_counts=True)
        if counts.min() < items:
            raise Violation(f"has {what} that only {counts.min()} of {whose}'s {items} work-items reach")
        return groups, present

    def _barrier(self, points: Points, op: device.BarrierOp) -> None:
        groups, present = self._meeting(points, "a barrier")
        groups.for_locals[present] = self._new_numbers(len(present), groups.items)
        if op.buffers:
            groups.for_buffers[present] = groups.for_locals[present]

    def _by_subgroup(self, points: Points, op: device.SubgroupOp, value: SSAValue, tile: Tile) -> np.ndarray:
        """As subgroups × items × elements."""
        self._meeting(points, op.name, op.items)
        return np.broadcast_to(points[value], (points.count, *tile)).reshape(-1, op.items, tile[0] * tile[1])

    def _multiply(self, points: Points, op: device.MatrixOp) -> np.ndarray:
        one, matrices = op.described, []
        places = lambda layout: (slice(None), *layout.position(*np.indices((one.items, layout.elements))))
        for value, layout in zip(op.operands, (one.lhs, one.rhs, one.total)):
            shares = self._by_subgroup(points, op, value, (1, layout.elements))
            matrix = np.empty((len(shares), *layout.shape), shares.dtype)
            matrix[places(layout)] = shares
            if differ(matrix[places(layout)], shares).any():
                raise Violation(f"gives {one.name} two values for one element")
            matrices.append(matrix.astype(accumulator(one.sums)))
        lhs, rhs, total = matrices
        return (lhs @ rhs.swapaxes(1, 2) + total)[places(one.total)].astype(one.sums).reshape(points.count, 1, -1)

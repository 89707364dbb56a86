"""`#gpu.rows`: a work-group for each point of a map, whose items share its loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import gpu, loop
from ...dialects.loop import MapAnalysis, Scalar, identity
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..kernels.vectorizer import Vectorizer
from .grid import Grid


def share_rows(grid: Grid, schedule: gpu.Rows) -> None:
    kernel = grid.kernel
    with grid.groups(kernel.trips, schedule.items) as (group, item):
        point = grid.digits(group, [extent for _, extent in kernel.axes])
        bindings = {str(variable): index for (variable, _), index in zip(kernel.axes, point)}
        needs_order = not gpu.only_fills(MapAnalysis(kernel))
        _Member(grid, bindings, item, schedule).copy_in_order(list(kernel.body.ops), needs_order)


def only_inner(op: loop.NestOp) -> loop.ReduceOp | None:
    """The reduction of the same kind that is all of this one's body."""
    match list(op.body.ops):
        case [loop.ReduceOp() as inner, loop.YieldOp() as last] if isinstance(op, loop.ReduceOp):
            return inner if inner.kind == op.kind and last.operands[0] is inner.result else None
    return None


def _accesses(op: Operation) -> list[loop.AccessOp]:
    return [inner for inner in op.walk() if isinstance(inner, loop.AccessOp)]


class _Member(Vectorizer):
    """The code of one item of the group. All items compute what is outside the loops, and the first one writes it."""

    def __init__(self, grid: Grid, bindings: Mapping[str, Size], item: Size, schedule: gpu.Rows) -> None:
        super().__init__(grid.body, bindings, grid.results)
        self.grid, self.item, self.items, self.subgroup = grid, item, schedule.items, schedule.subgroup
        self.is_alone = False  # whether it is inside its own share of a loop

    def copy_in_order(self, ops: Sequence[Operation], needs_order: bool) -> None:
        read, written = set[SSAValue](), set[SSAValue]()  # since the last barrier
        for op in ops:
            reads = {access.tensor for access in _accesses(op) if isinstance(access, loop.ReadOp)}
            writes = {access.tensor for access in _accesses(op) if isinstance(access, loop.WriteOp)}
            if needs_order and (written & (reads | writes) or read & writes):
                self.grid.barrier(buffers=True)
                read, written = set(), set()
            read, written = read | reads, written | writes
            self.copy(op)

    def copy_write(self, op: loop.WriteOp) -> None:
        if self.is_alone:
            return super().copy_write(op)
        with self.body.when(self.item, 1):
            super().copy_write(op)

    def copy_each(self, op: loop.EachOp) -> None:
        if self.is_alone:
            return super().copy_each(op)
        self._share(op, [], lambda: self.copy_block(op.body.block))

    def copy_reduce(self, op: loop.ReductionOp) -> Scalar:
        if op.parent_op() is not self.grid.kernel:
            return super().copy_reduce(op)
        start = self.body.constant(identity(op.kind, op.result.type.dtype), op.result.type.dtype)
        total = self.grid.combined(op.kind, self._own_part(op, start), self.items, self.subgroup)
        return total + self.values[op.operands[0]] if op.operands else total

    def _own_part(self, op: loop.ReductionOp, start: Scalar) -> Scalar:
        """Of a sum of sums, it is the inner ones that are shared, since their terms are neighbours."""
        if (inner := only_inner(op)) is None:
            return self._share(op, [start], lambda total: [self.accumulate(op, total)])[0]
        step = lambda carried: [self.body.compute(op.kind, carried[0], self._own_part(inner, start))]
        return self._loops(op, [start], step)[0]

    def _share(self, op: loop.NestOp, carried: list[Scalar], visit: Callable[..., list[Scalar]]) -> list[Scalar]:
        """Neighbouring items take neighbouring trips."""
        extents = [sizes.maximum(extent, 0) for extent in self.extents(op)]
        trips = sizes.product(extents)

        def trip(turn: Size, *values: Scalar) -> list[Scalar]:
            number = self.body.define("u", turn * self.items + self.item, trips)
            self.bind(op, self.grid.digits(number, extents, "j"))
            return visit(*values)

        turns = trips // self.items if trips % self.items == 0 else sizes.ceildiv(trips - self.item, self.items)
        self.is_alone = True
        results = self.body.loop(turns, trip, carried)
        self.is_alone = False
        return results

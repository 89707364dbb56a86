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
        _Member(grid, bindings, item, schedule.items).copy_in_order(list(kernel.body.ops), needs_order)


def _accesses(op: Operation) -> list[loop.AccessOp]:
    return [inner for inner in op.walk() if isinstance(inner, loop.AccessOp)]


class _Member(Vectorizer):
    """The code of one item of the group. All items compute what is outside the loops, and the first one writes it."""

    def __init__(self, grid: Grid, bindings: Mapping[str, Size], item: Size, items: int) -> None:
        super().__init__(grid.body, bindings, grid.results)
        self.grid, self.item, self.items = grid, item, items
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
        grid, dtype = self.grid, op.result.type.dtype
        start = self.body.constant(identity(op.kind, dtype), dtype)
        (own,) = self._share(op, [start], lambda total: [self.accumulate(op, total)])

        def combined(memory: SSAValue, count: int, place: Callable[[Size], Size]) -> Scalar:
            step = lambda k, total: [self.body.compute(op.kind, total, self.load(memory, place(k)))]
            return self.body.loop(count, step, [start], prefix="k")[0]

        # In two rounds, of about the square root of the items each. All items make the second, in the same order.
        few = 1 << (self.items.bit_length() - 1) // 2
        partials, subtotals = grid.local(dtype, self.items), grid.local(dtype, few)
        self.store(partials, self.item, own)
        grid.barrier()
        with self.body.when(self.item, few):
            self.store(subtotals, self.item, combined(partials, self.items // few, lambda k: k * few + self.item))
        grid.barrier()
        total = combined(subtotals, few, lambda k: k)
        return total + self.values[op.operands[0]] if op.operands else total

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

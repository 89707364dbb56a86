"""A work-group for each point of a map, whose items share its loops: reductions, softmax and normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue

from ....dialects import loop
from ....dialects.loop import Scalar, identity
from ....support import sizes
from ....support.sizes import Size
from ..survey import Survey, estimate
from .grid import Grid, Item, power_of_two
from .points import scattered

_SHORTEST = 32  # trips; one item is done with a shorter loop before a group has met at a barrier
_ENOUGH_POINTS = 4096  # with fewer, an item for each leaves most of a GPU idle


def share_rows(grid: Grid) -> bool:
    """Whether the map suits this schedule, and has got it."""
    survey, kernel = grid.survey, grid.kernel
    fills = _only_fills(survey)
    tops = list(kernel.body.ops)
    if grid.device.profile.lockstep == 1 or survey.has_locals or not (fills or all(map(_can_be_shared, tops))):
        return False
    nests = [op for op in survey.ops if isinstance(op, loop.ReduceOp | loop.EachOp) and not survey.nests[op]]
    trips = max((estimate(survey.most(nest.trips)) for nest in nests), default=0)
    side_by_side = any(scattered(survey, variable) == 0 for variable, _ in kernel.axes)
    if trips < _SHORTEST or (side_by_side and (estimate(kernel.trips) >= _ENOUGH_POINTS or trips < 8 * _SHORTEST)):
        return False
    items = min(grid.device.items, max(power_of_two(trips // 4), grid.device.profile.lockstep))
    reductions = sum(isinstance(nest, loop.ReduceOp) for nest in nests)
    while items > 1 and reductions * 2 * items * 8 > grid.device.limits.local_bytes:
        items //= 2
    if items < 4:
        return False
    with grid.groups(kernel.trips, items) as (group, item):
        point = grid.digits(group, [extent for _, extent in kernel.axes])
        member = _Member(grid, {str(variable): index for (variable, _), index in zip(kernel.axes, point)})
        member.item, member.items = item, items
        member.copy_in_order(tops, needs_order=not fills)
    return True


def _accesses(op: Operation) -> list[loop.AccessOp]:
    return [inner for inner in op.walk() if isinstance(inner, loop.AccessOp)]


def _can_be_shared(op: Operation) -> bool:
    """Barriers stay out of loops and branches."""
    if isinstance(op, loop.ForOp | loop.WhenOp):
        return not any(isinstance(access, loop.WriteOp) for access in _accesses(op))
    return True


def _only_fills(survey: Survey) -> bool:
    """Whether a point writes one value to many places, which it may then do in any order."""
    values = {access.op.value for access in survey.accesses if isinstance(access.op, loop.WriteOp)}
    is_fixed = len(values) == 1 and all(value.owner in list(survey.kernel.body.ops) for value in values)
    has_order = any(isinstance(op, loop.ForOp | loop.ReduceOp) for op in survey.ops)
    return is_fixed and survey.is_repeatable and not has_order


class _Member(Item):
    """All items compute what is outside the loops, and the first one writes it."""

    item: Size
    items: int
    is_alone = False  # inside its own share of a loop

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

    def copy_reduce(self, op: loop.ReduceOp) -> Scalar:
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
        return combined(subtotals, few, lambda k: k)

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

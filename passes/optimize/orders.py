"""How each op computes on tensors whose axes are stored in another order.

A tensor `x` is in the order `o` if what is stored is `transpose(x, o)`. Channels-last is the order (0, 2, 3, 1).
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...dialects import nn
from ...dialects.nn import shape_of
from ...symbolic import sizes
from ...symbolic.sizes import Shape
from ...system.records import record

Order = tuple[int, ...]
Groups = Sequence[Sequence[int]]


def natural(rank: int) -> Order:
    return tuple(range(rank))


def significant(order: Order, shape: Shape) -> Order:
    """The order without the axes of size 1, which do not affect the layout in memory."""
    return tuple(axis for axis in order if shape[axis] != 1)


@record
class Flexible:
    """A layout-agnostic op: its result can have any axis order, if its `data` operands have the same one."""

    op: Any

    @property
    def data(self) -> Sequence[SSAValue]:
        return self.op.operands[: None if isinstance(self.op, nn.ElementwiseOp | nn.ConcatOp) else 1]

    @property
    def operand_rank(self) -> int:
        return len(shape_of(self.op.result))

    def result_order(self, operands: Order) -> Order:
        return operands

    def operand_order(self, result: Order) -> Order:
        """The closest axis order that the op accepts. `result_order` gives that of its result."""
        return result

    def parameters(self, operands: Order, result: Order) -> dict[str, Any]:
        changed = self.op.parameters
        for name, value in changed.items():
            if name in ("shape", "starts", "steps", "pads"):
                changed[name] = [value[axis] for axis in result]
            elif name == "axes":
                changed[name] = sorted(map(operands.index, value))
            elif name == "axis":
                changed[name] = operands.index(value)
        return changed


class RowsFlexible(Flexible):
    """A matmul with one weight matrix treats all rows alike, so only the last axis is fixed."""

    def operand_order(self, result: Order) -> Order:
        last = len(result) - 1
        return (*(axis for axis in result if axis != last), last)


@record
class GroupsFlexible(Flexible):
    """A reshape or a gather turns each group of axes into another. Groups can move, but not the axes within one."""

    before: Groups
    after: Groups

    @property
    def operand_rank(self) -> int:
        return len(shape_of(self.op.input))

    def result_order(self, operands: Order) -> Order:
        return _regrouped(operands, self.before, self.after, len(shape_of(self.op.result)))

    def operand_order(self, result: Order) -> Order:
        return _regrouped(result, self.after, self.before, self.operand_rank)


def _regrouped(order: Order, old: Groups, new: Groups, rank: int) -> Order:
    ranked = sorted(zip(old, new), key=lambda pair: order.index(pair[0][0]))
    axes = [axis for _, group in ranked for axis in group]
    for axis in range(rank):
        if axis not in axes:  # it has size 1, and follows its neighbour, with which a later reshape may merge it
            axes.insert(axes.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(axes)


def reshape_groups(before: Shape, after: Shape) -> tuple[Groups, Groups] | None:
    """The shortest runs of axes that hold the same elements on both sides, without the axes of size 1."""
    old, new = (significant(natural(len(shape)), shape) for shape in (before, after))
    if not old or not new or 0 in before or 0 in after:
        return None
    ends = {count: end for end, count in enumerate(accumulate((before[axis] for axis in old[:-1]), mul), 1)}
    counts = enumerate(accumulate((after[axis] for axis in new[:-1]), mul), 1)
    cuts = [(0, 0), *((ends[count], end) for end, count in counts if count in ends), (len(old), len(new))]
    return [old[a:b] for (a, _), (b, _) in pairwise(cuts)], [new[a:b] for (_, a), (_, b) in pairwise(cuts)]


def _gather_groups(op: nn.GatherOp) -> tuple[Groups, Groups] | None:
    def grouped(rank: int) -> Groups:
        end = rank - trailing
        return [*([axis] for axis in range(op.axis)), range(op.axis, end), *([axis] for axis in range(end, rank))]

    trailing = len(shape_of(op.input)) - op.axis - len(op.indices)
    before, after = grouped(len(shape_of(op.input))), grouped(len(shape_of(op.result)))
    return (before, after) if all(after) else None


def _samples_pixels(op: nn.GatherOp) -> bool:
    """Whether it takes whole vectors from places that data decides, and enough of them to repay a transpose."""
    source, run = nn.type_of(op.input), sizes.product(shape_of(op.input)[op.axis + len(op.indices) :])
    is_scattered = sum(not isinstance(x.owner, nn.ConstantOp | nn.IotaOp) for x in op.indices) > 1
    return is_scattered and not sizes.at_most(run, 7) and not sizes.at_most(4 * op.result.type.count, source.count)


_ANY_ORDER = (
    nn.ElementwiseOp,
    nn.ConcatOp,
    nn.BroadcastOp,
    nn.SliceOp,
    nn.PadOp,
    nn.ReduceOp,
    nn.ScanOp,
    nn.SoftmaxOp,
    nn.NormalizeOp,
    nn.ArgReduceOp,
)


def flexible(op: Operation) -> Flexible | None:
    """How the op can change its axis order. None if it accepts only one, as a convolution does."""
    if isinstance(op, _ANY_ORDER):
        return Flexible(op)
    if isinstance(op, nn.MatmulOp) and len(shape_of(op.rhs)) == 2:
        return None if isinstance(op.lhs.owner, nn.RoundBlocksOp) else RowsFlexible(op)  # the two lower as one
    if isinstance(op, nn.GatherOp) and _samples_pixels(op):
        return None
    if isinstance(op, nn.ReshapeOp | nn.GatherOp):
        groups = _gather_groups(op) if isinstance(op, nn.GatherOp) else reshape_groups(shape_of(op.input), op.shape)
        return GroupsFlexible(op, *groups) if groups else None
    return None

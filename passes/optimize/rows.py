"""For the passes that see a tensor as rows of channels, and move ops that work along one past those along the other."""

from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import nn
from ...dialects.nn import shape_of
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..costs import estimate

Feeders = dict[nn.NNOp, Sequence[int]]  # each op, after all of its users, with the positions of some operands


def row_count(x: SSAValue) -> Size:
    return sizes.product(shape_of(x)[:-1])


def never_has_more_rows(x: SSAValue, other: SSAValue) -> bool:
    """Judged at small and at large open sizes, since an open number of indices may be either."""
    return all(estimate(row_count(x), size) <= max(estimate(row_count(other), size), 1) for size in (1, 1 << 20))


def is_pointwise(op: nn.ConvOp | nn.MatmulOp) -> bool:
    if isinstance(op, nn.MatmulOp):
        return len(nn.shape_of(op.rhs)) == 2
    is_plain = op.groups == 1 and set(op.strides) == {1} and all(pair == (0, 0) for pair in op.pads)
    return is_plain and set(nn.shape_of(op.weights)[:-2]) == {1}


def keeps_rows_whole(op: Operation) -> bool:
    """Whether each row of its result is a copy of a row of its input."""
    if not isinstance(op, nn.GatherOp | nn.SliceOp | nn.ReshapeOp | nn.BroadcastOp) or not (
        shape := shape_of(op.input)
    ):
        return False
    if isinstance(op, nn.GatherOp):
        return op.axis + len(op.indices) < len(shape)
    return op.shape[-1:] == shape[-1:] and (not isinstance(op, nn.SliceOp) or (op.starts[-1], op.steps[-1]) == (0, 1))


def feeders(user: Operation, position: int, followed: Callable[[Operation], Sequence[int]]) -> Feeders:
    """The ops whose results reach nothing but this operand, by way of the operands that `followed` gives for each."""
    found, waiting = Feeders(), [user.operands[position]]
    inside = {(user, position)}
    while waiting:
        op = (x := waiting.pop()).owner
        if not isinstance(op, nn.NNOp) or op in found or op.parent is not user.parent:
            continue
        if all((use.operation, use.index) in inside for use in x.uses) and (positions := followed(op)):
            found[op] = positions
            inside |= {(op, at) for at in positions}
            waiting += [op.operands[at] for at in positions]
    return found

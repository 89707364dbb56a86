"""The form that this phase's patterns take, and the questions that they ask of values."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.utils.exceptions import VerifyException

from ...dialects import nn
from ...dialects.nn import shape_of
from ...symbolic import sizes
from ...tensors import dtypes

CONTRACTIONS = (nn.ConvOp, nn.MatmulOp)
WIDE_FLOATS = (dtypes.F32, dtypes.F64)


class Rule(RewritePattern):
    """A pattern that replaces an op's one result. If it gives up, the ops that it built are erased."""

    op_types: ClassVar[type | tuple[type, ...]]
    fed_by: ClassVar[type | tuple[type, ...]] = ()  # if set, the rule is tried only if such an op produces an operand

    def rewrite(self, op: Any, *operands: nn.Value) -> nn.Value | None:
        raise NotImplementedError

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, self.op_types):
            return
        if self.fed_by and not any(isinstance(operand.owner, self.fed_by) for operand in op.operands):
            return
        graph, previous = nn.Graph.before(op), op.prev_op
        try:
            value = self.rewrite(op, *map(graph.wrap, op.operands))
            value = None if value is None else value.reshape(shape_of(op.results[0]))
        except VerifyException:  # the op is sure to fail, which is left for the run to report
            value = None
        for new in _built_since(previous, op):
            if value is None:
                new.detach()
                new.erase()
            else:
                rewriter.handle_operation_insertion(new)
        if value is not None:
            rewriter.replace(op, [], [value.ssa])


def _built_since(previous: Operation | None, op: Operation) -> list[Operation]:
    """The ops that the rule has inserted, the last one first."""
    built = []
    while (before := op.prev_op) is not previous and before is not None:
        built.append(op := before)
    return built


def operands_of(value: nn.Value, kind: type[Operation]) -> list[nn.Value]:
    """The operands of the value's defining op, or none if that is not of this kind."""
    owner = value.ssa.owner
    return [value.graph.wrap(operand) for operand in owner.operands] if isinstance(owner, kind) else []


def either_way(value: nn.Value, kind: type[nn.BinaryOp]) -> Iterator[tuple[nn.Value, nn.Value]]:
    """The operands of a commutative op, in both orders."""
    if pair := operands_of(value, kind):
        yield pair[0], pair[1]
        yield pair[1], pair[0]


def compact(array: np.ndarray) -> np.ndarray:
    """The constant as one element if it is a splat, and else without its broadcast axes."""
    array = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    if array.size > 1:
        bits = array.view(dtypes.unsigned_like(array.dtype))
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return array[(slice(1),) * array.ndim]
    return array


def scalar(value: nn.Value) -> Any:
    """The one element of a constant that has just one, as a Python number."""
    array = value.array
    return array.item() if array is not None and array.size == 1 else None


def along_last_axis(value: nn.Value, result: nn.Value) -> np.ndarray | None:
    """A constant as a vector of one element or of one for each channel, if it varies only along `result`'s channels."""
    array = value.array
    if array is None or array.ndim > result.rank or array.size not in (1, result.shape[-1]):
        return None
    return array.reshape(-1) if array.size and all(size == 1 for size in array.shape[:-1]) else None


def never_crops(pads: nn.Pads) -> bool:
    return all(sizes.at_most(0, count) for pair in pads for count in pair)


def may_be_rewritten(weights: nn.Value) -> bool:
    """Whether it is a constant that may be replaced by a modified copy. A large one must not end up stored twice."""
    return weights.array is not None and (weights.ssa.has_one_use() or weights.array.size <= 1 << 16)

"""The least and the greatest element of a large tensor, as dynamic quantisation needs them, in one pass over memory."""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...tensors.dtypes import F32
from ..rewriting import PatternPass, replace

_FEWEST = 1 << 18  # elements; fewer stay in the second-level cache from one pass to the next
_BLOCKS = range(8192, 511, -1)  # lengths that fit the first-level cache, and repay folding the vectors


def _is_whole(op: object, kind: str) -> bool:
    return isinstance(op, nn.ReduceOp) and op.kind == kind and op.result.type.count == 1


class PairExtremes(RewritePattern):
    """min(x), max(x) → the two columns of max over the blocks b of [max(-b), max(b)]"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ReduceOp, rewriter: PatternRewriter) -> None:
        kind = nn.type_of(op.input)
        if not _is_whole(op, "max") or kind.dtype != F32 or not isinstance(kind.count, int) or kind.count < _FEWEST:
            return
        users = [use.operation for use in op.input.uses if use.operation.parent is op.parent]
        least = next((user for user in users if _is_whole(user, "min")), None)
        length = next((length for length in _BLOCKS if kind.count % length == 0), None)
        if least is None or length is None:
            return
        graph = nn.Graph.before(least if least.is_before_in_block(op) else op, rewriter)
        signed = graph.wrap(op.input).reshape([kind.count // length, 1, length]) * graph.constant([[-1], [1]], F32)
        both = signed.reduce("max", [2]).reduce("max", [0])
        low, high = (-both.slice(1, 0, 1)).reshape(nn.shape_of(least.results[0])), both.slice(1, 1, 1)
        high = high.reshape(op.result.type.shape)
        replace(least, rewriter, low)
        replace(op, rewriter, high)


class PairAllExtremes(PatternPass):
    """Finds the least and the greatest element of a large tensor together, block by block."""

    name = "pair-extremes"
    patterns = (PairExtremes(),)

"""A large window of a maximum or a sum is a window along one axis after another."""

import math

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ..rewriting import PatternPass, replace

_PASS = 6  # the cost of one more pass over memory, in window elements


class SeparateWindow(RewritePattern):
    """pool(x, window=[a, b]) → pool(pool(x, window=[a, 1]), window=[1, b])"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        if op.kind not in ("max", "sum") or not op.window or op.ceil_mode or isinstance(op.pads, str):
            return
        first, *rest = op.window
        if first * math.prod(op.strides[1:]) + math.prod(rest) + _PASS >= first * math.prod(rest):
            return
        x = nn.Graph.before(op, rewriter).wrap(op.input)
        for is_first in (True, False):
            neutral = {"window": 1, "strides": 1, "dilations": 1, "pads": (0, 0)}
            along = {
                name: [item if (axis == 0) == is_first else idle for axis, item in enumerate(getattr(op, name))]
                for name, idle in neutral.items()
            }
            x = x.apply(nn.PoolOp, kind=op.kind, **along)
        replace(op, rewriter, x)


class SeparatePools(PatternPass):
    """Splits a pool by axes where that reads fewer elements."""

    name = "separate-pools"
    patterns = (SeparateWindow(),)

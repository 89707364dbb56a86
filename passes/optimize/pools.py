"""Cheaper ways to pool: before a product and not after it, and along one axis after another."""

import math

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ..rewriting import PatternPass, replace
from .rows import is_pointwise
from .rules import WIDE_FLOATS, Rule, operands_of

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


class SumBeforeMultiplying(Rule):
    """pool(conv(x, w)) → conv(pool(x), w), for a sum with strides and a 1×1 convolution"""

    op_types, fed_by = nn.PoolOp, nn.ConvOp

    def rewrite(self, op: nn.PoolOp, y: nn.Value) -> nn.Value | None:
        conv, (x, weights) = y.ssa.owner, operands_of(y, nn.ConvOp)
        assert isinstance(conv, nn.ConvOp)
        if op.kind != "sum" or not op.window or not y.ssa.has_one_use() or y.dtype not in WIDE_FLOATS:
            return None
        if (array := weights.array) is None or not is_pointwise(conv) or not np.isfinite(array).all():
            return None
        saved = (math.prod(op.strides) - 1) * array.size  # for each pixel of the result, as is the next
        added = _PASS * math.prod(op.window) * max(array.shape[-2] - array.shape[-1], 0)
        return (
            x.apply(nn.PoolOp, **op.parameters).apply(nn.ConvOp, weights, **conv.parameters) if saved > added else None
        )


class HoistPools(PatternPass):
    """Takes an average pool before a 1×1 convolution and not after it, so that fewer pixels are multiplied."""

    name = "hoist-pools"
    patterns = (SumBeforeMultiplying(),)

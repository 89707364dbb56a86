"""Reduces every pool to a windowed max, max_index or sum without `ceil_mode`, or to a reduction."""

from collections.abc import Callable

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.op import replaced
from ...dialects.nn.windows import spans, window_counts
from ...symbolic import sizes
from ...tensors.dtypes import I64, DType
from ..rewriting import PatternPass, replace
from .autopad import pads_of
from .common import widen


def _norm(x: nn.Value, p: float, total: Callable[[nn.Value], nn.Value]) -> nn.Value:
    if p == 1:
        return total(abs(x))
    if p == 2:
        return total(x * x).apply(nn.SqrtOp)
    return total(abs(x) ** p) ** (1 / p)


def _covering_pads(op: nn.PoolOp) -> nn.Pads:
    """The pads with which the same windows fit without `ceil_mode`."""
    assert op.window is not None
    spatial, counts, pads = nn.shape_of(op.input)[1:-1], nn.shape_of(op.result)[1:-1], pads_of(op)
    whole = window_counts(spatial, op.window, op.strides, op.dilations, pads)
    axes = zip(pads, spatial, counts, whole, op.strides, spans(op.window, op.dilations))
    return tuple(
        (before, after if count == fitting else (count - 1) * stride + span - size - before)
        for (before, after), size, count, fitting, stride, span in axes
    )


def _core_pool(op: nn.PoolOp, x: nn.Value, kind: str) -> nn.Value:
    geometry = {"window": op.window, "strides": op.strides, "dilations": op.dilations, "pads": _covering_pads(op)}
    return x.apply(nn.PoolOp, kind=kind, **geometry).reshape(nn.shape_of(op.result))


def _divisor(graph: nn.Graph, op: nn.PoolOp, dtype: DType) -> nn.Value:
    """How many positions each window averages: the product of a count for each axis."""
    assert op.window is not None
    shape, counts = nn.shape_of(op.input), nn.shape_of(op.result)
    divisor = graph.constant(1, dtype)
    geometry = zip(op.window, op.strides, op.dilations, pads_of(op))
    for axis, (taps, stride, dilation, (before, after)) in enumerate(geometry, start=1):
        low, high = (-before, shape[axis] + after) if op.count_include_pad else (0, shape[axis])
        last = (counts[axis] - 1) * stride + (taps - 1) * dilation - before
        overhangs = op.ceil_mode or not (op.count_include_pad or sizes.at_most(after, 0))
        if sizes.at_most(low, -before) and (not overhangs or sizes.at_most(last + 1, high)):
            divisor = divisor * taps
            continue
        places = graph.iota(counts[axis], rank=2) * stride + graph.constant(np.arange(taps) * dilation, I64) - before
        counted = ((places >= low) & (places < high)).cast(dtype).reduce("add", [1])
        divisor = divisor * counted.reshape(replaced([1] * len(shape), axis, counts[axis]))
    return divisor


class ReduceGlobalPool(RewritePattern):
    """pool(x) with no window → reduce(x) over the spatial axes"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        if op.window is not None:
            return
        x = nn.Graph.before(op, rewriter).wrap(op.input)
        axes = range(1, x.rank - 1)
        if op.kind == "average":
            pooled = widen(x).mean(axes)
        elif op.kind == "lp":
            pooled = _norm(widen(x), op.p, lambda terms: terms.reduce("add", axes))
        else:
            pooled = x.reduce("max" if op.kind == "max" else "add", axes)
        replace(op, rewriter, pooled.cast(x.dtype))


class SumAveragePool(RewritePattern):
    """average_pool(x) → sum_pool(x) / divisor, where the divisor is a constant if the sizes are"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        if op.window is not None and op.kind == "average":
            x = nn.Graph.before(op, rewriter).wrap(op.input)
            total = _core_pool(op, widen(x), "sum")
            replace(op, rewriter, (total / _divisor(x.graph, op, total.dtype)).cast(x.dtype))


class SumLpPool(RewritePattern):
    """lp_pool(x) → sum_pool(|x| ^ p) ^ (1 / p)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        if op.window is not None and op.kind == "lp":
            x = nn.Graph.before(op, rewriter).wrap(op.input)
            replace(op, rewriter, _norm(widen(x), op.p, lambda terms: _core_pool(op, terms, "sum")).cast(x.dtype))


class PadForCeilMode(RewritePattern):
    """pool(x) with `ceil_mode` → pool(x) with trailing pads that make room for the partial window"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        if op.window is not None and op.ceil_mode and op.kind in ("max", "max_index", "sum"):
            replace(op, rewriter, _core_pool(op, nn.Graph.before(op, rewriter).wrap(op.input), op.kind))


class LegalizePools(PatternPass):
    """Rewrites global, average and Lp pools and `ceil_mode` with max pools, sum pools and reductions."""

    name = "legalize-pools"
    patterns = (ReduceGlobalPool(), SumAveragePool(), SumLpPool(), PadForCeilMode())

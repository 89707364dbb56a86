"""Spells out non-maximum suppression: threshold, stable sort, overlap test, greedy pass and compaction.

No tensor is larger than the scores, whatever the limit. With a score threshold, everything after it is only as long as
the most boxes that pass in one class.
"""

import numpy as np
from xdsl.ir import Block, Region
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import I32, I64
from ..rewriting import PatternPass, replace
from .common import check_at_run_time, widen

FEATURES = 5  # of a box: its low corner, its high corner and its area
MOST_BOXES = 2**31 - 1  # positions are int32


def _features(boxes: nn.Value, center: bool) -> nn.Value:
    a, b = boxes.slice(2, 0, 2), boxes.slice(2, 2, 2)
    low, high = (a - b * 0.5, a + b * 0.5) if center else (a.minimum(b), a.maximum(b))
    sides = high - low
    return boxes.graph.concat([low, high, sides.slice(2, 0, 1) * sides.slice(2, 1, 1)], 2)


def _best_first(scores: nn.Value, threshold: nn.Value | None) -> nn.Value:
    """The indices of each class's candidate boxes, by falling score, padded with -1."""
    graph = scores.graph
    if threshold is None:
        scores = graph.select(scores.equal(scores), scores, -np.inf)  # the sort would put NaN first
        return scores.apply(nn.SortOp, graph.constant(True), count=scores.shape[2], descending=True)
    passing = (scores > threshold).cast(I32).reduce("add", [2])
    most = graph.bind_size(passing.reduce("max", [0, 1]).maximum(0), "candidates")
    return scores.apply(nn.SortOp, scores > threshold, count=most, descending=True)


def _keep_greedily(features: nn.Value, order: nn.Value, limit: Size, iou_threshold: nn.Value) -> nn.Value:
    graph, block = features.graph, Block(arg_types=[features.type.with_shape(())] * (2 * FEATURES))
    with graph.inside(block):
        a, b = ([graph.wrap(arg) for arg in half] for half in (block.args[:FEATURES], block.args[FEATURES:]))
        height, width = ((a[i + 2].minimum(b[i + 2]) - a[i].maximum(b[i])).maximum(0) for i in range(2))
        shared = height * width
        graph.insert(nn.YieldOp.make([(shared / (a[4] + b[4] - shared) > iou_threshold).ssa]))
    kind = order.type.with_shape([*order.shape[:2], limit])
    op = graph.insert(nn.GreedySelectOp.make([features.ssa, order.ssa], [kind], [Region(block)], limit=limit))
    return graph.wrap(op.result)


def _compact(kept: nn.Value, count: Expr) -> nn.Value:
    """A row (batch, class, box) for each entry that is not -1."""
    graph, flat = kept.graph, kept.reshape([kept.count])
    classes, limit = (sizes.maximum(size, 1) for size in kept.shape[1:])
    slots = graph.true_positions(flat >= 0, count)
    groups = slots / limit
    return graph.stack([groups / classes, groups % classes, flat.gather(slots, clamp=True).cast(I64)], 1)


class SpellOutNms(RewritePattern):
    """nms(boxes, scores) → compact(greedy_select(features(boxes), sort(scores where scores > threshold)))"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.NmsOp, rewriter: PatternRewriter) -> None:
        graph = nn.Graph.before(op, rewriter)
        check_at_run_time(graph, *op.open_requirements())
        boxes, scores, limit, iou_threshold, *score_threshold = (widen(graph.wrap(operand)) for operand in op.operands)
        features = _features(boxes.reshape([scores.shape[0], scores.shape[2], 4]), op.center)
        order = _best_first(scores, score_threshold[0] if score_threshold else None)
        most = sizes.minimum(graph.bind_size(limit.clip(0, MOST_BOXES), "limit"), order.shape[2])
        replace(op, rewriter, _compact(_keep_greedily(features, order, most, iou_threshold), op.count))


class LegalizeNms(PatternPass):
    """Rewrites `nn.nms` with a sort, a greedy pass and a compaction."""

    name = "legalize-nms"
    patterns = (SpellOutNms(),)

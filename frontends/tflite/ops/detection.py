"""Non-maximum suppression, and the post-processing of SSD detectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Expr, Size
from ....tensors.dtypes import F32, I32
from ...compositions import along_rows, sorted_positions
from ...node import REQUIRED
from ..node import Node
from ..registry import converter
from ..results import real


def _just_below(x: Value) -> Value:
    """The largest float below x, which turns the op's `>` into `>=`. Never subnormal, as a device may flush those."""
    previous = (x.bitcast(I32) + x.graph.select(x < 0, x.graph.constant(1, I32), -1)).bitcast(F32)
    return x.graph.select(x.equal(0), -np.finfo(F32).tiny, previous)


def _suppressed(boxes: Value, scores: Value, limit: Size, overlap: Value, score: Value) -> tuple[Value, Value]:
    """The class and the position of each box that is kept, from boxes [n, 4] and scores [classes, n]."""
    graph = boxes.graph
    operands = boxes.with_rank(3), scores.with_rank(3), graph.sizes(limit), overlap, score
    rows = graph.build(nn.NmsOp, *operands, count=graph.fresh_symbol("detections"))
    return rows.take(1, 1), rows.take(1, 2)


def _filled(x: Value, length: Size) -> Value:
    return x.pad([(0, length - x.shape[0]), *[(0, 0)] * (x.rank - 1)]).reshape([length, *x.shape[1:]])


def _soft_suppressed(boxes: Value, scores: Value, limit: Size, scalars: list[Value]) -> tuple[Value, Value]:
    """Soft NMS: each iteration keeps the best remaining box, and lowers the others' scores by their overlap with it."""
    graph, (overlap, lowest, sigma) = boxes.graph, scalars
    graph.require_all(sigma >= 0, "the sigma of soft NMS is negative")
    a, b = boxes.slice(1, 0, 2), boxes.slice(1, 2, 2)
    low, high, decay = a.minimum(b), a.maximum(b), graph.select(sigma > 0, -0.5 / sigma, 0)
    areas, positions = (high - low).reduce("mul", [1], keep=False), graph.iota(boxes.shape[0])

    def living(scores: Value) -> tuple[Value, list[Value]]:
        return (scores > lowest).reduce("max", [0]), [graph.select(scores > lowest, scores, -np.inf)]

    def trip(counter: Expr, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        best = state[0].apply(nn.ArgReduceOp, kind="max", axis=0).reshape([])
        sides = (high.minimum(high.gather(best)) - low.maximum(low.gather(best))).maximum(0)
        shared = sides.reduce("mul", [1], keep=False)
        iou = graph.select(shared > 0, shared / (areas + areas.gather(best) - shared), 0)
        lowered = state[0] * (decay * iou * iou).apply(nn.ExpOp)
        gone = (iou >= overlap) | positions.equal(best)
        return *living(graph.select(gone, -np.inf, lowered)), [best, state[0].gather(best)]

    kept, kept_scores = nn.build_loop(graph, limit, *living(scores), trip)[1]
    return kept, kept_scores


@converter("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", limits="equal scores go by position")
def non_max_suppression(graph: Graph, node: Node) -> list[Value]:
    boxes, scores, limit = node.input(0, 2), node.input(1, 1), node.size_input(2)
    is_v5 = node.op_type.endswith("V5")
    scalars = [node.input(position).reshape([]) for position in range(3, 6 if is_v5 else 5)]
    node.expect(all(value.dtype == F32 for value in (boxes, scores, *scalars)), "it takes float32")
    if is_v5 and (scalars[2].array is None or scalars[2].array != 0):
        kept, kept_scores = _soft_suppressed(boxes, scores, limit, scalars)
    else:
        kept = _suppressed(boxes, scores, limit, _just_below(scalars[0]), scalars[1])[1]
        kept_scores = scores.gather(kept, clamp=True)
    positions, count = _filled(kept.cast(I32), limit), graph.sizes(kept.shape[0], I32)
    return [positions, _filled(kept_scores, limit), count] if is_v5 else [positions, count]


def _count(node: Node, name: str, default: Any = REQUIRED) -> int:
    value = node.integer(name, default)
    node.expect(abs(value) < 2**31, f"its attribute '{name}' must fit in 32 bits")
    return value


def _decoded_boxes(node: Node) -> Value:
    """Corners, from offsets and log-sizes relative to anchors, which are centres and sizes."""
    codes = real(node.input(0, 3).squeeze([0]).slice(1, 0, 4), node.input_tensor(0))
    anchors = real(node.input(2, 2), node.input_tensor(2))
    codes = codes / np.array([node.real(f"{axis}_scale") for axis in "yxhw"], F32)
    centers = codes.slice(1, 0, 2) * anchors.slice(1, 2, 2) + anchors.slice(1, 0, 2)
    halves = codes.slice(1, 2, 2).apply(nn.ExpOp) * (anchors.slice(1, 2, 2) * 0.5)
    return node.graph.concat([centers - halves, centers + halves], 1)


@converter("TFLite_Detection_PostProcess", custom=True, quantized=True, limits="one image")
def detection_post_process(graph: Graph, node: Node) -> list[Value]:
    """Regular mode suppresses within each class. Fast mode does it once, by each box's best score."""
    limit, per_box = _count(node, "max_detections"), _count(node, "max_classes_per_detection")
    classes, stored = _count(node, "num_classes"), node.input(1, 3).squeeze([0])
    node.expect(
        limit >= 0 and per_box >= 1 and classes >= 1, "its numbers of detections and of classes must be positive"
    )
    graph.require(stored.shape[1] - 1, classes, "there are scores for {0} classes and a background, not for {1}")
    boxes, stored = _decoded_boxes(node), stored.slice(1, stored.shape[1] - classes, classes)
    overlap, lowest = (graph.constant(node.real(f"nms_{x}_threshold"), F32) for x in ("iou", "score"))

    def scores_of(values: Value) -> Value:
        return real(values, node.input_tensor(1))

    if node.integer("use_regular_nms", 0):
        per_class = min(_count(node, "detections_per_class", 100), limit)
        labels, kept = _suppressed(boxes, scores_of(stored).transpose([1, 0]), per_class, overlap, _just_below(lowest))
        scores, count = scores_of(stored.gather(kept, labels, clamp=True)), sizes.minimum(kept.shape[0], limit)
        order = sorted_positions(scores, count, descending=True)
        kept, labels, scores = (column.gather(order, clamp=True) for column in (kept, labels, scores))
        found = [boxes.gather(kept, clamp=True), labels.cast(F32), scores]
    else:
        best = scores_of(stored.reduce("max", [1], keep=False))
        kept = _suppressed(boxes, best, limit, overlap, _just_below(lowest))[1]
        rows, count, listed = stored.gather(kept, clamp=True), kept.shape[0], min(per_box, classes)
        labels = sorted_positions(rows, listed, descending=True)
        corners = boxes.gather(kept, clamp=True).unsqueeze([1]).broadcast([count, listed, 4])
        found = [
            x.pad([(0, 0), (0, per_box - listed), (0, 0)][: x.rank]).reshape([count * per_box, *x.shape[2:]])
            for x in (corners, labels.cast(F32), scores_of(along_rows(rows, labels)))
        ]
    return [*(_filled(x, limit * per_box).unsqueeze([0]) for x in found), graph.sizes([count]).cast(F32)]

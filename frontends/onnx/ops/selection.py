"""Operators whose result has a size that depends on the data."""

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Expr
from ....tensors.dtypes import BOOL, F32, I64
from ...compositions import along_rows, nonzero_coordinates, sorted_positions
from ..node import Node
from ..registry import converter


@converter("NonMaxSuppression")
def non_max_suppression(graph: Graph, node: Node) -> Value:
    def scalar(position: int) -> Value | None:
        value = node.optional_input(position)
        return None if value is None or value.count == 0 else value.reshape([])

    boxes, scores, limit, overlap, floor = node.input(0), node.input(1), scalar(2), scalar(3), scalar(4)
    limit = graph.constant(0, I64) if limit is None else limit.cast(I64)
    thresholds = [graph.constant(0, F32) if overlap is None else overlap, *([] if floor is None else [floor])]
    operands = [boxes, scores, limit, *(threshold.cast(scores.dtype) for threshold in thresholds)]
    return graph.build(nn.NmsOp, *operands, count=graph.fresh_symbol("selected"), center=node.flag("center_point_box"))


@converter("NonZero")
def non_zero(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    coordinates = nonzero_coordinates(x)
    return graph.stack(coordinates, 0) if x.rank else graph.full([0, coordinates[0].count], 0, I64)


def _flat_unless_axis(node: Node) -> tuple[Value, int]:
    x = node.input(0)
    return (x, x.axis(node.integer("axis"))) if node.has("axis") else (x.flatten(), 0)


@converter("Compress")
def compress(graph: Graph, node: Node) -> Value:
    (x, axis), condition = _flat_unless_axis(node), node.input(1)
    node.expect(condition.rank == 1, "its condition must be a vector")
    return x.gather(graph.true_positions(condition.cast(BOOL)), axis=axis)


@converter("TopK")
def top_k(graph: Graph, node: Node) -> list[Value]:
    x = node.input(0)
    axis = x.axis(node.integer("axis", -1))
    count = node.integer("k") if node.opset < 10 else graph.bind_size(node.input(1), "k")
    node.ignore("sorted")  # any order is allowed without it
    rows = x.move_axis(axis, -1)
    order = sorted_positions(rows, count, node.flag("largest", True))
    return [along_rows(rows, order).move_axis(-1, axis), order.cast(I64).move_axis(-1, axis)]


@converter("Unique")
def unique(graph: Graph, node: Node) -> list[Value]:
    x, axis = _flat_unless_axis(node)
    length, width = x.shape[axis], sizes.product(size for own, size in enumerate(x.shape) if own != axis)
    rows = x.move_axis(axis, 0).reshape([length, width])

    def sort_by_column(done: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        keys = rows.take(1, width - 1 - done).gather(state[0])
        return None, [state[0].gather(sorted_positions(keys, length))], []

    if width == 0:
        order = graph.iota(length)
    elif width == 1:
        order = sorted_positions(rows.flatten(), length).cast(I64)
    else:  # a lexicographic sort: stable sorts by each column, from the last to the first
        (order,), _ = nn.build_loop(graph, width, None, [graph.iota(length)], sort_by_column)
    places = graph.iota(length)
    current, previous = rows.gather(order), rows.gather(order.gather(places - 1, clamp=True))
    same = current.equal(previous) | ~(current.equal(current) | previous.equal(previous))  # NaNs count as one value
    is_first = ~same.reduce("min", [1], keep=False) | places.equal(0)
    starts = graph.true_positions(is_first)
    (count,), firsts = starts.shape, order.gather(starts)
    counts = starts.pad([(-1, 1)], length) - starts
    groups = is_first.cast(I64).apply(nn.ScanOp, kind="add", axis=0) - 1
    if not node.flag("sorted", True):
        by_appearance = sorted_positions(firsts, count)
        firsts, counts = firsts.gather(by_appearance), counts.gather(by_appearance)
        groups = graph.iota(count).apply(nn.ScatterOp, graph.iota(count), by_appearance, axis=0).gather(groups)
    return [x.gather(firsts, axis=axis), firsts, places.apply(nn.ScatterOp, groups, order, axis=0), counts]

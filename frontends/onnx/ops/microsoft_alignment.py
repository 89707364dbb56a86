"""What ONNX Runtime's Whisper exporter writes to find the time of each word."""

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Expr
from ....tensors.dtypes import F32, I32, I64, U8
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN

_DIAGONAL, _DOWN, _RIGHT = range(3)  # the moves that lead into a cell


@converter("UnfoldTensor", domain=DOMAIN)
def unfold(graph: Graph, node: Node) -> Value:
    x, window, step = node.input(0), node.integer("size"), node.integer("step", 1)
    node.expect(min(window, step) >= 1, "its size and its step must be positive")
    axis = x.axis(node.integer("dim", -1))
    graph.require(window, x.shape[axis], "a window of {0} does not fit an axis of {1}")
    starts = graph.iota((x.shape[axis] - window) // step + 1, 0, 2) * step
    return x.gather(starts + graph.iota(window), axis=axis, clamp=True).move_axis(axis + 1, -1)


@converter("DynamicTimeWarping", domain=DOMAIN)
def dynamic_time_warping(graph: Graph, node: Node) -> Value:
    """The rows and the columns of the cheapest path between two corners, which is traced back from its end."""
    costs = node.input(0).cast(F32)
    node.expect(costs.rank in (2, 3), f"its costs must have rank 2 or 3, not {costs.rank}")
    if costs.rank == 3:
        graph.require(costs.shape[0], 1, "it takes one matrix of costs, not {0}", equal=True)
    costs = costs.reshape(costs.shape[-2:])
    if costs.count == 0:
        return graph.full([2, 0], 0, I32)
    moves, last = _cheapest_moves(costs), graph.sizes([size - 1 for size in costs.shape])

    def step_back(trip: Expr, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        row, column = state[0].take(0, 0), state[0].take(0, 1)
        move = moves.gather(row + column, row, clamp=True)
        earlier = state[0] - (~move.equal(graph.constant([_RIGHT, _DOWN], U8))).cast(I64)
        return earlier.reduce("min", [0]) >= 0, [earlier], state

    _, (path,) = nn.build_loop(graph, moves.shape[0], last.reduce("min", [0]) >= 0, [last], step_back)
    return path.flip(0).transpose([1, 0]).cast(I32)


def _cheapest_moves(costs: Value) -> Value:
    """As [row + column, row]. Cells with the same sum do not depend on each other, so each trip takes them all."""
    graph, (rows, columns) = costs.graph, costs.shape

    def next_cells(trip: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        # The totals of the last two trips, each with one more cell in front for the row above the matrix.
        diagonal, down, right = state[0].slice(0, 0, rows), state[1].slice(0, 0, rows), state[1].slice(0, 1, rows)
        # As in Whisper, a tie goes to the right, even where the other two are cheaper.
        is_diagonal, is_down = (diagonal < down) & (diagonal < right), (down < diagonal) & (down < right)
        move = graph.select(is_diagonal, _DIAGONAL, graph.select(is_down, _DOWN, graph.constant(_RIGHT, U8)))
        row, column = graph.iota(rows), graph.sizes(trip) - graph.iota(rows)
        totals = graph.select(is_diagonal, diagonal, graph.select(is_down, down, right))
        totals = graph.select(
            (column >= 0) & (column < columns), totals + costs.gather(row, column, clamp=True), np.inf
        )
        return None, [state[1], totals.pad([(1, 0)], np.inf)], [move]

    outside = graph.full([rows], np.inf, F32)
    initial = [outside.pad([(1, 0)], 0), outside.pad([(1, 0)], np.inf)]
    trips = sizes.choose(sizes.minimum(rows * columns, 1), rows + columns - 1, 0)
    return nn.build_loop(graph, trips, None, initial, next_cells)[1][0]

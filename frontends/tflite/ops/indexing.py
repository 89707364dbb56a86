"""Operators whose positions come from data."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import BOOL, F32, I32, I64
from ...compositions import nonzero_coordinates, reversed_prefixes, sorted_positions
from ..node import Node
from ..products import channel_scales
from ..registry import converter, moves_data

_SEGMENTS = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


def _indices(node: Node, position: int) -> Value:
    """TFLite does not count from the end, so a negative index becomes one that is out of range."""
    index = node.integer_input(position)
    index = index if index.dtype in (I32, I64) else index.cast(I64)
    return node.graph.select(index < 0, np.iinfo(index.dtype).max, index)


def _coordinates(node: Node, index: Value) -> list[Value]:
    """The last axis of an index, as one tensor for each axis that it addresses."""
    depth = node.fixed(index.shape[index.axis(-1)], "the length of an index tuple")
    node.expect(depth <= 64, f"its indices have {depth} coordinates")
    return [index.take(-1, position) for position in range(depth)]


@moves_data("GATHER")
def gather(graph: Graph, node: Node) -> Value:
    x, index = node.input(0), _indices(node, 1)
    axis, batch = x.axis(node.integer("axis")), node.integer("batch_dims")
    batch += index.rank if batch < 0 else 0
    node.expect(
        0 <= batch <= min(axis, index.rank), "its batch axes must come before its axis, and be the indices' too"
    )
    if not batch:
        return x.gather(index, axis=axis)
    for have, want in zip(index.shape[:batch], x.shape):
        graph.require(have, want, "the batch sizes of the indices and of the data are {0} and {1}", equal=True)
    rank = axis + index.rank - batch
    leading = [graph.iota(size, position, rank) for position, size in enumerate(x.shape[:axis])]
    return x.gather(*leading, index.unsqueeze(range(batch, axis)))


@moves_data("GATHER_ND")
def gather_nd(graph: Graph, node: Node) -> Value:
    x, index = node.input(0), _indices(node, 1)
    coordinates = _coordinates(node, index)
    return x.gather(*coordinates) if coordinates else x.broadcast([*index.shape[:-1], *x.shape])


@converter("EMBEDDING_LOOKUP", quantized=True)
def embedding_lookup(graph: Graph, node: Node) -> Value:
    index, table = _indices(node, 0), node.operand(1)
    rows = table.value.gather(index)
    if rows.dtype == node.output_dtype():
        return rows
    scale = graph.constant(channel_scales(table, 0))
    scale = scale.gather(index).unsqueeze(range(index.rank, rows.rank)) if scale.rank else scale
    return (rows.bitcast(dtypes.I8).cast(F32) * scale).cast(node.output_dtype())


@converter("SCATTER_ND", quantized=True)
def scatter_nd(graph: Graph, node: Node) -> Value:
    updates = node.input(1)
    zeros, combine = graph.full(node.sizes_input(2), 0, updates.dtype), "max" if updates.dtype == BOOL else "add"
    return zeros.apply(nn.ScatterOp, updates, *_coordinates(node, _indices(node, 0)), axis=0, combine=combine)


@converter("SPARSE_TO_DENSE", quantized=True)
def sparse_to_dense(graph: Graph, node: Node) -> Value:
    node.ignore("validate_indices")
    index, shape = _indices(node, 0), node.sizes_input(1)
    index = index if index.rank == 2 else index.reshape([index.count, 1])
    dense, values = node.input(3).reshape([]).broadcast(shape), node.input(2).broadcast(index.shape[:1])
    return dense.apply(nn.ScatterOp, values, *_coordinates(node, index), axis=0)


@moves_data("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(graph: Graph, node: Node) -> Value:
    """The start indices are clamped so that the update fits."""
    x, update, starts = node.input(0), node.input(1), node.integer_input(2).cast(I64)
    node.expect(update.rank == x.rank and starts.shape == (x.rank,), "it needs an update and a start for each axis")
    partial = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if not partial:
        return update
    axes, positions = range(partial[0], partial[-1] + 1), []
    for axis in axes:
        graph.require(update.shape[axis], x.shape[axis], "an update of size {0} does not fit an axis of {1}")
        start = starts.take(0, axis).clip(0, x.shape[axis] - update.shape[axis])
        positions.append(graph.iota(update.shape[axis], axis - axes[0], len(axes)) + start)
    return x.apply(nn.ScatterOp, update, *positions, axis=axes[0])


@converter("ONE_HOT", quantized=True)
def one_hot(graph: Graph, node: Node) -> Value:
    index, depth = node.integer_input(0).cast(I64), node.size_input(1)
    axis = index.axis(node.integer("axis"), extra=1)
    hot = index.unsqueeze([axis]).equal(graph.iota(depth, axis, index.rank + 1))
    return graph.select(hot, node.input(2).reshape([]), node.input(3).reshape([]))


@converter("WHERE", quantized=True)
def where(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    node.expect(x.rank, "its input must have an axis")
    return graph.stack(nonzero_coordinates(x), 1)


@moves_data("REVERSE_SEQUENCE")
def reverse_sequence(graph: Graph, node: Node) -> Value:
    x, lengths = node.input(0), node.integer_input(1)
    batch, time = x.axis(node.integer("batch_dim")), x.axis(node.integer("seq_dim"))
    node.expect(batch != time, "its batch axis and its sequence axis must differ")
    perm = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    return reversed_prefixes(x.transpose(perm), lengths, time_axis=1).transpose(np.argsort(perm).tolist())


@converter("MATRIX_DIAG", quantized=True)
def matrix_diag(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    size = x.shape[x.axis(-1)]
    return graph.select(graph.iota(size, 0, 2).equal(graph.iota(size)), x.unsqueeze([-1]), 0)


@moves_data("MATRIX_SET_DIAG")
def matrix_set_diag(graph: Graph, node: Node) -> Value:
    x, diagonal = node.input(0), node.input(1)
    axis = x.axis(-2)
    positions = graph.iota(sizes.minimum(*x.shape[axis:]))
    return x.apply(nn.ScatterOp, diagonal, positions, positions, axis=axis)


@converter("SEGMENT_SUM")
def segment_sum(graph: Graph, node: Node) -> Value:
    x, index = node.input(0), _indices(node, 1)
    count = graph.bind_size(node.input(1, 1).reduce("max", [0]).maximum(-1) + 1, "segments")
    return graph.full([count, *x.shape[1:]], 0, x.dtype).apply(nn.ScatterOp, x, index, axis=0, combine="add")


@converter(*_SEGMENTS)
def unsorted_segments(graph: Graph, node: Node) -> Value:
    """Rows with a negative segment are dropped, by way of a spare first segment."""
    x, index, combine = node.input(0), node.integer_input(1), _SEGMENTS[node.op_type]
    node.expect(x.dtype != BOOL, "its data must be numbers")
    info = ml_dtypes.finfo(x.dtype) if dtypes.is_float(x.dtype) else np.iinfo(x.dtype)
    count, empty = node.size_input(2), {"max": info.min, "min": info.max, "mul": 1}
    start = graph.full([count + 1, *x.shape[index.rank :]], empty.get(combine, 0), x.dtype)
    return start.apply(nn.ScatterOp, x, index.cast(I64).maximum(-1) + 1, axis=0, combine=combine).slice(0, 1, count)


@converter("UNIQUE", quantized=True)
def unique(graph: Graph, node: Node) -> list[Value]:
    """The values keep the order in which they first appear."""
    node.ignore("idx_out_type")
    x = node.input(0, 1)
    (length,), positions = x.shape, graph.iota(x.shape[0])
    order = sorted_positions(x, length).cast(I64)
    ordered = x.gather(order, clamp=True)
    starts = positions.equal(0) | ~ordered.equal(ordered.gather(positions - 1, clamp=True))
    run = starts.cast(I64).apply(nn.ScanOp, kind="add", axis=0) - 1
    first_of_run = graph.full([length], length, I64).apply(nn.ScatterOp, order, run, axis=0, combine="min")
    first = positions.apply(nn.ScatterOp, first_of_run.gather(run), order, axis=0)
    is_first = first.equal(positions)
    numbers = is_first.cast(I64).apply(nn.ScanOp, kind="add", axis=0) - 1
    return [x.gather(graph.true_positions(is_first)), numbers.gather(first).cast(node.output_dtype(1))]


@converter("BUCKETIZE")
def bucketize(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    x = x if dtypes.is_float(x.dtype) else x.cast(F32)
    passed = ~(x.unsqueeze([-1]) < graph.constant(node.reals("boundaries"), x.dtype))
    return passed.cast(I32).reduce("add", [-1], keep=False)

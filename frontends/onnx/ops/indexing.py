"""Gathers and scatters."""

from collections.abc import Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.op import replaced
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import BOOL, F64, I64
from ...compositions import floor_divide, reversed_prefixes
from ..node import Node
from ..registry import converter


@converter("Gather")
def gather(graph: Graph, node: Node) -> Value:
    x, indices = node.input(0), node.input(1)
    axis = x.axis(node.integer("axis", 0))
    if indices.count == 1 and (known := indices.known_sizes) is not None and indices.dtype.kind == "i":
        position = known.item() + sizes.is_less(known.item(), 0) * x.shape[axis]
        # A constant index that is out of range stays a gather, so it fails only if the run reaches it.
        if not sizes.at_most(position, -1) and not sizes.at_most(x.shape[axis], position):
            return x.slice(axis, position, 1).reshape(replaced(x.shape, axis, *indices.shape))
    return x.gather(indices, axis=axis)


def _element_indices(node: Node, x: Value, indices: Value) -> list[Value]:
    """An index tensor for each axis of `x`: the given one along `axis`, and each element's own position elsewhere."""
    node.expect(indices.rank == x.rank, f"indices of rank {indices.rank} do not fit data of rank {x.rank}")
    axis = x.axis(node.integer("axis", 0))
    return [indices if own == axis else x.graph.iota(size, own, x.rank) for own, size in enumerate(indices.shape)]


def _tuple_indices(node: Node, x: Value, indices: Value, batch_axes: int) -> list[Value]:
    """An index tensor for each batch axis, and for each entry of the tuples along the last axis of `indices`."""
    node.expect(0 <= batch_axes < indices.rank, f"indices of rank {indices.rank} have too few axes")
    depth = node.fixed(indices.shape[-1], "the length of an index tuple")
    node.expect(batch_axes + depth <= x.rank, f"tuples of {depth} indices do not fit data of rank {x.rank}")
    for axis in range(batch_axes):
        x.graph.require(x.shape[axis], indices.shape[axis], "the batch sizes {0} and {1} differ", equal=True)
    batch = [x.graph.iota(indices.shape[axis], axis, indices.rank - 1) for axis in range(batch_axes)]
    return [*batch, *(indices.take(-1, position) for position in range(depth))]


@converter("GatherElements")
def gather_elements(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return x.gather(*_element_indices(node, x, node.input(1)))


@converter("GatherND")
def gather_tuples(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return x.gather(*_tuple_indices(node, x, node.input(1), node.integer("batch_dims", 0)))


def _scatter(node: Node, x: Value, updates: Value, indices: Sequence[Value]) -> Value:
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if x.dtype == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction != "mean":
        return x.apply(nn.ScatterOp, updates, *indices, axis=0, combine="set" if reduction == "none" else reduction)

    def summed(start: Value, items: Value) -> Value:
        return start.apply(nn.ScatterOp, items, *indices, axis=0, combine="add")

    counts = summed(x.graph.full(x.shape, 1, I64), x.graph.full(updates.shape, 1, I64))
    if dtypes.is_float(x.dtype):
        return (summed(x.cast(F64), updates.cast(F64)) / counts.cast(F64)).cast(x.dtype)
    # Quotients and remainders are summed apart, so that nothing overflows.
    wide = dtypes.U64 if x.dtype == dtypes.U64 else I64
    counts = counts.cast(wide)
    own, new, new_counts = x.cast(wide), updates.cast(wide), counts.gather(*indices)
    quotients = summed(floor_divide(own, counts), floor_divide(new, new_counts))
    return (quotients + summed(own % counts, new % new_counts) / counts).cast(x.dtype)


@converter("ScatterElements", "Scatter")
def scatter_elements(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return _scatter(node, x, node.input(2), _element_indices(node, x, node.input(1)))


@converter("ScatterND")
def scatter_tuples(graph: Graph, node: Node) -> Value:
    x, tuples, updates = node.input(0), node.input(1), node.input(2)
    if indices := _tuple_indices(node, x, tuples, 0):
        return _scatter(node, x, updates, indices)
    return _scatter(node, x.unsqueeze([0]), updates, [graph.full(tuples.shape[:-1], 0, I64)]).squeeze([0])


@converter("TensorScatter")
def update_cache(graph: Graph, node: Node) -> Value:
    cache, update, starts = node.input(0), node.input(1), node.optional_input(2)
    axis = cache.axis(node.integer("axis", -2))
    node.expect(axis > 0 and update.rank == cache.rank, "the axis cannot be the batch, and the ranks must agree")
    indices = [graph.iota(size, own, axis + 1) for own, size in enumerate(update.shape[: axis + 1])]
    if starts is not None:
        graph.require_all(starts >= 0, "a write index cannot be negative")
        indices[axis] = indices[axis] + starts.reshape([cache.shape[0], *[1] * axis])
    if node.choice("mode", "linear", "circular") == "circular":
        indices[axis] = indices[axis] % cache.shape[axis]
    return cache.apply(nn.ScatterOp, update, *indices, axis=0)


@converter("ReverseSequence")
def reverse_sequence(graph: Graph, node: Node) -> Value:
    x, time_axis = node.input(0), node.integer("time_axis", 0)
    node.expect({time_axis, node.integer("batch_axis", 1)} == {0, 1} and x.rank >= 2, "its axes must be 0 and 1")
    return reversed_prefixes(x, node.input(1), time_axis)

"""StableHLO's gather and scatter, which read or write a window of the operand at each of a batch of positions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import I64, U64
from ..node import Node
from ..registry import converter, moves_data
from .stablehlo_reducers import BODY_LIMITS, body_kind, identity


class _Axis(NamedTuple):
    """An axis of the windows: of a gather's result, or a scatter's updates."""

    is_batch: bool
    source: int  # its number among the batch axes, or else among the operand's


@dataclass(frozen=True)
class _Windows:
    """Where the windows lie, and how `nn.gather` and `nn.scatter` see them.

    Those take positions along a run of the operand's axes, `span`. The axes before and after it are taken whole.
    """

    axes: list[_Axis]
    batch: tuple[Size, ...]
    starts: dict[int, Value]  # by the operand's axis, in the shape of the batch
    extents: Sequence[Size]  # of a window, along each of the operand's axes
    span: range

    @property
    def indexed(self) -> list[_Axis]:
        """The axes of the index tensors given to `nn.gather` or `nn.scatter`."""
        return [axis for axis in self.axes if axis.is_batch or axis.source in self.span]

    @property
    def order(self) -> list[int]:
        """The transposition from StableHLO's order of axes to that of `nn`."""
        whole = [axis for axis in self.axes if axis not in self.indexed]
        before = [axis for axis in whole if axis.source < self.span.start]
        return [self.axes.index(axis) for axis in (*before, *self.indexed, *whole[len(before) :])]

    def size_of(self, axis: _Axis) -> Size:
        return (self.batch if axis.is_batch else self.extents)[axis.source]

    def positions(self, graph: Graph, along: int, start: Value | None) -> Value:
        """The index of each element of each window, along one of the operand's axes."""
        indexed, own = self.indexed, _Axis(False, along)
        offsets = graph.iota(self.extents[along], indexed.index(own), len(indexed)) if own in indexed else None
        if start is None:
            return graph.constant(0, I64) if offsets is None else offsets
        start = start.reshape(self.size_of(axis) if axis.is_batch else 1 for axis in indexed)
        return start if offsets is None else start + offsets


def _axes_option(node: Node, name: str, rank: int, is_sorted: bool = True) -> tuple[int, ...]:
    axes = tuple(node.integers(name))
    fits = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    node.expect(fits, f"its {name} {list(axes)} must be distinct axes of a tensor of rank {rank}")
    node.expect(not is_sorted or list(axes) == sorted(axes), f"its {name} {list(axes)} must be in order")
    return axes


def _windows(node: Node, names: tuple[str, str, str], extents: Sequence[Size] | None) -> _Windows:
    """`names` are the options for the windows' axes, the axes that they leave out and the axes that are indexed.

    Without `extents`, the third input holds the windows.
    """
    x, indices, vector = node.input(0), node.integer_input(1), node.integer("index_vector_dim")
    node.expect(
        0 <= vector <= indices.rank, f"its index_vector_dim {vector} does not fit indices of rank {indices.rank}"
    )
    indices = (indices.minimum(1 << 62) if indices.dtype == U64 else indices).cast(I64)
    indices = indices.unsqueeze([vector]) if vector == indices.rank else indices
    left_out, addressed = _axes_option(node, names[1], x.rank), _axes_option(node, names[2], x.rank, is_sorted=False)
    node.graph.require(indices.shape[vector], len(addressed), "its indices have {0} coordinates, not {1}", equal=True)

    batch = (*indices.shape[:vector], *indices.shape[vector + 1 :])
    kept = [axis for axis in range(x.rank) if axis not in left_out]
    rank = len(batch) + len(kept)
    window_axes = _axes_option(node, names[0], rank)
    node.expect(len(window_axes) == len(kept), f"its {names[0]} and {names[1]} must add up to the rank {x.rank}")
    sources = {True: iter(range(len(batch))), False: iter(kept)}
    axes = [_Axis(is_batch, next(sources[is_batch])) for is_batch in (at not in window_axes for at in range(rank))]

    if extents is None:
        given = dict(zip(axes, node.input(2, rank).shape))
        extents = [given.get(_Axis(False, axis), 1) for axis in range(x.rank)]
    node.expect(len(extents) == x.rank, f"it needs a slice size for each of {x.rank} axes")
    node.expect(
        all(extents[axis] == 1 for axis in left_out), "a slice's size must be 1 along an axis that it leaves out"
    )
    for axis in kept:
        node.graph.require(0, extents[axis], "a window cannot have the size {1}")
        node.graph.require(extents[axis], x.shape[axis], "a window of size {0} does not fit an axis of {1}")
    starts = {axis: indices.take(vector, position) for position, axis in enumerate(addressed)}
    partial = [axis for axis in range(x.rank) if axis in (*addressed, *left_out) or extents[axis] != x.shape[axis]]
    if not x.rank:
        raise node.unsupported("its operand is a scalar")
    return _Windows(axes, batch, starts, extents, range(min(partial, default=0), max(partial, default=0) + 1))


def _covering(windows: _Windows, positions: Sequence[Value]) -> list[Value]:
    """Broadcasts the index tensors over the batch axes, which they lack if the indices have no coordinates."""
    return [positions[0].broadcast(map(windows.size_of, windows.indexed)), *positions[1:]]


@moves_data("STABLEHLO_GATHER")
def gather(graph: Graph, node: Node) -> Value:
    """The start indices are clamped so that the window fits."""
    node.ignore("indices_are_sorted")
    x, names = node.input(0), ("offset_dims", "collapsed_slice_dims", "start_index_map")
    windows, positions = _windows(node, names, node.integers("slice_sizes")), []
    for axis in windows.span:
        start, extent = windows.starts.get(axis), windows.extents[axis]
        if start is not None and extent != 1:  # the gather itself clamps a single position
            start = start.clip(0, x.shape[axis] - extent)
        positions.append(windows.positions(graph, axis, start))
    found = x.gather(*_covering(windows, positions), axis=windows.span.start, clamp=True)
    return found.transpose(map(windows.order.index, range(found.rank)))


def _without_strays(
    x: Value, axis: int, updates: Value, positions: Sequence[Value], inside: Value
) -> tuple[Value, list[Value]]:
    """Replaces each out-of-bounds update by a copy of the last one in bounds, which changes nothing.

    If there is none, they write back what they find. A spare row for them to land in would copy the operand twice.
    """
    graph, (count,), after = x.graph, inside.shape, x.shape[axis + len(positions) :]
    last = graph.select(inside, graph.iota(count), -1).reduce("max", [0])
    chosen = graph.select(inside, graph.iota(count), last)
    positions = [position.gather(chosen, clamp=True) for position in positions]
    updates = updates.reshape([*x.shape[:axis], count, *after]).gather(chosen, axis=axis, clamp=True)
    return graph.select(last.reshape([]) < 0, x.gather(*positions, axis=axis, clamp=True), updates), positions


@converter("STABLEHLO_SCATTER", quantized=True, limits=f"one operand; {BODY_LIMITS}, or gives the update")
def scatter(graph: Graph, node: Node) -> Value:
    """Elements that fall outside the operand are dropped."""
    node.ignore("indices_are_sorted", "unique_indices")
    if node.input_count > 3:
        raise node.unsupported("it updates several tensors together")
    x, kind = node.input(0), body_kind(node, "update_computation_subgraph_index")
    windows = _windows(node, ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"), None)
    for have, axis in zip(node.input(2).shape, windows.axes):
        graph.require(have, windows.size_of(axis), "it has {0} updates along an axis, but {1} indices", equal=True)
    updates = node.input(2).reshape(map(windows.size_of, windows.axes)).transpose(windows.order)
    if 0 in (*x.shape, *updates.shape):
        return x

    shape, positions, tests = [windows.size_of(axis) for axis in windows.indexed], [], []
    for axis in windows.span:
        start, size = windows.starts.get(axis), x.shape[axis]
        # Without the first clip, adding the offset within the window could wrap around.
        position = windows.positions(graph, axis, None if start is None else start.clip(-size, size))
        tests.append((position >= 0) & (position < size))
        positions.append(position.clip(0, size - 1))
    inside, first = functools.reduce(operator.and_, tests), windows.span.start
    if inside.array is not None and inside.array.all():
        positions = _covering(windows, positions)
    elif kind == "set":
        inside, *positions = (value.broadcast(shape).reshape([sizes.product(shape)]) for value in (inside, *positions))
        updates, positions = _without_strays(x, first, updates, positions, inside)
    else:
        inside = inside.reshape([*inside.shape, *[1] * (x.rank - windows.span.stop)])
        updates, positions = graph.select(inside, updates, identity(kind, x.dtype)), _covering(windows, positions)
    return x.apply(nn.ScatterOp, updates, *positions, axis=first, combine=kind)

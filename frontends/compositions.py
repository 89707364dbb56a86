"""Operators that ONNX and TFLite both have, and that `nn` spells with several ops."""

from collections.abc import Sequence
from itertools import accumulate

from ..dialects import nn
from ..dialects.nn import Value
from ..symbolic import sizes
from ..symbolic.sizes import Shape, Size
from ..tensors.dtypes import BOOL, F32, I64


def floor_divide(a: Value, b: Value) -> Value:
    """Integer division that rounds toward negative infinity."""
    if (a.array is None or b.array is None) and a.known_sizes is not None and b.known_sizes is not None:
        return (a - a % b) / b  # this folds to a shorter formula, and sizes are too small to overflow it
    rounded_up = ~a.graph.elementwise(nn.RemOp, a, b).equal(a % b)
    return a / b - rounded_up.cast(a.dtype)


def range_length(start: Value, limit: Value, step: Value) -> Size:
    """`len(range(start, stop, step))` for integer scalars. The caller must refuse a step of zero."""
    graph, span, step = start.graph, limit.cast(I64) - start.cast(I64), step.cast(I64)
    if span.known_sizes is not None and step.array is not None and (stride := int(step.array)):
        ahead = span.known_sizes.item() if stride > 0 else -span.known_sizes.item()
        return sizes.maximum(sizes.ceildiv(ahead, abs(stride)), 0)
    ahead, stride = graph.select(step < 0, -span, span), abs(step).maximum(1)
    return graph.bind_size(((ahead + stride - 1) / stride).maximum(0), "length")


def left_over(shape: Shape, others: Sequence[Size]) -> Size:
    """The size that -1 stands for when reshaping `shape`, given the other new sizes. Common factors cancel, even 0."""
    own = [size for size in shape if size != 0] if 0 in others else shape
    return sizes.floordiv(sizes.product(own), sizes.product(size for size in others if size != 0))


def with_left_over(target: Value, count: Size) -> Value:
    """Replaces the -1 in a shape vector that is only known at run time, so that the shape has `count` elements."""
    graph, hole = target.graph, target.equal(-1)
    graph.require_all(hole.cast(I64).reduce("add", [0]) <= 1, "only one size of the new shape may be -1")
    others = graph.select(hole, 1, target)
    volume = others.maximum(1).cast(F32).reduce("mul", [0])
    graph.require_all(volume <= 2.0**60, "the new shape is too large")
    return graph.select(hole, graph.sizes(count) / others.reduce("mul", [0]).maximum(1), target)


def tiled(x: Value, repeats: Sequence[Size]) -> Value:
    """`numpy.tile`, as reshapes and a broadcast. An axis is split in two only if it must be, to keep the rank low."""
    shape, apart, filled = [], [], []
    for times, size in zip(repeats, x.shape):
        shape.append(times * size)
        apart += [size] if times == 1 or size == 1 else [1, size]
        filled += [times * size] if times == 1 or size == 1 else [times, size]
    return x.reshape(apart).broadcast(filled).reshape(shape)


def pieces(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    message = "the pieces add up to {0}, but the axis has {1} elements"
    x.graph.require(sizes.total(lengths), x.shape[axis], message, equal=True)
    return [x.slice(axis, start, length) for start, length in zip(accumulate(lengths, initial=0), lengths)]


def step_of(x: Value, position: Size) -> Value:
    """`x[i]` in a loop body. An empty first axis is allowed: the body is then built, but never runs."""
    return x.graph.full(x.shape[1:], 0, x.dtype) if x.shape[0] == 0 else x.take(0, position)


def reversed_prefixes(x: Value, lengths: Value, time_axis: int) -> Value:
    """Reverses each sequence up to its length. Of the first two axes, one is time and the other the batch."""
    graph, batch = x.graph, x.shape[1 - time_axis]
    lengths = lengths.cast(I64).reshape([batch, 1] if time_axis else [1, batch])
    graph.require_all((lengths >= 0) & (lengths <= x.shape[time_axis]), "a sequence's length is out of range")
    indices = [graph.iota(x.shape[axis], axis, 2) for axis in range(2)]
    time = indices[time_axis]
    indices[time_axis] = graph.select(time < lengths, lengths - 1 - time, time)
    return x.gather(*indices, clamp=True)


def cumulative(x: Value, kind: str, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Running sums for the kind "add", and products for "mul"."""
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = x.pad([(1, -1) if own == axis else (0, 0) for own in range(x.rank)], 0 if kind == "add" else 1)
    result = x.apply(nn.ScanOp, kind=kind, axis=axis)
    return result.flip(axis) if reverse else result


def nonzero_coordinates(x: Value) -> list[Value]:
    """The indices of the nonzero elements, as one vector per axis. A scalar counts as rank 1."""
    rest, coordinates = x.graph.true_positions(x.cast(BOOL).flatten()), []
    for size in reversed(x.shape[1:]):
        coordinates.append(rest % sizes.maximum(size, 1))
        rest = rest / sizes.maximum(size, 1)
    return [rest, *reversed(coordinates)]


def sorted_positions(keys: Value, count: Size, descending: bool = False) -> Value:
    """A stable argsort of each row, cut to its first `count` positions."""
    return keys.apply(nn.SortOp, keys.graph.constant(True), count=count, descending=descending)


def along_rows(x: Value, positions: Value) -> Value:
    """`numpy.take_along_axis` on the last axis."""
    rows = [x.graph.iota(size, axis, x.rank) for axis, size in enumerate(x.shape[:-1])]
    return x.gather(*rows, positions, clamp=True)

"""Operators that ONNX and TFLite both have, and that `nn` spells with several ops."""

from collections.abc import Sequence
from itertools import accumulate

from ..dialects import nn
from ..dialects.nn import Value
from ..support import sizes
from ..support.dtypes import BOOL, F32, I64
from ..support.sizes import Shape, Size


def floor_divide(a: Value, b: Value) -> Value:
    """Of integers."""
    if (a.array is None or b.array is None) and a.known_sizes is not None and b.known_sizes is not None:
        return (a - a % b) / b  # this folds to a shorter formula, and sizes are too small to overflow it
    rounded_up = ~a.graph.elementwise(nn.RemOp, a, b).equal(a % b)
    return a / b - rounded_up.cast(a.dtype)


def range_length(start: Value, limit: Value, step: Value) -> Size:
    """Of Python's `range` of three integer scalars. A step of zero is for the caller to refuse."""
    graph, span, step = start.graph, limit.cast(I64) - start.cast(I64), step.cast(I64)
    if span.known_sizes is not None and step.array is not None and (stride := int(step.array)):
        ahead = span.known_sizes.item() if stride > 0 else -span.known_sizes.item()
        return sizes.maximum(sizes.ceildiv(ahead, abs(stride)), 0)
    ahead, stride = graph.select(step < 0, -span, span), abs(step).maximum(1)
    return graph.bind_size(((ahead + stride - 1) / stride).maximum(0), "length")


def left_over(shape: Shape, others: Sequence[Size]) -> Size:
    """What a -1 stands for, when `shape` is reshaped to it and the other sizes. Zeros cancel, as open sizes do."""
    own = [size for size in shape if size != 0] if 0 in others else shape
    return sizes.floordiv(sizes.product(own), sizes.product(size for size in others if size != 0))


def with_left_over(target: Value, count: Size) -> Value:
    """A new shape for `count` elements with its -1 filled in, for an int64 vector that only the run knows."""
    graph, hole = target.graph, target.equal(-1)
    graph.require_all(hole.cast(I64).reduce("add", [0]) <= 1, "only one size of the new shape may be -1")
    others = graph.select(hole, 1, target)
    volume = others.maximum(1).cast(F32).reduce("mul", [0])
    graph.require_all(volume <= 2.0**60, "the new shape is too large")
    return graph.select(hole, graph.sizes(count) / others.reduce("mul", [0]).maximum(1), target)


def tiled(x: Value, repeats: Sequence[Size]) -> Value:
    """Only an axis that is both repeated and longer than 1 is split in two, which keeps the rank low."""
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
    """One position along the first axis. If that is empty, the loop that asks never runs, but its body is built."""
    return x.graph.full(x.shape[1:], 0, x.dtype) if x.shape[0] == 0 else x.take(0, position)


def reversed_prefixes(x: Value, lengths: Value, time_axis: int) -> Value:
    """Of the first two axes, one is time and the other the batch."""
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
    """A vector for each axis. A scalar counts as having one."""
    rest, coordinates = x.graph.true_positions(x.cast(BOOL).flatten()), []
    for size in reversed(x.shape[1:]):
        coordinates.append(rest % sizes.maximum(size, 1))
        rest = rest / sizes.maximum(size, 1)
    return [rest, *reversed(coordinates)]


def sorted_positions(keys: Value, count: Size, descending: bool = False) -> Value:
    """The first `count` positions of each row, in the order of their keys. Equal keys keep their order."""
    return keys.apply(nn.SortOp, keys.graph.constant(True), count=count, descending=descending)


def along_rows(x: Value, positions: Value) -> Value:
    """The elements of each row at that row's positions."""
    rows = [x.graph.iota(size, axis, x.rank) for axis, size in enumerate(x.shape[:-1])]
    return x.gather(*rows, positions, clamp=True)

"""Operators that cut a tensor or extend it."""

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.constants import SIZE_LIMIT
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ...compositions import pieces
from ..node import Node
from ..registry import converter

_TO_THE_END = 2**31 - 1  # exporters write this, or more, for an open end


def distinct_axes(node: Node, x: Value, axes: list[int]) -> list[int]:
    found = [x.axis(axis) for axis in axes]
    node.expect(len(set(found)) == len(found), f"axes {axes} must be distinct")
    return found


@converter("Slice", since=1)
def slice_with_attributes(graph: Graph, node: Node) -> Value:
    starts: list = node.integers("starts")
    return _slice(node, starts, list(node.integers("ends")), node.integers("axes", None), None)


@converter("DynamicSlice")
@converter("Slice", since=10)
def slice_with_inputs(graph: Graph, node: Node) -> Value:
    steps = None if not node.has_input(4) else node.sizes_input(4, signed=True)
    starts, ends = node.sizes_input(1, signed=True), node.sizes_input(2, signed=True)
    return _slice(node, starts, ends, node.constant_integers(3, None), steps)


def _slice(node: Node, starts: list[Size], ends: list[Size], axes: list[int] | None, steps: list[Size] | None) -> Value:
    x = node.input(0)
    axes = distinct_axes(node, x, list(range(len(starts))) if axes is None else axes)
    steps = steps or [1 for _ in starts]
    node.expect(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    firsts: list[Size] = [0] * x.rank
    strides: list[Size] = [1] * x.rank
    shape = list(x.shape)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        strides[axis] = max(-SIZE_LIMIT, min(step, SIZE_LIMIT)) if isinstance(step, int) else step
        firsts[axis], shape[axis] = _first_and_count(x.graph, x.shape[axis], start, end, strides[axis])
    if tuple(shape) == x.shape and all(step == 1 for step in strides):
        return x
    return x.apply(nn.SliceOp, starts=firsts, steps=strides, shape=shape)


def _first_and_count(graph: Graph, size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size]:
    stride = sizes.maximum(step, -step)
    graph.require(1, stride, "the step of a slice cannot be zero")
    start, end = _position(graph, size, start), _position(graph, size, end)
    if sizes.at_most(0, step):
        # A start past the end gives an empty slice, which may start anywhere.
        first = sizes.maximum(start, 0)
        return first, sizes.maximum(sizes.ceildiv(sizes.minimum(end, size) - first, step), 0)
    backward = sizes.is_less(step, 0)
    if not isinstance(backward, int):
        backward, stride = graph.named(backward, "backward"), graph.named(stride, "stride")
    first = sizes.minimum(sizes.maximum(start, 0), size - backward)
    last = sizes.clamp(end, -backward, size - backward)
    count = sizes.maximum(sizes.ceildiv((last - first) * (1 - 2 * backward), stride), 0)
    return first, count if isinstance(step, int) else graph.named(count, "length")


def _position(graph: Graph, size: Size, index: Size) -> Size:
    """Turns a negative index into one from the front, without clamping it."""
    if isinstance(index, int) and abs(index) >= _TO_THE_END and not (isinstance(size, int) and size >= _TO_THE_END):
        if abs(index) < SIZE_LIMIT:
            graph.require(size, abs(index) - 1, "an axis of {0} elements is too long for this slice")
        return size if index > 0 else -1
    return index + sizes.is_less(index, 0) * size


@converter("Split")
def split(graph: Graph, node: Node) -> list[Value]:
    x, count = node.input(0), node.output_count
    axis = x.axis(node.integer("axis", 0))
    size, declared = x.shape[axis], node.integer("num_outputs", None)
    node.expect(declared in (None, count), f"num_outputs is {declared}, but it has {count} outputs")
    lengths: list = node.integers("split", []) if not node.has_input(1) else node.sizes_input(1)
    if not lengths:  # from opset 18, the last pieces may be shorter
        length = sizes.ceildiv(size, count) if node.opset >= 18 else size // count
        if node.opset >= 18 and size % count != 0:
            lengths = [sizes.clamp(size - length * position, 0, length) for position in range(count)]
        else:
            lengths = [length] * count
    node.expect(len(lengths) == count, f"it has {len(lengths)} lengths for {count} outputs")
    return pieces(x, axis, lengths)


@converter("Pad", since=1)
def pad_with_attributes(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    pads: list = node.integers("paddings" if node.opset < 2 else "pads")
    return _pad(node, x, pads, list(range(x.rank)), graph.constant(node.real("value", 0.0), x.dtype))


@converter("Pad", since=11)
def pad(graph: Graph, node: Node) -> Value:
    x, value = node.input(0), node.optional_input(2)
    axes = distinct_axes(node, x, node.constant_integers(3, list(range(x.rank))))
    value = graph.constant(0, x.dtype) if value is None or value.count == 0 else value.reshape([])
    return _pad(node, x, node.sizes_input(1, signed=True), axes, value)


def _pad(node: Node, x: Value, pads: list[Size], axes: list[int], value: Value) -> Value:
    node.expect(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    given = dict(zip(axes, zip(pads, pads[len(axes) :])))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode != "constant":  # the modes that repeat edges apply after cropping
        x = x.pad([(sizes.minimum(a, 0), sizes.minimum(b, 0)) for a, b in pairs], value)
        pairs = [(sizes.maximum(a, 0), sizes.maximum(b, 0)) for a, b in pairs]
    return x.pad(pairs, value, mode)

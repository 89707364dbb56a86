"""Normalisations."""

from collections.abc import Iterable

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....tensors.dtypes import F32, F64
from ..node import Node
from ..registry import converter

# In standard deviations. A larger mean is subtracted first, or two large products would cancel.
_NEAR_MEAN = 64


def per_channel(vector: Value, x: Value) -> Value:
    """A vector along axis 1 of `x`, in the type of `x`."""
    channels = x.shape[1] if x.rank > 1 else 1
    x.graph.require(vector.count, channels, "there are {0} values for {1} channels", equal=True)
    return vector.reshape([channels, *[1] * (x.rank - 2)]).cast(x.dtype)


def normalized(node: Node, x: Value, axes: Iterable[int], center: bool = True, epsilon: float = 1e-5) -> Value:
    """Normalises in float32, or in float64 if the input or the node asks for it."""
    wide = x.cast(F64) if node.dtype("stash_type", F32) == F64 else x.widened()
    return wide.apply(nn.NormalizeOp, axes=list(axes), epsilon=node.real("epsilon", epsilon), center=center)


def inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / (variance + epsilon).apply(nn.SqrtOp)


def moments(x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    axes = list(axes)
    mean = x.mean(axes)
    deviation = x - mean
    return mean, (deviation * deviation).mean(axes)


@converter("BatchNormalization", limits="training mode from opset 14")
def batch_normalization(graph: Graph, node: Node) -> list[Value]:
    x, momentum = node.input(0).widened(), node.real("momentum", 0.9)
    node.ignore("is_test")  # before opset 14, the number of outputs also tells training from inference
    each_channel = node.flag("spatial", True) or node.input(1).rank == 1
    scale, bias, mean, variance = (per_channel(v, x) if each_channel else v.cast(x.dtype) for v in node.inputs(1))
    running = []
    if node.flag("training_mode"):
        seen = moments(x, (axis for axis in range(x.rank) if axis != 1))
        for position, old, new in zip((3, 4), (mean, variance), seen):
            given = node.input(position)
            running.append((old * momentum + new * (1 - momentum)).reshape(given.shape).cast(given.dtype))
        mean, variance = seen
    inverse = inverse_deviation(variance, node.real("epsilon", 1e-5))
    factor, distance = scale * inverse, abs(mean * inverse).array
    if distance is not None and (distance <= _NEAR_MEAN).all():
        y = x * factor + (bias - mean * factor)
    else:
        y = (x - mean) * factor + bias
    return [y.cast(node.input(0).dtype), *running]


@converter("InstanceNormalization")
def instance_normalization(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    y = normalized(node, x, range(2, x.rank))
    return (y * per_channel(node.input(1), y) + per_channel(node.input(2), y)).cast(x.dtype)


@converter("GroupNormalization")
def group_normalization(graph: Graph, node: Node) -> Value:
    x, groups = node.input(0), node.integer("num_groups")
    node.expect(x.rank >= 2 and groups >= 1, "it needs a channel axis and at least one group")
    y = normalized(node, x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]]), range(2, x.rank + 1))
    # Before opset 21, the scale is per group.
    y = y if node.opset < 21 and node.input(1).count == groups else y.reshape(x.shape)
    return (y * per_channel(node.input(1), y) + per_channel(node.input(2), y)).reshape(x.shape).cast(x.dtype)


def _over_trailing_axes(parameter: Value, y: Value, axis: int) -> Value:
    """Some exporters flatten the scale and the bias."""
    is_flat = parameter.rank == 1 and parameter.count == sizes.product(y.shape[axis:])
    return (parameter.reshape(y.shape[axis:]) if is_flat else parameter).cast(y.dtype)


@converter("LayerNormalization")
def layer_normalization(graph: Graph, node: Node) -> list[Value]:
    x, bias = node.input(0), node.optional_input(2)
    axis = x.axis(node.integer("axis", -1))
    y = normalized(node, x, range(axis, x.rank))
    statistics = []
    if node.wants_output(1) or node.wants_output(2):
        mean, variance = moments(x.cast(y.dtype), range(axis, x.rank))
        statistics = [mean, inverse_deviation(variance, node.real("epsilon", 1e-5))]
    y = y * _over_trailing_axes(node.input(1), y, axis)
    y = y if bias is None else y + _over_trailing_axes(bias, y, axis)
    return [y.cast(x.dtype), *(value.cast(node.dtype("stash_type", F32)) for value in statistics)]


@converter("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(graph: Graph, node: Node) -> Value:
    x, scale = node.input(0), node.input(1)
    axis = x.axis(node.integer("axis", -1))
    y = normalized(node, x, range(axis, x.rank), center=False)
    return (y * _over_trailing_axes(scale, y, axis)).cast(scale.dtype)


@converter("MeanVarianceNormalization", since=9)
def mean_variance_normalization(graph: Graph, node: Node) -> Value:
    x = node.input(0).widened()
    mean, variance = moments(x, node.integers("axes", [0, 2, 3]) or range(x.rank))
    return ((x - mean) / (variance.apply(nn.SqrtOp) + node.real("epsilon", 1e-9))).cast(node.input(0).dtype)


@converter("LpNormalization")
def lp_normalization(graph: Graph, node: Node) -> Value:
    x, axes, p = node.input(0).widened(), [node.integer("axis", -1)], node.integer("p", 2)
    node.expect(p in (1, 2), f"p must be 1 or 2, not {p}")
    norm = abs(x).reduce("add", axes) if p == 1 else (x * x).reduce("add", axes).apply(nn.SqrtOp)
    return graph.select(norm.equal(0), 0, x / norm).cast(node.input(0).dtype)


@converter("LRN")
def local_response_normalization(graph: Graph, node: Node) -> Value:
    x, size, beta = node.input(0).widened(), node.integer("size"), node.real("beta", 0.75)
    node.expect(x.rank >= 2 and size >= 1, "it needs a channel axis and a positive size")
    squares = (x * x).reshape([x.shape[0], x.shape[1], sizes.product(x.shape[2:])])
    pads = [((size - 1) // 2, size // 2)]
    sums = squares.apply(nn.PoolOp, kind="sum", window=[size], strides=[1], dilations=[1], pads=pads).reshape(x.shape)
    base = sums * (node.real("alpha", 1e-4) / size) + node.real("bias", 1.0)
    if beta == 0.75:  # the usual value: two square roots cost far less than a power
        root = base.apply(nn.SqrtOp)
        return (x / (root * root.apply(nn.SqrtOp))).cast(node.input(0).dtype)
    return (x * base**-beta).cast(node.input(0).dtype)

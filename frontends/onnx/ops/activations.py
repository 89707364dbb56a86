"""Activation functions, and softmax and its kin."""

from collections.abc import Callable

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import F64
from ...activations import elu, gelu, hard_sigmoid, hard_swish, leaky_relu, softplus, softsign, swish, thresholded_relu
from ..node import Node
from ..registry import converter


def _celu(x: Value, alpha: float) -> Value:
    return x.maximum(0) + ((x / alpha).apply(nn.Expm1Op) * alpha).minimum(0)


_FORMULAS: dict[str, Callable[[Value, Node], Value]] = {
    "Celu": lambda x, node: _celu(x, node.real("alpha", 1.0)),
    "Elu": lambda x, node: elu(x, node.real("alpha", 1.0)),
    "Gelu": lambda x, node: gelu(x, node.choice("approximate", "none", "tanh") == "tanh"),
    "HardSigmoid": lambda x, node: hard_sigmoid(x, node.real("alpha", 0.2), node.real("beta", 0.5)),
    "HardSwish": lambda x, node: hard_swish(x),
    "LeakyRelu": lambda x, node: leaky_relu(x, node.real("alpha", 0.01)),
    "Mish": lambda x, node: x * softplus(x).apply(nn.TanhOp),
    "Selu": lambda x, node: elu(x, node.real("alpha", 1.67326319)) * node.real("gamma", 1.05070102),
    "Softplus": lambda x, node: softplus(x),
    "Softsign": lambda x, node: softsign(x),
    "Swish": lambda x, node: swish(x, node.real("alpha", 1.0)),
    "ThresholdedRelu": lambda x, node: thresholded_relu(x, node.real("alpha", 1.0)),
}

# For operators that name an activation in an attribute: each function, with the defaults of its settings.
NAMED_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "elu": (elu, (1.0,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "hardswish": (hard_swish, ()),
    "leakyrelu": (leaky_relu, (0.01,)),
    "parametricsoftplus": (lambda x, alpha, beta: softplus(x * beta) * alpha, (1.0, 1.0)),
    "relu": (lambda x: x.maximum(0), ()),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply(nn.TanhOp) * alpha, (1.0, 1.0)),
    "selu": (lambda x, alpha, gamma: elu(x, alpha) * gamma, (1.67326319, 1.05070102)),
    "sigmoid": (lambda x: x.apply(nn.SigmoidOp), ()),
    "softplus": (softplus, ()),
    "softsign": (softsign, ()),
    "tanh": (lambda x: x.apply(nn.TanhOp), ()),
    "thresholdedrelu": (thresholded_relu, (1.0,)),
}


@converter(*_FORMULAS)
def activation(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    node.expect(dtypes.is_float(x.dtype), f"it takes floats, not {x.dtype}")
    return _FORMULAS[node.op_type](x.widened(), node).cast(x.dtype)


@converter("Relu")
def relu(graph: Graph, node: Node) -> Value:
    return node.input(0).maximum(0)


@converter("PRelu")
def parametric_relu(graph: Graph, node: Node) -> Value:
    x, slope = node.input(0), node.input(1)
    if node.opset < 7 and slope.rank == 1 and x.rank > 2:  # old opsets have one slope per channel
        slope = slope.reshape([*slope.shape, *[1] * (x.rank - 2)])
    return leaky_relu(x, slope)


@converter("Shrink")
def shrink(graph: Graph, node: Node) -> Value:
    x, bias, threshold = node.input(0), node.real("bias", 0.0), node.real("lambd", 0.5)
    wide = x.widened() if dtypes.is_float(x.dtype) else x.cast(F64)
    return graph.select(wide < -threshold, wide + bias, graph.select(wide > threshold, wide - bias, 0)).cast(x.dtype)


def _log_softmax(x: Value, axis: int) -> Value:
    """Leaves the largest term, exp(0) = 1, out of the sum, so that a near-certain class keeps its precision."""
    shifted = x - x.reduce("max", [axis])
    is_top = shifted.equal(0)
    others = x.graph.select(is_top, 0, shifted.apply(nn.ExpOp)).reduce("add", [axis])
    return shifted - (others + (is_top.cast(x.dtype).reduce("add", [axis]) - 1)).apply(nn.Log1pOp)


def _along_axis(node: Node, x: Value, axis: int) -> Value:
    if node.op_type == "Softmax":
        return x.apply(nn.SoftmaxOp, axis=axis)
    if node.op_type == "LogSoftmax":
        return _log_softmax(x.widened(), axis).cast(x.dtype)
    spare = 1 - sizes.minimum(x.shape[axis], 1)  # an empty axis has no maximum
    padded = x.pad([(0, spare if own == axis else 0) for own in range(x.rank)])
    best = padded.apply(nn.ArgReduceOp, kind="max", axis=axis)
    return x.graph.iota(x.shape[axis], axis, x.rank).equal(best).cast(x.dtype)


@converter("Softmax", "LogSoftmax", "Hardmax", since=1)
def softmax_over_trailing_axes(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    axis = x.axis(node.integer("axis", min(1, x.rank - 1)))
    if all(size == 1 for size in x.shape[axis + 1 :]):
        return _along_axis(node, x, axis)
    return _along_axis(node, x.reshape([*x.shape[:axis], sizes.product(x.shape[axis:])]), axis).reshape(x.shape)


@converter("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return _along_axis(node, x, x.axis(node.integer("axis", -1)))

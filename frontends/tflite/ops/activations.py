"""Functions of one number. Quantised, the linear ones are arithmetic and the others are tables."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....tensors import dtypes
from ....tensors.dtypes import I16
from ... import activations
from .. import results, tables
from ..model import Tensor
from ..node import Node
from ..registry import converter
from ..results import ratio, requantized, rescaled, saturated

_BOUNDS = {"RELU": results.RELU, "RELU6": results.RELU6, "RELU_N1_TO_1": results.RELU_N1_TO_1, "RELU_0_TO_1": (0, 1)}


@converter(*_BOUNDS, quantized=True)
def relu(graph: Graph, node: Node) -> Value:
    x, y, bounds = node.operand(0), node.output_tensor(), _BOUNDS[node.op_type]
    if not x.is_quantized:
        return results.clamped(x.value, bounds, dtypes.extremes(x.value.dtype))
    if (x.dtype, x.quantization) == (y.dtype, y.quantization):
        return results.clamped(x.value, results.stored_bounds(y, bounds), y.limits)
    return requantized(x.centered(), ratio(x.scale, over=y.scale), y, bounds)


@converter("ABS", quantized=True)
def absolute(graph: Graph, node: Node) -> Value:
    x, y = node.operand(0), node.output_tensor()
    return requantized(abs(x.centered()), ratio(x.scale, over=y.scale), y) if x.is_quantized else abs(x.value)


@converter("LEAKY_RELU", quantized=True)
def leaky_relu(graph: Graph, node: Node) -> Value:
    x, y, alpha = node.operand(0), node.output_tensor(), np.float32(node.real("alpha"))
    if not x.is_quantized:
        return activations.leaky_relu(x.value, float(alpha))
    steps = x.centered()
    leak = rescaled(steps, ratio(x.scale, abs(alpha), over=y.scale))
    passed = rescaled(steps, ratio(x.scale, over=y.scale))
    return saturated(graph.select(steps < 0, -leak if alpha < 0 else leak, passed), y)


@converter("PRELU", quantized=True)
def prelu(graph: Graph, node: Node) -> Value:
    x, alpha, y = node.operand(0), node.operand(1), node.output_tensor()
    if not x.is_quantized:
        return activations.leaky_relu(x.value, alpha.value)
    steps = x.centered()
    leak = requantized(steps * alpha.centered(), ratio(x.scale, alpha.scale, over=y.scale), y)
    return graph.select(steps < 0, leak, requantized(steps, ratio(x.scale, over=y.scale), y))


def _pointwise(node: Node, real: Callable[[Value], Value], table: Callable[[Tensor, Tensor], np.ndarray]) -> Value:
    x, y = node.operand(0), node.output_tensor()
    if not x.is_quantized:
        return real(x.value)
    node.expect(x.dtype == y.dtype, "its input and its output must have one type")
    node.expect(x.dtype != I16 or x.zero_point == y.zero_point == 0, "its 16-bit tensors must have no zero point")
    return tables.look_up(x.value, table(x, y), y.dtype)


def _sampling(function: tables.Function) -> Callable[[Tensor, Tensor], np.ndarray]:
    return lambda x, y: tables.sampled(function, x, y)


def _expect_unit_range(y: Tensor) -> None:
    expect(abs(math.log2(y.scale) + 15) < 1e-3, "its 16-bit output must have the scale 1/32768")


@converter("LOGISTIC", quantized=True)
def logistic(graph: Graph, node: Node) -> Value:
    def table(x: Tensor, y: Tensor) -> np.ndarray:
        if x.dtype == I16:
            _expect_unit_range(y)
            return tables.logistic16(x)
        return tables.sampled(lambda real: 1 / (1 + np.exp(-real).astype(np.float32)), x, y)

    return _pointwise(node, lambda x: x.apply(nn.SigmoidOp), table)


@converter("TANH", quantized=True)
def tanh(graph: Graph, node: Node) -> Value:
    def table(x: Tensor, y: Tensor) -> np.ndarray:
        if x.dtype == I16:
            _expect_unit_range(y)
            return tables.tanh16(x)
        return tables.sampled(np.tanh, x, y)

    return _pointwise(node, lambda x: x.apply(nn.TanhOp), table)


@converter("HARD_SWISH", quantized=True, limits="quantised: 8 bits")
def hard_swish(graph: Graph, node: Node) -> Value:
    if node.output_dtype() == I16:
        raise node.unsupported("it is quantised to 16 bits", "keep this operator in float")
    return _pointwise(node, activations.hard_swish, tables.hard_swish)


@converter("ELU", quantized=True)
def elu(graph: Graph, node: Node) -> Value:
    table = _sampling(lambda real: np.where(real < 0, np.expm1(real), real))
    return _pointwise(node, lambda x: activations.elu(x, 1), table)


@converter("GELU", quantized=True)
def gelu(graph: Graph, node: Node) -> Value:
    approximate = node.flag("approximate")

    def sample(wide: np.ndarray) -> np.ndarray:
        x = wide.astype(np.float32)
        if approximate:
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
            return 0.5 * x * (1 + np.tanh(inner.astype(np.float64)).astype(np.float32))
        return 0.5 * x * np.array([math.erfc(item) for item in x * -math.sqrt(0.5)], np.float32)

    return _pointwise(node, lambda x: activations.gelu(x, approximate), _sampling(sample))


@converter("EXP", quantized=True)
def exp(graph: Graph, node: Node) -> Value:
    return _pointwise(node, lambda x: x.apply(nn.ExpOp), _sampling(np.exp))


@converter("LOG", quantized=True)
def log(graph: Graph, node: Node) -> Value:
    def table(x: Tensor, y: Tensor) -> np.ndarray:
        lowest = (y.limits[0] - y.zero_point) * y.scale
        return tables.sampled(lambda real: np.where(real <= 0, lowest, np.log(real)), x, y)

    return _pointwise(node, lambda x: x.apply(nn.LogOp), table)


def _require_no_negative(graph: Graph, node: Node) -> None:
    """Fails the run on a negative input, since an integer result cannot be NaN."""
    if (x := node.operand(0)).is_quantized and x.zero_point > x.limits[0]:
        graph.require_all(x.value >= x.zero_point, "a quantised number is negative, so it has no square root")


@converter("SQRT", quantized=True)
def sqrt(graph: Graph, node: Node) -> Value:
    def table(x: Tensor, y: Tensor) -> np.ndarray:
        reals = x.scale * (tables.every_value(x) - x.zero_point).astype(np.float32)
        return np.trunc(np.sqrt(reals) / y.scale) + y.zero_point

    _require_no_negative(graph, node)
    return _pointwise(node, lambda x: x.apply(nn.SqrtOp), table)


@converter("RSQRT", quantized=True)
def rsqrt(graph: Graph, node: Node) -> Value:
    def table(x: Tensor, y: Tensor) -> np.ndarray:
        if x.dtype != I16:
            return tables.rsqrt8(x, y)
        return tables.sampled(lambda real: np.where(real <= 0, 32767 * y.scale, 1 / np.sqrt(real.astype("f4"))), x, y)

    _require_no_negative(graph, node)
    return _pointwise(node, lambda x: 1 / x.apply(nn.SqrtOp), table)

"""How an operator ends: its fused activation, and the requantisation to its output's scale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...dialects import nn
from ...dialects.base import expect
from ...dialects.nn import Value
from ...dialects.nn.quantization import round_half_away
from ...tensors import dtypes
from .model import Tensor
from .node import Node, Operand

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
RELU: Bounds = (0, math.inf)
RELU_N1_TO_1: Bounds = (-1, 1)
RELU6: Bounds = (0, 6)
_FUSED_BOUNDS = (UNBOUNDED, RELU, RELU_N1_TO_1, RELU6)  # by their number in the schema
FUSED_TANH = 4


def fused_bounds(node: Node) -> Bounds:
    code = node.integer("fused_activation_function")
    if not 0 <= code < len(_FUSED_BOUNDS):
        raise node.unsupported("its fused activation is not RELU, RELU_N1_TO_1 or RELU6")
    return _FUSED_BOUNDS[code]


def clamped(x: Value, bounds: Bounds, limits: Bounds = UNBOUNDED) -> Value:
    """Clamps to `bounds`, leaving out a bound that values within `limits` cannot pass."""
    x = x.maximum(bounds[0]) if bounds[0] > limits[0] else x
    return x.minimum(bounds[1]) if bounds[1] < limits[1] else x


def activated(node: Node, x: Value) -> Value:
    """Applies the fused activation, to floats or to integers that already have the output's scale."""
    if (result := node.output_tensor()).is_quantized:
        return clamped(x, stored_bounds(result, fused_bounds(node)), result.limits)
    return clamped(x, fused_bounds(node), dtypes.extremes(x.dtype))


def cell_activation(node: Node, x: Value) -> Value:
    """The fused activation of a recurrent cell, which may also be tanh."""
    if node.integer("fused_activation_function") == FUSED_TANH:
        return x.apply(nn.TanhOp)
    return clamped(x, fused_bounds(node))


def stored_bounds(tensor: Tensor, bounds: Bounds) -> tuple[int, int]:
    expect(tensor.is_quantized or tensor.dtype == dtypes.I32, f"'{tensor.name}' is not a quantised tensor")
    expect(tensor.scale > 0, f"the scale of '{tensor.name}' is zero")
    steps = round_half_away(np.clip(np.array(bounds, np.float32) / tensor.scale, -(2.0**32), 2.0**32))
    low, high = np.clip(steps.astype(np.int64) + tensor.zero_point, *tensor.limits).tolist()
    return low, high


def ratio(*scales: Any, over: Any) -> Any:
    """The product of some scales over another. The file has float32, but LiteRT combines them in float64."""
    return math.prod(np.asarray(scale, np.float64) for scale in scales) / np.asarray(over, np.float64)


def rescaled(x: Value, scale: Any, dtype: Any = dtypes.I32, zero_point: int = 0, **parameters: Any) -> Value:
    """`nn.requantize` by constants, in the fixed point that TFLite uses for sums of this width."""
    scale = np.asarray(scale, np.float64)
    expect(np.isfinite(scale).all(), "its scales have no finite ratio")
    parameters.setdefault("rounding", "fixed15" if x.dtype == dtypes.I64 else "fixed31")
    if np.abs(scale).max(initial=0) >= {"fixed15": 2**13, "fixed31": 2**30}.get(parameters["rounding"], math.inf):
        # LiteRT's shift is undefined for such scales (dead channels), so saturate.
        parameters["rounding"] = "half_away"
    return x.apply(nn.RequantizeOp, x.graph.constant(scale), x.graph.constant(zero_point, dtype), **parameters)


def requantized(x: Value, scale: Any, result: Tensor, bounds: Bounds = UNBOUNDED, **parameters: Any) -> Value:
    """Requantises accumulators to the tensor `result`. `scale` is their scale divided by the result's."""
    limits = stored_bounds(result, bounds)
    limits = None if limits == result.limits else limits
    return rescaled(x, scale, result.dtype, result.zero_point, limits=limits, **parameters)


def saturated(steps: Value, result: Tensor, bounds: Bounds = UNBOUNDED) -> Value:
    """Adds the zero point of `result` to integers on its scale, and saturates them to its type."""
    steps = steps + result.zero_point if result.zero_point else steps
    return steps.clip(*stored_bounds(result, bounds)).cast(result.dtype)


def on_scale_of(x: Operand, result: Tensor) -> Value:
    """Requantises if the result's scale differs, for operators where LiteRT requires equal scales."""
    if not (x.is_quantized and result.is_quantized) or x.quantization == result.quantization:
        return x.value
    return requantized(x.centered(), ratio(x.scale, over=result.scale), result)


def rounded(x: Value, dtype: dtypes.DType) -> Value:
    """A float32 as the nearest integer that the type holds, with halves away from zero."""
    return x.apply(nn.QuantizeOp, x.graph.constant(1, dtypes.F32), x.graph.constant(0, dtype), rounding="half_away")


def _along_axis(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A tensor's scales or zero points, shaped to broadcast to it."""
    axis = tensor.quantization.axis if tensor.quantization else None
    return values.reshape([] if axis is None else [-1] + [1] * (len(tensor.shape) - axis - 1))


def parameters_of(graph: nn.Graph, tensor: Tensor) -> tuple[Value, Value]:
    """The scale and the zero point, as operands."""
    scales, (low, high) = tensor.scales, tensor.limits
    points = tensor.quantization.zero_points if tensor.quantization else ()
    expect(all(low <= point <= high for point in points), f"a zero point of '{tensor.name}' is outside its type")
    zero_points = np.array(points, tensor.dtype)
    return graph.constant(_along_axis(scales, tensor)), graph.constant(_along_axis(zero_points, tensor))


def real(value: Value, tensor: Tensor) -> Value:
    """The value in float32, whether it is stored that way or quantised."""
    if dtypes.is_float(value.dtype):
        return value.cast(dtypes.F32)
    return value.apply(nn.DequantizeOp, *parameters_of(value.graph, tensor))

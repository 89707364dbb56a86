"""Quantisation, and the operators that compute on quantised tensors."""

from typing import Any

import ml_dtypes

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import centered, dequantized
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import F32, I32, U8, DType
from ...blocks import dequantized_rows
from ..float16 import rounded_to
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN as MICROSOFT
from .products import as_matrices, without_vector_axes
from .windows import channels_last, checked_weights, geometry


def _spread(node: Node, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """Reshapes a per-tensor, per-axis or per-block scale or zero point so that it broadcasts to x."""
    if parameter.count == 1:
        return parameter.reshape([])
    axis = x.axis(axis if x.rank > 1 else 0)
    if not block:
        node.expect(parameter.rank == 1, f"a scale or a zero point of rank {parameter.rank} needs a block_size")
        return parameter.reshape([x.shape[axis], *[1] * (x.rank - axis - 1)])
    node.expect(block > 0 and parameter.rank == x.rank, "blocks need a positive size, and scales of the input's rank")
    blocks = sizes.ceildiv(x.shape[axis], block)
    x.graph.require(parameter.shape[axis], blocks, "there are {0} scales for {1} blocks", equal=True)
    return parameter.gather(x.graph.iota(x.shape[axis]) / block, axis=axis, clamp=True)


def _parameters(node: Node, x: Value, stored: DType) -> tuple[Value, Value]:
    axis, block, zero_point = node.integer("axis", 1), node.integer("block_size", 0), node.optional_input(2)
    scale = _spread(node, node.input(1), x, axis, block)
    return scale, x.graph.constant(0, stored) if zero_point is None else _spread(node, zero_point, x, axis, block)


@converter("QuantizeLinear", domain=MICROSOFT)
@converter("QuantizeLinear")
def quantize_linear(graph: Graph, node: Node) -> Value:
    x, given, saturate = node.input(0), node.optional_input(2), node.flag("saturate", True)
    stored = node.dtype("output_dtype", U8 if given is None else given.dtype)
    scale, zero_point = _parameters(node, x, stored)
    node.expect(zero_point.dtype == stored, f"its zero point is {zero_point.dtype}, but its output_dtype is {stored}")
    usable = dtypes.is_float(scale.dtype) and scale.dtype not in dtypes.STORAGE_ONLY
    usable = usable and node.proto.domain != MICROSOFT  # the Microsoft kernel divides in float32
    precision = node.dtype("precision", scale.dtype if usable else F32)
    x, scale = rounded_to(x, precision), rounded_to(scale, precision)
    if dtypes.is_integer(stored):
        return x.apply(nn.QuantizeOp, scale, zero_point)
    y, largest = rounded_to(x / scale, precision).cast(F32), float(ml_dtypes.finfo(stored).max)
    y = y if given is None else y + zero_point.cast(F32)
    return (y.clip(-largest, largest) if saturate else y).cast(stored)


def _blocked_weights(node: Node, x: Value) -> Value | None:
    given = [value.array for value in (x, node.input(1), node.optional_input(2)) if value is not None]
    arrays, block = [array for array in given if array is not None and array.ndim == 2], node.integer("block_size", 0)
    if block <= 0 or len(arrays) < len(given) or not dtypes.is_integer(x.dtype):
        return None
    if any((zeros.dtype, zeros.shape) != (x.dtype, arrays[1].shape) for zeros in arrays[2:]):
        return None
    order = [0, 1] if x.axis(node.integer("axis", 1)) else [1, 0]
    numbers, scales, *zeros = (array.transpose(order) for array in arrays)
    rows = dequantized_rows(x.graph, numbers, scales, next(iter(zeros), None), block)
    return None if rows is None else rows.transpose(order)


@converter("DequantizeLinear", domain=MICROSOFT)
@converter("DequantizeLinear")
def dequantize_linear(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    dtype = node.dtype("output_dtype", F32 if node.input(1).dtype in dtypes.STORAGE_ONLY else node.input(1).dtype)
    if (weights := _blocked_weights(node, x)) is not None:
        return weights.cast(dtype)
    scale, zero_point = _parameters(node, x, x.dtype)
    if dtypes.is_float(x.dtype):
        return ((x.cast(F32) - zero_point.cast(F32)) * scale.cast(F32)).cast(dtype)
    if x.rank >= 2 or x.dtype == I32:  # it may be weights or a bias, which an integer kernel can use as they are
        return dequantized(x, scale.cast(F32), zero_point).cast(dtype)
    return x.apply(nn.DequantizeOp, scale.cast(F32), zero_point).cast(dtype)


def quantized_now(x: Value) -> list[Value]:
    """Dynamic quantisation to uint8, over a range that includes zero. A tensor of zeros has the scale 1."""
    low, high = (x.reduce(kind, range(x.rank), keep=False) for kind in ("min", "max"))
    low, high = low.minimum(0), high.maximum(0)
    scale = x.graph.select(low.equal(high), 1, (high - low) / 255)
    zero_point = (-low).apply(nn.QuantizeOp, scale, x.graph.constant(0, U8))
    return [x.apply(nn.QuantizeOp, scale, zero_point), scale, zero_point]


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(graph: Graph, node: Node) -> list[Value]:
    return quantized_now(node.input(0))


def _steps(node: Node, stored: Value, zero_point: Value | None) -> Value:
    if not dtypes.is_integer(stored.dtype) or stored.dtype.itemsize != 1:
        raise node.unsupported(f"it multiplies {stored.dtype}, and not 8-bit integers")
    node.expect(zero_point is None or zero_point.dtype == stored.dtype, "a zero point must have its tensor's type")
    return centered(stored, 0 if zero_point is None else zero_point)


def scalar(value: Value | None) -> Any:
    return value if value is None else value.reshape([])


def per_column(value: Value | None) -> Any:
    return scalar(value) if value is None or value.count == 1 else value


def per_row(value: Value | None) -> Any:
    return value.unsqueeze([1]) if value is not None and value.rank == 1 and value.count != 1 else per_column(value)


def _conv_sums(node: Node, image: Value, x_zero: int, weights: int, weights_zero: int) -> Value:
    """The integer accumulators of a convolution, channels-last. The integer arguments are input positions."""
    filters = checked_weights(node, image, node.input(weights)).transpose([*range(2, image.rank), 1, 0])
    image = _steps(node, image, scalar(node.optional_input(x_zero)))
    filters = _steps(node, filters, per_column(node.optional_input(weights_zero)))
    how = geometry(node, image.rank - 2)
    return image.apply(nn.ConvOp, filters, groups=node.integer("group", 1), accumulator=I32, **how)


def matmul_sums(node: Node, a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    """A vector operand leaves an axis of size 1, so that scales line up, until `without_vector_axes`."""
    a, b = as_matrices(node, a, b)
    a, b = _steps(node, a, per_row(a_zero)), _steps(node, b, per_column(b_zero))
    return a.graph.build(nn.MatmulOp, *a.graph.align([a, b], spare=2), accumulator=I32)


def requantized(sums: Value, a_scale: Value, b_scale: Value, scale: Value, zero_point: Value) -> Value:
    return sums.apply(nn.RequantizeOp, a_scale.cast(F32) * b_scale.cast(F32) / scale.cast(F32), zero_point)


@converter("ConvInteger")
def conv_integer(graph: Graph, node: Node) -> Value:
    return _conv_sums(node, channels_last(node, node.input(0)), 2, 1, 3).move_axis(-1, 1)


@converter("QLinearConv", domain=MICROSOFT)
@converter("QLinearConv")
def qlinear_conv(graph: Graph, node: Node) -> Value:
    is_last = node.proto.domain == MICROSOFT and node.flag("channels_last")
    image = node.input(0) if is_last else channels_last(node, node.input(0))
    sums, bias = _conv_sums(node, image, 2, 3, 5), node.optional_input(8)
    sums = sums if bias is None else sums + bias.reshape(sums.shape[-1:])
    x_scale, scale, zero_point = (scalar(node.input(position)) for position in (1, 6, 7))
    y = requantized(sums, x_scale, per_column(node.input(4)), scale, zero_point)
    return y if is_last else y.move_axis(-1, 1)


@converter("MatMulInteger")
def matmul_integer(graph: Graph, node: Node) -> Value:
    a, b = node.input(0), node.input(1)
    return without_vector_axes(matmul_sums(node, a, node.optional_input(2), b, node.optional_input(3)), a, b)


@converter("QLinearMatMul", limits="no 8-bit floats")
def qlinear_matmul(graph: Graph, node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = (node.input(position) for position in range(8))
    sums = matmul_sums(node, a, a_zero, b, b_zero)
    y = requantized(sums, per_row(a_scale), per_column(b_scale), per_row(scale), per_row(zero_point))
    return without_vector_axes(y, a, b)

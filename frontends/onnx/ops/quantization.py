"""Quantisation, and the operators that compute on quantised tensors."""

from typing import Any

import ml_dtypes

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import centered, dequantized
from ....support import dtypes, sizes
from ....support.dtypes import F32, I32, I64, U8, DType
from ..node import Node
from ..registry import converter
from .products import as_matrices, numpy_matmul, without_vector_axes
from .windows import channels_last, checked_weights, geometry

MICROSOFT = "com.microsoft"


def _spread(node: Node, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point that is per tensor, per axis or per block, in a shape that broadcasts to x."""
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
    precision = node.dtype("precision", scale.dtype if usable else F32)
    x, scale = x.cast(precision), scale.cast(precision)
    if dtypes.is_integer(stored):
        return x.apply(nn.QuantizeOp, scale, zero_point)
    y, largest = (x / scale).cast(F32), float(ml_dtypes.finfo(stored).max)
    y = y if given is None else y + zero_point.cast(F32)
    return (y.clip(-largest, largest) if saturate else y).cast(stored)


@converter("DequantizeLinear", domain=MICROSOFT)
@converter("DequantizeLinear")
def dequantize_linear(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    scale, zero_point = _parameters(node, x, x.dtype)
    dtype = node.dtype("output_dtype", F32 if scale.dtype in dtypes.STORAGE_ONLY else scale.dtype)
    if dtypes.is_float(x.dtype):
        return ((x.cast(F32) - zero_point.cast(F32)) * scale.cast(F32)).cast(dtype)
    if x.rank >= 2 or x.dtype == I32:  # it may be weights or a bias, which an integer kernel can use as they are
        return dequantized(x, scale.cast(F32), zero_point).cast(dtype)
    return x.apply(nn.DequantizeOp, scale.cast(F32), zero_point).cast(dtype)


def _quantized_now(x: Value) -> list[Value]:
    """To uint8, over a range that includes zero. A tensor of zeros has the scale 1."""
    low, high = (x.reduce(kind, range(x.rank), keep=False) for kind in ("min", "max"))
    low, high = low.minimum(0), high.maximum(0)
    scale = x.graph.select(low.equal(high), 1, (high - low) / 255)
    zero_point = (-low).apply(nn.QuantizeOp, scale, x.graph.constant(0, U8))
    return [x.apply(nn.QuantizeOp, scale, zero_point), scale, zero_point]


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(graph: Graph, node: Node) -> list[Value]:
    return _quantized_now(node.input(0))


def _steps(node: Node, stored: Value, zero_point: Value | None) -> Value:
    if not dtypes.is_integer(stored.dtype) or stored.dtype.itemsize != 1:
        raise node.unsupported(f"it multiplies {stored.dtype}, and not 8-bit integers")
    node.expect(zero_point is None or zero_point.dtype == stored.dtype, "a zero point must have its tensor's type")
    return centered(stored, 0 if zero_point is None else zero_point)


def _scalar(value: Value | None) -> Any:
    return value if value is None else value.reshape([])


def _per_column(value: Value | None) -> Any:
    return _scalar(value) if value is None or value.count == 1 else value


def _per_row(value: Value | None) -> Any:
    return value.unsqueeze([1]) if value is not None and value.rank == 1 and value.count != 1 else _per_column(value)


def _conv_sums(node: Node, x: int, x_zero: int, weights: int, weights_zero: int) -> Value:
    """Channels-last. The arguments are the positions of the inputs."""
    image = channels_last(node, node.input(x))
    filters = checked_weights(node, image, node.input(weights)).transpose([*range(2, image.rank), 1, 0])
    image = _steps(node, image, _scalar(node.optional_input(x_zero)))
    filters = _steps(node, filters, _per_column(node.optional_input(weights_zero)))
    how = geometry(node, image.rank - 2)
    return image.apply(nn.ConvOp, filters, groups=node.integer("group", 1), accumulator=I32, **how)


def _matmul_sums(node: Node, a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    """A vector operand leaves an axis of size 1, so that scales line up, until `without_vector_axes`."""
    a, b = as_matrices(node, a, b)
    a, b = _steps(node, a, _per_row(a_zero)), _steps(node, b, _per_column(b_zero))
    return a.graph.build(nn.MatmulOp, *a.graph.align([a, b], spare=2), accumulator=I32)


def _requantized(sums: Value, a_scale: Value, b_scale: Value, scale: Value, zero_point: Value) -> Value:
    return sums.apply(nn.RequantizeOp, a_scale.cast(F32) * b_scale.cast(F32) / scale.cast(F32), zero_point)


@converter("ConvInteger")
def conv_integer(graph: Graph, node: Node) -> Value:
    return _conv_sums(node, 0, 2, 1, 3).move_axis(-1, 1)


@converter("QLinearConv")
def qlinear_conv(graph: Graph, node: Node) -> Value:
    sums, bias = _conv_sums(node, 0, 2, 3, 5), node.optional_input(8)
    sums = sums if bias is None else sums + bias.reshape(sums.shape[-1:])
    x_scale, scale, zero_point = (_scalar(node.input(position)) for position in (1, 6, 7))
    return _requantized(sums, x_scale, _per_column(node.input(4)), scale, zero_point).move_axis(-1, 1)


@converter("MatMulInteger")
def matmul_integer(graph: Graph, node: Node) -> Value:
    a, b = node.input(0), node.input(1)
    return without_vector_axes(_matmul_sums(node, a, node.optional_input(2), b, node.optional_input(3)), a, b)


@converter("QLinearMatMul", limits="no 8-bit floats")
def qlinear_matmul(graph: Graph, node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = (node.input(position) for position in range(8))
    sums = _matmul_sums(node, a, a_zero, b, b_zero)
    y = _requantized(sums, _per_row(a_scale), _per_column(b_scale), _per_row(scale), _per_row(zero_point))
    return without_vector_axes(y, a, b)


@converter("MatMulIntegerToFloat", "DynamicQuantizeMatMul", domain=MICROSOFT)
def matmul_to_float(graph: Graph, node: Node) -> Value:
    a, b = node.input(0), node.input(1)
    if node.op_type == "DynamicQuantizeMatMul":
        (a, a_scale, a_zero), (b_scale, b_zero, bias) = _quantized_now(a), (2, 3, 4)
    else:
        (a_scale, a_zero), (b_scale, b_zero, bias) = (node.input(2), node.optional_input(4)), (3, 5, 6)
    scale = _per_row(a_scale).cast(F32) * _per_column(node.input(b_scale)).cast(F32)
    y = _matmul_sums(node, a, a_zero, b, node.optional_input(b_zero)).cast(F32) * scale
    y = without_vector_axes(y, a, b).cast(a_scale.dtype)
    return y if node.value(bias) is None else y + node.input(bias)


@converter("QGemm", domain=MICROSOFT)
def qgemm(graph: Graph, node: Node) -> Value:
    a, b = node.input(0), node.input(3)
    a, b = a.transpose([1, 0]) if node.flag("transA") else a, b.transpose([1, 0]) if node.flag("transB") else b
    sums, bias = _matmul_sums(node, a, node.input(2), b, node.input(5)), node.optional_input(6)
    sums = sums if bias is None else sums + bias
    a_scale, b_scale = _scalar(node.input(1)) * node.real("alpha", 1.0), _per_column(node.input(4))
    if node.value(7) is None:
        return sums.cast(F32) * (a_scale * b_scale)
    return _requantized(sums, a_scale, b_scale, _scalar(node.input(7)), _scalar(node.input(8)))


def _pair(node: Node, position: int, dtype: DType) -> tuple[Value, Value]:
    scale, zero_point = _scalar(node.input(position)), _scalar(node.optional_input(position + 1))
    return scale, scale.graph.constant(0, dtype) if zero_point is None else zero_point


def _real_input(node: Node, position: int) -> Value:
    """An input that its scale and its zero point follow."""
    stored = node.input(position)
    return stored.apply(nn.DequantizeOp, *_pair(node, position + 1, stored.dtype))


def _stored_output(node: Node, y: Value, position: int, like: int = 0) -> Value:
    return y.apply(nn.QuantizeOp, *_pair(node, position, node.input(like).dtype))


@converter("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(graph: Graph, node: Node) -> Value:
    a, b = _real_input(node, 0), _real_input(node, 3)
    return _stored_output(node, a + b if node.op_type == "QLinearAdd" else a * b, 6)


@converter("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(graph: Graph, node: Node) -> Value:
    return _stored_output(node, _real_input(node, 0).apply(nn.SigmoidOp), 3)


@converter("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(graph: Graph, node: Node) -> Value:
    x = _real_input(node, 0)
    return _stored_output(node, graph.select(x < 0, x * node.real("alpha", 0.01), x), 3)


@converter("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(graph: Graph, node: Node) -> Value:
    x = _real_input(node, 0)
    axis = x.axis(node.integer("axis", -1))
    rows = x if node.integer("opset") >= 13 else x.reshape([*x.shape[:axis], sizes.product(x.shape[axis:])])
    return _stored_output(node, rows.apply(nn.SoftmaxOp, axis=axis).reshape(x.shape), 3)


@converter("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_average_pool(graph: Graph, node: Node) -> Value:
    x, is_last, how = _real_input(node, 0), node.flag("channels_last"), {}
    if node.op_type == "QLinearAveragePool":
        how = {name: node.flag(name) for name in ("ceil_mode", "count_include_pad")}
        how |= {"window": node.integers("kernel_shape"), **geometry(node, x.rank - 2)}
    y = (x if is_last else channels_last(node, x)).apply(nn.PoolOp, kind="average", **how)
    return _stored_output(node, y if is_last else y.move_axis(-1, 1), 3)


@converter("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(graph: Graph, node: Node) -> Value:
    pieces = [_real_input(node, position) for position in range(2, max(node.input_count, 3), 3)]
    return graph.concat([_stored_output(node, piece, 0, like=2) for piece in pieces], node.integer("axis"))


def _unpacked(packed: Value, rows: int, count: int, bits: int) -> Value:
    """The first `count` numbers of each row of bytes, lowest bits first."""
    width = sizes.ceildiv(count * bits, 8)
    packed = packed.reshape([rows, width, 1])
    pieces = packed.graph.concat([(packed >> first) & (2**bits - 1) for first in range(0, 8, bits)], 2)
    return pieces.reshape([rows, width * 8 // bits]).slice(1, 0, count)


@converter("MatMulNBits", domain=MICROSOFT, limits="2, 4 or 8 bits; the weights are expanded to floats")
def matmul_n_bits(graph: Graph, node: Node) -> Value:
    node.ignore("accuracy_level")  # the least that the model accepts
    a, packed, zero_points, groups = node.input(0), node.input(1), node.optional_input(3), node.optional_input(4)
    depth, outputs, bits, block = (
        node.integer("K"),
        node.integer("N"),
        node.integer("bits", 4),
        node.integer("block_size"),
    )
    if bits not in (2, 4, 8) or node.integer("weight_prepacked", 0):
        raise node.unsupported("its weights are not plain numbers of 2, 4 or 8 bits")
    node.expect(a.rank and min(depth, outputs, block) > 0 and packed.dtype == U8, "its sizes or its types are wrong")
    blocks = -(-depth // block)
    stored = _unpacked(packed, outputs, blocks * block, bits)
    if zero_points is None:
        zero_points = graph.full([outputs, blocks], 2 ** (bits - 1), F32)
    elif zero_points.dtype == U8:
        zero_points = _unpacked(zero_points, outputs, blocks, bits)
    scales, zero_points = (x.reshape([outputs, blocks, 1]).cast(F32) for x in (node.input(2), zero_points))
    if groups is not None:
        groups = groups.cast(I64).pad([(0, blocks * block - groups.count)]).reshape([blocks, block])
        scales, zero_points = (x.squeeze([2]).gather(groups, axis=1) for x in (scales, zero_points))
    weights = (stored.reshape([outputs, blocks, block]).cast(F32) - zero_points) * scales
    weights = weights.reshape([outputs, blocks * block]).slice(1, 0, depth).transpose([1, 0]).cast(a.dtype)
    y = numpy_matmul(node, a, weights)
    return y if node.value(5) is None else y + node.input(5)

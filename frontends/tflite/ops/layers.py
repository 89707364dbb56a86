"""Convolutions, fully connected layers and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....dialects.nn.windows import explicit_pads, spans
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import I8, I16, I32, U8
from .. import products
from ..node import Node, Operand
from ..products import Product
from ..reading import TYPE_NAMES
from ..registry import converter
from ..results import activated, fused_bounds, ratio, requantized


def _auto_pads(node: Node) -> str:
    node.expect(node.integer("padding") in (0, 1), "its padding is neither SAME nor VALID")
    return "valid" if node.integer("padding") else "same_upper"


def _geometry(node: Node, axes: str) -> dict[str, Any]:
    strides = [node.integer(f"stride_{axis}") for axis in axes]
    dilations = [node.integer(f"dilation_{axis}_factor", 1) for axis in axes]
    node.expect(min(strides + dilations) >= 1, "its strides and dilations must be positive")
    return {"strides": strides, "dilations": dilations, "pads": _auto_pads(node)}


def _has_wide_sums(node: Node, x: Operand, bias: Value | None) -> bool:
    narrow = TYPE_NAMES.get(node.integer("quantized_bias_type")) == "INT32"
    return x.dtype == I16 and not (narrow if bias is None else bias.dtype == I32)


def _biased(node: Node, sums: Value, bias: Value | None) -> Value:
    return activated(node, sums if bias is None else sums + products.channel_vector(bias, sums))


def _filtered(
    node: Node, x: Operand, weights: Operand, bias: Value | None, product: Product, axis: int, asymmetric: bool = True
) -> Value:
    """A convolution of any kind and type. `axis` is that of the weights' output channels."""
    wide = _has_wide_sums(node, x, bias)
    if not x.is_quantized and not products.is_dynamic_range(x.value, weights):
        return _biased(node, product(x.value, weights.value, None), bias)
    scales = products.channel_scales(weights, axis)
    if not x.is_quantized:
        steps, image = products.symmetric_weights(weights), range(1, x.value.rank)
        return _biased(node, products.dynamic_range(x.value, steps, scales, product, image, asymmetric), bias)
    result = node.output_tensor()
    sums = products.integer_sums(x, weights, bias, product, axis, wide)
    return requantized(sums, ratio(x.scale, scales, over=result.scale), result, fused_bounds(node))


@converter("CONV_2D", quantized=True)
def conv_2d(graph: Graph, node: Node) -> Value:
    x, weights, geometry = node.operand(0, 4), node.operand(1, 4), _geometry(node, "hw")
    channels, per_group = x.value.shape[-1], weights.value.shape[-1]
    groups = channels // per_group if isinstance(channels, int) and isinstance(per_group, int) and per_group else 1

    def product(x: Value, weights: Value, accumulator: Any) -> Value:
        return x.apply(nn.ConvOp, weights.transpose([1, 2, 3, 0]), groups=groups, accumulator=accumulator, **geometry)

    asymmetric = groups != 1 or (weights.is_quantized and len(set(weights.scales)) > 1)
    return _filtered(node, x, weights, node.optional_input(2), product, 0, asymmetric)


@converter("DEPTHWISE_CONV_2D", quantized=True)
def depthwise_conv_2d(graph: Graph, node: Node) -> Value:
    x, weights, geometry = node.operand(0, 4), node.operand(1, 4), _geometry(node, "hw")
    multiplier, (_, height, width, outputs) = node.integer("depth_multiplier"), weights.value.shape
    # TFLite's converter has written wrong multipliers, so this one is used only if the shapes leave it open.
    groups = x.value.shape[-1] if isinstance(x.value.shape[-1], int) else outputs // max(multiplier, 1)
    node.expect(isinstance(groups, int), "its number of channels must be fixed")

    def product(x: Value, weights: Value, accumulator: Any) -> Value:
        weights = weights.reshape([height, width, 1, outputs])
        return x.apply(nn.ConvOp, weights, groups=groups, accumulator=accumulator, **geometry)

    return _filtered(node, x, weights, node.optional_input(2), product, 3)


@converter("CONV_3D")
def conv_3d(graph: Graph, node: Node) -> Value:
    sums = node.input(0, 5).apply(nn.ConvOp, node.input(1, 5), **_geometry(node, "dhw"))
    return _biased(node, sums, node.optional_input(2))


def _transposed_product(geometry: dict[str, Any], wanted: Sequence[Size], perm: Sequence[int]) -> Product:
    """The leading pad is that of the matching forward convolution. The trailing pad yields the wanted size."""

    def product(x: Value, weights: Value, accumulator: Any) -> Value:
        weights, strides, dilations = weights.transpose(perm), geometry["strides"], geometry["dilations"]
        expect(len(wanted) == x.rank - 2, "its output shape must have the input's rank")
        forward = explicit_pads(geometry["pads"], tuple(wanted), weights.shape[:-2], strides, dilations)
        axes = zip(x.shape[1:-1], strides, spans(weights.shape[:-2], dilations), wanted, forward)
        pads = [(first, (size - 1) * stride + span - first - want) for size, stride, span, want, (first, _) in axes]
        return x.apply(nn.ConvTransposeOp, weights, accumulator=accumulator, **geometry | {"pads": pads})

    return product


@converter("TRANSPOSE_CONV", quantized=True)
def transpose_conv(graph: Graph, node: Node) -> Value:
    product = _transposed_product(_geometry(node, "hw"), node.sizes_input(0)[1:-1], [1, 2, 3, 0])
    return _filtered(node, node.operand(2, 4), node.operand(1, 4), node.optional_input(3), product, 0)


@converter("CONV_3D_TRANSPOSE")
def conv_3d_transpose(graph: Graph, node: Node) -> Value:
    product = _transposed_product(_geometry(node, "dhw"), node.sizes_input(0)[1:-1], [0, 1, 2, 4, 3])
    return _biased(node, product(node.input(2, 5), node.input(1, 5), None), node.optional_input(3))


@converter("Convolution2DTransposeBias", custom=True)
def mediapipe_transpose_conv(graph: Graph, node: Node) -> Value:
    """Its options are a C struct that starts with three integers."""
    node.expect(len(node.custom_options) >= 12, "its custom options must hold a padding and two strides")
    padding, *strides = np.frombuffer(node.custom_options, "<i4", 3)[[0, 2, 1]].tolist()
    node.expect(padding in (1, 2) and min(strides) >= 1, "its padding must be SAME or VALID, and its strides positive")
    x, weights, result = node.input(0, 4), node.input(1, 4), node.output_tensor()
    axes = zip(x.shape[1:3], strides, weights.shape[1:3])
    wanted = [size * stride if padding == 1 else (size - 1) * stride + window for size, stride, window in axes]
    if x.shape[1:3] == node.input_tensor(0).shape[1:3] and len(result.shape) == 4:
        wanted = result.shape[1:3]  # several sizes fit a strided input, and only the declaration says which
    geometry = {"strides": strides, "dilations": [1, 1], "pads": "same_upper" if padding == 1 else "valid"}
    sums = _transposed_product(geometry, wanted, [1, 2, 3, 0])(x, weights, None)
    return sums + products.channel_vector(node.input(2), sums)


@converter("FULLY_CONNECTED", quantized=True, limits="no shuffled weights")
def fully_connected(graph: Graph, node: Node) -> Value:
    x, weights, bias = node.operand(0), node.operand(1, 2), node.optional_input(2)
    (outputs, depth), shape = weights.value.shape, x.value.shape
    keep, asymmetric = node.flag("keep_num_dims"), node.flag("asymmetric_quantize_inputs")
    wide = _has_wide_sums(node, x, bias)
    rows = sizes.product(shape[:-1]) if keep or shape[-1:] == (depth,) else sizes.floordiv(x.value.count, depth)
    x = x.holding(x.value.reshape([rows, depth]))
    if x.is_quantized:
        result = node.output_tensor()
        scale = ratio(x.scale, products.channel_scales(weights, 0), over=result.scale)
        sums = products.integer_sums(x, weights, bias, products.by_rows, 0, wide)
        y = requantized(sums, scale, result, fused_bounds(node), rounding="half_away")
    else:
        y = _biased(node, products.dense(x.value, [weights], asymmetric), bias)
    return y.reshape([*shape[:-1], outputs]) if keep else y


@converter("BATCH_MATMUL", quantized=True)
def batch_matmul(graph: Graph, node: Node) -> Value:
    a, b, result = node.operand(0), node.operand(1), node.output_tensor()
    node.expect(min(a.value.rank, b.value.rank) >= 2, "both operands need at least two axes")
    a = a.holding(a.value.move_axis(-1, -2)) if node.flag("adj_x") else a
    swapped, asymmetric = node.flag("adj_y"), node.flag("asymmetric_quantize_inputs")

    def product(x: Value, y: Value, accumulator: Any) -> Value:
        operands = graph.align([x, y.move_axis(-1, -2) if swapped else y], spare=2)
        return graph.build(nn.MatmulOp, *operands, accumulator=accumulator)

    columns = b.value.rank - (2 if swapped else 1)
    if products.is_dynamic_range(a.value, b):
        scales = products.channel_scales(b, columns)
        return products.dynamic_range(a.value, products.symmetric_weights(b), scales, product, [-1], asymmetric)
    if a.dtype == I8 and result.dtype == I32:
        return product(a.value.cast(I16), b.value.cast(I16), I32)
    if not a.is_quantized:
        return product(a.value, b.value, None)
    sums = products.integer_sums(a, b, None, product, columns, wide=a.dtype == I16)
    return requantized(sums, ratio(a.scale, b.scale, over=result.scale), result)


def _pooled(node: Node, x: Value, kind: str) -> Value:
    window = node.integer("filter_height"), node.integer("filter_width")
    return x.apply(nn.PoolOp, kind=kind, window=window, **_geometry(node, "hw"))


@converter("MAX_POOL_2D", quantized=True)
def max_pool(graph: Graph, node: Node) -> Value:
    return activated(node, _pooled(node, node.input(0, 4), "max"))


@converter("AVERAGE_POOL_2D", quantized=True)
def average_pool(graph: Graph, node: Node) -> Value:
    """Integers are averaged as they are stored, without the padding."""
    x = node.input(0, 4)
    if not node.input_tensor(0).is_quantized:
        return activated(node, _pooled(node, x, "average"))
    sums, count = _pooled(node, x.cast(I32), "sum"), node.integer("filter_height") * node.integer("filter_width")
    if count >= 1 << (32 - 8 * x.dtype.itemsize - (x.dtype == U8)):
        raise node.unsupported(f"a window of {count} elements is too large for its 32-bit sums")
    if _auto_pads(node) != "valid":
        count = _pooled(node, graph.full([1, *x.shape[1:3], 1], 1, I32), "sum")
    half = graph.lift(count, I32) >> 1
    return activated(node, ((sums + graph.select(sums < 0, -half, half)) / count).cast(x.dtype))


@converter("L2_POOL_2D")
def l2_pool(graph: Graph, node: Node) -> Value:
    x = node.input(0, 4)
    return activated(node, _pooled(node, x * x, "average").apply(nn.SqrtOp))


@converter("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(graph: Graph, node: Node) -> Value:
    x, radius = node.input(0, 4), node.integer("radius")
    squares = (x * x).reshape([sizes.product(x.shape[:3]), x.shape[3], 1])
    radius = min(radius, x.shape[3]) if isinstance(x.shape[3], int) else radius
    near = squares.apply(nn.PoolOp, kind="sum", window=[2 * radius + 1], strides=[1], dilations=[1], pads="same_upper")
    return x * (near.reshape(x.shape) * node.real("alpha") + node.real("bias")) ** -node.real("beta")

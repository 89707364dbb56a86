"""ONNX Runtime's operators on weights of a few bits, with a scale for each block of them."""

from __future__ import annotations

from collections.abc import Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.blocks import step_of
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors import dtypes
from ....tensors.dtypes import F32, F64, I32, I64, U8
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, plus
from .products import numpy_matmul, swapped

_INT8_ACCURACY = 4
# What the 16 codes of bitsandbytes stand for.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1.0),
]


def unpacked(packed: Value, bits: int, count: Size | None = None) -> Value:
    """Unpacks sub-byte numbers along the last axis, lowest bits first: all of them, or the first `count`."""
    pieces = packed.graph.stack([(packed >> first) & (2**bits - 1) for first in range(0, 8, bits)], -1)
    numbers = pieces.reshape([*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
    return numbers if count is None else numbers.slice(-1, 0, count)


def dequantized_blocks(codes: Value, factors: Sequence[Value], bits: int, block: int) -> Value:
    """`factors` are the scales, and any zero points."""
    return codes.apply(nn.DequantizeBlocksOp, *(x.cast(F32) for x in factors), bits=bits, block=block)


def bit_width(node: Node, name: str, default: int = 4) -> int:
    if (bits := node.integer(name, default)) not in (2, 4, 8):
        raise node.unsupported(f"its numbers have {bits} bits", "quantise the model to 2, 4 or 8 bits")
    return bits


@converter("MatMulNBits", domain=DOMAIN, limits="2, 4 or 8 bits; with `g_idx`, the weights are expanded to floats")
def matmul_n_bits(graph: Graph, node: Node) -> Value:
    rounds_input = node.integer("accuracy_level", 0) == _INT8_ACCURACY  # float32 meets the other lower bounds
    a, packed, zero_points, groups = node.input(0), node.input(1), node.optional_input(3), node.optional_input(4)
    depth, outputs = node.integer("K"), node.integer("N")
    bits, block = bit_width(node, "bits"), node.integer("block_size")
    if node.integer("weight_prepacked", 0):
        raise node.unsupported("its weights are laid out for a CUDA kernel", "build the model for the CPU")
    node.expect(a.rank and min(depth, outputs, block) > 0 and packed.dtype == U8, "its sizes or its types are wrong")
    blocks = -(-depth // block)

    def rows(stored: Value, count: int) -> Value:
        return unpacked(stored.reshape([outputs, sizes.ceildiv(count * bits, 8)]), bits, count)

    if zero_points is not None and zero_points.dtype == U8:
        zero_points = rows(zero_points, blocks)
    if groups is None and block * bits % 32 == 0 and a.dtype != F64:
        factors = [x.reshape([outputs, blocks]) for x in (node.input(2), zero_points) if x is not None]
        weights = dequantized_blocks(packed.reshape([outputs, blocks * block * bits // 8]), factors, bits, block)
        graph.require(a.shape[-1], depth, "the input has {0} columns, and the weights {1} rows", equal=True)
        x = a.cast(F32).reshape([*a.shape[:-1], depth])
        x = x.pad([*[(0, 0)] * (a.rank - 1), (0, blocks * block - depth)]) if depth % block else x
        x = x.apply(nn.RoundBlocksOp, block=step_of(block, bits)) if rounds_input else x
        return plus(numpy_matmul(node, x, weights.transpose([1, 0])).cast(a.dtype), node.optional_input(5))
    zero_points = graph.full([outputs, blocks], 2 ** (bits - 1), F32) if zero_points is None else zero_points
    scales, zero_points = (x.reshape([outputs, blocks, 1]).cast(F32) for x in (node.input(2), zero_points))
    if groups is not None:
        groups = groups.cast(I64).pad([(0, blocks * block - groups.count)]).reshape([blocks, block])
        scales, zero_points = (x.squeeze([2]).gather(groups, axis=1) for x in (scales, zero_points))
    weights = (rows(packed, blocks * block).reshape([outputs, blocks, block]).cast(F32) - zero_points) * scales
    weights = weights.reshape([outputs, blocks * block]).slice(1, 0, depth).transpose([1, 0]).cast(a.dtype)
    return plus(numpy_matmul(node, a, weights), node.optional_input(5))


@converter("MatMulBnb4", domain=DOMAIN, limits="the weights are expanded to floats")
def matmul_bitsandbytes(graph: Graph, node: Node) -> Value:
    node.ignore("training_mode")
    a, packed, scales = node.input(0), node.input(1).flatten(), node.input(2).flatten()
    depth, outputs, block = node.integer("K"), node.integer("N"), node.integer("block_size")
    node.expect(min(depth, outputs, block) > 0 and packed.dtype == U8, "its sizes or its types are wrong")
    count, blocks = outputs * depth, sizes.ceildiv(outputs * depth, block)
    graph.require(packed.count, sizes.ceildiv(count, 2), "there are {0} bytes of weights, not {1}", equal=True)
    codes = graph.stack([packed >> 4, packed & 15], 1).flatten()
    codes = codes.pad([(0, blocks * block - codes.count)]).reshape([blocks, block])
    levels = graph.constant(_NF4 if node.flag("quant_type") else _FP4, F32).gather(codes.cast(I32), clamp=True)
    weights = (levels * scales.reshape([blocks, 1]).cast(F32)).flatten().slice(0, 0, count).reshape([outputs, depth])
    return numpy_matmul(node, a, swapped(weights, node.flag("transB", True)).cast(a.dtype))


@converter("GatherBlockQuantized", domain=DOMAIN)
def gather_block_quantized(graph: Graph, node: Node) -> Value:
    """The table stays packed: only the rows that are asked for are expanded. An index out of range gives zeros."""
    table, indices, scales = node.input(0), node.input(1).cast(I64), node.input(2)
    axis, blocked = table.axis(node.integer("gather_axis", 0)), table.axis(node.integer("quantize_axis", 1))
    in_bytes, block, zero_points = table.dtype == U8, node.integer("block_size", 128), node.optional_input(3)
    bits = bit_width(node, "bits") if in_bytes else 8
    node.ignore("bits")
    node.expect(scales.rank == table.rank and block >= 0, "it needs blocks, and scales of the table's rank")
    node.expect(bits == 8 or axis != table.rank - 1, "it cannot gather along the axis that is packed into bytes")
    shape = [*table.shape[:-1], table.shape[-1] * (8 // bits)]
    block = block or sizes.maximum(shape[blocked], 1)
    grid = [sizes.ceildiv(size, block) if own == blocked else size for own, size in enumerate(shape)]
    for have, want in zip(scales.shape, grid):
        if have != 1 or not dtypes.is_float(table.dtype):
            graph.require(have, want, "the scales have a size of {0} where {1} is expected", equal=True)
    valid = (indices >= -shape[axis]) & (indices < shape[axis])
    indices = graph.select(indices < 0, indices + shape[axis], indices)

    valid = valid.reshape([*valid.shape, *[1] * (table.rank - axis - 1)])
    is_matrix = in_bytes and (table.rank, axis, blocked) == (2, 0, 1) and sizes.is_static(shape)
    if is_matrix and shape[1] % block == 0 and block * bits % 32 == 0:  # as MatMulNBits has it, which may share it
        zeros = [] if zero_points is None else [unpacked(zero_points, bits, grid[-1]).reshape(grid)]
        rows = dequantized_blocks(table, [scales, *zeros], bits, sizes.fixed(block)).gather(indices, clamp=True)
        return graph.select(valid, rows, 0).cast(scales.dtype)

    def for_each_element(parameter: Value) -> Value:
        picked = parameter.gather(indices / block if axis == blocked else indices, axis=axis, clamp=True).cast(F32)
        if axis == blocked:
            return picked
        position = blocked if blocked < axis else blocked + indices.rank - 1
        return picked.gather(graph.iota(shape[blocked]) / block, axis=position, clamp=True)

    rows = table.gather(indices, axis=axis, clamp=True)
    rows = (unpacked(rows, bits) if bits < 8 else rows).cast(F32)
    if zero_points is not None:
        zero_points = unpacked(zero_points, bits, grid[-1]) if bits < 8 else zero_points
        rows = rows - for_each_element(zero_points.reshape(grid))
    elif in_bytes:
        rows = rows - 2 ** (bits - 1)
    return graph.select(valid, rows * for_each_element(scales), 0).cast(scales.dtype)

"""Operators that change how numbers are stored."""

from __future__ import annotations

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import round_half_away
from ....tensors import dtypes
from ....tensors.dtypes import F32, I32
from ..node import Node
from ..registry import converter, moves_data
from ..results import parameters_of, ratio, real, requantized, rounded, saturated


@converter("QUANTIZE", quantized=True)
def quantize(graph: Graph, node: Node) -> Value:
    x, y = node.operand(0), node.output_tensor()
    if dtypes.is_float(x.value.dtype):
        return x.value.cast(F32).apply(nn.QuantizeOp, *parameters_of(graph, y), rounding="half_away")
    if x.scale == y.scale:
        return saturated(x.centered(), y)
    return requantized(x.centered(), ratio(x.scale, over=y.scale), y)


@converter("DEQUANTIZE", quantized=True)
def dequantize(graph: Graph, node: Node) -> Value:
    return real(node.input(0), node.input_tensor(0))


@moves_data("DENSIFY")
def densify(graph: Graph, node: Node) -> Value:
    """Sparse tensors are made dense when the file is read."""
    return node.input(0)


@converter("FAKE_QUANT", limits="no narrow range")
def fake_quant(graph: Graph, node: Node) -> Value:
    low, high, bits = np.float32(node.real("min")), np.float32(node.real("max")), node.integer("num_bits")
    node.expect(low < high and 1 <= bits <= 16, "it needs min < max, and from 1 to 16 bits")
    top = np.float32(2**bits - 1)
    scale = (high - low) / top
    zero_point = np.clip(round_half_away(np.asarray(-low / scale)), 0, top)
    low, high = -zero_point * scale, (top - zero_point) * scale
    steps = (node.input(0).clip(low, high) - low) * (1 / scale)
    return rounded(steps, I32).cast(F32) * scale + low

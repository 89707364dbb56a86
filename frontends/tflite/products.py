"""Convolutions and matrix products with weights: in float, in integers, or dynamic-range, which mixes the two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects import nn
from ...dialects.base import expect
from ...dialects.nn import Value
from ...errors import UnsupportedError
from ...tensors import dtypes
from ...tensors.dtypes import F32, I8, I16, I32, I64, U8
from .node import Operand
from .results import rounded

# Takes the input, the weights in the file's layout and the type of the sums (None for floats).
Product = Callable[[Value, Value, Any], Value]


def by_rows(x: Value, weights: Value, accumulator: Any) -> Value:
    """The product with weights that are [outputs, inputs]."""
    return x.apply(nn.MatmulOp, weights.transpose([1, 0]), accumulator=accumulator)


def is_dynamic_range(x: Value, weights: Operand) -> bool:
    return x.dtype == F32 and weights.dtype in (I8, U8)


def channel_scales(weights: Operand, axis: int) -> np.ndarray:
    """One scale, or one for each output channel, which is this axis of the weights."""
    if weights.quantization and weights.quantization.axis not in (None, axis):
        raise UnsupportedError(f"its weights are quantised along axis {weights.quantization.axis}, not {axis}")
    return weights.scales if len(weights.scales) > 1 else weights.scales.reshape([])


def integer_sums(x: Operand, weights: Operand, bias: Value | None, product: Product, axis: int, wide: bool) -> Value:
    """The accumulators plus the bias, in int64 if `wide`. The product stays in int32 if it cannot overflow."""
    expect(x.is_quantized and weights.is_quantized, "its input and its weights must both be float or both quantised")
    centered, accumulator = weights.centered(I16), I32
    if wide:
        others = tuple(other for other in range(centered.rank) if other != axis)
        small = centered.array is not None and np.abs(centered.array.astype(I32)).sum(others).max(initial=0) < 1 << 16
        accumulator = I32 if small else I64
    sums = product(x.centered(I16), centered, accumulator).cast(I64 if wide else I32)
    expect(bias is None or dtypes.is_integer(bias.dtype), "its bias must hold integers")
    return sums if bias is None else sums + channel_vector(bias, sums).cast(sums.dtype)


def channel_vector(bias: Value, sums: Value) -> Value:
    return bias.reshape(sums.shape[-1:])


def symmetric_weights(weights: Operand) -> Value:
    """Old converters stored these signed bytes under the type uint8."""
    return weights.value.bitcast(I8).cast(I16)


def quantized_now(x: Value, axes: Sequence[int], asymmetric: bool) -> tuple[Value, Value]:
    """Dynamic quantisation over the axes: 8-bit values minus their zero point, as int16, and their scale."""
    graph = x.graph
    if not asymmetric:
        peak = abs(x).reduce("max", axes)
        peak = graph.select(peak <= 0, 127, peak)
        return rounded((x * (127 / peak)).maximum(-127), I8).cast(I16), peak / 127
    low, high = x.reduce("min", axes).minimum(0), x.reduce("max", axes).maximum(0)
    scale = graph.select(high.equal(low), 1, (high - low) / 255)
    zero_point = rounded(-128 - low / scale, I16).clip(-128, 127)
    # In this form the lowering sees bytes and their zero point. The first clamp keeps the sum inside int16.
    return (rounded(x * (1 / scale), I16).clip(-512, 512) + zero_point).clip(-128, 127) - zero_point, scale


def dynamic_range(
    x: Value, weights: Value, scales: np.ndarray, product: Product, axes: Sequence[int], asymmetric: bool
) -> Value:
    """Dynamic-range quantisation: quantises the input at run time, multiplies in integers and gives floats."""
    steps, scale = quantized_now(x, axes, asymmetric)
    return product(steps, weights, I32).cast(F32) * (scale * scales)


def dense(x: Value, matrices: Sequence[Operand], asymmetric: bool) -> Value:
    """A fully connected layer on floats. The [outputs, inputs] matrices are concatenated into one product."""
    if not is_dynamic_range(x, matrices[0]):
        return by_rows(x, x.graph.concat([matrix.value for matrix in matrices], 0), None)
    weights = x.graph.concat([symmetric_weights(matrix) for matrix in matrices], 0)
    scales = channel_scales(matrices[0], 0) if len(matrices) == 1 else row_scales(matrices)
    return dynamic_range(x, weights, scales, by_rows, [-1], asymmetric)


def row_scales(matrices: Sequence[Operand]) -> np.ndarray:
    return np.concatenate([np.broadcast_to(channel_scales(matrix, 0), matrix.shape[:1]) for matrix in matrices])

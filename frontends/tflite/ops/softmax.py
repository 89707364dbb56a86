"""Operators that normalise the last axis."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import split_scale
from ....errors import UnsupportedError
from ....tensors.dtypes import F64, I8, I16, I32, I64, U8
from .. import fixed_point as fx
from .. import tables
from ..model import Tensor
from ..node import Node, Operand
from ..registry import converter
from ..results import ratio, requantized


def _below_peak(x: Operand) -> Value:
    return x.value.reduce("max", [-1]).cast(I32) - x.value.cast(I32)


def _scaled_gaps(x: Operand, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """For each distance below a row's peak: its real value as a Q5, and its exponential as a Q0."""
    multiplier, shift = split_scale(min(beta * float(x.scale) * 2**26, 2**31 - 1))
    expect(multiplier > 0 and shift >= 0, "beta times the input's scale must be at least 2^-27")
    gaps = np.arange(256)
    near = gaps <= (31 << 26) >> shift
    scaled = fx.high_mul(np.where(near, -gaps, 0) << shift, multiplier)
    return np.where(near, scaled, -(2**31)), np.where(near, fx.exp_of_negative(scaled, 5), 0)


def _total(exps: Value) -> Value:
    """Q0 numbers summed as a Q12."""
    return (((exps >> 11) + 1) >> 1).cast(I64).reduce("add", [-1])


def _softmax8(graph: Graph, x: Operand, beta: float, dtype: np.dtype) -> Value:
    exps = graph.constant(_scaled_gaps(x, beta)[1], I32).gather(_below_peak(x), clamp=True)
    inverse, power = fx.reciprocal(_total(exps).maximum(1))
    places, info = power + (12 - 8 * dtype.itemsize), np.iinfo(dtype)
    steps = (fx.high_mul(exps.cast(I64), inverse) + (1 << (places - 1))) >> places
    return (steps.cast(I32) + info.min).minimum(info.max).cast(dtype)


@cache
def _tables16() -> tuple[np.ndarray, np.ndarray]:
    """exp(x) on [-10, 0], and 1 / (1 + x) on [0, 1]."""
    every, unit = np.arange(-32768, 32768), F64.type(1 / 65535)
    exps = tables.knots(np.exp, F64.type(10 / 65535), 32767, 2 * unit)
    inverses = tables.knots(lambda real: 1 / (1 + real), unit, -32768, 2 * unit)
    return tables.interpolated(every, exps), tables.interpolated(every, inverses)


def _softmax16(graph: Graph, x: Operand, beta: float) -> Value:
    exp_table, inverse_table = _tables16()
    scaled = fx.multiply(-np.arange(65536), *split_scale(float(x.scale) * beta / (10 / 65535)))
    exps = graph.constant(exp_table[np.clip(scaled + 65535, 0, 65535)], I16).gather(_below_peak(x), clamp=True)
    total = exps.cast(I64).reduce("add", [-1]).maximum(1)
    power = fx.floor_log2(total)
    fraction = (((total << 30 >> power) + (1 << 13)) >> 14) - (1 << 16)
    inverse = graph.constant(inverse_table, I16).gather(fraction, clamp=True).cast(I64)
    return ((exps.cast(I64) * inverse + ((1 << power) >> 1)) >> power).clip(0, 32767).cast(I16)


def _as_declared(stored: Value, scale: float, zero_point: int, y: Tensor) -> Value:
    """Requantises from the kernel's fixed output scale to the declared one, unless they agree to a thousandth."""
    if not y.is_quantized or (math.isclose(y.scale, scale, rel_tol=1e-3) and y.zero_point == zero_point):
        return stored
    return requantized(stored.cast(I32) - zero_point, ratio(scale, over=y.scale), y)


@converter("SOFTMAX", quantized=True)
def softmax(graph: Graph, node: Node) -> Value:
    x, y, beta, dtype = node.operand(0), node.output_tensor(), node.real("beta"), node.output_dtype()
    if not x.is_quantized:
        return (x.value if beta == 1 else x.value * beta).apply(nn.SoftmaxOp, axis=x.value.axis(-1))
    node.expect(y.is_quantized, "its output must be quantised like its input")
    node.expect(0 < beta < np.inf, f"beta must be positive, but is {beta}")
    if x.dtype == I16:
        return _as_declared(_softmax16(graph, x, beta), 2**-15, 0, y)
    stored = _softmax8(graph, x, beta, dtype)
    # For the other types LiteRT accepts any scale, and takes no notice of it.
    return _as_declared(stored, 2**-8, -128, y) if x.dtype == dtype == I8 else stored


def _expect_8_bits(x: Operand) -> None:
    if x.dtype == I16:
        raise UnsupportedError("it is quantised to 16 bits", "keep this operator in float")


@converter("LOG_SOFTMAX", quantized=True, limits="quantised: 8 bits")
def log_softmax(graph: Graph, node: Node) -> Value:
    x, y = node.operand(0), node.output_tensor()
    if not x.is_quantized:
        return x.value.apply(nn.SoftmaxOp, axis=x.value.axis(-1), log=True)
    _expect_8_bits(x)
    node.expect((y.scale, y.zero_point) == (1 / 16, x.limits[1]), "its output must have the scale 1/16 and end at zero")
    gaps = _below_peak(x)
    scaled, exps = (graph.constant(table, I32).gather(gaps, clamp=True) for table in _scaled_gaps(x, 1))
    steps = fx.rounding_shift(scaled.cast(I64) - fx.log_of_sum(_total(exps).maximum(1)), 22)
    return (steps + y.zero_point).clip(*y.limits).cast(y.dtype)


@converter("L2_NORMALIZATION", quantized=True, limits="quantised: 8 bits")
def l2_normalization(graph: Graph, node: Node) -> Value:
    x = node.operand(0)
    if not x.is_quantized:
        return x.value / (x.value * x.value).reduce("add", [-1]).apply(nn.SqrtOp).maximum(1e-6)
    _expect_8_bits(x)
    steps = x.centered()
    multiplier, shift = fx.inverse_sqrt((steps * steps).reduce("add", [-1]).cast(I64))
    if x.dtype == U8:
        stored, zero_point = (fx.multiply(steps.cast(I64) << 7, multiplier, shift) + 128).clip(0, 255), 128
    else:
        stored, zero_point = fx.multiply(steps.cast(I64), multiplier, shift + 7).clip(-128, 127), 0
    return _as_declared(stored.cast(x.dtype), 2**-7, zero_point, node.output_tensor())

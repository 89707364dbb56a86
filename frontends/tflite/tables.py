"""Functions of one quantised number, as tables with an entry for each stored value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...dialects.nn import Value
from ...dialects.nn.quantization import round_half_away, split_scale, tabulated
from ...tensors.dtypes import I16
from . import fixed_point as fx
from .model import Tensor

Function = Callable[[np.ndarray], np.ndarray]  # on float64


def every_value(tensor: Tensor) -> np.ndarray:
    return np.arange(tensor.limits[0], tensor.limits[1] + 1, dtype=np.int64)


def look_up(x: Value, table: np.ndarray, dtype: Any) -> Value:
    """The table starts at the lowest value of x's type, and its entries saturate to `dtype`."""
    entries = np.clip(np.nan_to_num(table), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return tabulated(x, entries)


def _applied(function: Function, x: np.ndarray) -> np.ndarray:
    """Evaluates in float64 and rounds, so that a table does not depend on this machine's numpy."""
    return function(x.astype(np.float64)).astype(x.dtype)


def sampled(function: Function, x: Tensor, y: Tensor) -> np.ndarray:
    """Tabulates the function for every stored value of x: in float32 for 8 bits, and from 513 points for 16."""
    if x.dtype == I16:
        return interpolated(every_value(x), knots(function, x.scale, x.zero_point, y.scale))
    reals = x.scale * (every_value(x) - x.zero_point).astype(np.float32)
    return round_half_away(_applied(function, reals) * (1 / y.scale)) + y.zero_point


def knots(function: Function, scale: np.floating, zero_point: int, result_scale: np.floating) -> np.ndarray:
    """The table's entries, each biased by half the interpolation error at the middle of the next interval."""
    first, last = scale * (-32768 - zero_point), scale * (32767 - zero_point)
    step, gain = (last - first) / 512, 65536 / (result_scale * 32767 - result_scale * -32768)
    points = first + np.arange(513, dtype=scale.dtype) * step
    values = _applied(function, points) * gain
    rounded, middles = round_half_away(values[:-1]), round_half_away(_applied(function, points[:-1] + step / 2) * gain)
    bias = round_half_away((round_half_away((values[1:] + rounded) / 2) - middles) / 2)
    table = np.append(rounded - np.nan_to_num(bias, posinf=0, neginf=0), _applied(function, np.array([last])) * gain)
    return np.clip(np.nan_to_num(round_half_away(table)), -32768, 32767).astype(np.int64)


def interpolated(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    base = table[256 + (x >> 7)]
    slope = (table[257 + (x >> 7)] - base).astype(I16)
    return (base + ((slope * (x & 127) + 64) >> 7)).astype(I16).astype(np.int64)


def _sigmoid_steps(x: Tensor, fraction_bits: int, unscaled_shifts: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each int16: its sign, whether it is past the curve's end, and the curve at its magnitude."""
    power = math.log2(x.scale)
    if abs(power - round(power)) < 1e-3 and 12 + round(power) in unscaled_shifts:
        multiplier, shift = 3 << (12 + round(power)), 0
    else:
        ratio = float(x.scale) * 4096 * 3
        shift = next((shift for shift in range(31) if ratio * 2**shift > 32767 / 2), 31)
        multiplier = min(int(ratio * 2**shift), 2**31)
    scaled = (every_value(x) * multiplier + (1 << shift >> 1)) >> shift
    # 256 points, 1/24 apart, each moved by half the error in the middle of the next interval.
    here, middle, following = (65536 / (1 + np.exp(-(np.arange(256) + offset) / 24)) for offset in (0, 0.5, 1))
    curve = np.append(np.round(here + (middle - (here + following) / 2) / 2)[:-1], 65535).astype(np.int64)
    index, fraction = np.divmod(np.abs(scaled), 1 << fraction_bits)
    inside = np.minimum(index, 254)
    return scaled < 0, index > 254, (curve[inside] << fraction_bits) + fraction * np.diff(curve)[inside]


def logistic16(x: Tensor) -> np.ndarray:
    negative, past, curve = _sigmoid_steps(x, 9, range(1))
    curve = np.where(past, 0x7FFF << 10, curve)
    return np.where(negative, (1 << 25) - curve + 511, curve + 512) >> 10


def tanh16(x: Tensor) -> np.ndarray:
    negative, past, curve = _sigmoid_steps(x, 8, range(2))
    curve = np.where(past, 0xFFFF << 8, curve) - (1 << 23)
    return np.where(negative, 127 - curve, curve + 128) >> 8


def hard_swish(x: Tensor, y: Tensor) -> np.ndarray:
    """In 16 bits: the input on the output's scale, times a gate that goes from 0 at -3 to 1 at 3."""

    def short(ratio: np.floating) -> tuple[int, int]:
        multiplier, shift = split_scale(ratio)
        return min((int(multiplier) + (1 << 15)) >> 16, 32767), max(min(int(shift), 31), -31)

    fine, fine_scale = (every_value(x) - x.zero_point) << 7, x.scale / 128
    output_multiplier, output_shift = short(fine_scale / y.scale)
    multiplier, shift = short(fine_scale / (3 / 32768))
    gate = fx.high_mul(fx.saturating_shift(fine, max(shift - 1, 0), 15), multiplier, 15)
    gate = fx.saturating_shift(gate, 1, 15) if shift > 0 else fx.rounding_shift(gate, -shift)
    product = ((gate + (1 << 15)) >> 1) * fx.high_mul(fine, output_multiplier, 15)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return fx.rounding_shift(truncated << max(output_shift, 0), max(-output_shift, 0)) + y.zero_point


def rsqrt8(x: Tensor, y: Tensor) -> np.ndarray:
    steps = np.maximum(every_value(x) - x.zero_point, 0)
    multiplier, shift = fx.inverse_sqrt(steps)
    fine = fx.multiply(np.ones_like(steps), multiplier, shift + 20)
    multiplier, shift = split_scale(1 / (math.sqrt(x.scale) * float(y.scale)))
    return np.where(steps == 0, y.limits[1], fx.multiply(fine, multiplier, shift - 20) + y.zero_point)

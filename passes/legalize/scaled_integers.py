"""The product of an integer and a float64 scale, rounded as in float64 but computed in integers.

This is for devices without float64. Exact arithmetic would not do in its place: float64 rounds the product to 53 bits
first, which takes a product just below a half up to that half.
"""

import numpy as np

from ...dialects import nn
from ...tensors.dtypes import F32, I32, I64, U64
from ..value_ranges import range_of

_DIGITS = 53  # of a float64
_SATURATED = 2.0**33  # no zero point brings a result this large back into int32


def scaled_half_away(x: nn.Value, scale: np.ndarray) -> nn.Value:
    """`float64(x) * scale` as int64, ties away from zero. Results of 2^33 or more are inexact, but stay that large."""
    size = np.minimum(np.nan_to_num(np.abs(scale)), _SATURATED)
    size = np.where(size < 2.0**-64, 0, size)
    fraction, exponent = np.frexp(size)
    left, right = np.maximum(exponent + 1, 0).astype(U64), np.maximum(-exponent, 1).astype(U64)

    magnitude, largest = abs(x.cast(I64)).bitcast(U64), max(map(abs, range_of(x.ssa) or ()))
    if largest > 1 << _DIGITS:
        magnitude = _to_53_bits(magnitude)
    if largest << int(left.max(initial=0)) > 1 << 63:
        magnitude = magnitude.minimum(np.uint64(1 << 63) >> left)
    magnitude = magnitude << left if left.any() else magnitude

    # The product has 128 bits, and the lowest 64 + `right` of them are its fraction.
    multiplier = np.ldexp(fraction, 64).astype(U64)
    high, low = x.graph.elementwise(nn.MulHighOp, magnitude, multiplier), magnitude * multiplier
    # A half has an even mantissa, so a product rounds up to it exactly if adding half of its last digit reaches it.
    above = 1 << _bit_length(high)
    carry = (low + (above << (63 - _DIGITS)) < low).cast(U64)
    high = high + (above >> (_DIGITS + 1)) + carry
    steps = ((high + (np.uint64(1) << (right - np.uint64(1)))) >> right).bitcast(I64)
    return x.graph.select((x < 0) ^ (scale < 0), -steps, steps)


def _bit_length(x: nn.Value) -> nn.Value:
    """From a float32's exponent. Clearing the second bit keeps the cast from rounding up to the next power of two."""
    exponent = (x & ~(x >> 1)).cast(F32).bitcast(I32) >> 23
    return (exponent - 126).maximum(0).cast(U64)


def _to_53_bits(x: nn.Value) -> nn.Value:
    """Rounds an integer to the 53 significant bits of a float64, ties to even."""
    dropped = _bit_length(x >> _DIGITS)
    mask = (1 << dropped) - 1
    return (x + (mask >> 1) + ((x >> dropped) & mask & 1)) & ~mask

"""The fixed-point arithmetic that defines TFLite's integer kernels.

Each function takes int64 arrays, to fill a table when compiling, or int64 values, to build ops. A number has `bits`
bits after its sign, 31 or 15, and Qn says that n of them are before the point.
"""

import math
from typing import Any

import numpy as np

from ...dialects.nn import Value
from ...tensors.dtypes import F32, I32, I64

Raw = Any  # an array or a Value, of int64


def where(condition: Raw, if_true: Raw, if_false: Raw) -> Raw:
    if isinstance(condition, Value):
        return condition.graph.select(condition, if_true, if_false)
    return np.where(condition, if_true, if_false)


def floor_log2(x: Raw) -> Raw:
    """`floor(log2(x))` of a positive integer."""
    if not isinstance(x, Value):
        return np.frexp(x)[1].astype(I64) - 1
    sparse = x & ~(x >> 1)  # with no adjacent ones, a cast to float cannot round up to the next power of two
    return ((sparse.cast(F32).bitcast(I32) >> 23) - 127).cast(I64)


def constant(real: float, integer_bits: int = 0, bits: int = 31) -> int:
    """A fixed-point constant. The 16-bit ones are the 32-bit ones rounded again."""
    return int(rounding_shift(round(real * 2 ** (31 - integer_bits)), 31 - bits))


def high_mul(a: Raw, b: Raw, bits: int = 31) -> Raw:
    """The product of a Qm and a Qn as a Q(m+n), with halves rounded up."""
    return (a * b + (1 << (bits - 1))) >> bits


def rounding_shift(x: Raw, places: Raw) -> Raw:
    """Divides by a power of two, with halves rounded away from zero. It takes int32 values too."""
    sign = x >> (8 * x.dtype.itemsize - 1 if isinstance(x, Value) else 63)
    if isinstance(places, int | np.integer):
        return (x + sign + (1 << (places - 1))) >> places if places else x
    return (x + (sign & -places.clip(0, 1)) + ((1 << places) >> 1)) >> places


def saturating_shift(x: Raw, places: Raw, bits: int = 31) -> Raw:
    return (x << places).clip(-(1 << bits), (1 << bits) - 1)


def multiply(x: Raw, multiplier: Raw, shift: Raw) -> Raw:
    """`x * multiplier * 2^(shift - 31)`, rounded as `nn.requantize` does for "fixed31"."""
    if not isinstance(shift, Value) and np.ndim(shift) == 0:
        return rounding_shift(high_mul(x << int(shift) if shift > 0 else x, multiplier), max(-int(shift), 0))
    return rounding_shift(high_mul(x << shift.clip(0, 62), multiplier), (-shift).clip(0, 62))


def exp_of_negative(x: np.ndarray, integer_bits: int, bits: int = 31) -> np.ndarray:
    """As a Q0. A series about -1/8 covers the last quarter, and each higher bit of x multiplies by a constant."""
    point, one = bits - integer_bits, (1 << bits) - 1
    quarter = 1 << (point - 2)
    rest = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + (1 << (bits - 3))
    square = high_mul(t, t, bits)
    higher = rounding_shift(high_mul(square, square, bits), 2) + high_mul(square, t, bits)
    series = t + rounding_shift(high_mul(higher, constant(1 / 3, 0, bits), bits) + square, 1)
    center = constant(math.exp(-1 / 8), 0, bits)
    result = np.minimum(center + high_mul(center, series, bits), one)
    for power in range(-2, min(integer_bits, 5)):
        factor = constant(math.exp(-(2.0**power)), 0, bits)
        result = np.where((rest - x) >> (point + power) & 1, high_mul(result, factor, bits), result)
    return np.where(x == 0, one, np.where(x < -(32 << point), 0, result))


def _two_over_one_plus(x: Raw, bits: int) -> Raw:
    """`2 / (1 + x)`, from a Q0 to a Q2, in three Newton steps."""
    half = (x + (1 << bits)) >> 1
    estimate = high_mul(half, constant(-32 / 17, 2, bits), bits) + constant(48 / 17, 2, bits)
    for _ in range(3):
        error = (1 << (bits - 2)) - high_mul(half, estimate, bits)
        estimate = estimate + (high_mul(estimate, error, bits) << 2)
    return estimate


def one_over_one_plus(x: Raw, bits: int = 31) -> Raw:
    return saturating_shift(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Raw) -> tuple[Raw, Raw]:
    """A Q0 and a power, with `1 / x = Q0 / 2^power` for the positive integer x."""
    power = floor_log2(x)
    return one_over_one_plus((x << (31 - power)) - (1 << 31)), power


def logistic16(x: np.ndarray) -> np.ndarray:
    """From a Q3 to a Q0."""
    positive = one_over_one_plus(exp_of_negative(-np.abs(x), 3, 15), 15)
    return np.where(x == 0, 1 << 14, np.where(x > 0, positive, 32767 - positive))


def tanh16(x: np.ndarray, integer_bits: int) -> np.ndarray:
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, 15), 15) - (1 << 13)
    return np.sign(x) * saturating_shift(ratio, 2, 15)


def inverse_sqrt(x: Raw) -> tuple[Raw, Raw]:
    """The multiplier and the shift of `1 / sqrt(x)`, for an integer. 0 counts as 1."""
    pairs = (floor_log2(x.clip(1, 2**31)) - 27) >> 1  # the pairs of bits by which x is above the range [2^27, 2^29)
    normal = (x << (-2 * pairs).clip(0, 62)) >> (2 * pairs).clip(0, 62)
    half = rounding_shift(normal >> 1, 1)
    estimate = (x & 0) + (1 << 28)
    for _ in range(5):  # Newton's steps, in Q3
        cube = saturating_shift(high_mul(high_mul(estimate, estimate), estimate), 6)
        estimate = saturating_shift(high_mul(estimate, 3 << 27) - high_mul(half, cube), 3)
    shift = -11 - pairs
    multiplier = high_mul(estimate, constant(math.sqrt(0.5))) << shift.clip(0, 62)
    return where(x <= 1, 2**31 - 1, multiplier), where(x <= 1, 0, shift.clip(-62, 0))


def log_of_sum(x: Raw) -> Raw:
    """From a Q12 of at least 1 to a Q5: a rational function about 2^-1/4, after taking out whole half octaves."""
    root, fourth_root = constant(math.sqrt(0.5)), 2**0.25
    whole, halfway = floor_log2(x), floor_log2(high_mul(x, root))
    first = saturating_shift(high_mul(x << (30 - whole), root), 1)
    second = saturating_shift(x, 30 - halfway)
    reduced = where(first < second, first, second)
    quarters = where(whole > halfway, 4 * whole - 75, 4 * halfway - 73)
    mean = (reduced + constant(1 / fourth_root) + 1) >> 1
    gap = (reduced - constant(1 / fourth_root)) * 2
    square = high_mul(gap, gap)
    above = high_mul(gap, reduced) + high_mul(high_mul(gap, square), constant(11 / 240 * fourth_root))
    factor = gap + high_mul(square, constant(fourth_root / 20)) + constant(2 / fourth_root - fourth_root)
    below = high_mul(mean, factor) + high_mul(gap, constant(fourth_root / 4))
    fraction = high_mul(rounding_shift(above, 6), one_over_one_plus(below))
    return saturating_shift(high_mul(quarters << 23, constant(math.log(2))) + fraction, 1)

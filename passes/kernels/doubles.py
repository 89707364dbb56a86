"""float64 functions as arithmetic, for a machine with no C library. The rarer float32 functions round these.

The polynomials are Taylor's, over ranges that are short enough. Each function is within 8 ulp, and keeps NaN, the
infinities and the sign of zero as C's does. None counts on a fused multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

from ...dialects.loop import Scalar
from ...tensors.dtypes import F64, I64, U64
from .approximations import polynomial, signed_power

Pair = tuple[Scalar, Scalar]  # a sum, of which the second part is what rounding the first has lost

_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # has so few bits that a multiple of it is exact
_LN2_LOW = (0xB17217F7D1CF79ABC9E3B39803F2F6AF - (int(_LN2_HIGH * 2**32) << 96)) / 2**128
_THIRDS_LOW = 2.0**-53 / 3  # what 2 / 3 loses in rounding
_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, which then stands in the low bits
_BIAS, _FRACTION_BITS, _SIGN = 1023, 52, 1 << 63
_HALF_ROOT_BITS = 0x3FE6A09E667F3BCD  # √½
_TURN_WORDS = 20  # of 64 bits, which reach past the last bit that matters to the largest angle
_EXP = [1 / math.factorial(n) for n in range(2, 15)]
_ODD_RECIPROCALS = [1 / (2 * n + 1) for n in range(23)]


def _size(x: Scalar) -> Scalar:
    return x.apply("abs")


def _root(x: Scalar) -> Scalar:
    return x.apply("sqrt")


def _is_negative(x: Scalar) -> Scalar:
    """For -0 too."""
    return x.bitcast(I64) < 0


def _with_sign(size: Scalar, x: Scalar) -> Scalar:
    return (size.bitcast(U64) | (x.bitcast(U64) & _SIGN)).bitcast(F64)


def _exact_sum(a: Scalar, b: Scalar) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _exact_product(a: Scalar, b: Scalar) -> Pair:
    """Dekker's, from halves that have few enough bits to be multiplied exactly."""
    a_high, b_high = ((x.bitcast(I64) & -(1 << 27)).bitcast(F64) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _power_of_two(exponent: Scalar) -> Scalar:
    return ((exponent + _BIAS) << _FRACTION_BITS).bitcast(F64)


def _reduced(x: Scalar, low: Scalar | float = 0.0) -> Pair:
    """`m` and the integer `n`, with exp(x + low) = (1 + m) · 2ⁿ."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    whole = shifted - _ROUNDER
    rest = (x - whole * _LN2_HIGH) + (low - whole * _LN2_LOW)
    return (rest * rest).fma(polynomial(rest, _EXP), rest), shifted.bitcast(I64) << 32 >> 32


def exp(x: Scalar, low: Scalar | float = 0.0) -> Scalar:
    small, exponent = _reduced(x.max(-746.0).min(710.0), low)
    half = exponent >> 1  # two factors reach both infinity and the subnormals
    return (small + 1) * _power_of_two(half) * _power_of_two(exponent - half)


def expm1(x: Scalar) -> Scalar:
    small, exponent = _reduced(x.max(-40.0).min(710.0))
    half = _power_of_two(exponent - 1)
    return (_size(x) < 2.0**-60).select(x, (half * small + (half - 0.5)) * 2)


def sigmoid(x: Scalar) -> Scalar:
    return 1 / (exp(-x) + 1)


def _split(x: Scalar) -> Pair:
    """`f` and the whole number `n`, with x = (1 + f) · 2ⁿ and 1 + f between √½ and √2."""
    tiny = x < 2.0**-1022
    bits = tiny.select(x * 2.0**54, x).bitcast(I64)
    exponent = (bits - _HALF_ROOT_BITS) >> _FRACTION_BITS
    return (bits - (exponent << _FRACTION_BITS)).bitcast(F64) - 1, tiny.select(exponent - 54, exponent).cast(F64)


def log(x: Scalar) -> Scalar:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2s = f - s·f."""
    rest, whole = _split(x)
    s = rest / (rest + 2)
    tail = s * (rest - (s * s * 2) * polynomial(s * s, _ODD_RECIPROCALS[1:12]))
    result = whole * _LN2_HIGH + (rest + (whole * _LN2_LOW - tail))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Scalar) -> Scalar:
    whole = x + 1
    lost = ((whole > 0) & (whole < math.inf)).select((x - (whole - 1)) / whole, 0.0)  # by rounding the sum
    return (_size(x) < 2.0**-60).select(x, log(whole) + lost)


def _long_log(x: Scalar) -> Pair:
    """To about 64 bits, since a power multiplies its error by up to 745."""
    rest, whole = _split(x)
    below, below_low = _exact_sum(rest, x.body.constant(2, F64))
    back, back_low = _exact_product(s := rest / below, below)
    s_low = ((rest - back) - back_low - s * below_low) / below
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    third, third_low = _exact_product(cube, x.body.constant(2 / 3, F64))
    third_low += cube * _THIRDS_LOW + (cube_low + square_low * s) * (2 / 3)
    tail = cube * square * 2 * polynomial(square, _ODD_RECIPROCALS[2:14]) + s_low * 2 / (1 - square)
    first, first_low = _exact_sum(whole * _LN2_HIGH, s * 2)
    total, total_low = _exact_sum(first, third)
    return _exact_sum(total, first_low + total_low + third_low + tail + whole * _LN2_LOW)


def pow(x: Scalar, y: Scalar) -> Scalar:
    size, bounded = _size(x), y.max(-(2.0**64)).min(2.0**64)  # past that, the power is 0, 1 or infinite
    high, low = _long_log(size)
    product, lost = _exact_product(high, bounded)
    result = exp(product, (_size(product) < 800).select(lost + low * bounded, 0.0))
    return signed_power(x, y, result)


def _half_exp(size: Scalar) -> Scalar:
    """Which is finite a little further than `exp`."""
    return (root := exp(size * 0.5)) * 0.5 * root


def sinh(x: Scalar) -> Scalar:
    grown = expm1(size := _size(x))
    return _with_sign((size < 700).select((grown + grown / (grown + 1)) * 0.5, _half_exp(size)), x)


def cosh(x: Scalar) -> Scalar:
    grown = exp(size := _size(x))
    return (size < 700).select((grown + 1 / grown) * 0.5, _half_exp(size))


def tanh(x: Scalar) -> Scalar:
    grown = expm1((_size(x) * 2).min(40.0))
    return _with_sign(grown / (grown + 2), x)


def _log_of_twice_or_near_one(x: Scalar, above_one: Scalar) -> Scalar:
    """log(2x) where x is so large that the other formula, for log(1 + above_one), would overflow."""
    is_large = x > 2.0**30
    return log1p(is_large.select(x - 1, above_one)) + is_large.select(x.body.constant(math.log(2), F64), 0.0)


def asinh(x: Scalar) -> Scalar:
    size = _size(x)
    return _with_sign(_log_of_twice_or_near_one(size, size + x * x / (_root(x * x + 1) + 1)), x)


def acosh(x: Scalar) -> Scalar:
    return (x < 1).select(math.nan, _log_of_twice_or_near_one(x, (x - 1) + _root((x - 1) * (x + 1))))


def atanh(x: Scalar) -> Scalar:
    size = _size(x)
    return _with_sign(log1p(size * 2 / (1 - size)) * 0.5, x)


def erf(x: Scalar) -> Scalar:
    """Up to 2 by a series of positive terms, and from there by the continued fraction of 1 - erf."""
    size = _size(x).min(6.0)
    square, square_low = _exact_product(size, size)
    bell = exp(-square, -square_low) * (1 / math.sqrt(math.pi))
    series = polynomial(square, [2 ** (n + 1) / math.prod(range(1, 2 * n + 2, 2)) for n in range(33)])
    above, below = size, x.body.constant(1, F64)
    for n in range(48, 0, -1):
        above, below = size.fma(above, below * (n / 2)), above
    return _with_sign((size < 2).select(bell * series * size, 1 - bell * below / above), x)


def _angle(up: Scalar, along: Scalar) -> Scalar:
    """From 0 to π/2, for sizes."""
    is_steep = up > along
    slope = is_steep.select(along, up) / is_steep.select(up, along)
    slope = up.equals(along).select((up > 0).cast(F64), slope)  # for two zeros, or two infinities
    is_far = slope > math.sqrt(2) - 1
    t = is_far.select((slope - 1) / (slope + 1), slope)
    near = t * polynomial(-(t * t), _ODD_RECIPROCALS)
    angle = is_far.select(near + math.pi / 4, near)
    return is_steep.select(math.pi / 2 - angle, angle)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    angle = _angle(_size(y), _size(x))
    return _with_sign(_is_negative(x).select(math.pi - angle, angle), y)


def atan(x: Scalar) -> Scalar:
    return _with_sign(_angle(_size(x), x.body.constant(1, F64)), x)


def asin(x: Scalar) -> Scalar:
    return _with_sign(_angle(_size(x), _root((1 - x) * (1 + x))), x)


def acos(x: Scalar) -> Scalar:
    return atan2(_root((1 - x) * (1 + x)), x)


@cache
def _turn_words() -> list[int]:
    """The bits of 1 / 2π, after a word of zeros. π is from Machin's formula."""
    bits = 64 * (_TURN_WORDS - 1)
    one = 1 << bits + 64
    arc = lambda n: sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4))
    turns = (one << bits) // (32 * arc(5) - 8 * arc(239))
    return [turns >> 64 * at & (1 << 64) - 1 for at in reversed(range(_TURN_WORDS))]


def _quadrant(size: Scalar) -> Pair:
    """Payne and Hanek's reduction: `q` modulo 4, and `r` within ±π/4, with size = q · π/2 + r.

    Of 1 / 2π, only 192 bits matter: those before them give whole turns, and those after them too little.
    """
    bits, words = size.bitcast(U64), _turn_words()
    mantissa = (bits & (1 << _FRACTION_BITS) - 1) | 1 << _FRACTION_BITS
    skipped = (bits >> _FRACTION_BITS) - (_BIAS + _FRACTION_BITS - 64)
    first, shift, four = skipped >> 6, skipped & 63, [size.body.constant(word, U64) for word in words[:4]]
    for at in range(1, _TURN_WORDS - 3):
        four = [first.equals(at).select(word, other) for word, other in zip(words[at:], four)]
    a, b, c = ((high << shift) | (low >> 64 - shift) for high, low in pairwise(four))
    upper = lambda word: size.body.compute("mul_high", mantissa, word)
    low = mantissa * b + upper(c)
    high = mantissa * a + upper(b) + (low < upper(c)).cast(U64)
    quadrant, high, low = (high + (1 << 61)) >> 62, (high << 2) | (low >> 62), low << 2
    is_before = high >= _SIGN
    high, low = (is_before.select(~word, word).cast(F64) for word in (high, low))
    rest = (high + low * 2.0**-64) * (math.pi / 2**65)
    is_small = size < math.pi / 4
    rest = (size < math.inf).select(is_before.select(-rest, rest), math.nan)
    return is_small.select(0, quadrant), is_small.select(size, rest)


def _sine_and_cosine(x: Scalar) -> Pair:
    quadrant, rest = _quadrant(_size(x))
    square, is_odd = -(rest * rest), (quadrant & 1).equals(1)
    sine = (rest * square).fma(polynomial(square, [1 / math.factorial(n) for n in range(3, 19, 2)]), rest)
    cosine = polynomial(square, [1 / math.factorial(n) for n in range(0, 20, 2)])
    sine, cosine = is_odd.select(cosine, sine), is_odd.select(-sine, cosine)
    turned = lambda value, flips: flips.select(-value, value)
    return turned(sine, (quadrant > 1) ^ _is_negative(x)), turned(cosine, quadrant > 1)


def sin(x: Scalar) -> Scalar:
    return _sine_and_cosine(x)[0]


def cos(x: Scalar) -> Scalar:
    return _sine_and_cosine(x)[1]


def tan(x: Scalar) -> Scalar:
    sine, cosine = _sine_and_cosine(x)
    return sine / cosine


FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    f.__name__: f
    for family in (
        (exp, expm1, sigmoid, log, log1p, pow, erf),
        (sinh, cosh, tanh, asinh, acosh, atanh),
        (sin, cos, tan, asin, acos, atan, atan2),
    )
    for f in family
}

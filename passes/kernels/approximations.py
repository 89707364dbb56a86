"""float32 functions as polynomials that vectorise, and conversions of 16-bit floats as bit arithmetic.

The coefficients come from `benchmarks/fit_polynomials.py`. Sampled over their whole domains, with and without FMA, the
errors stay below 2.5 ulp for `exp`, `expm1`, `sigmoid` and `log1p`, 1.5 for `log`, 2 for `tanh`, 3 for `sin`, `cos` and
`atan`, 5.5 for `erf` and 1 for `pow`; `1 + tanh` and `1 + erf` are within 2.5 ulp of 1, and `rem` is exact.
Each keeps NaN and the infinities. The conversions round to the nearest, halves to even.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dialects import simd
from ...dialects.loop import Scalar
from ...tensors.dtypes import BF16, F16, F32, F64, I32, I64, U16, U32

_LN2_HIGH = 0.693359375  # has so few bits that a multiple of it is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_TURNS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107  # 2¹⁹⁶ / 2π
_AT_THE_PEAK = (math.pi / 2 - 2**-12) ** 2  # above it, a squared angle's sine rounds to 1, so that cos(0) is exact
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which then stands in the low bits
_WIDE_ROUNDER = 1.5 * 2**52  # the same for float64
_BIAS = 127  # of a float32's exponent
_SUBNORMAL_BITS = 24  # with one to round by
_VANISHING = -103.98  # below it, the exponential rounds to zero

_EXP = (0.4999923, 0.16667116, 0.04189027, 0.0083125075)
_EXPM1 = (0.5, 0.16666543, 0.04166628, 0.008366602, 0.0013946481)
_SINE = (-0.16666661, 0.008333088, -0.00019811113, 2.6089326e-06)
_LOG = (0.3333386, -0.25001746, 0.19965366, -0.1656569, 0.1487743, -0.14349811, 0.089157306)
_TANH = (-0.33333284, 0.13331491, -0.053743497, 0.020650588, -0.005717045)
_ERF_NEAR = (1.1283792, -0.37612608, 0.112812914, -0.026222669)
_ERF_FAR = (
    -1.1283842,
    -0.6365592,
    -0.103059605,
    0.019838387,
    -0.00078978564,
    -0.0008935475,
    0.00026944836,
    -2.696739e-05,
)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Lowest power first."""
    total = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = total.fma(x, coefficient)
    return total


def _reduced(x: Scalar, bias: int) -> tuple[Scalar, Scalar]:
    """A small `r` and the integer `n + bias`, with x = r + n · log 2. Only the integer's low bits count."""
    shifted = x.fma(1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    return whole.fma(-_LN2_LOW, whole.fma(-_LN2_HIGH, x)), shifted.bitcast(I32)


def _exp_of_small(x: Scalar, factor: float = 1.0) -> Scalar:
    return polynomial(x, [term * factor for term in (1.0, 1.0, *_EXP)])


def _power_of_two(biased: Scalar) -> Scalar:
    return (biased << 23).bitcast(F32)


def exp(x: Scalar) -> Scalar:
    # Two factors reach both infinity and the subnormals. Results that round to zero skip the slow way there.
    vanishes = x < _VANISHING
    rest, exponent = _reduced(vanishes.select(0.0, x.min(89.0)), 2 * _BIAS)
    half = exponent >> 1
    return vanishes.select(0.0, _exp_of_small(rest) * _power_of_two(half) * _power_of_two(exponent - half))


def _exp_up_to_one(x: Scalar) -> Scalar:
    """At the lower bound, the power of two has no exponent bits and is zero, so nothing goes the slow way there."""
    return _bounded_exp(x.max(-(_BIAS + _SUBNORMAL_BITS) * math.log(2)), lowered=_SUBNORMAL_BITS)


def _bounded_exp(x: Scalar, lowered: int = 0) -> Scalar:
    """For x from -87 up to 88.7, where it becomes infinite. That range can be lowered by some times log 2."""
    rest, exponent = _reduced(x, _BIAS + lowered)
    return _exp_of_small(rest, 2.0**-lowered) * _power_of_two(exponent)


def sigmoid(x: Scalar) -> Scalar:
    """Results below 2⁻¹²⁷ are zero."""
    return _over_one_plus_exp(x.min(30.0).max(-88.7), -1.0)


def _over_one_plus_exp(x: Scalar, scale: float) -> Scalar:
    """1 / (1 + exp(scale · x)), where the scale is a power of two or its negative, and costs nothing.

    exp(r) is (c + r) / (c - r) with c = r · coth(r / 2), whose series is short, and there is a division anyway.
    """
    shifted = x.fma(scale / math.log(2), _ROUNDER + _BIAS)
    whole = shifted - (_ROUNDER + _BIAS)
    rest = whole.fma(-_LN2_LOW / scale, whole.fma(-_LN2_HIGH / scale, x))
    even = polynomial(rest * rest, [term * scale ** (2 * power - 1) for power, term in enumerate((2, 1 / 6, -1 / 360))])
    below = even - rest
    return below / (even + rest).fma(_power_of_two(shifted.bitcast(I32)), below)


def tanh(x: Scalar) -> Scalar:
    size, square = x.apply("abs"), x * x
    near = (size * square).fma(polynomial(square, _TANH), size)
    return _with_sign((size < 0.625).select(near, _far_tanh(size)), x)


def _far_tanh(size: Scalar) -> Scalar:
    return _over_one_plus_exp(size.min(15.0), 2.0).fma(-2.0, 1.0)


def erf(x: Scalar) -> Scalar:
    size = x.apply("abs")
    return _with_sign((size < 0.25).select(size * polynomial(x * x, _ERF_NEAR), _far_erf(size)), x)


def _far_erf(size: Scalar) -> Scalar:
    """One less a power of two, whose exponent is never rounded before its whole part is taken out."""
    size = size.min(4.0)
    slope = polynomial(size, [term / math.log(2) for term in _ERF_FAR])
    shifted = size.fma(slope, _ROUNDER + _BIAS)
    rest = size.fma(slope, (_ROUNDER + _BIAS) - shifted)
    small = polynomial(rest, [-term * math.log(2) ** power for power, term in enumerate((1.0, 1.0, *_EXP))])
    return small.fma(_power_of_two(shifted.bitcast(I32)), 1.0)


def log(x: Scalar) -> Scalar:
    tiny = x < 2.0**-126
    bits = tiny.select(x * 2.0**23, x).bitcast(I32)
    exponent = (bits - 0x3F3504F3) >> 23  # which leaves a mantissa between √½ and √2
    rest = (bits - (exponent << 23)).bitcast(F32) - 1
    whole = tiny.select(exponent - 23, exponent).cast(F32)
    tail = (rest * rest).fma(polynomial(rest, (-0.5, *_LOG)), whole * _LN2_LOW)
    result = whole.fma(_LN2_HIGH, rest + tail)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def expm1(x: Scalar) -> Scalar:
    rest, exponent = _reduced(x.max(-30.0).min(89.0), _BIAS - 1)
    small, half = (rest * rest).fma(polynomial(rest, _EXPM1), rest), _power_of_two(exponent)
    return (x.apply("abs") < 2.0**-30).select(x, half.fma(small, half - 0.5) * 2)


def log1p(x: Scalar) -> Scalar:
    whole = x + 1
    lost = ((whole > 0) & (whole < math.inf)).select((x - (whole - 1)) / whole, 0.0)  # by rounding the sum
    return (x.apply("abs") < 2.0**-30).select(x, log(whole) + lost)


def _sine(x: Scalar, quarter_turns: int) -> Scalar:
    """A float32 times 28 bits of 1 / 2π is exact in float64, so whole turns drop out of any angle with no error."""
    wide, turns = x.cast(F64), x.body.constant(0, F64)
    for shift in range(168, -1, -28):
        part = wide * math.ldexp((_TURNS >> shift) % (1 << 28), shift - 196)
        turns = turns + (part - part.apply("round"))
    halves = turns * 2 + quarter_turns / 2
    whole = halves.apply("round")
    angle = ((halves - whole) * math.pi).cast(F32)
    square, is_odd = angle * angle, (whole.cast(F32) + _ROUNDER).bitcast(U32) << 31
    sine = (angle * square).fma(polynomial(square, _SINE), angle)
    sine = (square > _AT_THE_PEAK).select(_with_sign(x.body.constant(1, F32), angle), sine)
    return (sine.bitcast(U32) ^ is_odd).bitcast(F32)


def sin(x: Scalar) -> Scalar:
    return x.equals(0).select(x, _sine(x, 0))


def cos(x: Scalar) -> Scalar:
    return _sine(x, 1)


def atan(x: Scalar) -> Scalar:
    """By Taylor's series about 0, π/4 or π/2, whichever is nearest."""
    size = x.apply("abs")
    is_near, is_far = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    above, below = is_far.select(-1.0, size - 1), is_far.select(size, size + 1)
    t = is_near.select(size, above / below)
    rest = (t * t * t).fma(polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(1, 9)]), t)
    return _with_sign(is_near.select(rest, is_far.select(rest + math.pi / 2, rest + math.pi / 4)), x)


def pow(x: Scalar, y: Scalar) -> Scalar:
    """In float64, since the exponent multiplies the logarithm's error."""
    bits = x.apply("abs").cast(F64).bitcast(I64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # which leaves a mantissa between √½ and √2
    rest = (bits - (exponent << 52)).bitcast(F64)
    s = (rest - 1) / (rest + 1)
    log2 = s.fma(polynomial(s * s, [2 / math.log(2) / (2 * n + 1) for n in range(7)]), exponent.cast(I32).cast(F64))
    power = (log2 * y.max(-(2.0**64)).min(2.0**64).cast(F64)).max(-200.0).min(200.0)
    shifted = power + (_WIDE_ROUNDER + 1023)
    fraction = power - (shifted - (_WIDE_ROUNDER + 1023))
    small = polynomial(fraction, [math.log(2) ** n / math.factorial(n) for n in range(8)])
    return signed_power(x, y, (small * (shifted.bitcast(I64) << 52).bitcast(F64)).cast(F32))


def signed_power(x: Scalar, y: Scalar, of_size: Scalar) -> Scalar:
    """C's `pow`, from the power of |x| where that is finite and not zero."""
    size, is_whole = x.apply("abs"), y.apply("floor").equals(y)
    is_ordinary = (size > 0) & (size < math.inf)
    result = is_ordinary.select(of_size, (y < 0).select(1 / size, size))
    is_odd = is_whole & ~(y * 0.5).apply("floor").equals(y * 0.5)
    result = (is_odd & (x.bitcast(I32 if x.dtype == F32 else I64) < 0)).select(-result, result)
    result = (y.is_nan() | (is_ordinary & (x < 0) & ~is_whole)).select(math.nan, result)
    return (x.equals(1) | y.equals(0)).select(1.0, result)


def rem(x: Scalar, y: Scalar) -> Scalar:
    """Long division in float64, where 28 bits of the quotient times the divisor are exact."""
    size, divisor = x.apply("abs"), y.apply("abs")
    rest, wide = size.cast(F64), divisor.cast(F64)
    inverse = 1 / wide
    for shift in range(252, -1, -28):
        rounder = _WIDE_ROUNDER * 2.0**shift
        rest = (rounder - rest.fma(inverse, rounder)).fma(wide, rest)
    return (size < divisor).select(x, _with_sign((rest < 0).select(rest + wide, rest).cast(F32), x))


def _with_sign(size: Scalar, x: Scalar) -> Scalar:
    return (size.bitcast(U32) | (x.bitcast(U32) & 0x80000000)).bitcast(F32)


FUNCTIONS: dict[str, Callable[[Scalar], Scalar]] = {
    f.__name__: f for f in (exp, expm1, sigmoid, tanh, erf, log, log1p, sin, cos, atan)
}
OF_TWO: dict[str, Callable[[Scalar, Scalar], Scalar]] = {"pow": pow, "rem": rem}
_FAR = {"tanh": _far_tanh, "erf": _far_erf}  # near zero, they have only the absolute precision that 1 has


def approximation_of(op: simd.ComputeOp) -> Callable[..., Scalar] | None:
    """The op's float32 function, in a shorter form where its neighbours allow, as in softmax and GELU."""
    if op.FUNCTION == "exp" and _is_with_constant(op.operands[0].owner, "min", 0):
        return _exp_up_to_one
    if (far := _FAR.get(op.FUNCTION)) and _is_with_constant(op.result.get_user_of_unique_use(), "add", 1):
        return lambda x: _with_sign(far(x.apply("abs")), x)
    return FUNCTIONS.get(op.FUNCTION) or OF_TWO.get(op.FUNCTION)


def _is_with_constant(op: object, function: str, value: float) -> bool:
    owners = [operand.owner for operand in op.operands] if isinstance(op, simd.COMPUTE[function]) else []
    return any(isinstance(owner, simd.ConstantOp) and owner.value == value for owner in owners)


def from_bfloat16(x: Scalar) -> Scalar:
    return (x.bitcast(U16).cast(U32) << 16).bitcast(F32)


def to_bfloat16(x: Scalar) -> Scalar:
    bits = x.bitcast(U32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return x.is_nan().select((bits >> 16) | 0x40, rounded).cast(U16).bitcast(BF16)


def from_float16(x: Scalar) -> Scalar:
    bits = x.bitcast(U16).cast(U32)
    size = bits & 0x7FFF
    normal = ((size << 13) + (size >= 0x7C00).select(x.body.constant(224 << 23, U32), 112 << 23)).bitcast(F32)
    return _with_sign((size < 0x400).select(size.bitcast(I32).cast(F32) * 2.0**-24, normal), (bits << 16).bitcast(F32))


def to_float16(x: Scalar) -> Scalar:
    size = x.apply("abs")
    bits = size.bitcast(U32)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    subnormal = (size + 0.5).bitcast(U32) - (126 << 23)  # the last bit of 0.5 is worth 2⁻²⁴
    finite = (size < 2.0**-14).select(subnormal, normal.min(0x7C00))
    return (x.is_nan().select(0x7E00, finite) | ((x.bitcast(U32) >> 16) & 0x8000)).cast(U16).bitcast(F16)

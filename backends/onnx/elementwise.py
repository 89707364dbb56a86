"""Element-wise ops. Where ONNX leaves a result open, as for a cast that overflows, a formula pins it down."""

import math
from typing import Any

import numpy as np

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, F32, F64, I32, I64, STORAGE_ONLY, U64
from .writers import carrier, computed_in, no_form, ordered_type, wrapping_type, writes

_NAMESAKES = """Neg Abs Sign Floor Ceil Round Sqrt Exp Log Erf Sigmoid Sin Sinh Asin Asinh Cos Cosh Acos Acosh Tan Tanh
Atan Atanh Add Sub Mul Div Mod Pow Min Max Equal Less"""
_OPERATORS = {f"nn.{name.lower()}": name for name in _NAMESAKES.split()} | {"nn.less_equal": "LessOrEqual"}
_WRAPPING = (nn.AddOp, nn.SubOp, nn.MulOp, nn.NegOp, nn.EqualOp)
_SATURATING = {name: dtypes.BY_NAME[name] for name in ("f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ")}


@writes(nn.ElementwiseOp)
def namesake(op: nn.ElementwiseOp, opset: int, *operands: Value) -> Value | None:
    if op.name not in _OPERATORS:
        return None
    if wide := (wrapping_type if isinstance(op, _WRAPPING) else ordered_type)(operands[0].dtype):
        return computed_in(op, wide, operands)
    return node(_OPERATORS[op.name], op.result.type, *operands)


@writes(nn.NotOp, nn.AndOp, nn.OrOp, nn.XorOp)
def logical(op: nn.ElementwiseOp, opset: int, *operands: Value) -> Value:
    name = op.name.removeprefix("nn.").title()
    if operands[0].dtype in STORAGE_ONLY:
        return computed_in(op, I32, operands)
    return node(name if operands[0].dtype == BOOL else f"Bitwise{name}", op.result.type, *operands)


@writes(nn.SelectOp)
def select(op: nn.SelectOp, opset: int, condition: Value, a: Value, b: Value) -> Value:
    if wide := wrapping_type(a.dtype):
        return condition.apply(nn.SelectOp, a.cast(wide), b.cast(wide)).cast(a.dtype)
    return node("Where", op.result.type, condition, a, b)


def _sign_of(x: Value) -> Value:
    """1 or -1, by the sign bit, which a zero has too."""
    return x.graph.select((x < 0) | (1 / x < 0), x.graph.constant(-1, x.dtype), 1)


@writes(nn.Expm1Op, nn.Log1pOp, nn.Atan2Op)
def missing_function(op: nn.ElementwiseOp, opset: int, x: Value, *others: Value) -> Value:
    if wide := ordered_type(x.dtype):
        return computed_in(op, wide, [x, *others])
    choose = x.graph.select
    if isinstance(op, nn.Expm1Op):
        return _expm1(x)
    if isinstance(op, nn.Log1pOp):  # the quotient makes up for the rounding of the sum
        total = x + 1
        return choose(total.equal(1) | total.equal(math.inf), x, total.apply(nn.LogOp) * (x / (total - 1)))
    rise, run = abs(x), abs(others[0])
    angle = choose(rise.equal(run), rise.apply(nn.SignOp), rise / run).apply(nn.AtanOp)
    return choose(_sign_of(others[0]) < 0, math.pi - angle, angle) * _sign_of(x)


def _expm1(x: Value) -> Value:
    """Near zero, the logarithm makes up for the rounding of the power."""
    power = x.apply(nn.ExpOp)
    near = x.graph.select(power.equal(1), x, (power - 1) * (x / power.apply(nn.LogOp)))
    return x.graph.select(abs(x) < 1, near, power - 1)


@writes(nn.DivOp, nn.RemOp, nn.ModOp)
def division(op: nn.BinaryOp, opset: int, a: Value, b: Value) -> Value:
    if wide := ordered_type(a.dtype):
        return computed_in(op, wide, [a, b])
    kind, choose = op.result.type, a.graph.select
    if dtypes.is_float(a.dtype):
        if isinstance(op, nn.DivOp):
            return node("Div", kind, a, b)
        rest = node("Mod", kind, a, b, fmod=1)
        return rest if isinstance(op, nn.RemOp) else choose(~rest.equal(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    if isinstance(op, nn.RemOp):  # with `fmod`, runtimes go through float64
        return a - a / b * b
    if a.dtype == U64 or (b.array is not None and not (b.array == -1).any()):
        return node(_OPERATORS[op.name], kind, a, b)
    flips = b.equal(-1)  # which would trap on the lowest integer
    result = node(_OPERATORS[op.name], kind, a, choose(flips, 1, b))
    return choose(flips, -result, result)


@writes(nn.PowOp)
def integer_power(op: nn.PowOp, opset: int, base: Value, exponent: Value) -> Value | None:
    """By squaring, since runtimes go through float64."""
    if dtypes.is_float(base.dtype):
        return None
    if wide := ordered_type(base.dtype):
        return computed_in(op, wide, [base, exponent])
    choose, known, bits = base.graph.select, exponent.array, 8 * base.dtype.itemsize
    result, square, left = base.graph.constant(1, base.dtype), base, exponent
    for _ in range(int(known.max(initial=0)).bit_length() if known is not None and (known >= 0).all() else bits):
        result, square, left = choose((left % 2).equal(0), result, result * square), square * square, left / 2
    if base.dtype != U64 and (known is None or (known < 0).any()):
        result = choose((exponent < 0) & ~abs(base).equal(1), 0, result)
    return result.broadcast(op.result.type.shape)


@writes(nn.ShlOp, nn.ShrOp)
def shift(op: nn.BinaryOp, opset: int, x: Value, count: Value) -> Value:
    """A product or a quotient, since `BitShift` takes no signed type and leaves large counts open."""
    if wide := ordered_type(x.dtype):
        return computed_in(op, wide, [x, count])
    graph, bits = x.graph, 8 * x.dtype.itemsize
    powers = graph.constant(np.array([1 << n for n in range(bits)] + [0], U64).astype(x.dtype))
    count = graph.select((count.cast(I64) < 0) | (count > bits), bits, count).cast(I64)
    if isinstance(op, nn.ShlOp):
        return x * powers.gather(count)
    most = bits - 1 - dtypes.is_signed(x.dtype)
    divisor, is_past = powers.gather(count.minimum(most)), count > most
    shifted = (x - x % divisor) / divisor
    if is_past.array is not None and not is_past.array.any():
        return shifted
    return graph.select(is_past, -(x < 0).cast(x.dtype), shifted)


@writes(nn.MulHighOp)
def upper_product(op: nn.MulHighOp, opset: int, a: Value, b: Value) -> Value:
    if a.dtype.itemsize < 8:
        wide = I64 if dtypes.is_signed(a.dtype) else U64
        return ((a.cast(wide) * b.cast(wide)) >> 8 * a.dtype.itemsize).cast(a.dtype)
    (a0, a1), (b0, b1) = ((x.cast(U64) % 2**32, x.cast(U64) >> 32) for x in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    upper = (a1 * b1 + (middle >> 32) + ((a0 * b1 + middle % 2**32) >> 32)).cast(a.dtype)
    return upper if a.dtype == U64 else upper - a.graph.select(a < 0, b, 0) - a.graph.select(b < 0, a, 0)


def _plain_cast(x: Value, to: Any, **settings: Any) -> Value:
    return node("Cast", x.type.with_dtype(to), x, to=to, **settings)


@writes(nn.CastOp)
def cast(op: nn.CastOp, opset: int, x: Value) -> Value:
    to, choose = op.to, x.graph.select
    if x.dtype == to:
        return x
    if x.dtype in STORAGE_ONLY or x.dtype in dtypes.HALVES:
        return _plain_cast(x, F32 if dtypes.is_float(x.dtype) else I32).cast(to)
    if to in STORAGE_ONLY and dtypes.is_float(to):
        if to not in _SATURATING.values():
            cause = f"Cast rounds to {dtypes.NAMES[to]} in another way than nn.cast"
            raise no_form(op, cause, "keep the tensor in a float of 8 bits or more")
        return _plain_cast(x, to, saturate=0)
    if not dtypes.is_float(x.dtype) or not dtypes.is_integer(to):
        return _plain_cast(x, to)
    low, high = dtypes.extremes(to)
    if to.itemsize < 4:
        return _plain_cast(choose(x.equal(x), x, 0).clip(low, high), I32).cast(to)
    inside = _plain_cast(choose((x > float(low)) & (x < float(high)), x, 0), to)
    return choose(x >= float(high), high, choose(x <= float(low), low, inside))


def _layout(dtype: Any) -> tuple[int, int, np.ndarray]:
    """A float's bits of fraction, its largest field of exponent, and the power of two that each field stands for."""
    fraction, exponent = {F32: (23, 8), F64: (52, 11), dtypes.F16: (10, 5), dtypes.BF16: (7, 8)}[dtype]
    top = 2**exponent - 1
    return fraction, top, np.ldexp(1.0, np.arange(top + 1).clip(1, top - 1) - top // 2).astype(carrier(dtype))


def _bits_of(x: Value) -> Value:
    """As an int64 whose low bits are the float's. Every NaN gives the quiet one."""
    graph, (fraction, top, table), width = x.graph, _layout(x.dtype), 8 * x.dtype.itemsize
    x = x.cast(carrier(x.dtype))
    size, powers = graph.select(abs(x) < math.inf, abs(x), 0), graph.constant(table)
    guess = (size.maximum(table[0]).apply(nn.LogOp) / math.log(2) + top // 2).apply(nn.RoundOp)
    field = _plain_cast(guess.clip(1, top - 1), I64)
    field = (field - (size < powers.gather(field)).cast(I64)).maximum(1)
    bits = (field - 1) * 2**fraction + _plain_cast(size / powers.gather(field) * 2.0**fraction, I64)
    beyond = graph.select(x.equal(x), graph.constant(top << fraction, I64), (2 * top + 1) << fraction - 1)
    return graph.select(abs(x) < math.inf, bits, beyond) + (_sign_of(x) < 0).cast(I64) * -(2 ** (width - 1))


def _float_of(bits: Value, to: Any) -> Value:
    graph, (fraction, top, table) = bits.graph, _layout(to)
    bits = bits.cast(f"int{8 * to.itemsize}").cast(I64)
    digits, field = bits % 2**fraction, (bits >> fraction) % (top + 1)
    size = (digits + field.minimum(1) * 2**fraction).cast(table.dtype) * 2.0**-fraction
    beyond = graph.select(digits.equal(0), graph.constant(math.inf, table.dtype), math.nan)
    size = graph.select(field.equal(top), beyond, size * graph.constant(table).gather(field))
    return (size * graph.select(bits < 0, graph.constant(-1, table.dtype), 1)).cast(to)


@writes(nn.BitcastOp)
def bitcast(op: nn.BitcastOp, opset: int, x: Value) -> Value:
    if x.dtype == op.to:
        return x
    if narrow := [dtype for dtype in (x.dtype, op.to) if dtype in STORAGE_ONLY]:
        cause = f"there is no operator for nn.bitcast with {dtypes.NAMES[narrow[0]]}"
        raise no_form(op, cause, "use a wider type, or export before 'legalize' if that made the op")
    if not dtypes.is_float(x.dtype) and not dtypes.is_float(op.to):
        return x.cast(op.to)
    if opset >= 26:
        return node("BitCast", op.result.type, x, to=op.to)
    bits = _bits_of(x) if dtypes.is_float(x.dtype) else x
    return _float_of(bits, op.to) if dtypes.is_float(op.to) else bits.cast(op.to)

"""Spells out quantisation with element-wise ops."""

from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.quantization import centered, split_scale
from ...dialects.program import target_of
from ...tensors import dtypes
from ...tensors.dtypes import F32, F64, I32, I64
from ..rewriting import PatternPass, replace
from ..value_ranges import range_of
from .common import check_at_run_time, widen
from .scaled_integers import scaled_half_away

Limits = tuple[Any, Any]

_NEAR = 2.0**21  # beyond the range of 16-bit types, yet small enough for float32 to hold quarters


def _operands(op: nn.QuantizationOp, rewriter: PatternRewriter) -> list[nn.Value]:
    graph = nn.Graph.before(op, rewriter)
    check_at_run_time(graph, *op.open_requirements())  # the expansion would silently broadcast a dynamic size of 1
    return [graph.wrap(operand) for operand in op.operands]


def _finish(op: nn.QuantizationOp, rewriter: PatternRewriter, value: nn.Value) -> None:
    """Replaces the op, broadcasting the result in case a dropped or scalar parameter had given it its shape."""
    replace(op, rewriter, value.cast(op.result.type.dtype).broadcast(op.result.type.shape))


def _compact(array: np.ndarray) -> np.ndarray:
    """Reduces a per-channel constant to a scalar if all channels are equal."""
    return array.ravel()[0] if array.size and (array == array.ravel()[0]).all() else array


def _offset(zero_point: nn.Value) -> Any:
    return zero_point.cast(I32) if zero_point.array is None else _compact(zero_point.array.astype(I64))


def _stored(steps: nn.Value, zero_point: nn.Value, limits: Limits) -> nn.Value:
    """Adds the zero point and saturates to the stored type. Clamping first keeps the sum from wrapping around."""
    offset = _offset(zero_point)
    if isinstance(offset, np.generic) and offset == 0:
        return steps if steps.dtype == I32 and limits == dtypes.extremes(I32) else steps.clip(*limits)
    if zero_point.dtype == I32 or steps.dtype == I64:
        return (steps.cast(I64) + zero_point.cast(I64)).clip(*limits)
    return steps.clip(limits[0] - offset, limits[1] - offset) + offset


def _rounded(x: nn.Value, rounding: str, zero_point: nn.Value, limits: Limits, is_near: bool = False) -> nn.Value:
    """Rounds to an integer. `is_near` promises that no element is NaN or beyond ±`_NEAR`."""
    if zero_point.dtype != I32:
        x = x if is_near else x.graph.select(x.equal(x), x, 0).clip(-_NEAR, _NEAR)
        return (_nearest_integer(x, rounding) + _offset(zero_point)).clip(*limits)
    if rounding == "half_even":
        x = x.apply(nn.RoundOp)
    else:  # the cast truncates; adding exactly 0.5 would round the float just below 0.5 up to 1
        half = x.graph.constant(np.nextafter(x.dtype.type(0.5), 0, dtype=x.dtype))
        x = x + x.graph.select(x < 0, -half, half)
    return _stored(x.clip(-(2.0**33), 2.0**33).cast(I64), zero_point, limits)


def _nearest_integer(x: nn.Value, rounding: str) -> nn.Value:
    """Rounds by adding a magic number whose ULP is 1 and reading the sum's low bits, which is faster than a cast."""
    bits, large = I32 if x.dtype == F32 else I64, x.dtype.type(1.5 * 2 ** np.finfo(x.dtype).nmant)
    if rounding == "half_away":  # setting the last bit moves a tie away from zero, and changes no other result
        x = (x.bitcast(bits) | 1).bitcast(x.dtype)
    return ((x + large).bitcast(bits) + -large.view(bits)).cast(I32)


def _bounds(x: nn.Value) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of a sum. With a constant bias, each channel has its own."""
    sums, bias = x.ssa, np.zeros((), I64)
    if isinstance(op := sums.owner, nn.AddOp) and (array := nn.constant_array(op.rhs)) is not None:
        sums, bias = op.lhs, array.astype(I64)
    low, high = (bias + bound for bound in range_of(sums) or ())
    return low, high


def _split(scale: nn.Value) -> tuple[nn.Value, nn.Value]:
    """`split_scale`, for a scale that may only be known at run time."""
    graph = scale.graph
    if scale.array is not None:
        multiplier, shift = split_scale(scale.array)
        return graph.constant(_compact(multiplier)), graph.constant(_compact(shift))
    bits = abs(scale.cast(F64)).bitcast(I64)
    multiplier = ((bits & (2**52 - 1)) + (2**52 + 2**21)) >> 22
    multiplier = graph.select(scale < 0, -multiplier, multiplier)
    carry = (multiplier >> 31).maximum(0)
    shift = (bits >> 52) - 1022 + carry
    return graph.select(shift < -31, 0, multiplier >> carry), graph.select(shift < -31, 0, shift)


def _fixed15(x: nn.Value, scale: nn.Value, zero_point: nn.Value, limits: Limits) -> nn.Value:
    multiplier, shift = _split(scale)
    short, places = ((multiplier + (1 << 15)) >> 16).minimum(0x7FFF), 15 - shift
    return _stored((x * short + (1 << (places - 1))) >> places, zero_point, limits)


def _fixed31(x: nn.Value, scale: nn.Value, zero_point: nn.Value, limits: Limits) -> nn.Value:
    """ "fixed31" requantisation for any scale. Shifting in two steps keeps the rounding term from overflowing."""
    multiplier, shift = _split(scale)
    left, right = shift.maximum(0).cast(I32), (-shift).maximum(0).cast(I32)
    x = x if left.array is not None and not left.array.any() else x << left
    high = ((x.cast(I64) * multiplier + (1 << 30)) >> 31).cast(I32)
    if right.array is None or right.array.any():
        last = right.minimum(1)
        last = last if last.array is None else last.graph.constant(_compact(last.array))
        high = (((high + ((high >> 31) & -last)) >> (right - last)) + last) >> last
    return _stored(high, zero_point, limits)


def _known_fixed31(x: nn.Value, scale: nn.Value, zero_point: nn.Value, limits: Limits) -> nn.Value | None:
    """ "fixed31" for a constant scale: one multiply-add holds both roundings and the zero point. None if it may
    overflow.
    """
    if scale.array is None or zero_point.array is None or (scale.array < 0).any() or zero_point.dtype == I32:
        return None
    (multiplier, shift), offset = split_scale(scale.array), zero_point.array.astype(I64)
    # Negative ties round down, which matters only if negative results survive the clamp.
    halves_show = bool((offset > limits[0]).any())
    for formula in (_by_upper_product, _by_wide_product):
        if (stored := formula(x, multiplier, shift, offset, halves_show)) is not None:
            return stored.clip(*limits)
    return None


def _by_upper_product(
    x: nn.Value, multiplier: np.ndarray, shift: np.ndarray, offset: np.ndarray, halves_show: bool
) -> nn.Value | None:
    """A 32-bit high multiply that keeps one extra bit, so the first rounding can be done afterwards."""
    left, right = np.clip(shift, 0, 30), np.maximum(-shift, 0)
    low, high = (bound << left for bound in _bounds(x))
    # 4 * sum wraps around if the bias is huge. If the number of wraps is constant, the addend corrects for it.
    laps = (low + (1 << 29)) >> 30
    if ((shift >= 30) | (np.maximum(-low, high) >= 2**31) | (laps != (high + (1 << 29)) >> 30)).any():
        return None
    # A bound on the high product, with its corrections.
    reach = 2 * np.maximum((laps << 30) - low, high - (laps << 30)) + 4
    addend, whole = laps * multiplier + ((1 << right) | 1) + (offset << (right + 1)), np.zeros((), I64)
    if (np.abs(addend) + reach >= 2**31).any():  # it could overflow, so its integer part is added after the shift
        whole = (addend + (1 << right)) >> (right + 1)
        addend = np.clip(addend - (whole << (right + 1)), -reach, reach)
    if (np.maximum(np.abs(addend), np.abs(whole)) + reach >= 2**31).any():
        return None
    doubled = x.graph.elementwise(nn.MulHighOp, x << _compact(left + 2), _compact(multiplier)) + _compact(addend)
    if halves_show and right.any():
        doubled = x.graph.select(x < 0, doubled - _compact(2 * np.sign(right)), doubled)
    stored = doubled >> _compact(right + 1)
    return stored + _compact(whole) if whole.any() else stored


def _by_wide_product(
    x: nn.Value, multiplier: np.ndarray, shift: np.ndarray, offset: np.ndarray, halves_show: bool
) -> nn.Value | None:
    if (shift >= 0).any() or (multiplier + np.abs(addend := (2 * offset + 1) << (-shift - 1)) >= 2**31 - 1).any():
        return None
    high = ((x.cast(I64) * _compact(multiplier) + _compact((addend << 31) + (1 << 30))) >> 31).cast(I32)
    return (high + (x >> 31) if halves_show else high) >> _compact(-shift)


def _avoids_float64(op: nn.RequantizeOp) -> bool:
    module = op.get_toplevel_object()
    return isinstance(module, ModuleOp) and target_of(module).machine.avoids_float64


class ExpandQuantize(RewritePattern):
    """quantize(x, scale, zero_point) → cast(clip(round(x / scale) + zero_point))"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.QuantizeOp, rewriter: PatternRewriter) -> None:
        x, scale, zero_point = _operands(op, rewriter)
        limits = dtypes.extremes(zero_point.dtype)
        _finish(op, rewriter, _rounded(widen(x / scale), op.rounding, zero_point, limits))


class ExpandDequantize(RewritePattern):
    """dequantize(q, scale, zero_point) → cast(q - zero_point) * scale"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.DequantizeOp, rewriter: PatternRewriter) -> None:
        stored, scale, zero_point = _operands(op, rewriter)
        scale = widen(scale)
        _finish(op, rewriter, centered(stored, zero_point, I32).cast(scale.dtype) * scale)


class ExpandRequantize(RewritePattern):
    """requantize(sum, scale, zero_point) → a multiply, shifts or a rounding, and a clip"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.RequantizeOp, rewriter: PatternRewriter) -> None:
        x, scale, zero_point = _operands(op, rewriter)
        limits = op.limits or dtypes.extremes(zero_point.dtype)
        if op.rounding == "fixed31":
            short = _known_fixed31(x, scale, zero_point, limits)
            result = _fixed31(x, scale, zero_point, limits) if short is None else short
        elif op.rounding == "fixed15":
            result = _fixed15(x, scale, zero_point, limits)
        elif op.rounding == "half_away" and scale.dtype == F64 and scale.array is not None and _avoids_float64(op):
            result = _stored(scaled_half_away(x, np.asarray(_compact(scale.array))), zero_point, limits)
        else:
            largest = np.abs(np.array(_bounds(x) if x.dtype == I32 else range_of(x.ssa), F64)).max(0)
            is_near = scale.array is not None and bool((np.abs(scale.array) < _NEAR / (largest + 1)).all())
            result = _rounded(x.cast(scale.dtype) * scale, op.rounding, zero_point, limits, is_near)
        _finish(op, rewriter, result)


class LegalizeQuantization(PatternPass):
    """Spells out `nn.quantize`, `nn.dequantize` and `nn.requantize` with element-wise ops."""

    name = "legalize-quantization"
    patterns = (ExpandQuantize(), ExpandDequantize(), ExpandRequantize())

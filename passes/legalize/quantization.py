"""Spells out quantisation with element-wise ops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.quantization import centered, split_scale
from ...support import dtypes
from ...support.dtypes import F32, F64, I32, I64
from ..rewriting import PatternPass, replace
from ..value_ranges import range_of
from .common import check_at_run_time, widen

Limits = tuple[Any, Any]

_NEAR = 2.0**21  # beyond what 16 bits can store, but a float32 there still has a bit below its half


def _operands(op: nn.QuantizationOp, rewriter: PatternRewriter) -> list[nn.Value]:
    graph = nn.Graph.before(op, rewriter)
    check_at_run_time(graph, *op.open_requirements())  # the formulas would stretch an open size that is 1
    return [graph.wrap(operand) for operand in op.operands]


def _finish(op: nn.QuantizationOp, rewriter: PatternRewriter, value: nn.Value) -> None:
    """A parameter that was left out, or reduced to a scalar, may have been what gave the result its shape."""
    replace(op, rewriter, value.cast(op.result.type.dtype).broadcast(op.result.type.shape))


def _compact(array: np.ndarray) -> np.ndarray:
    """A scalar, if all the channels agree."""
    return array.ravel()[0] if array.size and (array == array.ravel()[0]).all() else array


def _offset(zero_point: nn.Value) -> Any:
    return zero_point.cast(I32) if zero_point.array is None else _compact(zero_point.array.astype(I64))


def _stored(steps: nn.Value, zero_point: nn.Value, limits: Limits) -> nn.Value:
    """Whole steps from the zero point, as the stored value. Clamping first keeps the sum from wrapping around."""
    offset = _offset(zero_point)
    if isinstance(offset, np.generic) and offset == 0:
        return steps if steps.dtype == I32 and limits == dtypes.extremes(I32) else steps.clip(*limits)
    if zero_point.dtype == I32 or steps.dtype == I64:
        return (steps.cast(I64) + zero_point.cast(I64)).clip(*limits)
    return steps.clip(limits[0] - offset, limits[1] - offset) + offset


def _rounded(x: nn.Value, rounding: str, zero_point: nn.Value, limits: Limits, is_near: bool = False) -> nn.Value:
    """`is_near` promises that every element is a number within `_NEAR` of zero."""
    if zero_point.dtype != I32:
        x = x if is_near else x.graph.select(x.equal(x), x, 0).clip(-_NEAR, _NEAR)
        return (_nearest_integer(x, rounding) + _offset(zero_point)).clip(*limits)
    if rounding == "half_even":
        x = x.apply(nn.RoundOp)
    else:  # the cast truncates; a whole half would carry the float just below it up to 1
        half = x.graph.constant(np.nextafter(x.dtype.type(0.5), 0, dtype=x.dtype))
        x = x + x.graph.select(x < 0, -half, half)
    return _stored(x.clip(-(2.0**33), 2.0**33).cast(I64), zero_point, limits)


def _nearest_integer(x: nn.Value, rounding: str) -> nn.Value:
    """Adding a float whose last bit is worth 1 rounds, and leaves the integer in the sum's bits. A cast costs more."""
    bits, large = I32 if x.dtype == F32 else I64, x.dtype.type(3 << np.finfo(x.dtype).nmant - 1)
    if rounding == "half_away":  # a half's last bit is clear, so this moves it outward, and nothing else past one
        x = (x.bitcast(bits) | 1).bitcast(x.dtype)
    return ((x + large).bitcast(bits) + -large.view(bits)).cast(I32)


def _largest(x: nn.Value) -> int:
    low, high = range_of(x.ssa) or dtypes.extremes(x.dtype)
    return int(max(-low, high))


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
    """Any scale. Dividing in two steps keeps the rounding's half from overflowing."""
    multiplier, shift = _split(scale)
    left, right = shift.maximum(0).cast(I32), (-shift).maximum(0).cast(I32)
    x = x if left.array is not None and not left.array.any() else x << left
    high = ((x.cast(I64) * multiplier + (1 << 30)) >> 31).cast(I32)
    if right.array is None or right.array.any():
        last = right.minimum(1)
        last = last if last.array is None else last.graph.constant(_compact(last.array))
        high = (((high + ((high >> 31) & -last)) >> (right - last)) + last) >> last
    return _stored(high, zero_point, limits)


def _short_fixed31(x: nn.Value, scale: nn.Value, zero_point: nn.Value, limits: Limits) -> nn.Value | None:
    """The usual case, where a multiply and an add hold both roundings and the zero point. None if they may overflow."""
    if scale.array is None or zero_point.array is None:
        return None
    (multiplier, shift), offset = split_scale(scale.array), zero_point.array.astype(I64)
    if (shift >= 0).any() or (multiplier < 0).any():
        return None
    addend = (2 * offset + 1) << (-shift - 1)
    halves_show = (offset > limits[0]).any()  # negative ones round down, which shows only if negative results do
    if _largest(x) < 1 << 29 and (np.abs(addend) < 1 << 28).all():
        # With one bit more than the first rounding keeps, its half can wait until the product is 32-bit again.
        doubled = x.graph.elementwise(nn.MulHighOp, x << 2, _compact(multiplier)) + _compact(2 * addend + 1)
        doubled = x.graph.select(x < 0, doubled - 2, doubled) if halves_show else doubled
        return (doubled >> _compact(1 - shift)).clip(*limits)
    if (multiplier + np.abs(addend) >= 2**31 - 1).any():
        return None
    scaled = ((x.cast(I64) * _compact(multiplier) + _compact((addend << 31) + (1 << 30))) >> 31).cast(I32)
    return ((scaled + (x >> 31) if halves_show else scaled) >> _compact(-shift)).clip(*limits)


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
            short = _short_fixed31(x, scale, zero_point, limits)
            result = _fixed31(x, scale, zero_point, limits) if short is None else short
        elif op.rounding == "fixed15":
            result = _fixed15(x, scale, zero_point, limits)
        else:
            is_near = scale.array is not None and bool((np.abs(scale.array) < _NEAR / (_largest(x) + 1)).all())
            result = _rounded(x.cast(scale.dtype) * scale, op.rounding, zero_point, limits, is_near)
        _finish(op, rewriter, result)


@dataclass(frozen=True)
class LegalizeQuantization(PatternPass):
    """Spells out `nn.quantize`, `nn.dequantize` and `nn.requantize` with element-wise ops."""

    name = "legalize-quantization"
    patterns = (ExpandQuantize(), ExpandDequantize(), ExpandRequantize())

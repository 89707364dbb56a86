"""Quantisation as explicit ops: `real = scale * (stored - zero_point)`.

Scales and zero points are operands that broadcast to the input, so they may be per tensor, per axis or computed by the
model. `legalize-quantization` spells these ops out with element-wise ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from xdsl.irdl import operand_def, result_def

from ...tensors import dtypes
from ...tensors.dtypes import F32, F64, I16, I32, I64
from ..attributes import TensorType
from ..base import expect, param
from .builder import Value
from .op import NNOp, Requirement, broadcast_requirements, broadcast_shape, nn_op, one_of, widened


class QuantizationOp(NNOp):
    input = operand_def(TensorType)
    scale = operand_def(TensorType)
    zero_point = operand_def(TensorType)
    result = result_def(TensorType)

    @staticmethod
    def requirements(*types: TensorType, **parameters: Any) -> Iterator[Requirement]:
        return broadcast_requirements(*(kind.shape for kind in types))


def _stored_type(x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
    stored = zero_point.dtype
    fits = dtypes.is_integer(stored) and (stored.itemsize < 4 or stored == I32)
    expect(fits, f"the zero point gives the result's type, which must fit in int32, but is {stored}")
    return TensorType.of(stored, broadcast_shape(x.shape, scale.shape, zero_point.shape))


def round_half_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_ROUND = {"half_even": np.rint, "half_away": round_half_away}


def _saturated(steps: np.ndarray, zero_point: np.ndarray, limits: tuple[int, int] | None = None) -> np.ndarray:
    stored = np.nan_to_num(steps.astype(F64)) + zero_point.astype(I64)
    return np.clip(stored, *(limits or dtypes.extremes(zero_point.dtype))).astype(I32)


def split_scale(scale: Any) -> tuple[np.ndarray, np.ndarray]:
    """A multiplier of 31 bits and a shift, with `scale ≈ multiplier * 2^(shift - 31)`. Below 2^-32, both are 0."""
    fraction, shift = np.frexp(np.asarray(scale, F64))
    multiplier = round_half_away(fraction * 2**31).astype(I64)
    carry = multiplier >> 31 == 1
    multiplier, shift = multiplier >> carry, shift.astype(I64) + carry
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


@nn_op
class QuantizeOp(QuantizationOp):
    """`round(x / scale) + zero_point`, saturated to the zero point's type. NaN gives the zero point.

    Halves round to even ("half_even") or away from zero ("half_away").

        %q = nn.quantize %x, %scale, %zero_point <rounding="half_away"> : tensor<1x8xi8>
    """

    name = "nn.quantize"
    rounding: str = param("half_even")

    @staticmethod
    def infer_type(x: TensorType, scale: TensorType, zero_point: TensorType, *, rounding: str) -> TensorType:
        one_of(rounding, *_ROUND)
        expect(dtypes.is_float(x.dtype) and x.dtype == scale.dtype, "the input and the scale must be the same floats")
        return _stored_type(x, scale, zero_point)

    @staticmethod
    def evaluate(x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray, *, rounding: str) -> np.ndarray:
        quotient = (widened(x) / widened(scale)).astype(x.dtype)
        return _saturated(_ROUND[rounding](widened(quotient)), zero_point)


@nn_op
class DequantizeOp(QuantizationOp):
    """`(q - zero_point) * scale`, in the scale's type.

    %x = nn.dequantize %q, %scale, %zero_point : tensor<1x8xf32>
    """

    name = "nn.dequantize"

    @staticmethod
    def infer_type(q: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        expect(q.dtype == zero_point.dtype, f"the zero point must be {q.dtype} like the input, not {zero_point.dtype}")
        expect(dtypes.is_float(scale.dtype), f"the scale must be a float, not {scale.dtype}")
        return _stored_type(q, scale, zero_point).with_dtype(scale.dtype)

    @staticmethod
    def evaluate(q: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        return (q.astype(I32) - zero_point.astype(I32)).astype(widened(scale).dtype) * widened(scale)


@nn_op
class RequantizeOp(QuantizationOp):
    """`round(sum * scale) + zero_point`, kept within `limits` or else the zero point's type.

    - "half_even" and "half_away" multiply in the scale's type, float32 or float64, and round once.
    - "fixed31" takes int32 and rounds twice: the product with a 31-bit multiplier, halves up, and then its division by
      a power of two, halves away from zero. A scale of 1 or more first shifts the sum left, which may wrap around.
    - "fixed15" takes int64, multiplies by the multiplier's top 15 bits and rounds once, halves up.

        %q = nn.requantize %sum, %scale, %zero_point <rounding="fixed31", limits=[-128, 90]> : tensor<1x8xi8>
    """

    name = "nn.requantize"
    rounding: str = param("half_even")
    limits: tuple[int, int] | None = param(None)

    @staticmethod
    def infer_type(
        x: TensorType, scale: TensorType, zero_point: TensorType, *, rounding: str, limits: tuple[int, int] | None
    ) -> TensorType:
        one_of(rounding, *_ROUND, "fixed31", "fixed15")
        sums = {"fixed31": [I32], "fixed15": [I64]}.get(rounding, [I32, I64])
        expect(x.dtype in sums, f'the rounding "{rounding}" does not take {x.dtype}')
        expect(scale.dtype in (F32, F64), f"the scale must be float32 or float64, not {scale.dtype}")
        result = _stored_type(x, scale, zero_point)
        low, high = dtypes.extremes(result.dtype)
        expect(limits is None or low <= limits[0] <= limits[1] <= high, f"the limits must be a range of {result.dtype}")
        return result

    @staticmethod
    def evaluate(
        x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray, *, rounding: str, limits: tuple[int, int] | None
    ) -> np.ndarray:
        if rounding in _ROUND:
            return _saturated(_ROUND[rounding](x.astype(scale.dtype) * scale), zero_point, limits)
        multiplier, shift = split_scale(scale)
        if rounding == "fixed15":
            short, places = np.minimum((multiplier + (1 << 15)) >> 16, 0x7FFF), 15 - shift
            return _saturated((x * short + (1 << (places - 1))) >> places, zero_point, limits)
        high = ((x << np.maximum(shift, 0).astype(I32)) * multiplier + (1 << 30)) >> 31
        return _saturated(round_half_away(np.ldexp(high, np.minimum(shift, 0))), zero_point, limits)


def centered(stored: Value, zero_point: Any, dtype: Any = I16) -> Value:
    """`stored - zero_point` in a type that holds it: int16 for the operands of an integer convolution or matmul."""
    known = zero_point.array if isinstance(zero_point, Value) else np.asarray(zero_point)
    if known is not None and not known.any():
        return stored.cast(dtype)
    return stored.cast(dtype) - (zero_point.cast(dtype) if known is None else known.astype(dtype))


def dequantized(stored: Value, scale: Value, zero_point: Value) -> Value:
    """`nn.dequantize`, kept even for constants, so that `fold-quantization-pairs` still finds the integers."""
    return stored.graph.wrap(stored.graph.insert(DequantizeOp(stored.ssa, scale.ssa, zero_point.ssa)).result)


def tabulated(x: Value, table: np.ndarray) -> Value:
    """The table has an entry for each value of x's type, from the lowest up. x's own bits index it, as unsigned."""
    by_bits = x.graph.constant(np.roll(table, np.iinfo(x.dtype).min))
    return by_bits.gather(x.bitcast(dtypes.unsigned_like(x.dtype)).cast(dtypes.I32), clamp=True)

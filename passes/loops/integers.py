"""Gives integer products the narrowest operands that the target has a dot product for."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...system.records import record
from ...tensors import dtypes
from ...tensors.dtypes import I8, I16, I32, U8, DType
from ..optimize.narrow_weights import stored
from ..value_ranges import range_of
from .lowering import LoopBuilder


@record
class Factors:
    """The operands of a product. `x` stands for `x - zero`, and `weights` for `weights + offset`."""

    x: SSAValue
    weights: SSAValue
    zero: int = 0
    group: int = 1  # how many terms one dot product takes, so that the sum's length should be a multiple
    row_zero: SSAValue | None = None  # is subtracted as well
    offset: int = 0

    def extended(self, builder: LoopBuilder, axis: int, count: int) -> Factors:
        """With that many weights of zero at the end of an axis."""
        array = self._array()
        widths = [(0, count * (at == axis % array.ndim)) for at in range(array.ndim)]
        return replace(self, weights=builder.constant(np.pad(array, widths, constant_values=-self.offset)))

    def correction(self, axes: tuple[int, ...]) -> np.ndarray | None:
        """What the zero point adds to each sum over these axes of the weights."""
        return (-self.zero * self.sums(axes).astype(np.int64)).astype(I32) if self.zero else None

    def sums(self, axes: tuple[int, ...]) -> np.ndarray:
        array = self._array()
        return (array.sum(axes, np.int64) + self.offset * math.prod(array.shape[axis] for axis in axes)).astype(I32)

    def _array(self) -> np.ndarray:
        array = nn.constant_array(self.weights)
        assert array is not None
        return array


def factors(
    builder: LoopBuilder, x: SSAValue, weights: SSAValue, accumulator: DType | None, by_row: bool = False
) -> Factors:
    """`(i16(bytes) - zero) * weights` becomes a product of bytes, with the zero point's share added afterwards.

    With `by_row`, the zero point may be a tensor that is the same along the last axis.
    """
    array, machine = nn.constant_array(weights := stored(weights)), builder.machine
    if array is None or (accumulator, array.dtype) != (I32, I16) or not array.size:
        return Factors(x, weights)
    has_pairs = (I16, I16) in machine.dot_products
    pairs, byte, plain, row_zero = Factors(x, weights, group=1 + has_pairs), machine.byte_dot, x, None
    if by_row and isinstance(op := x.owner, nn.SubOp) and nn.constant_array(op.rhs) is None:
        is_byte = (known := range_of(op.rhs)) is not None and known[0] >= -128 and known[1] <= 255
        if is_byte and nn.shape_of(op.rhs)[-1:] in ((), (1,)) and op.lhs.type == x.type:
            plain, row_zero = op.lhs, op.rhs
    source, zero = _without_zero(plain)
    known = range_of(source)
    least, greatest = int(array.min(initial=0)), int(array.max(initial=0))
    if known is None or byte is None or greatest - least > 255:
        return pairs
    offset = 0 if least >= -128 and greatest <= 127 else least + 128
    low, high = dtypes.extremes(byte)
    shift = next(
        (s for s in (0, 128, -128) if low <= min(known[0], zero) + s and max(known[1], zero) + s <= high), None
    )
    if shift is None:
        return pairs
    if isinstance(cast := source.owner, nn.CastOp) and range_of(cast.input) == known:
        source = cast.input
    if nn.type_of(source).dtype != byte or shift:
        narrowed = lambda body, i: (body.read(source, i).cast(U8) ^ abs(shift)).bitcast(byte)
        source = builder.tabulate(nn.type_of(source).with_dtype(byte), narrowed)
    shifted = builder.constant((array - offset).astype(I8))
    return Factors(builder.view(source, nn.shape_of(x)), shifted, zero + shift, 4, row_zero, offset)


def _scalar(value: SSAValue) -> int | None:
    array = nn.constant_array(value)
    return array.item() if array is not None and array.size == 1 else None


def _without_zero(x: SSAValue) -> tuple[SSAValue, int]:
    op = x.owner
    if isinstance(op, nn.ReshapeOp):
        return _without_zero(op.input)
    if isinstance(op, nn.AddOp | nn.SubOp) and (term := _scalar(op.rhs)) is not None:
        source, zero = _without_zero(op.lhs)
        return source, zero + (term if isinstance(op, nn.SubOp) else -term)
    return x, 0

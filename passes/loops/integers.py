"""Gives integer products the narrowest operands that the target has a dot product for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...support import dtypes
from ...support.dtypes import I8, I16, I32, U8, DType
from .lowering import Site


@dataclass(frozen=True)
class Factors:
    """The operands of a product. `x` stands for `x - zero`."""

    x: SSAValue
    weights: SSAValue
    zero: int = 0
    group: int = 1  # how many terms one dot product takes, so that the sum's length should be a multiple

    def correction(self, axes: tuple[int, ...]) -> np.ndarray | None:
        """What the zero point adds to each sum over these axes of the weights."""
        weights = nn.constant_array(self.weights)
        return None if weights is None or not self.zero else (-self.zero * weights.sum(axes, np.int64)).astype(I32)


def factors(site: Site, x: SSAValue, weights: SSAValue, accumulator: DType | None) -> Factors:
    """`(i16(bytes) - zero) * weights` becomes a product of bytes, with the zero point's share as a constant."""
    array, cpu = nn.constant_array(weights), site.target.machine
    if site.target.kind != "cpu" or array is None or (accumulator, array.dtype) != (I32, I16) or not array.size:
        return Factors(x, weights)
    found, byte = _bytes_behind(x), cpu.byte_dot
    if found is None or byte is None or array.min() < -128 or array.max() > 127:
        return Factors(x, weights, group=2 if cpu.is_x86 else 1)
    source, zero = found
    shift = 0 if nn.type_of(source).dtype == byte else 128 if byte == U8 else -128
    low, high = dtypes.extremes(byte)
    if not low <= zero + shift <= high:
        return Factors(x, weights, group=2 if cpu.is_x86 else 1)
    if shift:
        flipped = lambda body, i: (body.read(source, i).bitcast(U8) ^ 0x80).bitcast(byte)
        source = site.tabulate(nn.type_of(source).with_dtype(byte), flipped)
    return Factors(site.view(source, nn.shape_of(x)), site.constant(array.astype(I8)), zero + shift, 4)


def _bytes_behind(x: SSAValue) -> tuple[SSAValue, int] | None:
    zero = 0
    while True:
        op = x.owner
        if isinstance(op, nn.CastOp):
            return (op.input, zero) if nn.type_of(op.input).dtype in (I8, U8) else None
        if isinstance(op, nn.ReshapeOp):
            x = op.input
        elif isinstance(op, nn.AddOp | nn.SubOp) and (term := nn.constant_array(op.rhs)) is not None and term.size == 1:
            x, zero = op.lhs, zero + (term.item() if isinstance(op, nn.SubOp) else -term.item())
        else:
            return None

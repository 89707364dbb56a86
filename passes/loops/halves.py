"""Gives a float32 product factors of 16 bits, where its `precision` allows that and the target gains by it."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...symbolic import sizes
from ...tensors.dtypes import F32, DType
from ..optimize.narrow_weights import stored
from .integers import Factors
from .lowering import LoopBuilder

_FEWEST = 8  # rows, columns and terms that rounding is worth


def halved(op: nn.MatmulOp | nn.ConvOp, builder: LoopBuilder) -> Factors | None:
    kind, half, machine = op.result.type, op.precision, builder.machine
    if half is None or kind.dtype != F32 or sizes.at_most(kind.shape[-1], _FEWEST - 1):
        return None
    arrays, terms = [nn.constant_array(stored(x)) for x in op.operands], nn.shape_of(op.operands[1])[-2]
    if (half, half) in machine.dot_products:  # which takes constant weights, and two neighbouring terms at once
        pays = arrays[1] is not None and terms % 2 == 0 and sizes.at_most(_FEWEST, terms)
    else:
        pays = machine.multiplies(half) and not sizes.at_most(kind.count, _FEWEST**2 - 1)
    if not pays or not all(_survives(array, half) for array in arrays if array is not None):
        return None
    x, weights = (_rounded(builder, operand, half) for operand in op.operands)
    return Factors(x, weights)


def _survives(array: np.ndarray, half: DType) -> bool:
    """A scale that was folded into the weights may have taken a column out of the type's range."""
    limits, axes = ml_dtypes.finfo(half), tuple(range(array.ndim - 1))
    wide = array.astype(F32, copy=False)
    columns = np.maximum(wide.max(axes, initial=0), -wide.min(axes, initial=0))
    return bool(((columns <= float(limits.max)) & ((columns >= float(limits.smallest_normal)) | (columns == 0))).all())


def _rounded(builder: LoopBuilder, x: SSAValue, half: DType) -> SSAValue:
    if (array := nn.constant_array(stored(x))) is not None:
        return builder.constant(array if array.dtype == half else array.astype(F32, copy=False).astype(half))
    if isinstance(cast := x.owner, nn.CastOp) and nn.type_of(cast.input).dtype == half:
        return cast.input

    def convert(there: LoopBuilder) -> SSAValue:
        return there.tabulate(nn.type_of(x).with_dtype(half), lambda body, i: body.read(x, i).cast(half))

    return builder.once_after(x, convert, half)

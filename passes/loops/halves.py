"""Gives a float32 product factors of float16, where its `precision` allows that and the target gains by it."""

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...symbolic import sizes
from ...tensors.dtypes import F16, F32
from ..optimize.narrow_weights import stored
from .integers import Factors
from .lowering import LoopBuilder

_FEWEST = 8  # rows and columns that a matrix instruction is worth


def halved(op: nn.MatmulOp | nn.ConvOp, builder: LoopBuilder) -> Factors | None:
    is_allowed = op.precision == F16 and op.result.type.dtype == F32 and builder.machine.multiplies_float16
    is_tiny = any(
        sizes.at_most(size, _FEWEST - 1) for size in (op.result.type.shape[-1], op.result.type.count // _FEWEST)
    )
    if (
        not is_allowed
        or is_tiny
        or not all(_survives(array) for x in op.operands if (array := nn.constant_array(stored(x))) is not None)
    ):
        return None
    x, weights = (_rounded(builder, operand) for operand in op.operands)
    return Factors(x, weights)


def _survives(array: np.ndarray) -> bool:
    """A scale that was folded into the weights may have taken a column out of float16's range."""
    limits, columns = np.finfo(F16), np.abs(array.astype(F32, copy=False)).max(tuple(range(array.ndim - 1)), initial=0)
    return bool(((columns <= limits.max) & ((columns >= limits.smallest_normal) | (columns == 0))).all())


def _rounded(builder: LoopBuilder, x: SSAValue) -> SSAValue:
    if (array := nn.constant_array(stored(x))) is not None:
        return builder.constant(array.astype(F16, copy=False))
    if isinstance(cast := x.owner, nn.CastOp) and nn.type_of(cast.input).dtype == F16:
        return cast.input
    strategy, builder.strategy = builder.strategy, ""
    rounded = builder.tabulate(nn.type_of(x).with_dtype(F16), lambda body, i: body.read(x, i).cast(F16))
    builder.strategy = strategy
    return rounded

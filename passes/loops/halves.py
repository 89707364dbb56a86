"""Gives a float32 product factors of 16 bits, where its `precision` allows that and the target gains by it."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ...dialects import loop, nn
from ...dialects.attributes import Derived, TensorType
from ...dialects.loop import Body, Scalar
from ...dialects.nn.op import replaced
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import F32, I32, U16, DType
from ..optimize.narrow_weights import stored
from .integers import Factors
from .lowering import LoopBuilder, broadcast_index, spread_pitch

_FEWEST_PAIRED = 32  # rows, columns and terms that repay copying both operands
_FEWEST = 8  # rows, columns and terms that rounding is worth


class _Rounded(Derived):
    def __init__(self, weights: np.ndarray, half: DType) -> None:
        super().__init__(weights, weights.shape)
        self.dtype = half

    def make(self) -> np.ndarray:
        return self.origin.astype(F32, copy=False).astype(self.dtype)

    def at(self, offsets: np.ndarray) -> np.ndarray:
        return self.origin.flat[offsets].astype(F32).astype(self.dtype)


def halved(op: nn.MatmulOp | nn.ConvOp, builder: LoopBuilder) -> Factors | None:
    kind, half, machine = op.result.type, op.precision, builder.machine
    if half is None or kind.dtype != F32 or sizes.at_most(kind.shape[-1], _FEWEST - 1):
        return None
    arrays, terms = [loop.arrays_of(stored(x)) for x in op.operands], nn.shape_of(op.operands[1])[-2]
    if (half, half) in machine.dot_products:  # which takes constant weights, and two neighbouring terms at once
        is_conv = isinstance(op, nn.ConvOp)  # whose padding can add a channel
        all_terms = sizes.product(nn.shape_of(op.operands[1])[:-1]) if is_conv else terms
        pays = arrays[1] and (terms % 2 == 0 or is_conv) and sizes.at_most(_FEWEST, all_terms)
    else:
        pays = machine.multiplies(half) and not sizes.at_most(kind.count, _FEWEST**2 - 1)
    if not pays or not all(_survives(array, half) for own in arrays for array in own):
        return None
    x, weights = (_rounded(builder, operand, half) for operand in op.operands)
    return Factors(x, weights, group=1 + ((half, half) in machine.dot_products))


def paired_product(op: nn.MatmulOp, builder: LoopBuilder) -> SSAValue | None:
    """For a dot instruction and two activations. Each is copied to words with a term from either half of the sum."""
    kind, half, terms = op.result.type, op.precision, nn.shape_of(op.rhs)[-2]
    if half is None or kind.dtype != F32 or (half, half) not in builder.machine.dot_products:
        return None
    rows, columns = kind.shape[-2:]
    is_reused = rows >= _FEWEST_PAIRED if isinstance(rows, int) else rows in (terms, columns)
    is_small = any(sizes.at_most(size, _FEWEST_PAIRED - 1) for size in (terms, columns))
    if not is_reused or is_small or any(loop.is_constant(stored(x)) for x in op.operands):
        return None
    words = sizes.ceildiv(terms, 2)

    def paired(x: SSAValue, axis: int) -> SSAValue:
        shape = replaced(nn.shape_of(x), axis := axis % len(nn.shape_of(x)), words)
        with builder.map(shape, TensorType.of(I32, [*shape[:-1], spread_pitch(builder, shape[-1], I32)])) as body:
            bits = lambda at: body.read(x, replaced(body.point, axis, at)).cast(half).bitcast(U16).cast(I32)
            second = body.point[axis] + terms // 2
            # Of an odd number, the middle term is in both halves, and counts only in the first.
            upper = bits(second) if terms % 2 == 0 else (body.index(second) < words).select(0, bits(second))
            body.write(body.outputs[0], body.point, bits(body.point[axis]) | (upper << 16))
        return builder.results[0]

    b, a = paired(op.rhs, -2), paired(op.lhs, -1)
    builder.strategy = "matmul"

    def element(body: Body, index: list[Size]) -> Scalar:
        *batch, m, n = index
        left, right = (broadcast_index(batch, nn.shape_of(x)[:-2]) for x in (a, b))
        pair = lambda k: (body.read(a, [*left, m, k]), body.read(b, [*right, k, n]))
        return body.contract(F32, [words], pair, dot=(half, half))

    return builder.tabulate(kind, element)


def _survives(array: np.ndarray, half: DType) -> bool:
    """A scale that was folded into the weights may have taken a column out of the type's range."""
    limits, axes = ml_dtypes.finfo(half), tuple(range(array.ndim - 1))
    wide = array.astype(F32, copy=False)
    columns = np.maximum(wide.max(axes, initial=0), -wide.min(axes, initial=0))
    return bool(((columns <= float(limits.max)) & ((columns >= float(limits.smallest_normal)) | (columns == 0))).all())


def _rounded(builder: LoopBuilder, x: SSAValue, half: DType) -> SSAValue:
    if arrays := loop.arrays_of(stored(x)):
        return builder.weights([array if array.dtype == half else _Rounded(array, half) for array in arrays])
    if isinstance(cast := x.owner, nn.CastOp) and nn.type_of(cast.input).dtype == half:
        return cast.input

    def convert(there: LoopBuilder) -> SSAValue:
        return there.tabulate(nn.type_of(x).with_dtype(half), lambda body, i: body.read(x, i).cast(half))

    return builder.once_after(x, convert, half)

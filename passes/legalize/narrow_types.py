"""Leaves kernels nothing to do with narrow element types but move them.

float16 and bfloat16 are also cast to and from float32. The floats of 8 bits and fewer, and the integers of 4 bits and
fewer, are one to a byte: reading them is a table or a shift, and writing them is arithmetic on the bits.
"""

import ml_dtypes
import numpy as np
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.custom import has_own_kernel
from ...tensors import dtypes
from ...tensors.dtypes import F32, F64, HALVES, I8, I32, STORAGE_ONLY, U8, DType
from ..needs import Lack, Need, before, needs
from ..rewriting import PatternPass, replace
from .common import NARROW, computing_dtype, widen

MOVING_OPS = (nn.MovementOp, nn.PadOp, nn.ConcatOp, nn.AppendOp, nn.GatherOp, nn.BitcastOp, nn.UnbindOp, nn.SequenceOp)
FRACTION_BITS, EXPONENT_BIAS = 23, 127  # of float32


def computes_narrow(op: Operation) -> bool:
    """Whether the op computes on a narrow type, which kernels can only move or convert."""
    if not isinstance(op, nn.NNOp | nn.GreedySelectOp) or isinstance(op, MOVING_OPS):
        return False
    found = {nn.type_of(value).dtype for value in (*op.operands, *op.results)}
    if found.isdisjoint(NARROW) or (isinstance(op, nn.ScatterOp) and op.combine == "set") or has_own_kernel(op):
        return False
    return not (isinstance(op, nn.CastOp) and F32 in found and found & HALVES)


def _decode(x: nn.Value) -> nn.Value:
    """Widens a narrow value exactly, to the type that kernels compute in."""
    if x.dtype not in STORAGE_ONLY:
        return widen(x)
    if dtypes.is_float(x.dtype):
        with np.errstate(invalid="ignore"):
            table = np.arange(256, dtype=U8).view(x.dtype).astype(F32)
        return x.graph.constant(table).gather(x.bitcast(U8).cast(I32), clamp=True)
    spare = 8 - ml_dtypes.iinfo(x.dtype).bits
    return (x.bitcast(computing_dtype(x.dtype)) << spare) >> spare


def _round_to_odd(x: nn.Value) -> nn.Value:
    """Narrows float64 to float32 by round-to-odd, which avoids double rounding in a further narrowing."""
    nearest = x.cast(F32)
    back = nearest.cast(F64)
    toward_zero = nearest.bitcast(I32) - (abs(back) > abs(x)).cast(I32)
    return (toward_zero | (abs(back - x) > 0).cast(I32)).bitcast(F32)


def _round_integer_to_odd(x: nn.Value) -> nn.Value:
    """Round-to-odd for an integer: it keeps the top 11 to 24 bits, and sets the last if any dropped bit was set."""
    magnitude, lost = x if x.dtype.kind == "u" else x.maximum(~x), x.graph.constant(0, x.dtype)
    for count in range(14, 8 * x.dtype.itemsize - 10, 14):
        lost = x.graph.select(magnitude < 1 << (count + 10), lost, (1 << count) - 1)
    return ((x | ((x & lost) + lost)) & ~lost).cast(F32)


def _encode_float(x: nn.Value, to: DType) -> nn.Value:
    """The bit pattern of the narrow float that is nearest to a float32."""
    select, info = x.graph.select, ml_dtypes.finfo(to)

    def code(value: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(value, F32).astype(to).view(U8))

    magnitude, dropped = abs(x), FRACTION_BITS - info.nmant
    bits = magnitude.bitcast(I32)
    if not info.nmant:  # only an exponent, which is float32's own: halves round up, and there is no sign and no zero
        exponent = select(magnitude < 1.5 * float(info.smallest_normal), 0, (bits + (1 << dropped - 1)) >> dropped)
        return select(x > 0, exponent, code(np.nan))

    rounded = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped  # halves to even
    normal = rounded - ((EXPONENT_BIAS - 1 + info.minexp) << info.nmant)
    subnormal = (magnitude * 2.0 ** (info.nmant - info.minexp)).apply(nn.RoundOp).cast(I32)
    unsigned = select(magnitude < float(info.smallest_normal), subnormal, normal)
    unsigned = select(unsigned > code(float(info.max)), code(np.inf), unsigned)
    negative = x.bitcast(I32) < 0
    signed = select(negative, select(unsigned.equal(0), code(-0.0), unsigned | (1 << info.bits - 1)), unsigned)
    return select(x.equal(x), signed, select(negative, x.graph.constant(code(-np.nan), I32), code(np.nan)))


def _encode(x: nn.Value, to: DType) -> nn.Value:
    """Converts from a type that kernels compute in to any element type."""
    if to not in NARROW:
        return x.cast(to)
    if dtypes.is_integer(to):
        whole = x.clip(*dtypes.extremes(to)).cast(I8) if dtypes.is_float(x.dtype) else x
        return (whole.cast(U8) & ((1 << ml_dtypes.iinfo(to).bits) - 1)).bitcast(to)
    if x.dtype.kind in "iu" and min(dtypes.extremes(x.dtype)[1], float(ml_dtypes.finfo(to).max)) > 2 << FRACTION_BITS:
        single = _round_integer_to_odd(x)
    else:
        single = _round_to_odd(x) if x.dtype == F64 else x.cast(F32)
    return single.cast(to) if to in HALVES else _encode_float(single, to).cast(U8).bitcast(to)


class SpellOutNarrowCast(RewritePattern):
    """cast(x: f8E5M2) to f16 → cast(gather(the 256 values as f32, bitcast(x))) to f16"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.CastOp, rewriter: PatternRewriter) -> None:
        if computes_narrow(op):
            x = nn.Graph.before(op, rewriter).wrap(op.input)
            needs_no_kernel = x.array is not None or x.dtype == op.to
            replace(op, rewriter, x.cast(op.to) if needs_no_kernel else _encode(_decode(x), op.to))


class SelectBits(RewritePattern):
    """select(c, a: f16, b: f16) → bitcast(select(c, bitcast(a): ui16, bitcast(b): ui16))"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.SelectOp, rewriter: PatternRewriter) -> None:
        if computes_narrow(op):
            condition, a, b = map(nn.Graph.before(op, rewriter).wrap, op.operands)
            bits = dtypes.unsigned_like(a.dtype)
            replace(op, rewriter, condition.apply(nn.SelectOp, a.bitcast(bits), b.bitcast(bits)).bitcast(a.dtype))


class ComputeWide(RewritePattern):
    """op(x: f16) → cast(op(cast(x) to f32)) to f16"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.NNOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.CastOp) and computes_narrow(op):
            graph = nn.Graph.before(op, rewriter)
            parameters = op.parameters | nn.in_precision(type(op), nn.type_of(op.results[0]).dtype)
            wide = graph.build_all(type(op), *(widen(graph.wrap(operand)) for operand in op.operands), **parameters)
            replace(op, rewriter, *(new.cast(nn.type_of(old).dtype) for new, old in zip(wide, op.results)))


def _quantizes_narrow(op: Operation) -> Lack | None:
    """Its type decides where it saturates, so it cannot be computed in a wider one."""
    is_lacking = isinstance(op, nn.QuantizeOp | nn.RequantizeOp) and op.result.type.dtype in NARROW
    return Lack("is not spelled out", before("legalize-quantization")) if is_lacking else None


@needs(Need("no quantisation to a narrow type", _quantizes_narrow))
class LegalizeNarrowTypes(PatternPass):
    """Computes 16-bit floats in float32, and spells out the casts of smaller types."""

    name = "legalize-narrow-types"
    patterns = (SpellOutNarrowCast(), SelectBits(), ComputeWide())

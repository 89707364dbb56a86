"""Quantisation as `QuantizeLinear` and `DequantizeLinear` where those give the same numbers, and else as arithmetic."""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn import Value
from ...symbolic import sizes
from ...tensors import dtypes
from ...tensors.dtypes import F32, I8, I16, I32, U8, U16
from ..legalize.common import widen
from ..legalize.quantization import ExpandDequantize, ExpandQuantize, ExpandRequantize
from ..rewriting import replace

_SINCE = {I8: 13, U8: 13, I16: 21, U16: 21, dtypes.BY_NAME["i4"]: 21, dtypes.BY_NAME["ui4"]: 21}


def _has_operator(op: nn.QuantizationOp, opset: int) -> bool:
    x, scale, zero_point = map(nn.type_of, op.operands)
    varying = {at - kind.rank for kind in (scale, zero_point) for at, size in enumerate(kind.shape) if size != 1}
    if scale.dtype != F32 or len(varying) > 1 or x.shape != op.result.type.shape or 0 in x.shape:
        return False
    if not sizes.is_static((scale.shape, zero_point.shape)):
        return False
    if isinstance(op, nn.DequantizeOp) and x.dtype == I32:
        zeros = nn.constant_array(op.zero_point)
        return zeros is not None and not zeros.any()
    is_plain = isinstance(op, nn.DequantizeOp) or (isinstance(op, nn.QuantizeOp) and op.rounding == "half_even")
    return is_plain and _SINCE.get(zero_point.dtype, opset + 1) <= opset


def _rounded(x: Value, rounding: str) -> Value:
    if rounding == "half_even":
        return x.apply(nn.RoundOp)
    whole = abs(x).apply(nn.FloorOp)
    return (whole + (abs(x) - whole >= 0.5).cast(x.dtype)) * x.apply(nn.SignOp)


@dataclass
class SpellOutQuantization(RewritePattern):
    """quantize(x, scale, zero_point) → cast(clip(round(x / scale) + zero_point)), unless ONNX has the op

    `legalize-quantization` rounds by reading a float's bits, which most opsets cannot do.
    """

    opset: int

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.QuantizationOp, rewriter: PatternRewriter) -> None:
        if _has_operator(op, self.opset):
            return
        if not isinstance(op, nn.QuantizeOp | nn.RequantizeOp):
            return ExpandDequantize().match_and_rewrite(op, rewriter)
        kind = op.result.type
        if kind.dtype == I32 or op.rounding.startswith("fixed"):
            pattern = ExpandQuantize() if isinstance(op, nn.QuantizeOp) else ExpandRequantize()
            return pattern.match_and_rewrite(op, rewriter)
        x, scale, zero_point = map(nn.Graph.before(op, rewriter).wrap, op.operands)
        steps = widen(x / scale) if isinstance(op, nn.QuantizeOp) else x.cast(scale.dtype) * scale
        steps = _rounded(x.graph.select(steps.equal(steps), steps, 0), op.rounding)
        stored = steps + widen(zero_point).cast(steps.dtype)
        limits = op.limits if isinstance(op, nn.RequantizeOp) else None
        replace(op, rewriter, (stored.clip(*limits) if limits else stored).cast(kind.dtype).broadcast(kind.shape))

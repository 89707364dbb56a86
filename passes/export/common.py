"""Patterns of the other phases, limited to where ONNX has no operator to keep."""

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...tensors.dtypes import F32
from ..legalize.nms import SpellOutNms
from ..optimize.simplify import FoldConstants


class FoldOutsideQuantization(RewritePattern):
    """Folds constants, but leaves quantised weights as integers."""

    op_types = nn.NNOp

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.DequantizeOp | nn.DequantizeBlocksOp):
            FoldConstants().match_and_rewrite(op, rewriter)


class SpellOutUnusualNms(RewritePattern):
    """`NonMaxSuppression` takes only float32, and a threshold of overlap from 0 to 1."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.NmsOp, rewriter: PatternRewriter) -> None:
        overlap = nn.constant_array(op.iou_threshold)
        if nn.type_of(op.boxes).dtype != F32 or not (overlap is None or 0 <= overlap <= 1):
            SpellOutNms().match_and_rewrite(op, rewriter)

"""Constant folding, and the pass that applies it together with the local simplifications."""

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.nn.folding import fold
from ...symbolic import sizes
from ..rewriting import PatternPass
from . import arithmetic, movement
from .narrow_weights import stays_narrow

_KNOWN = (nn.ConstantOp, nn.SizesOp)


class FoldConstants(RewritePattern):
    """An op whose operands are constants, or whose result has no element, is a constant."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.NNOp, rewriter: PatternRewriter) -> None:
        if len(op.results) != 1 or not isinstance(kind := op.results[0].type, nn.TensorType):
            return
        if 0 in kind.shape and sizes.is_static(kind.shape):
            rewriter.replace(op, nn.ConstantOp(np.zeros(sizes.static(kind.shape), kind.dtype)))
        elif all(isinstance(x.owner, _KNOWN) for x in op.operands) and not stays_narrow(op) and (constants := fold(op)):
            rewriter.replace(op, constants)


class DropSettledCheck(RewritePattern):
    """A check or an assertion that always holds goes."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AssertOp | nn.CheckOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, nn.AssertOp):
            known = nn.constant_array(op.condition)
            if known is not None and known.all():
                rewriter.erase(op)
        elif op.requirement.holds:
            rewriter.erase(op)


class InlineTakenBranch(RewritePattern):
    """if true { a } else { b } → a"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.IfOp, rewriter: PatternRewriter) -> None:
        if op.defines or (known := nn.constant_array(op.condition)) is None:
            return
        region = op.then_region if known else op.else_region
        end = nn.yielded(region)
        if tuple(end.operand_types) == tuple(op.result_types):
            values = list(end.operands)
            rewriter.erase(end)
            rewriter.inline_block(region.block, InsertPoint.before(op))
            rewriter.replace(op, [], values)


class Simplify(PatternPass):
    """Folds constants, drops identities, merges chains of moves and casts, and moves pads into windows."""

    name = "simplify"
    patterns = (FoldConstants(), DropSettledCheck(), InlineTakenBranch(), *movement.RULES, *arithmetic.RULES)

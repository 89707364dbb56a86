"""Lowers the ops that users define."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ..dialects import nn
from ..dialects.custom import CustomOp
from ..dialects.quick_operation import walk
from .rewriting import apply_patterns, replace


class ExpandCustomOp(RewritePattern):
    """op(x, …) → op.expand(x, …)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CustomOp, rewriter: PatternRewriter) -> None:
        graph = nn.Graph.before(op, rewriter)
        for need in op.open_requirements():
            graph.require(need.low, need.high, need.message, need.equal)
        values = op.expand(*map(graph.wrap, op.operands), **op.parameters)
        replace(op, rewriter, *([values] if isinstance(values, nn.Value) else values))


class ExpandCustomOps(ModulePass):
    """Replaces each op that a user defined by what its `expand` builds."""

    name = "expand-custom-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(inner, CustomOp) for inner in walk(op)):
            apply_patterns(op, [ExpandCustomOp()])

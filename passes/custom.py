"""Lowers the ops that users define."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ..dialects import nn
from ..dialects.base import node_name, show_type
from ..dialects.custom import CustomOp, defines, has_own_kernel
from ..dialects.quick_operation import walk
from ..errors import UnsupportedError
from .remarks import remark
from .rewriting import apply_patterns, replace


class ExpandCustomOp(RewritePattern):
    """op(x, …) → op.expand(x, …)"""

    def __init__(self, keep_kernels: bool = True) -> None:
        self.keep_kernels = keep_kernels

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CustomOp, rewriter: PatternRewriter) -> None:
        can_expand = defines(type(op), "expand")
        if has_own_kernel(op) and (self.keep_kernels or not can_expand):
            remark(op, f"not expanded: {op.name} has a kernel of its own")
            return
        if not can_expand:
            which = f"node '{node_name(op)}'" if node_name(op) else "the model"
            types = ", ".join(map(show_type, op.operand_types))
            raise UnsupportedError(
                f"{which} cannot be compiled: the kernel of {op.name} does not apply to ({types})",
                "give the op an expand for the cases that its kernel leaves out",
            )
        graph = nn.Graph.before(op, rewriter)
        for need in op.open_requirements():
            graph.require(need.low, need.high, need.message, need.equal)
        values = op.expand(*map(graph.wrap, op.operands), **op.parameters)
        replace(op, rewriter, *([values] if isinstance(values, nn.Value) else values))


@dataclass(frozen=True)
class ExpandCustomOps(ModulePass):
    """Replaces each op that a user defined by what its `expand` builds, unless it has a kernel of its own.

    Without `keep_kernels`, an op that has both is expanded too.
    """

    name = "expand-custom-ops"
    keep_kernels: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(inner, CustomOp) for inner in walk(op)):
            apply_patterns(op, [ExpandCustomOp(self.keep_kernels)])

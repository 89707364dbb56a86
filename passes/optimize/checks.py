"""Keeps the run-time checks on open sizes, whatever happens to the ops that needed them."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn.constants import check_op
from ...symbolic.sizes import Size
from ..rewriting import remove_dead_ops


class PinChecks(ModulePass):
    """States once, as `nn.check`, what ops require of open sizes, so that merging those ops cannot hide bad input."""

    name = "pin-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        remove_dead_ops(op)
        _pin(op.body.block, set())


def _pin(block: Block, checked: set[tuple[Size, bool]]) -> None:
    def is_new(need: nn.Requirement) -> bool:
        key = (need.high - need.low, need.equal)
        known = key in checked or (need.equal and (need.low - need.high, True) in checked)
        checked.add(key)
        return not known

    for op in list(block.ops):
        if isinstance(op, nn.CheckOp) and not is_new(op.requirement):
            block.erase_op(op)
        elif isinstance(op, nn.NNOp):
            for need in filter(is_new, op.open_requirements()):
                nn.Graph.before(op).insert(check_op(need))
        # A symbol that a loop defines has other values inside it and after it, and no check before it can name one.
        for region in op.regions:
            for inner in region.blocks:
                _pin(inner, set(checked))

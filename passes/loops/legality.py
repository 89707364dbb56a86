"""What may remain after `loops`."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ...dialects import loop, nn, program
from ...dialects.base import node_name
from ...errors import UnsupportedError

HOST_OPS = (nn.ConstantOp, nn.CheckOp, nn.AssertOp, nn.BindSizeOp, nn.ControlOp, nn.YieldOp, loop.ViewOp, ReturnOp)


def allow_only(block: Block, kinds: tuple[type, ...], phase: str) -> None:
    for op in block.ops:
        if not isinstance(op, kinds):
            where = f" of node '{node_name(op)}'" if node_name(op) else ""
            raise UnsupportedError(f"{op.name}{where} remains after '{phase}'", "register a lowering for it")
        for region in op.regions if isinstance(op, nn.ControlOp) else ():
            allow_only(region.block, kinds, phase)


class CheckLoops(ModulePass):
    """Checks that every computation on tensors is in a map."""

    name = "check-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        allow_only(program.main_function(op).body.block, (*HOST_OPS, loop.MapOp, loop.JoinOp), "loops")

"""Concatenations that grow piece by piece, as in a DenseNet."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.quick_operation import walk


class ChainConcats(ModulePass):
    """Builds a concatenation on an earlier one that lacks only its last piece, so that n of them take 2n copies.

        %ab = nn.concat %a, %b
        %abc = nn.concat %a, %b, %c

    becomes

        %ab = nn.concat %a, %b
        %abc = nn.concat %ab, %c
    """

    name = "chain-concats"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        made: dict[object, SSAValue] = {}
        for concat in (inner for inner in walk(op) if isinstance(inner, nn.ConcatOp)):
            pieces = tuple(concat.inputs)
            earlier = made.get((concat.parent, concat.axis, pieces[:-1]))
            if earlier is not None:
                concat.operands = [earlier, pieces[-1]]
            made[concat.parent, concat.axis, pieces] = concat.result

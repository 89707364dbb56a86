"""Starts each sum from its bias, which saves an addition for every result."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import loop, simd
from ...dialects.loop import Body, Scalar
from ...dialects.quick_operation import ops_in
from ...symbolic import sizes


class FoldBiases(ModulePass):
    """Makes the constants that are added to a contraction its initial value.

        %sum = loop.contract (k0 < 64) … { … }
        %bias = loop.read %b[i1] : f32
        %y = simd.add %sum, %bias : f32

    becomes

        %bias = loop.read %b[i1] : f32
        %y = loop.contract %bias (k0 < 64) … { … }
    """

    name = "fold-biases"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in loop.all_maps(op):
            for contraction in [inner for inner in ops_in(kernel.body.block) if isinstance(inner, loop.ContractOp)]:
                body = Body(kernel.body.block, contraction)
                for addition, read in list(biases_of(contraction)):
                    bias = body.read(read.tensor, read.index, read.shape)
                    start = bias if contraction.initial is None else Scalar(body, contraction.initial) + bias
                    contraction.operands = [start.ssa]
                    addition.results[0].replace_all_uses_with(contraction.result)
                    body.block.erase_op(addition)
                    if read.result.first_use is None:
                        body.block.erase_op(read)


def biases_of(contraction: loop.ContractOp) -> Iterator[tuple[Operation, loop.ReadOp]]:
    """The additions that follow it in a row, each with the read of its constant."""
    total, block = contraction.result, contraction.parent
    named = {str(op.symbol) for op in ops_in(block) if isinstance(op, loop.NamingOp)} if block else set()
    while isinstance(user := total.get_user_of_unique_use(), simd.COMPUTE["add"]) and user.parent is block:
        read = next(value for value in user.operands if value is not total).owner
        if not isinstance(read, loop.ReadOp) or not loop.is_constant(read.tensor):
            return
        if named & sizes.symbols_of(read.index):
            return
        yield user, read
        total = user.result

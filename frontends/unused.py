"""Tidies a module that has just been imported."""

from xdsl.ir import Block

from ..dialects.nn import ConstantOp, NNOp
from ..dialects.nn.constants import release_weights


def erase_unused(block: Block) -> None:
    """Erases the constants and shape arithmetic that folding has left without uses."""
    for op in reversed(list(block.ops)):
        is_pure = isinstance(op, NNOp | ConstantOp) and not op.defined_symbols()
        if is_pure and all(result.first_use is None for result in op.results):
            block.erase_op(op)
            release_weights(op)
        else:
            for region in op.regions:
                erase_unused(region.block)

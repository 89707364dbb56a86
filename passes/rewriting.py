"""What passes share: running patterns, and removing what is dead."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.traits import Pure

from ..dialects import nn
from ..dialects.base import Op, mentioned_symbols

OpT = TypeVar("OpT", bound=Operation)


def producer(value: SSAValue, kind: type[OpT]) -> OpT | None:
    """The op that gives the value, if it is of this kind."""
    return value.owner if isinstance(value.owner, kind) else None


def sole_user(value: SSAValue, kind: type[OpT]) -> OpT | None:
    """The only op that uses the value, if it is of this kind."""
    users = {use.operation for use in value.uses}
    return user if len(users) == 1 and isinstance(user := users.pop(), kind) else None


def replace(op: Operation, rewriter: PatternRewriter, *values: nn.Value) -> None:
    """Replaces the op's results. Where the new sizes are spelled differently, a reshape keeps the old types."""
    fitted = [
        value.reshape(old.type.shape) if isinstance(old.type, nn.TensorType) else value
        for old, value in zip(op.results, values, strict=True)
    ]
    rewriter.replace(op, [], [value.ssa for value in fitted])


def apply_patterns(module: ModuleOp, patterns: Sequence[RewritePattern]) -> None:
    PatternRewriteWalker(GreedyRewritePatternApplier(list(patterns))).rewrite_module(module)
    remove_dead_ops(module)


@dataclass(frozen=True)
class PatternPass(ModulePass):
    """A pass that applies its patterns until none matches."""

    patterns: ClassVar[Sequence[RewritePattern]] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, self.patterns)


def remove_dead_ops(root: Operation) -> None:
    """Like `dce`, but it also drops an op that defines symbols once nothing mentions them."""
    for region in root.regions:
        for block in region.blocks:
            _sweep(block, set())


def _sweep(block: Block, needed: set[str]) -> None:
    for op in reversed(list(block.ops)):
        defined = op.defined_symbols() if isinstance(op, Op) else ()
        removable = bool(op.results or defined) and (
            op.has_trait(Pure) or isinstance(op, nn.NNOp | nn.ControlOp | nn.BindSizeOp)
        )
        if removable and all(result.first_use is None for result in op.results) and needed.isdisjoint(defined):
            block.erase_op(op)
            continue
        needed |= mentioned_symbols(op)
        for region in op.regions:
            for inner in region.blocks:
                _sweep(inner, needed)

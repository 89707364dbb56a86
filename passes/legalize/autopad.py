"""Turns the auto-pad modes into explicit pads. The one formula behind them is `split_padding`, beside the ops."""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.windows import explicit_pads, explicit_transposed_pads
from ..rewriting import PatternPass


def pads_of(op: nn.FilterOp | nn.PoolOp) -> nn.Pads:
    """The pair of pads of each spatial axis. With an open size, they are expressions in it."""
    window = (op.window or ()) if isinstance(op, nn.PoolOp) else nn.shape_of(op.weights)[:-2]
    formula = explicit_transposed_pads if isinstance(op, nn.ConvTransposeOp) else explicit_pads
    return formula(op.pads, nn.shape_of(op.input)[1:-1], window, op.strides, op.dilations)


class SpellOutPads(RewritePattern):
    """pads="same_upper" → pads=[[0, 1], [0, 1]], for pools, convolutions and transposed convolutions."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.FilterOp | nn.PoolOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op.pads, str) or (isinstance(op, nn.PoolOp) and op.window is None):
            return
        op.pads = pads_of(op)
        if isinstance(op, nn.PoolOp):
            op.ceil_mode = False  # auto-pad modes ignore ceil_mode, but explicit pads would obey it
        rewriter.notify_op_modified(op)


class LegalizeAutopad(PatternPass):
    """Gives pools, convolutions and transposed convolutions explicit pads."""

    name = "legalize-autopad"
    patterns = (SpellOutPads(),)

"""Channels that are the same in every row, as a pooled image or a speaker's embedding is, need one product for all."""

from itertools import accumulate, pairwise

import numpy as np

from ...dialects import nn
from ...dialects.nn import Value
from ...symbolic import sizes
from ..rewriting import PatternPass
from .rules import CONTRACTIONS, WIDE_FLOATS, Rule, may_be_rewritten, operands_of

_FEWEST_REPEATS = 16  # that repay one more product


def _is_pointwise(op: nn.ConvOp | nn.MatmulOp) -> bool:
    if isinstance(op, nn.MatmulOp):
        return len(nn.shape_of(op.rhs)) == 2
    is_plain = op.groups == 1 and set(op.strides) == {1} and all(pair == (0, 0) for pair in op.pads)
    return is_plain and set(nn.shape_of(op.weights)[:-2]) == {1}


def _repeated_rows(piece: Value) -> Value | None:
    """What the piece repeats, if that has all of its channels and far fewer rows."""
    if not (sources := operands_of(piece, nn.BroadcastOp)):
        return None
    rows = sources[0].with_rank(piece.rank)
    is_literal = all(own in (1, whole) for own, whole in zip(rows.shape, piece.shape))
    repeats = sizes.product(whole for own, whole in zip(rows.shape, piece.shape) if own != whole)
    pays = rows.shape[-1] == piece.shape[-1] and not sizes.at_most(repeats, _FEWEST_REPEATS - 1)
    return rows if is_literal and pays else None


class MultiplyBeforeRepeating(Rule):
    """concat(x, broadcast(p)) @ w → x @ w[:n] + p @ w[n:], and so for a 1×1 convolution"""

    op_types, fed_by = CONTRACTIONS, nn.ConcatOp

    def rewrite(self, op: nn.ConvOp | nn.MatmulOp, *operands: Value) -> Value | None:
        (x, weights), joined = operands, op.operands[0].owner
        if not isinstance(joined, nn.ConcatOp) or joined.axis != x.rank - 1 or not x.ssa.has_one_use():
            return None
        if weights.array is None or not (may_be_rewritten(weights) and x.dtype in WIDE_FLOATS and _is_pointwise(op)):
            return None
        pieces = operands_of(x, nn.ConcatOp)
        widths, repeated = [piece.shape[-1] for piece in pieces], [_repeated_rows(piece) for piece in pieces]
        if len({rows is None for rows in repeated}) < 2 or not sizes.is_static(widths):
            return None
        parts = [weights.array[..., a:b, :] for a, b in pairwise(accumulate(sizes.static(widths), initial=0))]
        product = lambda rows, part: rows.apply(type(op), x.graph.constant(part), **op.parameters)
        kept = [at for at, rows in enumerate(repeated) if rows is None]
        rest = x.graph.concat([pieces[at] for at in kept], x.rank - 1)
        shares = [product(rows, part) for rows, part in zip(repeated, parts) if rows is not None]
        return sum(shares, product(rest, np.concatenate([parts[at] for at in kept], -2)))


class HoistBroadcasts(PatternPass):
    """Multiplies channels that every row of a product has in common only once, and adds that to each row."""

    name = "hoist-broadcasts"
    patterns = (MultiplyBeforeRepeating(),)

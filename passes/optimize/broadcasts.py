"""A product that mixes only channels can come before an enlargement that mixes only rows, and then has fewer of them.

Such enlargements are upsampling, and the repeating of a pooled image or of a speaker's embedding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import nn
from ...dialects.nn import Value, shape_of
from ...symbolic import sizes
from ..costs import estimate
from ..rewriting import PatternPass
from .rows import Feeders, feeders, is_pointwise, keeps_rows_whole, never_has_more_rows, row_count
from .rules import CONTRACTIONS, WIDE_FLOATS, Rule, may_be_rewritten

# Cubic interpolation stays above this. Less may be a difference, whose digits a product before it would lose.
_LEAST_COEFFICIENT = -0.25
_FEWEST_REPEATS = 3  # times as many rows, which repay one more product
_FEW_CHANNELS, _FEWEST_WHEN_WIDENING = 32, 16  # it takes more where a few channels become many, which are then enlarged


def _is_coefficient(x: SSAValue) -> bool:
    """Whether it comes from sizes and finite constants alone, as the weights of an interpolation do."""
    if (array := nn.constant_array(x)) is not None and (array < _LEAST_COEFFICIENT).any():
        return False
    waiting, seen = [x], {x}
    while waiting:
        op = (value := waiting.pop()).owner
        if (array := nn.constant_array(value)) is not None and np.isfinite(array).all():
            continue
        if not isinstance(op, nn.NNOp) or op.regions:
            return False
        waiting += (new := set(op.operands) - seen)
        seen |= new
    return True


def _linear_operands(op: Operation) -> Sequence[int]:
    """The positions of the operands in which it is linear, if it treats all their channels alike."""
    if not isinstance(op, nn.AddOp | nn.MulOp):
        return [0] * keeps_rows_whole(op)
    whole = [at for at, x in enumerate(op.operands) if shape_of(x)[-1:] == shape_of(op.result)[-1:]]
    if not isinstance(op, nn.MulOp):
        return whole if len(whole) == 2 else []
    is_scale = lambda x: shape_of(x)[-1:] in ((), (1,)) and _is_coefficient(x)
    return [at for at in whole if is_scale(op.operands[1 - at])][:1]


class _Enlargement(NamedTuple):
    ops: Feeders
    result: SSAValue

    @staticmethod
    def into(user: Operation, position: int, columns: int) -> "_Enlargement | None":
        """The linear ops that make this operand from one tensor with the fewest rows, if those are few enough."""
        result, taken = user.operands[position], Feeders()
        sources, best, fewest = {result}, Feeders(), (rows := estimate(row_count(result)))
        for op, positions in feeders(user, position, _linear_operands).items():
            taken[op] = positions
            sources = sources - {op.results[0]} | {op.operands[at] for at in positions}
            source, *others = sources
            if not others and (count := estimate(row_count(source))) < fewest and never_has_more_rows(source, result):
                best, fewest = dict(taken), count
        widens = sizes.at_most(shape_of(result)[-1], min(columns, _FEW_CHANNELS) - 1)
        pays = 0 < fewest * (_FEWEST_WHEN_WIDENING if widens else _FEWEST_REPEATS) <= rows
        return _Enlargement(best, result) if pays else None

    def after(self, graph: nn.Graph, product: Callable[[Value], Value]) -> Value:
        made, location = dict[SSAValue, Value](), graph.location
        for op, positions in reversed(self.ops.items()):
            graph.location = location
            made |= {x: product(graph.wrap(x)) for at in positions if (x := op.operands[at]) not in made}
            operands = [made[x] if at in positions else graph.wrap(x) for at, x in enumerate(op.operands)]
            shape = (*shape_of(op.results[0])[:-1], operands[positions[0]].shape[-1])
            parameters = {name: shape if name == "shape" else value for name, value in op.parameters.items()}
            graph.location = op.location
            made[op.results[0]] = graph.build(type(op), *operands, **parameters)
        graph.location = location
        return made[self.result]


class MultiplyBeforeEnlarging(Rule):
    """concat(x, resize(p)) @ w → x @ w[:n] + resize(p @ w[n:]), also with no x, and so for a 1×1 convolution"""

    op_types, fed_by = CONTRACTIONS, (nn.ConcatOp, nn.AddOp, nn.ReshapeOp, nn.GatherOp, nn.BroadcastOp)

    def rewrite(self, op: nn.ConvOp | nn.MatmulOp, *operands: Value) -> Value | None:
        (x, weights), joined, graph = operands, op.operands[0].owner, operands[0].graph
        if (array := weights.array) is None or x.dtype not in WIDE_FLOATS or not is_pointwise(op):
            return None
        is_joined = isinstance(joined, nn.ConcatOp) and joined.axis == x.rank - 1 and x.ssa.has_one_use()
        user, pieces = (joined, joined.operands) if is_joined and isinstance(joined, Operation) else (op, [x.ssa])
        enlarged = [_Enlargement.into(user, at, array.shape[-1]) for at in range(len(pieces))]
        widths = [shape_of(piece)[-1] for piece in pieces]
        if not any(enlarged) or not sizes.is_static(widths) or not may_be_rewritten(weights):
            return None
        if sum(sizes.static(widths)) != array.shape[-2] or not np.isfinite(array).all():
            return None
        parts = [array[..., a:b, :] for a, b in pairwise(accumulate(sizes.static(widths), initial=0))]

        def product(rows: Value, part: np.ndarray) -> Value:
            *outer, width = rows.shape
            flat = rows if rows.rank == x.rank else rows.reshape([sizes.product(outer), width]).with_rank(x.rank)
            return flat.apply(type(op), graph.constant(part), **op.parameters).reshape([*outer, part.shape[-1]])

        shares = [own.after(graph, partial(product, part=part)) for own, part in zip(enlarged, parts) if own]
        if kept := [at for at, own in enumerate(enlarged) if own is None]:
            rest = graph.concat([graph.wrap(pieces[at]) for at in kept], x.rank - 1)
            shares.insert(0, product(rest, np.concatenate([parts[at] for at in kept], -2)))
        return sum(shares[1:], shares[0])


class HoistBroadcasts(PatternPass):
    """Multiplies channels by a product's weights before they are upsampled or repeated, and not after."""

    name = "hoist-broadcasts"
    patterns = (MultiplyBeforeEnlarging(),)

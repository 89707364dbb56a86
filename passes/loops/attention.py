"""Attention as one map, whose scores never reach memory: `nn.attention`, and softmax(f(q @ k)) @ v."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import nn
from ...dialects.loop import Body, Scalar
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import F32
from .elements import apply_elementwise, is_formula, read_through, stretched_index
from .lowering import LoopBuilder, broadcast_index, lowering, read_broadcast

_FEWEST_QUERIES = 8  # fewer would leave most of a work-group idle
_MANY_KEYS = 512  # from here on, a CPU gains from never storing a row of scores
_VALUE_WIDTHS = range(2, 257)  # the sums of a few rows stay in registers
_LONGEST_CHAIN = 8  # of element-wise ops between the scores and their softmax


@lowering(nn.AttentionOp)
def ranged_attention(op: nn.AttentionOp, builder: LoopBuilder) -> SSAValue:
    kind, (_, shared, count, features) = op.result.type, nn.shape_of(op.keys)
    (batches, queries, heads, width), dtype = kind.shape, kind.dtype
    builder.strategy = "attention"
    with builder.map([batches, shared, heads // shared, queries, width], kind) as body:
        batch, group, member, query, column = body.point
        head = group * (heads // shared) + member

        def terms(key: Size) -> list[Scalar]:
            own = lambda at: body.read(op.queries, [batch, head, query, at])
            score = body.contract(dtype, [features], lambda at: (own(at), of_key(op.keys, key, at)))
            score = (score / op.cap).apply("tanh") * op.cap if op.cap else score
            score = score if op.bias is None else score + read_broadcast(body, op.bias, [batch, head, query, key])
            return [score, of_key(op.values, key, column)]

        of_key = lambda tensor, key, at: read_through(body, tensor, [batch, group, key, at])
        bounds = [read_broadcast(body, bound, [batch, query]) for bound in (op.first, op.end)]
        body.write(body.outputs[0], [batch, query, head, column], body.attend(count, terms, bounds=bounds))
    return builder.results[0]


def attention(op: nn.MatmulOp, builder: LoopBuilder) -> SSAValue | None:
    kind, (guarded, is_cleared) = op.result.type, _without_cleared_rows(op.lhs)
    weights, keys = _without_nan_guard(guarded), nn.shape_of(op.rhs)[-2]
    if kind.dtype != F32 or not isinstance(softmax := weights.owner, nn.SoftmaxOp):
        return None
    shape = nn.shape_of(weights)
    is_own = op.lhs.has_one_use() and softmax.parent is op.parent and shape[:-1] == kind.shape[:-1]
    if not is_own or softmax.log or softmax.axis != len(shape) - 1 or sizes.at_most(keys, 1):
        return None
    if kind.shape[-1] not in _VALUE_WIDTHS or not _pays(op, builder, shape[-2], keys):
        return None
    if (chain := _from_product(softmax.input, op, _LONGEST_CHAIN)) is None:
        return None
    is_copied = builder.machine.word_lanes > 0 and sizes.at_most(_MANY_KEYS, shape[-2])
    key_rows = _head_by_head(builder, chain[0].operands[1], transposed=True) if is_copied else None
    values = _head_by_head(builder, op.rhs) if is_copied else op.rhs
    builder.strategy, builder.fused = "attention", [*chain, softmax, op]

    def factor(body: Body, tensor: SSAValue, batch: Sequence[Size], *index: Size) -> Scalar:
        return read_through(body, tensor, [*broadcast_index(batch, nn.shape_of(tensor)[:-2]), *index])

    def score(body: Body, step: Operation, index: Sequence[Size]) -> Scalar:
        if isinstance(step, nn.MatmulOp):
            *batch, query, key = index
            of_key = lambda k: (step.rhs, batch, k, key) if key_rows is None else (key_rows, batch, key, k)
            pair = lambda k: (factor(body, step.lhs, batch, query, k), factor(body, *of_key(k)))
            return body.contract(F32, nn.shape_of(step.lhs)[-1:], pair)
        earlier = chain[chain.index(step) - 1]
        if isinstance(step, nn.BroadcastOp):  # the keys cannot stretch, as the values have as many
            inner = stretched_index(index, step)
            return score(body, earlier, [*inner[:-1], index[-1]] if nn.shape_of(step.input)[-1] == keys else inner)
        assert isinstance(step, nn.ElementwiseOp)
        operands = [
            score(body, earlier, index) if x.owner is earlier else read_broadcast(body, x, index) for x in step.operands
        ]
        return apply_elementwise(body, step, operands)

    def element(body: Body, index: list[Size]) -> Scalar:
        *batch, query, column = index

        def terms(key: Size) -> list[Scalar]:
            own = score(body, chain[-1], [*batch, query, key])
            own = own if is_cleared is None else read_broadcast(body, is_cleared, index).select(0.0, own)
            return [own, factor(body, values, batch, key, column)]

        result = body.attend(keys, terms, nan_is_zero=weights is not guarded)
        # A cleared row takes the mean of the values, and then zero times that: NaN unless they are all finite.
        return result if is_cleared is None else read_broadcast(body, is_cleared, index).select(result - result, result)

    return builder.tabulate(kind, element)


def _head_by_head(builder: LoopBuilder, x: SSAValue, transposed: bool = False) -> SSAValue:
    """A dense copy with a row for each key. Lying between other heads' rows, they would crowd a few sets of the cache.

    It has a spare row, so that fusion does not take it for a view and undo it.
    """
    turn = lambda index: [*index[:-2], index[-1], index[-2]] if transposed else list(index)
    *heads, keys, width = shape = turn(nn.shape_of(x))
    with builder.map(shape, nn.type_of(x).with_shape([*heads, keys + 1, width])) as body:
        body.write(body.outputs[0], body.point, read_through(body, x, turn(body.point)))
    return builder.results[0]


def _pays(op: nn.MatmulOp, builder: LoopBuilder, queries: Size, keys: Size) -> bool:
    """Against a cache, it reads each key once and where it lies. For other short sequences, a CPU has bands."""
    is_cached = not isinstance(keys, int) and sizes.symbols_of(keys) != sizes.symbols_of(queries)
    if builder.machine.word_lanes:
        has_dots = (op.precision, op.precision) in builder.machine.dot_products  # which only plain products use
        return is_cached or (not has_dots and sizes.at_most(_MANY_KEYS, sizes.minimum(queries, keys)))
    return bool(builder.machine.busy_items) and (is_cached or not sizes.at_most(queries, _FEWEST_QUERIES - 1))


def _from_product(scores: SSAValue, user: Operation, most: int) -> list[Operation] | None:
    """A product, and the element-wise ops that lead from it to the scores, if nothing else uses their results."""
    op = scores.owner
    if not isinstance(op, Operation) or op.parent is not user.parent or not scores.has_one_use():
        return None
    if isinstance(op, nn.MatmulOp):
        terms = nn.shape_of(op.lhs)[-1]
        return [op] if op.result.type.dtype == F32 and isinstance(terms, int) and terms > 1 else None
    if most and isinstance(op, nn.BroadcastOp) and len(op.shape) == len(nn.shape_of(op.input)):
        return (chain := _from_product(op.input, user, most - 1)) and [*chain, op]
    if not most or not is_formula(op) or isinstance(op, nn.PowOp):
        return None
    chains = (_from_product(x, user, most - 1) for x in op.operands if nn.shape_of(x) == nn.shape_of(scores))
    return next(([*chain, op] for chain in chains if chain), None)


def _without_cleared_rows(weights: SSAValue) -> tuple[SSAValue, SSAValue | None]:
    """`x` and `c` of `select(c, 0, x)`, where `c` is the same along a row: ONNX's way with rows that see no key."""
    if isinstance(select := weights.owner, nn.SelectOp):
        test, other, kept = select.operands
        zeros, is_own = nn.constant_array(other), kept.has_one_use() and kept.type == weights.type
        if is_own and nn.shape_of(test)[-1:] in ((), (1,)) and zeros is not None and not zeros.any():
            return kept, test
    return weights, None


def _without_nan_guard(weights: SSAValue) -> SSAValue:
    """`x` of `select(x is NaN, 0, x)`, with which PyTorch's exports clear the rows that are wholly masked."""
    if not isinstance(select := weights.owner, nn.SelectOp):
        return weights
    test, kept, other = select.operands
    if isinstance(test.owner, nn.NotOp) and test.has_one_use():
        test, kept, other = test.owner.operands[0], other, kept
    is_test = isinstance(test.owner, nn.EqualOp) and tuple(test.owner.operands) == (kept, kept) and test.has_one_use()
    zeros = nn.constant_array(other)
    is_only_use = all(use.operation in (select, test.owner) for use in kept.uses)
    is_guard = is_test and is_only_use and zeros is not None and not zeros.any() and kept.type == weights.type
    return kept if is_guard else weights

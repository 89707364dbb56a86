"""Generators for the ops of language models: attention, caches and blocks of narrow weights."""

from ..dialects import nn
from ..dialects.nn import Value
from ..dialects.nn.blocks import step_of
from ..dialects.nn.op import replaced
from ..symbolic import sizes
from ..tensors.dtypes import F32, I64, U8
from .draft import ANY, FLOATS, MAX_RANK, Draft, declarable
from .generators import generates


@generates(nn.AttentionOp)
def attention(d: Draft) -> Value:
    dtype, batch, shared = d.dtype(FLOATS), d.one_of([1, 1, 2]), d.between(1, 2)
    heads, queries, keys = shared * d.one_of([1, 2, 3, 9]), d.size(24), d.one_of([d.size(24), d.between(60, 140)])
    features, width = (d.one_of([1, 2, 5, 16, 20]) for _ in range(2))
    shapes = (heads, queries, features), (shared, keys, features), (shared, keys, width)
    operands, last = [d.leaf(dtype, [batch, *shape]) for shape in shapes], keys if isinstance(keys, int) else 9
    for within in (d.one_of([(0, 0), (-1, last // 2)]), d.one_of([(-1, last + 1), (last - 2, last + 1)])):
        operands.append(d.leaf(I64, [d.one_of([1, batch]), d.one_of([queries, 1])], within))
    if d.one_in(3):
        operands.append(d.leaf(dtype, [d.one_of([size, 1]) for size in (batch, heads, queries, keys)]))
    return d.graph.build(nn.AttentionOp, *operands, cap=d.one_of([0.0, 0.0, 2.0]))


@generates(nn.AppendOp)
def append(d: Draft) -> Value:
    new = d.tensor(ANY, range(1, MAX_RANK + 1), lambda shape: declarable(*shape))
    axis, kept, leads = d.choose(new.rank), d.size(8), d.one_in(2)
    past = d.leaf(new.dtype, [replaced(new.shape, axis, kept)[at] for at in nn.AppendOp.order(new.rank, axis, leads)])
    size, start = kept + new.shape[axis], list[Value]()
    if not d.one_in(3):
        start = [d.leaf(I64, replaced([d.one_of([1, own]) for own in new.shape], axis, 1), (-1, 9))]
        size = d.one_of([size, size + 2, sizes.maximum(kept, new.shape[axis])])
    return past.apply(nn.AppendOp, new, *start, axis=axis, size=size, leads=leads)


@generates(nn.DequantizeBlocksOp)
def dequantize_blocks(d: Draft) -> Value:
    """Mostly with a user that keeps them narrow."""
    bits, block, rows, blocks = d.one_of([4, 8, 2]), d.one_of([16, 32, 48]), d.one_of([3, 32, 37]), d.between(1, 2)
    make = d.leaf if d.one_in(6) else d.constant
    factors = [make(F32, [rows, blocks], within) for within in [(-2, 2), (0, 2**bits)][: d.between(1, 2)]]
    weights = make(U8, [rows, blocks * block * bits // 8]).apply(
        nn.DequantizeBlocksOp, *factors, bits=bits, block=block
    )
    if d.one_in(4):
        return d.one_of([weights, weights.gather(d.leaf(I64, [d.size(8)], (-rows, rows - 1)))])
    x = d.input(nn.TensorType.of(F32, [d.size(14), blocks * block]))
    return (x if d.one_in(3) else x.apply(nn.RoundBlocksOp, block=step_of(block, bits))) @ weights.transpose([1, 0])


@generates(nn.RoundBlocksOp)
def round_blocks(d: Draft) -> Value:
    block = d.one_of([1, 3, 16, 20])
    return d.leaf(F32, [d.size(8), block * d.between(1, 2)]).apply(nn.RoundBlocksOp, block=block)

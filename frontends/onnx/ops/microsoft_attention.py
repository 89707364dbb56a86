"""ONNX Runtime's multi-head attention. With their heads apart, tensors are [batch, heads, sequence, features]."""

from collections.abc import Sequence

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic.sizes import Size
from ....tensors.dtypes import F32, I64, DType
from ...compositions import pieces
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, plus
from .quantization import matmul_sums, per_column, scalar


def heads_side_by_side(node: Node, x: Value, heads: int) -> Value:
    """As [batch, sequence, heads, features], which is how they lie."""
    node.expect(x.rank == 3 and heads >= 1, "it takes [batch, sequence, features] and a positive number of heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads])


def heads_apart(node: Node, x: Value, heads: int) -> Value:
    return heads_side_by_side(node, x, heads).move_axis(2, 1)


def heads_joined(x: Value) -> Value:
    return x.transpose([0, 2, 1, 3]).reshape([x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])


def attention_scale(node: Node, queries: Value) -> Value | float:
    return node.real("scale", 0.0) or 1 / queries.graph.lift(queries.shape[-1], queries.dtype).apply(nn.SqrtOp)


def scaled_scores(node: Node, queries: Value, keys: Value) -> Value:
    return (queries @ keys.move_axis(-1, -2)) * attention_scale(node, queries)


def _visible(node: Node, mask: Value, batch: Size, total: Size) -> Value:
    """The boolean attention mask, in a shape that broadcasts to the scores."""
    if mask.rank > 3:
        raise node.unsupported("its mask has more than three axes")
    if mask.rank != 1:
        return (mask.cast(I64) > 0).unsqueeze([1, 2] if mask.rank == 2 else [1])
    # A vector holds where each sequence ends, and then maybe where each starts.
    parts = 1 if mask.count == batch else node.fixed(mask.count // batch, "the layout of its mask")
    if parts not in (1, 2):
        raise node.unsupported("its mask has a packed layout", "optimise the model for the CPU")
    bounds, places = mask.cast(I64).reshape([parts, batch, 1, 1, 1]), mask.graph.iota(total)
    before_end = places < bounds.take(0, 0)
    return before_end if parts == 1 else before_end & (places >= bounds.take(0, 1))


def _attend(
    node: Node, queries: Value, keys: Value, values: Value, past: Size, mask: Value | None, bias: Value | None
) -> tuple[Value, Value]:
    """The result, and the scores before the softmax. The first `past` keys and values come from earlier calls."""
    graph, scores = queries.graph, plus(scaled_scores(node, queries, keys), bias)
    (batch, _, length, _), total, penalty = queries.shape, keys.shape[2], node.real("mask_filter_value", -10000.0)
    if mask is not None:
        scores = scores + graph.select(_visible(node, mask, batch, total), 0, graph.constant(penalty, scores.dtype))
    if node.flag("unidirectional"):
        query = graph.iota(length, 0, 2)
        causal = graph.iota(total) <= query + past
        if total != past + length:  # in ONNX Runtime, which defines the operator, the last query sees every key
            causal = causal | query.equal(length - 1)
        scores = graph.select(causal, scores, np.finfo(scores.dtype).min)
    return heads_joined(scores.apply(nn.SoftmaxOp, axis=3) @ values), scores


def _self_attention(
    node: Node, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    """`projected` has the queries, the keys and the values side by side."""
    for name in ("do_rotary", "past_present_share_buffer"):
        node.only_default(name, 0)
    node.ignore("rotary_embedding_dim")
    graph, heads = projected.graph, node.integer("num_heads")
    widths: Sequence[Size] = node.integers("qkv_hidden_sizes", []) or [projected.shape[-1] // 3] * 3
    queries, keys, values = (heads_apart(node, x, heads) for x in pieces(projected, projected.rank - 1, widths))
    if past is not None:
        keys, values = (graph.concat([past.take(0, i).cast(new.dtype), new], 2) for i, new in enumerate((keys, values)))
    y, _ = _attend(node, queries, keys, values, 0 if past is None else past.shape[3], mask, bias)
    return [y, graph.stack([keys, values], 0)] if node.wants_output(1) else [y]


@converter("Attention", domain=DOMAIN, limits="no rotary embedding, shared buffer or 4-D mask")
def attention_with_projection(graph: Graph, node: Node) -> list[Value]:
    x = node.input(0)
    projected = plus(x.widened() @ node.input(1).widened(), node.optional_input(2))
    results = _self_attention(node, projected, node.optional_input(3), node.optional_input(4), node.optional_input(5))
    return [result.cast(x.dtype) for result in results]


@converter("QAttention", domain=DOMAIN, limits="no rotary embedding, shared buffer or 4-D mask")
def attention_with_integer_projection(graph: Graph, node: Node) -> list[Value]:
    sums = matmul_sums(node, node.input(0), scalar(node.optional_input(6)), node.input(1), node.optional_input(7))
    scale, bias = scalar(node.input(3)).cast(F32) * per_column(node.input(4)).cast(F32), node.input(2)
    projected = plus(sums.cast(F32) * scale, bias)
    results = _self_attention(node, projected, node.optional_input(5), node.optional_input(8), None)
    return [result.cast(bias.dtype) for result in results]


def _from_beams(cache: Value, sources: Value, earlier: Size) -> Value:
    """Reorders a cache for beam search. `sources` is [batch, beams, rows], and names the beam that holds each row."""
    graph, (count, heads, total, _), beams = cache.graph, cache.shape, sources.shape[1]
    own, row = graph.iota(count, 0, 3), graph.iota(total)
    source = sources.cast(I64).reshape([count, 1, sources.shape[2]]).slice(2, 0, total) + own / beams * beams
    return cache.gather(graph.select(row < earlier, source, own), graph.iota(heads, 1, 3), row)


_INPUT_NAMES = {
    "MultiHeadAttention": "query key value bias mask score_bias past_key past_value past_length sources",
    "DecoderMaskedMultiHeadAttention": "query key value mask score_bias past_key past_value past_length _ sources bias",
}


@converter(*_INPUT_NAMES, domain=DOMAIN, limits="no packed inputs")
def multi_head_attention(graph: Graph, node: Node) -> list[Value]:
    given = {name: node.optional_input(position) for position, name in enumerate(_INPUT_NAMES[node.op_type].split())}
    node.ignore("past_present_share_buffer", "output_qk")  # the node's inputs and outputs already imply these
    if given["value"] is None:
        raise node.unsupported("its queries, keys and values are packed together", "optimise the model for the CPU")
    heads, bias, start = node.integer("num_heads"), given["bias"], 0
    operands = []
    for x in (node.input(position).widened() for position in range(3)):
        width = x.shape[-1] * (heads if x.rank == 4 else 1)
        if x.rank != 4:  # keys and values from a cache have their bias already
            x = heads_apart(node, plus(x, None if bias is None else bias.slice(0, start, width)), heads)
        operands.append(x)
        start = start + width
    queries, *seen = operands
    pasts = [past.widened() for past in (given["past_key"], given["past_value"]) if past is not None]
    node.expect([past.rank for past in pasts] in ([], [4, 4]), "it needs two caches of rank 4, or none")
    caches, earlier = seen, pasts[0].shape[2] if pasts else 0
    if pasts and given["past_length"] is not None:  # the caches have a fixed size, and only that many rows are in use
        earlier, added = graph.bind_size(given["past_length"], "past"), seen[0].shape[2]
        rows = graph.iota(added) + earlier
        caches = [past.apply(nn.ScatterOp, new, rows, axis=2) for past, new in zip(pasts, seen)]
        seen = [cache.slice(2, 0, earlier + added) for cache in caches]
        if (sources := given["sources"]) is not None:
            seen = [_from_beams(cache, sources, earlier) for cache in seen]
    elif pasts:
        caches = seen = [graph.concat([past, new], 2) for past, new in zip(pasts, seen)]
    y, scores = _attend(node, queries, seen[0], seen[1], earlier, given["mask"], given["score_bias"])
    return [result.cast(node.input(0).dtype) for result in (y, *caches, scores)]


def angles_at(positions: Value, cosines: Value, sines: Value) -> list[Value]:
    positions.graph.require_all(positions >= 0, "a position cannot be negative")
    return [cosines.gather(positions), sines.gather(positions)]


def _rotary_factors(cosines: Value, sines: Value, dtype: DType, interleaved: bool, heads_axis: int) -> list[Value]:
    cos, sin = (table.cast(dtype).unsqueeze([heads_axis]) for table in (cosines, sines))
    return [cos, sin] if interleaved else [cos.unsqueeze([3]), cos.graph.stack([-sin, sin], 3)]


def rotated(x: Value, angles: Sequence[Value], interleaved: bool, heads_axis: int = 1) -> Value:
    """Rotary embedding of the leading features. `angles` holds cosines and sines, as [batch, sequence, pairs]."""
    cos, sin = x.graph.once(_rotary_factors, *angles, x.dtype, interleaved, heads_axis)
    half, outer = cos.shape[-1], x.shape[:-1]
    pairs = x.slice(-1, 0, 2 * half).reshape([*outer, half, 2] if interleaved else [*outer, 2, half])
    if interleaved:
        a, b = pairs.take(4, 0), pairs.take(4, 1)
        turned = x.graph.stack([a * cos - b * sin, b * cos + a * sin], 4)
    else:  # as one formula, which fuses with its neighbours
        turned = pairs * cos + pairs.flip(3) * sin
    turned = turned.reshape([*outer, 2 * half])
    rest = x.shape[-1] - 2 * half
    return turned if rest == 0 else x.graph.concat([turned, x.slice(-1, 2 * half, rest)], -1)


def _from_streams(node: Node, angles: Value) -> Value:
    """Multimodal rotary angles: a token has a time, a row and a column, and each feature pair uses one of them."""
    sections, half = node.integers("mrope_section"), node.fixed(angles.shape[-1], "the number of angles")
    node.expect(
        len(sections) == 3 and min(sections) >= 0 and sum(sections) == half,
        f"it needs 3 sections of {half} angles in all",
    )
    node.expect(angles.rank == 4, "its position_ids must be [3, batch, sequence]")
    graph, pair = angles.graph, angles.graph.iota(half)
    if node.flag("mrope_layout"):
        height, width = ((pair % 3).equal(stream) & (pair < 3 * sections[stream]) for stream in (1, 2))
    else:
        height, width = pair >= sections[0], pair >= sections[0] + sections[1]
    return graph.select(width, angles.take(0, 2), graph.select(height, angles.take(0, 1), angles.take(0, 0)))


@converter("RotaryEmbedding", "MRotaryEmbedding", domain=DOMAIN, limits="no packed batches")
def rotary_embedding(graph: Graph, node: Node) -> Value:
    x, positions, cosines, sines = (node.input(position) for position in range(4))
    node.only_default("is_packed_batching", 0)
    node.only_default("scale", 1.0)
    half = node.integer("rotary_embedding_dim", 0) // 2 or cosines.shape[-1]
    heads = node.integer("num_heads", 0)
    if x.rank != 4:
        x = heads_apart(node, x, heads or node.fixed(x.shape[-1] // (2 * half), "the number of heads"))
    if positions.rank < 2:  # only the first token's position is given
        positions = positions.reshape([]).cast(I64) + graph.iota(x.shape[2], 1, 2)
    # ONNX Runtime takes the tables to have rows of `half` numbers, even where their shape says more.
    rows = cosines.shape[0]
    angles = angles_at(
        positions, *(t.flatten().slice(0, 0, rows * half).reshape([rows, half]) for t in (cosines, sines))
    )
    if node.op_type == "MRotaryEmbedding":
        angles = [_from_streams(node, table) for table in angles]
    y = rotated(x.widened(), angles, node.flag("interleaved"))
    return (y if node.input(0).rank == 4 else heads_joined(y)).cast(x.dtype)

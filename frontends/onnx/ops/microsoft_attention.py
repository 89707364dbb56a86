"""ONNX Runtime's attention operators. With their heads apart, tensors are [batch, heads, sequence, features]."""

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....support import sizes
from ....support.dtypes import I64
from ....support.sizes import Size
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, plus


def _heads_apart(node: Node, x: Value, heads: int) -> Value:
    node.expect(x.rank == 3 and heads >= 1, "it takes [batch, sequence, features] and a positive number of heads")
    return x.reshape([*x.shape[:2], heads, x.shape[2] // heads]).transpose([0, 2, 1, 3])


def _heads_joined(x: Value) -> Value:
    return x.transpose([0, 2, 1, 3]).reshape([x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])


def _scores(node: Node, queries: Value, keys: Value) -> Value:
    scale = node.real("scale", 0.0) or 1 / queries.graph.lift(queries.shape[-1], queries.dtype).apply(nn.SqrtOp)
    return (queries @ keys.move_axis(-1, -2)) * scale


def _weighted(scores: Value, values: Value, allowed: Value | None) -> Value:
    scores = scores if allowed is None else scores.graph.select(allowed, scores, np.finfo(scores.dtype).min)
    return scores.apply(nn.SoftmaxOp, axis=scores.rank - 1) @ values


def _visible(node: Node, mask: Value, batch: Size, total: Size) -> Value:
    """Which keys count, in a shape that broadcasts to the scores."""
    if mask.rank > 3:
        raise node.unsupported("its mask has more than three axes")
    if mask.rank != 1:
        return (mask.cast(I64) > 0).unsqueeze([1, 2] if mask.rank == 2 else [1])
    # A vector holds where each sequence ends, and then maybe where each starts.
    parts = 1 if mask.count == batch else node.fixed(mask.count // batch, "the layout of its mask")
    if parts not in (1, 2):
        raise node.unsupported("its mask has a packed layout")
    bounds, places = mask.cast(I64).reshape([parts, batch, 1, 1, 1]), mask.graph.iota(total)
    before_end = places < bounds.take(0, 0)
    return before_end if parts == 1 else before_end & (places >= bounds.take(0, 1))


def _attend(
    node: Node, queries: Value, keys: Value, values: Value, past: Size, mask: Value | None, bias: Value | None
) -> Value:
    """The first `past` keys and values come from earlier calls."""
    graph, scores = queries.graph, plus(_scores(node, queries, keys), bias)
    (batch, _, length, _), total, penalty = queries.shape, keys.shape[2], node.real("mask_filter_value", -10000.0)
    if mask is not None:
        scores = scores + graph.select(_visible(node, mask, batch, total), 0, graph.constant(penalty, scores.dtype))
    causal = None
    if node.flag("unidirectional"):
        query = graph.iota(length, 0, 2)
        causal = graph.iota(total) <= query + past
        if total != past + length:  # in ONNX Runtime, which defines the operator, the last query sees every key
            causal = causal | query.equal(length - 1)
    return _heads_joined(_weighted(scores, values, causal))


@converter("Attention", domain=DOMAIN, limits="no rotary embedding, shared buffer or 4-D mask")
def attention_with_projection(graph: Graph, node: Node) -> list[Value]:
    x, heads, past = node.input(0), node.integer("num_heads"), node.optional_input(4)
    for name in ("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"):
        node.only_default(name, 0)
    projected = plus(x.widened() @ node.input(1).widened(), node.optional_input(2))
    q, k, v = node.integers("qkv_hidden_sizes", []) or [projected.shape[-1] // 3] * 3
    pieces = (projected.slice(-1, start, width) for start, width in ((0, q), (q, k), (q + k, v)))
    queries, keys, values = (_heads_apart(node, piece, heads) for piece in pieces)
    if past is not None:
        keys, values = (graph.concat([past.take(0, i).widened(), new], 2) for i, new in enumerate((keys, values)))
    earlier = 0 if past is None else past.shape[3]
    y = _attend(node, queries, keys, values, earlier, node.optional_input(3), node.optional_input(5)).cast(x.dtype)
    return [y, graph.stack([keys, values], 0).cast(x.dtype)] if node.wants_output(1) else [y]


@converter("MultiHeadAttention", domain=DOMAIN, limits="no packed inputs or shared buffer")
def multi_head_attention(graph: Graph, node: Node) -> list[Value]:
    if node.value(2) is None:
        raise node.unsupported("its queries, keys and values are packed together")
    heads, bias, start = node.integer("num_heads"), node.optional_input(3), 0
    operands = []
    for x in (node.input(position).widened() for position in range(3)):
        width = x.shape[-1] * (heads if x.rank == 4 else 1)
        if x.rank != 4:  # keys and values from a cache have their bias already
            x = _heads_apart(node, plus(x, None if bias is None else bias.slice(0, start, width)), heads)
        operands.append(x)
        start = start + width
    queries, keys, values = operands
    if (past := node.optional_input(6)) is not None:
        keys, values = (graph.concat([node.input(i).widened(), new], 2) for i, new in ((6, keys), (7, values)))
    earlier = 0 if past is None else past.shape[2]
    y = _attend(node, queries, keys, values, earlier, node.optional_input(4), node.optional_input(5))
    return [result.cast(node.input(0).dtype) for result in (y, keys, values)]


def _rotated(x: Value, positions: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Turns pairs of the first features by the angle of each position [batch, sequence]."""
    x.graph.require_all(positions >= 0, "a position cannot be negative")
    cos, sin = (table.gather(positions).cast(x.dtype).unsqueeze([1]) for table in (cosines, sines))
    half, outer = cos.shape[-1], x.shape[:-1]
    pairs = x.slice(-1, 0, 2 * half).reshape([*outer, half, 2] if interleaved else [*outer, 2, half])
    axis = 4 if interleaved else 3
    a, b = pairs.take(axis, 0), pairs.take(axis, 1)
    turned = x.graph.stack([a * cos - b * sin, b * cos + a * sin], axis).reshape([*outer, 2 * half])
    rest = x.shape[-1] - 2 * half
    return turned if rest == 0 else x.graph.concat([turned, x.slice(-1, 2 * half, rest)], -1)


@converter("RotaryEmbedding", domain=DOMAIN, limits="no packed batches")
def rotary_embedding(graph: Graph, node: Node) -> Value:
    x, positions, cosines, sines = (node.input(position) for position in range(4))
    node.only_default("is_packed_batching", 0)
    node.only_default("scale", 1.0)
    half = node.integer("rotary_embedding_dim", 0) // 2 or cosines.shape[-1]
    heads = node.integer("num_heads", 0)
    if x.rank != 4:
        x = _heads_apart(node, x, heads or node.fixed(x.shape[-1] // (2 * half), "the number of heads"))
    if positions.rank < 2:  # only the first is given
        positions = positions.reshape([]).cast(I64) + graph.iota(x.shape[2], 1, 2)
    y = _rotated(x.widened(), positions, cosines.slice(1, 0, half), sines.slice(1, 0, half), node.flag("interleaved"))
    return (y if node.input(0).rank == 4 else _heads_joined(y)).cast(x.dtype)


@converter("GroupQueryAttention", domain=DOMAIN, limits="no sinks, smooth softmax or quantised cache")
def group_query_attention(graph: Graph, node: Node) -> list[Value]:
    x, heads, shared = node.input(0), node.integer("num_heads"), node.integer("kv_num_heads")
    node.expect(shared >= 1 and heads % shared == 0, "its heads must divide into groups")
    if node.integer("smooth_softmax", 0) == 1:
        raise node.unsupported("a smooth softmax is not supported")
    node.only_default("qk_output", 0)
    if node.value(1) is None:
        packed = _heads_apart(node, x.widened(), heads + 2 * shared)
        operands = [packed.slice(1, *span) for span in ((0, heads), (heads, shared), (heads + shared, shared))]
    else:
        operands = [_heads_apart(node, node.input(i).widened(), n) for i, n in enumerate((heads, shared, shared))]
    queries, keys, values = operands
    batch, _, length, features = queries.shape

    # A first prompt starts at 0 and may be padded on the right. Any other continues each sequence where it ends.
    total, last = graph.bind_size(node.input(6), "total"), node.input(5).cast(I64).reshape([batch, 1])
    graph.require_all((last >= 0) & (last < total), "a sequence's length is out of range")
    places = graph.select(graph.sizes(total).equal(length), 0, last + 1 - length) + graph.iota(length)
    graph.require_all(places >= 0, "a sequence is shorter than its new part")
    interleaved = node.flag("rotary_interleaved")
    if node.flag("do_rotary"):
        positions = places if (given := node.optional_input(9)) is None else given
        queries, keys = (_rotated(y, positions, node.input(7), node.input(8), interleaved) for y in (queries, keys))
    node.ignore(7, 8, 9)

    def cached(position: int, new: Value) -> Value:
        past = node.optional_input(position)
        past = graph.full([batch, shared, 0, features], 0, x.dtype) if past is None else past
        grown = past.pad([(0, 0), (0, 0), (0, sizes.maximum(total - past.shape[2], 0)), (0, 0)])
        indices = [graph.iota(batch, 0, 3), graph.iota(shared, 1, 3), places.unsqueeze([1])]
        return grown.apply(nn.ScatterOp, new.cast(x.dtype), *indices, axis=0)

    caches = [cached(3, keys), cached(4, values)]
    keys, values = (cache.slice(2, 0, total).widened().unsqueeze([2]) for cache in caches)
    scores = _scores(node, queries.reshape([batch, shared, heads // shared, length, features]), keys)
    if cap := node.real("softcap", 0.0):
        scores = (scores / cap).apply(nn.TanhOp) * cap
    if (bias := node.optional_input(10)) is not None:
        scores = plus(scores, bias.slice(3, 0, total).broadcast([batch, heads, length, total]).reshape(scores.shape))
    seen, own = graph.iota(total), places.reshape([batch, 1, 1, length, 1])
    allowed = (seen <= own) & (seen <= last.reshape([batch, 1, 1, 1, 1]))
    if (window := node.integer("local_window_size", -1)) >= 0:
        allowed = allowed & (seen > own - window)
    y = _weighted(scores, values, allowed).reshape([batch, heads, length, features])
    return [_heads_joined(y).cast(x.dtype), *caches]

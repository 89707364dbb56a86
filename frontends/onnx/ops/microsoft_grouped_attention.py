"""ONNX Runtime's attention for language models: groups of heads share their keys and values, which a cache keeps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import F32, I8, I64, U8
from ..float16 import rounded_to
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, plus
from .microsoft_attention import angles_at, attention_scale, heads_joined, heads_side_by_side, rotated, scaled_scores
from .microsoft_blocks import unpacked


@dataclass(eq=False)
class Progress:
    """Each sequence's position in decoding. The tensors are [batch, 1], and count from the sequence's start."""

    total: Size  # an upper bound on every sequence's length
    is_first: Value  # whether this is the first prompt, which may be padded on the right
    start: Value  # the position of the first query
    end: Value  # the length after this call
    own: Value  # each query's position, as [batch, queries]


def _progress(lengths: Value, more: int, total: Value, batch: Size, length: Size, counts: Value | None) -> Progress:
    """A sequence has `more` than its entry in `lengths`. `counts` is how many of its queries are not padding."""
    graph, lengths = lengths.graph, lengths.cast(I64) + more if more else lengths.cast(I64)
    longest, end = graph.bind_size(total, "total"), lengths.reshape([batch, 1])
    graph.require_all((end > 0) & (end <= longest), "a sequence's length is out of range")
    if counts is None:
        is_first = graph.sizes(longest).equal(length)
        start = graph.select(is_first, 0, end - length)
    else:
        counts = counts.cast(I64).reshape([batch, 1])
        graph.require_all((counts >= 0) & (counts <= length), "a count of queries is out of range")
        is_first, start = graph.constant(False), end - counts
    graph.require_all(start >= 0, "a sequence is shorter than its new part")
    return Progress(longest, is_first, start, end, start + graph.iota(length))


def _operands(node: Node) -> list[Value]:
    """The queries, and the new keys and values, with their heads side by side."""
    heads, shared = node.integer("num_heads"), node.integer("kv_num_heads")
    node.expect(shared >= 1 and heads % shared == 0, "its heads must divide into groups")
    if node.has_input(1):
        return [heads_side_by_side(node, node.input(i).widened(), n) for i, n in enumerate((heads, shared, shared))]
    packed = heads_side_by_side(node, node.input(0).widened(), heads + 2 * shared)
    return [packed.slice(2, *span) for span in ((0, heads), (heads, shared), (heads + shared, shared))]


def _with_rotation(node: Node, queries: Value, keys: Value, positions: Value, tables: int) -> tuple[Value, Value]:
    """Applies rotary embedding. `tables` is the position of the cosine input, which the sine input follows."""
    node.ignore(tables, tables + 1)
    interleaved = node.flag("rotary_interleaved")
    if not node.flag("do_rotary"):
        return queries, keys
    angles = queries.graph.once(angles_at, positions, node.input(tables), node.input(tables + 1))
    for_keys = angles if keys.shape[1] == queries.shape[1] else [x.slice(1, 0, keys.shape[1]) for x in angles]
    return rotated(queries, angles, interleaved, 2), rotated(keys, for_keys, interleaved, 2)


def _rows_before(cache: Value, count: Value) -> Value:
    """Zeroes a cache's unused rows. They may hold anything, and an attention weight of zero would not cancel a NaN."""
    return cache.graph.select(cache.graph.iota(cache.shape[2], 0, 2) < count.unsqueeze([2, 3]), cache, 0)


def _appended(past: Value, new: Value, row: Value, capacity: Size) -> Value:
    """A cache of `capacity` rows, with each sequence's new rows after the first `row` of its old ones."""
    start = new.graph.once(_checked_start, row, past.shape[2], new.shape[2], capacity)
    return past.apply(nn.AppendOp, new, start, axis=2, size=capacity)


def _checked_start(row: Value, kept: Size, added: Size, capacity: Size) -> Value:
    is_inside = (row <= kept) & (row + added <= capacity)
    row.graph.require_all(is_inside, "a sequence has more earlier tokens than the cache has rows")
    return row.unsqueeze([2, 3])


def _evicted(length: Value, capacity: Size, window: int) -> Value:
    """How many positions have left a sliding cache. When it is full, it drops all that the next token cannot see."""
    stride = capacity - window + 1
    return ((length - capacity).maximum(0) + (stride - 1)) / stride * stride


class CacheFormat:
    """How a key-value cache is stored: as floats, as int8, or as two 4-bit numbers per byte."""

    def __init__(self, node: Node, letter: str, past: Value | None, scale_position: int) -> None:
        self.dtype = node.input(0).dtype if past is None else past.dtype
        self.scale: Value | None = None
        node.ignore("kv_cache_bit_width", scale_position)  # the cache's type gives the width
        if node.choice(f"{letter}_quant_type", "NONE", "PER_TENSOR", "PER_CHANNEL") == "NONE":
            node.expect(self.dtype not in (I8, U8), f"a cache of integers needs a {letter}_quant_type")
            return
        if self.dtype not in (I8, U8):
            raise node.unsupported(f"its quantised cache holds {self.dtype}", "build the model with an int8 cache")
        node.only_default("kv_cache_bit_width", 8 if self.dtype == I8 else 4)
        scale, heads = node.input(scale_position).cast(F32), node.integer("kv_num_heads")
        self.scale = scale.reshape([] if scale.count == 1 else [heads, 1, scale.count // heads])

    def stored(self, x: Value) -> Value:
        if self.scale is None:
            return rounded_to(x, self.dtype)
        steps = (x.cast(F32) / self.scale).apply(nn.RoundOp)
        if self.dtype == I8:
            return steps.clip(-128, 127).cast(I8)
        pairs = (steps.clip(-8, 7) + 8).cast(U8).reshape([*x.shape[:3], x.shape[3] // 2, 2])
        return pairs.take(4, 0) | (pairs.take(4, 1) << 4)

    def real(self, cache: Value) -> Value:
        if self.scale is None:
            return cache.widened()
        return (cache.cast(F32) if self.dtype == I8 else unpacked(cache, 4).cast(F32) - 8) * self.scale


def _grouped_scores(node: Node, queries: Value, keys: Value) -> Value:
    """The attention scores, as [batch, heads, queries, keys]."""
    (batch, heads, length, features), shared = queries.shape, keys.shape[1]
    scores = scaled_scores(node, queries.reshape([batch, shared, heads // shared * length, features]), keys)
    return scores.reshape([batch, heads, length, keys.shape[2]])


def _weights(scores: Value, allowed: Value, sinks: Value | None = None) -> Value:
    """Softmax of the scores. An attention sink is an extra score per head, which has no value to contribute."""
    scores = scores.graph.select(allowed, scores, -np.inf)
    if sinks is None:
        return scores.apply(nn.SoftmaxOp, axis=3)
    largest = scores.reduce("max", [3]).maximum(sinks)
    powers = (scores - largest).apply(nn.ExpOp)
    return powers / (powers.reduce("add", [3]) + (sinks - largest).apply(nn.ExpOp))


def _grouped_sums(weights: Value, values: Value) -> Value:
    (batch, heads, length, seen), shared = weights.shape, values.shape[1]
    y = weights.reshape([batch, shared, heads // shared * length, seen]) @ values
    return heads_joined(y.reshape([batch, heads, length, values.shape[3]]))


def _head_normalized(node: Node, x: Value, letter: str, position: int) -> Value:
    epsilon = node.real(f"{letter}_norm_epsilon", node.real("qk_norm_epsilon", 1e-6))
    if (scale := node.optional_input(position)) is None:
        return x
    return x.apply(nn.NormalizeOp, axes=[3], epsilon=epsilon, center=False) * scale.cast(x.dtype)


def _positions(given: Value | None, progress: Progress) -> Value:
    """The position ids for rotary embedding, as [batch, queries]."""
    graph, (batch, length) = progress.own.graph, progress.own.shape
    if given is None:
        return progress.own
    # On a first prompt, ONNX Runtime reads only the first element, and counts on from it in every sequence.
    given = given.cast(I64).flatten().slice(0, 0, batch * length).reshape([batch, length])
    return graph.select(progress.is_first, given.slice(0, 0, 1).slice(1, 0, 1) + graph.iota(length), given)


def _first_new_row(progress: Progress, added: Size) -> Value:
    """A layer that shares another's cache has no new rows."""
    graph, length = progress.own.graph, progress.own.shape[1]
    is_sharing = graph.sizes(added).equal(0)
    graph.require_all(graph.sizes(added).equal(length) | is_sharing, "there must be a new key for each query, or none")
    return graph.select(is_sharing, progress.end, progress.start)


def _keys_seen(progress: Progress, first: Value, window: int, is_causal: bool) -> tuple[Value, Value]:
    """Where each query's keys start and end, among rows that start at the position `first`."""
    after = progress.own + 1
    end = (progress.end.minimum(after) if is_causal else progress.end) - first
    return after - window - first if window >= 0 else _start_of_all(first.graph), end


def _start_of_all(graph: Graph) -> Value:
    return graph.constant([[0]], I64)


def _updated(node: Node, past: Value, new: Value, progress: Progress) -> tuple[Value, Value, Value]:
    """The next cache, the rows to attend to, and the position in each sequence of the first of those."""
    graph, capacity, length = new.graph, past.shape[2], new.shape[2]
    row = graph.once(_first_new_row, progress, length)
    if not node.flag("sliding_window_cache"):
        cache = _appended(past, new, row, sizes.maximum(capacity, progress.total))
        return cache, cache.slice(2, 0, progress.total), graph.once(_start_of_all, graph)
    window = node.integer("local_window_size", -1)
    node.expect(window > 0, "a sliding cache needs a local_window_size")
    graph.require(window, capacity, "a window of {0} does not fit a cache of {1} rows")
    before, after = _evicted(row, capacity, window), _evicted(progress.end, capacity, window)
    staged = _appended(past, new, row - before, capacity + length)
    kept = (after - before).unsqueeze([1]) + graph.iota(capacity)
    cache = staged.gather(graph.iota(new.shape[0], 0, 3), graph.iota(new.shape[1], 1, 3), kept, clamp=True)
    return cache, staged, before


@converter("GroupQueryAttention", domain=DOMAIN, limits="no cache of 8-bit floats")
def group_query_attention(graph: Graph, node: Node) -> list[Value]:
    (queries, keys, values), dtype = _operands(node), node.input(0).dtype
    batch, length, heads, _ = queries.shape
    progress = graph.once(_progress, node.input(5), 1, node.input(6), batch, length, node.optional_input(16))
    queries, keys = _head_normalized(node, queries, "q", 14), _head_normalized(node, keys, "k", 15)
    queries, keys = _with_rotation(node, queries, keys, graph.once(_positions, node.optional_input(9), progress), 7)

    def cached(letter: str, new: Value, position: int, scale_position: int) -> tuple[Value, Value, Value]:
        past = node.optional_input(position)
        held = CacheFormat(node, letter, past, scale_position)
        new = held.stored(new.move_axis(2, 1))
        node.expect(past is None or past.rank == 4, "its caches must have rank 4")
        cache, rows, first = _updated(node, new.slice(2, 0, 0) if past is None else past, new, progress)
        return cache, held.real(rows).cast(queries.dtype), first

    (key_cache, keys, first), (value_cache, values, _) = cached("k", keys, 3, 12), cached("v", values, 4, 13)
    cap, window = node.real("softcap", 0.0), node.integer("local_window_size", -1)
    start, end = graph.once(_keys_seen, progress, first, window, node.flag("causal", True))
    if (bias := node.optional_input(10)) is not None:
        node.expect(bias.rank == 4, "its attention_bias must have rank 4")
        graph.require(progress.total, bias.shape[3], "there are {0} keys, but the bias has {1} columns")
        leading = [graph.iota(size, axis, 4) for axis, size in enumerate(bias.shape[:3])]
        seen, sliding = (first + graph.iota(keys.shape[2])).unsqueeze([1, 2]), node.flag("sliding_window_cache")
        bias = (bias.gather(*leading, seen, clamp=True) if sliding else bias.slice(3, 0, progress.total)).widened()
    sinks = graph.constant(0, queries.dtype) if node.integer("smooth_softmax", 0) == 1 else None
    if (given := node.optional_input(11)) is not None:
        sinks = given.cast(queries.dtype).reshape([heads, 1, 1])
    stage = node.integer("qk_output", 0) * node.wants_output(3)
    if sinks is None and not stage:
        scaled, biases = (queries * attention_scale(node, queries)).move_axis(2, 1), [] if bias is None else [bias]
        y = scaled.apply(nn.AttentionOp, keys, values, start, end, *biases, cap=max(cap, 0.0))
        return [y.reshape([*y.shape[:2], heads * y.shape[3]]).cast(dtype), key_cache, value_cache]

    if stage and node.flag("sliding_window_cache"):
        raise node.unsupported("it cannot give the scores of a sliding cache")
    scores, key = _grouped_scores(node, queries.move_axis(2, 1), keys), graph.iota(keys.shape[2])
    scores = plus((scores / cap).apply(nn.TanhOp) * cap if cap > 0 else scores, bias)
    allowed = (key >= start.unsqueeze([1, 3])) & (key < end.unsqueeze([1, 3]))
    weights = graph.select(allowed, _weights(scores, allowed, sinks), 0)  # a padding token's window may hold no key
    y = _grouped_sums(weights, _rows_before(values, progress.end - first))
    shown = [(graph.select(allowed, scores, 0) if stage == 1 else weights).cast(dtype)] if stage else []
    return [y.cast(dtype), key_cache, value_cache, *shown]


def _listed_blocks(node: Node, heads: Size) -> Value:
    """Expands a CSR block layout to booleans of [heads, blocks, blocks]. The heads cycle through the layouts."""
    starts, columns = node.input(5).cast(I64), node.input(6).cast(I64)
    node.expect(starts.rank == columns.rank == 2, "its block indices must be matrices")
    graph, (layouts, entries), blocks = starts.graph, columns.shape, starts.shape[1] - 1
    # The padding after the last row's entries lands in a spare row.
    rows = (starts.slice(1, 1, blocks).unsqueeze([1]) <= graph.iota(entries, 0, 2)).cast(I64).reduce("add", [2], False)
    places = [graph.iota(layouts, 0, 2), rows, graph.select(rows < blocks, columns, 0)]
    listed = graph.full([layouts, blocks + 1, blocks], 0, U8)
    listed = listed.apply(nn.ScatterOp, graph.full(columns.shape, 1, U8), *places, axis=0)
    return listed.slice(1, 0, blocks).gather(graph.iota(heads) % layouts, clamp=True) > 0


@converter("SparseAttention", domain=DOMAIN, limits="as costly as dense attention")
def sparse_attention(graph: Graph, node: Node) -> list[Value]:
    (queries, keys, values), block = _operands(node), node.integer("sparse_block_size")
    node.expect(block > 0 and node.input(3).rank == node.input(4).rank == 4, "it needs blocks, and caches of rank 4")
    batch, length, heads, _ = queries.shape
    progress = _progress(node.input(8), 0, node.input(7), batch, length, None)
    queries, keys = _with_rotation(node, queries, keys, progress.own, 9)
    queries, keys, values = (x.move_axis(2, 1) for x in (queries, keys, values))
    news = ((node.input(3), keys), (node.input(4), values))
    caches = [_appended(past, new.cast(past.dtype), progress.start, past.shape[2]) for past, new in news]
    keys, values = (cache.slice(2, 0, progress.total).cast(queries.dtype) for cache in caches)
    own, seen = progress.own.reshape([batch, 1, length, 1]), graph.iota(progress.total)
    listed = _listed_blocks(node, heads).gather(graph.iota(heads, 1, 4), own / block, seen / block)
    scores = graph.select(listed, _grouped_scores(node, queries, keys), np.finfo(queries.dtype).min)
    weights = _weights(scores, (seen <= own) & (seen < progress.end.unsqueeze([2, 3])))
    y = _grouped_sums(weights, _rows_before(values, progress.end))
    return [y.cast(node.input(0).dtype), *caches]

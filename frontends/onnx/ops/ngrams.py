"""Counting n-grams of integer tokens."""

from itertools import pairwise

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....tensors.dtypes import F32, I64
from .. import limits
from ..node import Node
from ..registry import converter


def _occurrences(tokens: Value, grams: np.ndarray, gap: int) -> Value:
    """How often each row of `grams` is in each row of `tokens`, with its items `gap` places apart."""
    graph, length = tokens.graph, grams.shape[1]
    starts = graph.iota(sizes.maximum(tokens.shape[1] - gap * (length - 1), 0), 0, 3)
    seen = tokens.gather(starts + graph.iota(length) * gap, axis=1, clamp=True)
    return seen.equal(graph.constant(grams)).reduce("min", [3]).cast(F32).reduce("add", [1, 3], keep=False)


@converter("TfIdfVectorizer", limits="no strings")
def count_ngrams(graph: Graph, node: Node) -> Value:
    """Each n-gram of the pool has a weight, and a slot in the result."""
    if node.has("pool_strings"):
        raise node.unsupported("tensors of type string are not supported")
    x, pool, slots = node.input(0), node.integers("pool_int64s"), np.array(node.integers("ngram_indexes"), I64)
    bounds, skips = [*node.integers("ngram_counts"), len(pool)], node.integer("max_skip_count")
    lengths = range(node.integer("min_gram_length"), node.integer("max_gram_length") + 1)
    mode, weights = node.choice("mode", "TF", "IDF", "TFIDF"), np.array(node.reals("weights", []), F32)
    node.expect(x.rank in (1, 2) and slots.min() >= 0, "it takes one or two axes of tokens, and indexes from 0 up")
    node.expect(0 <= skips * len(bounds) ** 2 <= limits.UNROLLING, "its max_skip_count is out of range")
    tokens, width = x.cast(I64).with_rank(2), int(slots.max()) + 1
    result, done = graph.full([tokens.shape[0], width], 0, F32), 0
    for length, (start, end) in enumerate(pairwise(bounds), 1):
        grams = np.array(pool[start:end], I64).reshape(-1, length)
        own, done = slice(done, done + len(grams)), done + len(grams)
        if length not in lengths:
            continue
        gaps = range(2, skips + 2) if length > 1 else ()
        counts = sum((_occurrences(tokens, grams, gap) for gap in gaps), _occurrences(tokens, grams, 1))
        if mode == "TFIDF" and weights.size:
            counts = counts * weights[own]
        result = result.apply(nn.ScatterOp, counts, graph.constant(slots[own]), axis=1, combine="add")
    if mode == "IDF":  # n-grams that share a slot mark it once
        result = result.minimum(1)
        if weights.size:
            by_slot = graph.full([width], 0, F32)
            result = result * by_slot.apply(nn.ScatterOp, graph.constant(weights), graph.constant(slots), axis=0)
    return result.reshape([*x.shape[:-1], width])

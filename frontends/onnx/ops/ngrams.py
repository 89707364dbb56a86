"""Counting n-grams of integer tokens."""

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....support import sizes
from ....support.dtypes import F32, I64
from .. import limits
from ..node import Node
from ..registry import converter


@converter("TfIdfVectorizer", limits="no strings")
def count_ngrams(graph: Graph, node: Node) -> Value:
    x, pool, slots = node.input(0), node.integers("pool_int64s"), np.array(node.integers("ngram_indexes"), I64)
    bounds, skips = [*node.integers("ngram_counts"), len(pool)], node.integer("max_skip_count")
    lengths = range(node.integer("min_gram_length"), node.integer("max_gram_length") + 1)
    node.expect(x.rank in (1, 2) and slots.min() >= 0, "it takes one or two axes of tokens, and indexes from 0 up")
    node.expect(0 <= skips * len(bounds) ** 2 <= limits.UNROLLING, "its max_skip_count is out of range")
    tokens, done, width = x.cast(I64).with_rank(2), 0, int(slots.max()) + 1
    counts = graph.full([tokens.shape[0], width], 0, F32)
    for length, (start, end) in enumerate(zip(bounds, bounds[1:]), 1):  # noqa: RUF007
        grams = np.array(pool[start:end], I64).reshape(-1, length)
        places, done = graph.constant(slots[done : done + len(grams)]), done + len(grams)
        for gap in range(1, 2 if length == 1 else skips + 2) if length in lengths else ():
            starts = graph.iota(sizes.maximum(tokens.shape[1] - gap * (length - 1), 0), 0, 3)
            seen = tokens.gather(starts + graph.iota(length) * gap, axis=1, clamp=True)
            matches = seen.equal(graph.constant(grams)).reduce("min", [3]).cast(F32).reduce("add", [1, 3], keep=False)
            counts = counts.apply(nn.ScatterOp, matches, places, axis=1, combine="add")
    mode, weights = node.choice("mode", "TF", "IDF", "TFIDF"), node.reals("weights", [])
    counts = counts.minimum(1) if mode == "IDF" else counts
    counts = counts * graph.constant(weights[:width], F32) if weights and mode != "TF" else counts
    return counts.reshape([*x.shape[:-1], width])

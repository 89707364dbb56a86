"""Generators of what language models are made of: attention, caches, and products with narrow or paired factors."""

import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import BF16, BOOL, F16, F32, I64
from motifs import weights

N, M = map(sizes.symbol, "nm")


def given(d, *shape, dtype=F32, within=None):
    return d.input(nn.TensorType.of(dtype, shape), within)


def _as_stored(d, batch, heads, keys, count):
    """Keys or values, from a cache that has them in another order, type or scale, or once for all heads."""
    forms = [
        lambda: given(d, batch, heads, keys, count),
        lambda: given(d, keys, batch, heads, count).move_axis(0, 2),
        lambda: given(d, batch, heads, keys, 2 * count + 1).slice(3, 1, count, 2),
        lambda: given(d, batch, 1, keys, count).broadcast([batch, heads, keys, count]),
        lambda: given(d, keys, batch * heads, count).move_axis(0, 1).reshape([batch, heads, keys, count]),
        lambda: given(d, batch, heads, keys, count, dtype=F16).cast(F32),
    ]
    return d.one_of(forms)() * d.one_of([1, 1, 0.25, weights(d, [count])])


def spelled_attention(d):
    """softmax(q @ k) @ v, with what exporters put between the steps. Some of those must keep it from fusing."""
    batch, heads = d.one_of([1, 1, 2]), d.one_of([1, 2, 3])
    queries, keys = d.one_of(
        [(1, N), (2, N + 1), (M, N), (9, N + 60), (20, N + 3), (9, 12), (N, N), (1, N + 300), (M, N)]
    )
    features, width, shared = d.one_of([2, 5, 16, 20]), d.one_of([2, 5, 16, 20]), d.one_of([heads, 1])

    def per_key(count):
        if sizes.symbol_name(keys) or isinstance(keys, int):
            return _as_stored(d, batch, shared, keys, count)
        return d.graph.concat([given(d, batch, shared, size, count) for size in (N, keys - N)], 2)

    scores = given(d, batch, heads, queries, features) @ per_key(features).move_axis(2, 3)
    positions = lambda: d.graph.iota(keys) - d.graph.iota(queries).unsqueeze([1])
    steps = [
        lambda x: x * 0.5,
        lambda x: (x / 2).apply(nn.TanhOp) * 2,
        lambda x: x + (positions() % 3).cast(F32),
        lambda x: d.graph.select(positions() <= given(d, dtype=I64, within=(-2, 70)), x, d.one_of([-np.inf, -1e9])),
        lambda x: given(d, heads, queries, 1) - x,
        lambda x: x.broadcast([2, *x.shape[1:]]),
    ]
    for _ in range(d.choose(3)):
        scores = d.one_of(steps)(scores)
    shares = scores.apply(nn.SoftmaxOp, axis=d.one_of([3] * 9 + [2]), log=d.one_in(12))
    made, other = [d.one_of([scores, shares])] * d.one_in(10), lambda: d.one_of([0.0] * 7 + [1.0])
    if d.one_in(3):
        is_number = shares.equal(d.one_of([shares] * 7 + [shares * 1.5]))
        shares = d.graph.select(*d.one_of([(is_number, shares, other()), (~is_number, other(), shares)]))
    if d.one_in(3):
        is_cleared = given(d, queries, 1, dtype=BOOL) if not d.one_in(5) else positions() > 0
        shares = d.graph.select(is_cleared, other(), shares)
    return [*made, shares @ per_key(width)]


def long_context(d):
    """Few queries, and keys that span several blocks, some of which a bias or the bounds hide whole."""
    heads, queries, keys = d.one_of([1, 2, 6]), d.one_of([1, 2, M, 18]), d.one_of([257, 320, 400])
    features, width = d.one_of([2, 16, 20, 70]), d.one_of([3, 16, 40])
    operands = [given(d, 1, *shape) for shape in ((heads, queries, features), (1, keys, features), (1, keys, width))]
    operands += [
        given(d, 1, queries, dtype=I64, within=ends) for ends in ((-1, 130), (d.one_of([120, keys]), keys + 1))
    ]
    if d.one_in(2):
        is_hidden = d.graph.iota(keys) < given(d, 1, 1, queries, 1, dtype=I64, within=(130, 200))
        operands.append(d.graph.select(is_hidden, d.graph.constant(-np.inf, F32), 0.0))
    return d.graph.build(nn.AttentionOp, *operands)


def growing_cache(d):
    """Gives the new cache first, and then what reads it. The old one is the first input."""
    axis, added = d.choose(3), d.one_of([1, 2, M])
    past, new = (given(d, *[size if at == axis else 2 + at for at in range(3)]) for size in (N, added))
    if d.one_in(2):
        present = d.graph.concat([past, *[new] * d.between(1, 2)][:: d.one_of([1, 1, 1, -1])], axis)
    else:
        start = [given(d, 1, 1, 1, dtype=I64, within=(0, 4))] * d.choose(2)
        present = past.apply(nn.AppendOp, new, *start, axis=axis, size=N + added, leads=False)
    return [present, present.reduce("add", [axis]), *([past.reduce("max", [axis])] if d.one_in(5) else [])]


def _product(d, x, matrix, **how):
    """A matmul, or a convolution with the same weights at each of two taps."""
    if x.rank != 3 or matrix.array is None or matrix.rank != 2 or d.one_in(2):
        return x.apply(nn.MatmulOp, matrix, **how)
    filters = d.graph.constant(np.stack([matrix.array, matrix.array[::-1]][: d.between(1, 2)]))
    return x.apply(nn.ConvOp, filters, strides=[d.between(1, 2)], dilations=[1], pads=[(d.choose(2), 1)], **how)


def product_in_halves(d):
    """Small whole numbers, which 16 bits hold. Some columns are scaled beyond the range of float16."""
    half, rows = d.one_of([BF16, BF16, F16]), d.one_of([1, 9, 32, 35, N])
    terms, columns = d.one_of([7, 8, 32, 33, 40]), d.one_of([7, 8, 32, 37])
    x = given(d, *[2] * d.choose(2), rows, terms, dtype=d.one_of([F32, F32, half]), within=(-4, 4)).cast(F32)
    if d.one_in(2):
        matrix = given(d, *d.one_of([(), x.shape[:-2]]), terms, columns, within=(-4, 4))
    else:
        scales = np.ones(columns, F32)
        scales[d.choose(columns)] = d.one_of([1, 1, 0, 2.0**20, -(2.0**20), 2.0**-30])
        matrix = d.graph.constant(d.constant(F32, [terms, columns], (d.one_of([-4, 0]), 4)).array * scales)
    return _product(d, x, matrix, precision=half)


def paired_terms(d):
    """For Winograd's inner product. Each term, row and column may have a scale of its own."""
    terms, columns, rows = d.one_of([12, 13, 14, 50, 1600]), d.one_of([5, 16, 37]), d.one_of([1, 7, N])
    scales = lambda *shape: np.exp2(d.constant(F32, shape, (-12, 12) if d.one_in(2) else (0, 0)).array)
    features = scales(terms)
    matrix = weights(d, [terms, columns]).array / features[:, None] * scales(columns)
    matrix = matrix * np.eye(terms, columns, dtype=F32) if d.one_in(8) else matrix
    x = given(d, *[2] * d.choose(2), rows, terms, within=(-1.0, 1.0)) * d.graph.constant(features)
    x = x * d.graph.constant(d.one_of([1, 2.0**-40, 2.0**40, 0]), F32)
    return _product(d, x, d.graph.constant(matrix), strategy="winograd_dot")


def narrow_matrix(d):
    """Weights that are large enough to stay in 16 bits, with users that decode them and ones that do not."""
    array = weights(d, [256, 256]).array.astype(d.one_of([BF16, F16]))
    matrix, x = d.graph.constant(d.one_of([array, array.astype(F32)])).cast(F32), given(d, 1, 2, 256)
    filters = lambda groups: {"strides": [1], "dilations": [1], "pads": [(0, 0)], "groups": groups}
    users = [
        lambda: x @ matrix,
        lambda: matrix.gather(given(d, 3, dtype=I64, within=(0, 255))),
        lambda: x.apply(nn.ConvOp, matrix.reshape([1, 256, 256]), **filters(1)),
        lambda: x.apply(nn.ConvOp, matrix.reshape([2, 128, 256]), **filters(2)),
        lambda: matrix @ x.move_axis(1, 2),
    ]
    return [d.one_of(users)() for _ in range(d.between(1, 2))]


def wide_activations(d):
    """A product of two activations, of which a CPU copies one to rows that start at cache lines."""
    terms, columns = d.one_of([(500, 67), (130, 256), (40, 830)])
    return given(d, *[2] * d.choose(2), d.one_of([97, 100]), terms) @ given(d, terms, columns)

"""Generators of the arrangements that optimisations look for, and of near misses, which chance rarely makes."""

import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.support import sizes
from lowerdeck.support.dtypes import F32
from lowerdeck.testing.draft import FLOATS
from lowerdeck.testing.strategies import build_graph, drafted, generators_of


def graphs_with(*motifs, ops=(), max_ops=4, dtypes=(F32,)):
    generators = [*motifs, *(generators_of(ops) if ops else ())]
    return drafted(lambda choose: build_graph(choose, generators, max_ops, dtypes))


def weights(d, shape):
    return d.constant(F32, shape, (-1.0, 1.0))


def has_channels(shape):
    return isinstance(shape[-1], int) and shape[-1] > 0


def contraction(d, x):
    """A function that applies new constant weights to a tensor like `x`, always with the same geometry."""
    channels = x.shape[-1]
    if x.rank < 3 or d.one_in(3):
        return lambda x: x.apply(nn.MatmulOp, weights(d, [channels, d.between(1, 5)]))
    groups, window, rank = d.one_of([1, 1, channels, 2 - channels % 2]), d.between(1, 2), x.rank - 2
    geometry = {"strides": [d.between(1, 2)] * rank, "dilations": [1] * rank, "pads": [(d.choose(2), 0)] * rank}
    shape = [*[window] * rank, channels // groups]
    return lambda x: x.apply(nn.ConvOp, weights(d, [*shape, groups * d.between(1, 3)]), groups=groups, **geometry)


def affine(d, x):
    for _ in range(d.choose(4)):
        kind = d.one_of([nn.MulOp, nn.AddOp, nn.SubOp, nn.DivOp])
        other = d.partner(F32, x.shape) if d.one_in(6) else d.constant(F32, d.one_of([x.shape[-1:], ()]))
        x = other.apply(kind, x) if d.one_in(4) else x.apply(kind, other)
        d.values += [x] if d.one_in(8) else []
    return x


def batch_norm(d):
    x = affine(d, d.tensor(FLOATS, [2, 3, 4], has_channels))
    return affine(d, contraction(d, x)(x))


def siblings(d):
    x = d.tensor(FLOATS, [2, 3, 4], has_channels)
    layer, results = contraction(d, x), []
    activations = [
        lambda y: y,
        lambda y: y.maximum(0),
        lambda y: y * y.apply(nn.SigmoidOp),
        lambda y: y.minimum(d.constant(F32, d.one_of([(), y.shape[-1:]]))),
        lambda y: d.graph.select(y < 0, y * d.constant(F32, ()), y),
    ]
    usual = d.one_of(activations)
    for _ in range(d.between(2, 3)):
        y = layer(x)
        y = y if d.one_in(3) else y + d.constant(F32, y.shape[-1:])
        results += [y] if d.one_in(4) else []
        results.append((d.one_of(activations) if d.one_in(5) else usual)(y))
    return results


def channels_first_layer(d):
    """As the ONNX importer writes a convolution or a pool, perhaps after a pad."""
    x = d.tensor(FLOATS, [4, 3], lambda shape: isinstance(shape[1], int) and shape[1] > 0)
    if d.one_in(3):
        x = x.pad(
            [(0, 0), (0, 0), *[(d.choose(3), d.between(-1, 2) if sizes.at_most(1, n) else 0) for n in x.shape[2:]]],
            d.one_of([0, -np.inf]),
        )
    x, ones = x.move_axis(1, -1), [1] * (x.rank - 2)
    if d.one_in(2):
        geometry = {"strides": ones, "dilations": ones, "pads": [(d.choose(2), d.choose(2))] * len(ones)}
        y = x.apply(nn.PoolOp, kind=d.one_of(["max", "sum"]), window=[d.between(1, 2)] * len(ones), **geometry)
    else:
        y = contraction(d, x)(x)
    return y.move_axis(-1, 1)


def classifier(d):
    x = d.tensor(FLOATS, [3, 4], lambda shape: sizes.is_static(shape[1:]))
    x = x.transpose([0, *(1 + axis for axis in d.permutation(x.rank - 1))])
    x = x.reshape([x.shape[0], sizes.product(x.shape[1:])])
    return x.apply(nn.MatmulOp, weights(d, [x.shape[1], 2]))


def split_and_join(d):
    x = d.tensor(FLOATS, [1, 2, 3])
    axis = d.choose(x.rank)
    x = x.flip(axis) if d.one_in(4) else x
    cut = sizes.minimum(x.shape[axis], d.choose(3))
    pieces = [x.slice(axis, 0, cut), x.slice(axis, cut, x.shape[axis] - cut)]
    return d.graph.concat(pieces[:: d.one_of([1, 1, -1])], axis)


def normalization(d):
    x = d.tensor(FLOATS, [1, 2, 3])
    axes = sorted({d.choose(x.rank), x.rank - 1})

    def mean(y):
        if d.one_in(12):
            return d.one_of([lambda: y.mean([0]), lambda: y.reduce("add", axes) / 7, lambda: y.reduce("max", axes)])()
        count = sizes.product(x.shape[axis] for axis in axes)
        return y.reduce("add", axes) * (1 / count) if count in (2, 3, 5) and d.one_in(2) else y.mean(axes)

    average, form = mean(x), d.one_of(["centred", "moments", "rms", "distributed"])
    base = x if form == "rms" else x - average
    variance = mean(x * x) - average * average if form == "moments" else mean(base * base)
    safe = variance + d.one_of([1e-5, 0.5])
    root = safe**0.5 if d.one_in(3) else safe.apply(nn.SqrtOp)
    factor = safe**-0.5 if d.one_in(3) else 1 / root
    if form == "distributed":
        factor = factor * d.partner(F32, x.shape)
        return x * factor + (d.partner(F32, x.shape) - average * factor)
    base = x if d.one_in(8) else base
    return base * factor if d.one_in(2) else base / root


def softmax(d):
    x = d.tensor(FLOATS, [1, 2, 3])
    axes = [d.choose(x.rank)]
    shifted = x - x.reduce(d.one_of(["max", "max", "max", "min"]), [0] if d.one_in(5) else axes)
    powers = shifted.apply(nn.ExpOp)
    total = powers.reduce("add", axes)
    return shifted - total.apply(nn.LogOp) if d.one_in(2) else powers / total


def activation(d):
    x = d.tensor(FLOATS)
    return d.one_of(
        [
            lambda: d.one_of([1, x, 2]) / (d.one_of([1, 1, 2]) + (-x if d.one_in(2) else x * -1).apply(nn.ExpOp)),
            lambda: x * 0.5 * (1 + (x / d.one_of([2**0.5, 1.414, 3])).apply(nn.ErfOp)),
            lambda: d.one_of([x, 1]) * (x + 3).clip(0, 6) / d.one_of([6, 6, 5]),
        ]
    )()

"""Generators of what the passes below `nn` treat specially, and chance rarely makes."""

from lowerdeck.dialects import nn
from lowerdeck.passes.kernels.approximations import FUNCTIONS
from lowerdeck.tensors.dtypes import BF16, F16, F32
from lowerdeck.testing.generators import GENERATORS
from motifs import weights


def wide_layer(d):
    """Weights that a GPU packs, a bias, and a function that a GPU lacks."""
    x = d.input(nn.TensorType.of(F32, (d.between(16, 20), 8)))
    return (x.apply(nn.MatmulOp, weights(d, [8, 64])) + weights(d, [64])).apply(nn.SigmoidOp)


def dense_layer(d):
    """Several tiles each way, with and without a remainder."""
    depth, columns = d.one_of([8, 3, 12, 17, 32]), d.one_of([16, 7, 24, 37, 64])
    x = d.input(nn.TensorType.of(F32, [*[2] * d.one_in(4), d.one_of([8, 1, 13, 32, d.size(40)]), depth]))
    y = x.apply(nn.MatmulOp, d.leaf(F32, [depth, columns], (-1.0, 1.0)))
    return y + d.partner(F32, y.shape) if d.one_in(2) else y


def winograd_layer(d):
    channels = d.between(1, 3)
    x = d.input(nn.TensorType.of(F32, [d.between(1, 2), d.between(3, 9), d.between(3, 9), channels]))
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [(d.choose(3), d.choose(3)) for _ in range(2)]}
    strategy = d.one_of(["winograd2", "winograd4"])
    return x.apply(nn.ConvOp, weights(d, [3, 3, channels, d.between(1, 5)]), strategy=strategy, **geometry)


def every_function(d):
    """Also beside the neighbours for which there is a shorter form."""
    reach = d.one_of([1.0, 8.0, 0.01, 80.0])
    x = d.input(nn.TensorType.of(F32, [40]), None if d.one_in(3) else (-reach, reach))
    kinds = [kind for kind in nn.OPS if kind.name.removeprefix("nn.") in FUNCTIONS]
    shorter = [x.minimum(0).apply(nn.ExpOp), (-x).apply(nn.TanhOp) + 1, (-x).apply(nn.ErfOp) + 1]
    return [*(x.apply(kind) for kind in kinds), *shorter]


def half_casts(d):
    half, reach = d.one_of([F16, F16, BF16]), d.one_of([4.0, 1e-4, 7e4])
    x, y = (d.input(nn.TensorType.of(dtype, [40]), None if d.one_in(2) else (-reach, reach)) for dtype in (F32, half))
    return [x.cast(half), y.cast(F32)]


def nested_concat(d):
    for _ in range(2):
        d.values.append(GENERATORS["nn.concat"](d))
    return d.values.pop()

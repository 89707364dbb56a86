"""Random chains of layers, such as run band by band. Bands pay only for large tensors, so tests force them."""

import random

from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F32
from lowering import random_array


def geometry(chance, window, keeps_size=False):
    if keeps_size:
        return {"strides": [1, 1], "dilations": [1, 1], "pads": [((n - 1) // 2, n // 2) for n in window]}
    pads = [(chance.randint(0, n - 1), chance.randint(0, n - 1)) for n in window]
    return {"strides": [chance.choice([1, 1, 2])] * 2, "dilations": [chance.choice([1, 1, 1, 2])] * 2, "pads": pads}


def conv(chance, x, outputs=None, keeps_size=False):
    window, groups = chance.choice([(1, 1), (3, 3), (3, 3), (2, 3), (5, 1)]), chance.choice([1, 1, x.shape[-1]])
    outputs = outputs or (groups if groups > 1 else chance.choice([3, 8, 17]))
    weights = x.graph.constant(random_array(F32, *window, x.shape[-1] // groups, outputs) / 4)
    return x.apply(nn.ConvOp, weights, groups=groups, **geometry(chance, window, keeps_size))


def winograd(chance, x):
    window = chance.choice([(3, 3), (3, 3), (2, 2), (7, 1), (5, 3)])
    weights = x.graph.constant(random_array(F32, *window, x.shape[-1], chance.choice([4, 9])) / 4)
    return x.apply(
        nn.ConvOp, weights, strategy=chance.choice(["winograd2", "winograd4"]), **geometry(chance, window, True)
    )


def pool(chance, x):
    window = chance.choice([(2, 2), (3, 3)])
    return x.apply(nn.PoolOp, kind=chance.choice(["max", "sum"]), window=window, **geometry(chance, window))


def attention(chance, x):
    return (x @ x.transpose([0, 1, 3, 2]) / 8).apply(nn.SoftmaxOp, axis=3) @ x


LAYERS = [
    *[conv] * 4,
    winograd,
    pool,
    attention,
    lambda chance, x: x + conv(chance, conv(chance, x, keeps_size=True).maximum(0), None, True).reduce("max", [3]),
    lambda chance, x: x.graph.concat([conv(chance, x, keeps_size=True), x], 3),
    lambda chance, x: x.graph.concat(
        [x, x.apply(nn.ScanOp, kind="add", axis=chance.randint(1, 3))], chance.randint(1, 3)
    ),
    lambda chance, x: x.apply(nn.SoftmaxOp, axis=chance.randint(1, 3)),
    lambda chance, x: x.apply(nn.NormalizeOp, axes=chance.choice([[3], [1, 2]]), epsilon=0.1),
    lambda chance, x: x.gather(x.graph.iota(2 * x.shape[1]) / 2, axis=1),
    lambda chance, x: x.pad([(0, 0), (1, 2), (0, 1), (0, 0)], mode=chance.choice(["edge", "constant"])),
    lambda chance, x: x.slice(1, x.shape[1] // 3, x.shape[1] // 2),
    lambda chance, x: x.flip(chance.randint(1, 3)),
    lambda chance, x: x.maximum(0),
]


def chain(seed, least=None, batch=None):
    """With `least`, the height and the width are open, and the chain takes pictures of those sizes or larger."""
    chance = random.Random(seed)

    def build(g, x):
        outputs = []
        for _ in range(chance.randint(2, 5)):
            is_large = min(sizes.substitute(x.shape[1:3], least or {})) > 8
            x = chance.choice(LAYERS)(chance, x) if is_large else conv(chance, x, keeps_size=True)
            outputs += [x] * (chance.random() < 0.1)
        return [*outputs, x]

    shape = [chance.choice([1, 1, 2, "n"]), chance.randint(9, 26), chance.randint(9, 12), chance.choice([2, 5, 16])]
    shape[:3] = batch or shape[0], *(least or shape[1:3])
    return module_of(build, tensor(F32, *shape))

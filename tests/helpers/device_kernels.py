"""Small models that between them have every kind of device kernel, with sizes that leave remainders everywhere.

As a program, it checks some kinds under a profile, which is how they come to run under oclgrind.
"""

import sys

import lowerdeck
import numpy as np
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import host, nn
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import BF16, F16, F32, F64, I8, I16, I32, I64
from lowering import after, random_array

OPEN_SIZES = [(2, 19), (0, 5), (3, 0)]  # of n and w


def conv(window, outputs, strategy=None, groups=1, stride=1):
    def build(g, x):
        weights = g.constant(random_array(x.dtype, window, window, x.shape[-1] // groups, outputs))
        geometry = {"strides": [stride] * 2, "dilations": [1, 1], "pads": [(window // 2,) * 2] * 2}
        y = x.apply(nn.ConvOp, weights, groups=groups, strategy=strategy, **geometry)
        return (y + g.constant(random_array(x.dtype, outputs))).maximum(0)

    return build


def times(*shape):
    return lambda g, x: x @ g.constant(random_array(x.dtype, *shape))


def integer_product(g, x):
    return (x.cast(I16) - 3).apply(nn.MatmulOp, g.constant(random_array(I8, 10, 9).astype(I16)), accumulator=I32)


def shifted_bytes(g, x):
    """Weights with a zero point of their own."""
    weights = g.constant(random_array(I8, 70, 41).astype(I16) + 100)
    return (x.cast(I16) - 3).apply(nn.MatmulOp, weights, accumulator=I32)


def byte_conv(g, x):
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [(1, 1)] * 2}
    weights = g.constant(random_array(I8, 3, 3, 16, 24).astype(I16))
    return (x.cast(I16) + 5).apply(nn.ConvOp, weights, accumulator=I32, **geometry)


def of_halves(build, half=F16):
    """Factors that float16 holds exactly, and a result that is not rounded to it."""

    def wide(g, x):
        x = x.cast(F32)
        return x.apply(nn.MatmulOp, build(g, x), precision=half)

    return wide


def halves(*shape):
    return of_halves(lambda g, x: g.constant(random_array(F16, *shape).astype(F32)))


def attention(width, is_causal=False, guard=False):
    """Each row of the input has a query, a key and a value."""

    def build(g, x):
        depth = (x.shape[-1] - width) // 2
        q, k, v = x.slice(2, 0, depth), x.slice(2, depth, depth), x.slice(2, 2 * depth, width)
        scores = (q @ k.transpose([0, 2, 1])) * depth**-0.5
        if is_causal:  # with the guard, the first row is wholly masked
            position = g.iota(x.shape[1])
            scores = g.select(position.unsqueeze([1]) < position + int(guard), -np.inf, scores)
        weights = scores.apply(nn.SoftmaxOp, axis=2)
        return (g.select(~weights.equal(weights), 0, weights) if guard else weights) @ v

    return build


def many_updates(combine):
    def build(g, x):
        places = (abs(x.take(1, 0)) * 5).cast(I64) % 7 - 3
        return g.full([7, 2], 1, F32).apply(nn.ScatterOp, x, places, axis=0, combine=combine)

    return build


def pool(g, x):
    return x.apply(nn.PoolOp, kind="max", window=(3, 3), strides=(2, 2), dilations=(1, 1), pads=((1, 1), (1, 1)))


def top(count):
    return lambda g, x: x.apply(nn.SortOp, x > -1, count=count, descending=True)


def scatter(g, x):
    return x.apply(nn.ScatterOp, x.slice(0, 0, 4), g.constant([1, 4, 1, 0], I64), axis=0, combine="add")


def suppress(g, x):
    corners, scores = abs(x.slice(2, 0, 4)), x.slice(2, 4, 2).transpose([0, 2, 1])
    limits = g.constant(70, I64), g.constant(0.4, F32), g.constant(-1, F32)
    return g.build(nn.NmsOp, corners, scores, *limits, count=g.fresh_symbol("kept"))


KINDS = {
    "points": [
        ((F32, 7, 11), lambda g, x: x * 2 + 1),
        ((F32, "n", "w"), lambda g, x: g.concat([x.apply(nn.TanhOp), x], 1)),
        ((F16, 5, 12), lambda g, x: (x * x).transpose([1, 0])),
        ((F32, 9, 8), lambda g, x: x.gather((abs(x.take(1, 0)) > 1).cast(I64), axis=0)),
        ((F32, 1, 6, 7, 36), pool),
        ((F32, 1, 5, 6, 10), conv(3, 10, "depthwise", groups=10)),
    ],
    "products": [
        ((F32, 37, 21), times(21, 35)),
        ((F32, 2, 16, 32), lambda g, x: x @ x.transpose([0, 2, 1])),
        ((F32, "n", "w", 9), lambda g, x: x.transpose([0, 2, 1]) @ x),
        ((F32, 1, 300), times(300, 5)),
        ((F32, 1400, 3), times(3, 3)),
        ((F64, 9, 6), times(6, 10)),
        ((I8, 11, 10), integer_product),
    ],
    "convolutions": [
        ((F32, 1, 7, 6, 3), conv(3, 18, "direct", stride=2)),
        ((F32, "n", 3, "w", 8), conv(1, 12, "matmul")),
        ((F32, 1, 6, 5, 4), conv(3, 8, "winograd2")),
        ((F32, 1, 5, 6, 2), conv(3, 3, "winograd4")),
    ],
    "rows": [
        ((F32, 3, 77), lambda g, x: x.apply(nn.SoftmaxOp, axis=1)),
        ((F32, "n", "w"), lambda g, x: x.apply(nn.SoftmaxOp, axis=1, log=True)),
        ((F32, 2, 5, 13), lambda g, x: x.apply(nn.NormalizeOp, axes=(1, 2), epsilon=1e-5)),
        ((F32, 2, 1100), lambda g, x: x.reduce("add", [1])),
        ((F32, 3, 90), lambda g, x: x.apply(nn.ArgReduceOp, kind="max", axis=1)),
        ((I8, 200), lambda g, x: (x < 127).reduce("min", [0])),
    ],
    "float16": [
        ((F16, 37, 72), halves(72, 35)),
        ((F16, "w", 21), halves(21, 16)),
        ((F16, 2, 24, 24), of_halves(lambda g, x: x)),
        ((F16, "n", 16, "w"), of_halves(lambda g, x: x.transpose([0, 2, 1]))),
    ],
    "bfloat16": [
        ((BF16, 37, 40), of_halves(lambda g, x: g.constant(random_array(BF16, 40, 35)).cast(F32), BF16)),
        ((BF16, "n", 16, "w"), of_halves(lambda g, x: x.transpose([0, 2, 1]), BF16)),
    ],
    "int8": [
        ((I8, 19, 70), shifted_bytes),
        ((I8, 1, 5, 4, 16), byte_conv),
    ],
    "attention": [
        ((F32, 2, 70, 24), attention(8)),
        ((F32, "n", "w", 17), attention(7, is_causal=True, guard=True)),
        ((F32, 1, 9, 110), attention(70, is_causal=True)),
    ],
    "parts": [
        ((F32, 1, 512), times(512, 130)),
        ((F32, 9, 1024), times(1024, 12)),
        ((F32, 20011), lambda g, x: x.reduce("add", [0])),
        ((F32, 1, 9001), lambda g, x: x.apply(nn.ArgReduceOp, kind="max", axis=1)),
        ((I32, "n", "w"), lambda g, x: x.reduce("max", [0, 1])),
    ],
    "long rows": [
        ((F32, 1, 1100), top(70)),
        ((I8, "n", "w"), lambda g, x: top(x.shape[1])(g, x)),
        ((I32, 2, 4200), lambda g, x: x.apply(nn.ScanOp, kind="add", axis=1)),
        ((I32, "w", 3), lambda g, x: x.apply(nn.ScanOp, kind="add", axis=0)),
        ((F32, 100, 2), many_updates("set")),
        ((F32, "w", 2), many_updates("add")),
        ((F32, 1, 300, 6), suppress),
    ],
    "sequential": [
        ((F32, 2, 110), top(7)),
        ((F32, 3, 20), top(20)),
        ((F32, 5, 9), lambda g, x: x.apply(nn.ScanOp, kind="add", axis=0)),
        ((F32, 5, 6), scatter),
        ((F32, 40), lambda g, x: g.true_positions(x > 0)),
        ((F32, 1, "w", 6), suppress),
    ],
}
QUICK_KINDS = ("points", "products", "convolutions", "rows")


def model_of(kind):
    types, builders = zip(*((tensor(*described), build) for described, build in KINDS[kind]))
    return module_of(lambda g, *inputs: [build(g, x) for build, x in zip(builders, inputs)], *types), types


def scheduled(kind, target, profile, extra=None, **options):
    return after(pipeline(SetTarget(target, profile=profile, **options), extra=extra), model_of(kind)[0])


def kernels_of(module):
    return [op for op in module.ops if isinstance(op, host.KernelOp)]


def has(kernel, kind):
    return any(isinstance(op, kind) for op in kernel.walk())


def assert_right(kind, run, open_sizes=OPEN_SIZES):
    """`run` takes a list of inputs."""
    module, types = model_of(kind)
    for values in open_sizes:
        inputs = [random_array(t.dtype, *sizes.substitute(t.shape, dict(zip("nw", values)))) for t in types]
        for position, (got, want) in enumerate(zip(run(inputs), interpret(module, inputs), strict=True)):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            # Rounding is relative to the terms of a sum, for which the largest result stands.
            error = 64 * np.finfo(want.dtype).eps * np.abs(want).max(initial=1) if want.dtype in (F32, F64) else 0
            np.testing.assert_allclose(got, want, rtol=0, atol=error, err_msg=f"{kind} {position} at {values}")


def assert_right_on_device(kind, profile, target="opencl", open_sizes=OPEN_SIZES):
    model = lowerdeck.compile(model_of(kind)[0], target, device_profile=profile)
    assert_right(kind, lambda inputs: model(*inputs), open_sizes)
    return model


if __name__ == "__main__":
    for kind in sys.argv[2:]:
        model = assert_right_on_device(kind, sys.argv[1], open_sizes=OPEN_SIZES[: 3 if kind in QUICK_KINDS else 1])
        print(kind, "on", model.executable.device.name, flush=True)

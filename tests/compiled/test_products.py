"""Convolutions and matrix products against the interpreter, on every CPU that this machine can stand in for.

Sizes are odd, so that every tile has a remainder. Each model holds many products, since compiling one costs more.
"""

import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import host, nn
from lowerdeck.machines.cpus import NAMED_CPUS
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F32, F64, I8, I16, I32, U8
from lowering import RUNNABLE_CPUS, after, compiled_for, random_array

OPEN_SIZES = [(1, 1, 1), (2, 7, 10), (0, 5, 5), (3, 3, 0), (1, 13, 37)]  # of n, h and w


def conv(window, outputs, strategy=None, groups=1, stride=1, dilation=1, pad=(1, 1), zero=None, lift=0):
    def build(g, x):
        rank, shape = len(window), (*window, x.shape[-1] // groups, outputs)
        x, weights, others = operands(g, x, shape, zero, lift)
        geometry = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": [pad] * rank}
        return x.apply(nn.ConvOp, weights, groups=groups, strategy=strategy, **geometry, **others)

    return build


def matmul(*shape, zero=None, lift=0):
    def build(g, x):
        x, weights, others = operands(g, x, shape, zero, lift)
        return x.apply(nn.MatmulOp, weights, **others)

    return build


def operands(g, x, shape, zero, lift):
    """Bytes are widened and moved by their zero point, as the importers do."""
    if x.dtype.kind == "f":
        return x, g.constant(random_array(x.dtype, *shape)), {}
    weights = random_array(I16 if x.dtype == I16 else I8, *shape).astype(I16) + lift
    return x if x.dtype == I16 else x.cast(I16) - zero, g.constant(weights), {"accumulator": I32}


def with_epilogue(product):
    def build(g, x):
        y = product(g, x)
        y = (y + g.constant(random_array(F32, y.shape[-1]))).maximum(0)
        return g.concat([y * y.apply(nn.SigmoidOp), y], y.rank - 1).move_axis(y.rank - 1, 1)

    return build


GROUPS = {
    "direct": [
        ((F32, 2, 9, 11, 3), conv((3, 3), 19, "direct", stride=2)),
        ((F32, 1, 13, 10, 17), conv((2, 3), 70, "direct", dilation=2, pad=(0, 3))),
        ((F32, 1, 7, 7, 10), conv((3, 3), 34, "direct", groups=2)),
        ((F32, 3, 29, 5), conv((5,), 1, "direct", pad=(-1, 2))),
        ((F64, 1, 4, 5, 3, 6), conv((2, 1, 3), 9, "direct")),
        ((F32, "n", "h", "w", 5), with_epilogue(conv((3, 3), 21, "direct"))),
    ],
    "depthwise and pointwise": [
        ((F32, 1, 9, 11, 37), conv((3, 3), 37, "depthwise", groups=37)),
        ((F32, 2, 12, 7, 5), conv((5, 5), 15, "depthwise", groups=5, stride=2, pad=(2, 1))),
        ((F32, "n", "h", "w", 19), conv((3, 3), 19, "depthwise", groups=19)),
        ((F32, 1, 6, "w", 64), conv((3, 3), 64, "depthwise", groups=64)),
        ((F32, 1, 23, 5, 33), with_epilogue(conv((1, 1), 101, "matmul", pad=(0, 0)))),
        ((F32, "n", "h", "w", 7), conv((1, 1), 40, "matmul", stride=2, pad=(0, 1))),
    ],
    "winograd": [
        ((F32, 2, 7, 9, 19), conv((3, 3), 35, "winograd2")),
        ((F32, 1, 14, 13, 33), with_epilogue(conv((3, 3), 17, "winograd4"))),
        ((F64, 1, 6, 4, 1), conv((3, 3), 3, "winograd4", pad=(-1, 2))),
        ((F32, "n", "h", "w", 6), conv((3, 3), 18, "winograd2", pad=(2, 0))),
        ((F32, "n", "h", "w", 18), conv((3, 3), 5, "winograd4")),
        ((F32, 2, 17, 11, 7), conv((3, 3), 19, "winograd4", dilation=3, pad=(3, 2))),
        ((F32, "n", "h", "w", 5), with_epilogue(conv((3, 3), 16, "winograd2", dilation=2, pad=(2, 2)))),
        ((F32, "n", "w", 19), with_epilogue(conv((7,), 21, "winograd4", dilation=3, pad=(9, 9)))),
        ((F32, "n", "h", "w", 5), conv((5, 4), 17, "winograd4", pad=(2, 2))),
        ((F32, 2, 5, 6, 9, 3), conv((3, 2, 3), 18, "winograd4", dilation=2, pad=(2, 1))),
    ],
    "matmul": [
        ((F32, 1, 301), matmul(301, 131)),
        ((F32, 53, 1), matmul(1, 67)),
        ((F32, 47, 129), matmul(129, 1)),
        ((F32, 61, 1031), matmul(1031, 275)),  # more weights than fit the second-level cache
        ((F64, 2, 1, 11, 13), matmul(3, 13, 23)),
        ((F32, "n", "w", 31), with_epilogue(matmul(31, 77))),
        ((F32, "n", "h", "w"), lambda g, x: x @ x.transpose([0, 2, 1])),
        ((F32, 211, 163), lambda g, x: x @ x.transpose([1, 0])),  # which is copied with longer rows
        ((F32, "h", "w"), lambda g, x: x.transpose([1, 0]) @ x),
    ],
    "integers": [
        ((U8, 19, 37), matmul(37, 45, zero=131)),
        ((I8, "w", 6), matmul(6, 17, zero=-128)),
        ((I32, "w", 22), lambda g, x: matmul(22, 19)(g, (x >> 24).clip(-127, 127).cast(I16))),
        ((U8, 7, 13), lambda g, x: matmul(13, 40)(g, x.cast(I16) - x.slice(1, 0, 1).cast(I16))),
        ((I8, 2, "w", 8), lambda g, x: matmul(8, 5)(g, x.cast(I16) - x.slice(2, 3, 1).cast(I16))),
        ((I16, 5, 33), matmul(33, 70)),
        ((I8, 1, 9, 8, 3), conv((3, 3), 21, stride=2, zero=5)),
        ((U8, "n", "h", "w", 6), conv((3, 3), 35, zero=255)),
        ((I8, 1, 7, 9, 21), conv((3, 3), 21, groups=21, zero=-7)),
        ((U8, 1, 5, 6, 10), conv((2, 3), 6, groups=2, dilation=2, zero=0)),
    ],
    "weights with a zero point": [
        ((U8, 19, 201), matmul(201, 45, zero=131, lift=-23)),
        ((U8, 1, 128), matmul(128, 130, zero=0, lift=128)),
        ((I8, "w", 6), matmul(6, 17, zero=-128, lift=-127)),
        ((U8, 5, 70), matmul(70, 1, zero=9, lift=1)),
        ((U8, 7, 13), lambda g, x: matmul(13, 40, lift=50)(g, x.cast(I16) - x.slice(1, 0, 1).cast(I16))),
        ((U8, 1, 9, 8, 3), conv((3, 3), 21, stride=2, zero=5, lift=77)),
        ((U8, "n", "h", "w", 30), conv((3, 3), 35, zero=255, lift=-5)),
        ((I8, 1, 6, 7, 17), conv((2, 3), 16, dilation=2, zero=3, lift=100)),
    ],
}


def model_of(group):
    types, builders = zip(*((tensor(*kind), build) for kind, build in GROUPS[group]))
    return module_of(lambda g, *inputs: [build(g, x) for build, x in zip(builders, inputs)], *types), types


def assert_right(group, run, open_sizes):
    module, types = model_of(group)
    for values in open_sizes:
        inputs = [random_array(kind.dtype, *sizes.substitute(kind.shape, dict(zip("nhw", values)))) for kind in types]
        for position, (got, want) in enumerate(zip(run(inputs), interpret(module, inputs), strict=True)):
            assert got.shape == want.shape
            # Rounding is relative to the terms of a sum, for which the largest result stands.
            error = 0 if want.dtype.kind == "i" else 64 * np.finfo(want.dtype).eps * np.abs(want).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=0, atol=error, err_msg=f"product {position} at {values}")


def native_cases():
    """Each set of features gets every group, and its other CPUs one each. They take turns at the numbers of threads."""
    seen = set()
    for number, cpu in enumerate(RUNNABLE_CPUS):
        features = NAMED_CPUS[cpu].features if cpu in NAMED_CPUS else None
        for position, group in enumerate(GROUPS):
            if (features and features not in seen) or position == number % len(GROUPS):
                yield group, cpu, 1 + (number + position) % 3
        seen.add(features)


@pytest.mark.parametrize(("group", "cpu", "threads"), list(native_cases()))
def test_natively(group, cpu, threads):
    model = compiled_for(cpu, threads, model_of(group)[0])
    assert_right(group, lambda inputs: model(*inputs), OPEN_SIZES)


@pytest.mark.parametrize("cpu", [cpu for cpu in ("x86-64-v3", "host") if cpu in RUNNABLE_CPUS])
@pytest.mark.parametrize("columns", [50, 1300])
def test_every_rest_of_an_open_number_of_rows(cpu, columns):
    weights = random_array(F32, 96, columns)
    model = compiled_for(cpu, 2, module_of(lambda g, x: x @ g.constant(weights), tensor(F32, "n", 96)))
    for x in (random_array(F32, count, 96) for count in range(30)):
        np.testing.assert_allclose(model(x), x @ weights, atol=1e-4, strict=True)


@pytest.mark.parametrize("group", GROUPS)
def test_in_bounds_and_without_races(group):
    """On ARM, which only the interpreter can run everywhere."""
    assert NAMED_CPUS["cortex-a76"].byte_dot is not None
    scheduled = after(pipeline(SetTarget("cpu", "cortex-a76", 3)), model_of(group)[0])
    assert_right(group, lambda inputs: interpret(scheduled, inputs), OPEN_SIZES[1:3])
    asked = {op.strategy for op in model_of(group)[0].walk() if isinstance(op, nn.ConvOp)} - {None}
    assert asked <= {
        name for op in scheduled.walk() if isinstance(op, host.LaunchOp) for name in op.strategy.split("+")
    }


@pytest.mark.parametrize(("flaw", "chosen"), [(1.0, "winograd"), (np.inf, "direct")])
def test_winograd_is_chosen_for_a_wide_layer_with_finite_weights(flaw, chosen):
    weights = random_array(F32, 3, 3, 64, 64)
    weights[0, 0, 0, 0] = flaw
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [(1, 1)] * 2}
    layers = lambda g, x: (x @ g.constant(random_array(F32, 64, 64))).apply(nn.ConvOp, g.constant(weights), **geometry)
    module = module_of(layers, tensor(F32, 1, 56, 56, 64))
    optimized = after(pipeline(SetTarget("cpu", "x86-64-v3"), until="optimize"), module)
    assert next(op for op in optimized.walk() if isinstance(op, nn.ConvOp)).strategy.startswith(chosen)

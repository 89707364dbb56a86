"""Depthwise convolutions of bytes, against the sum written out in numpy."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import nn, simd
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowering import RUNNABLE_CPUS, after

# The window, the stride, the dilation, the channels, the input's type and its zero point.
LAYERS = [
    ((3, 3), 1, 1, 35, "i1", -128),
    ((3, 3), 2, 1, 16, "u1", 131),
    ((2, 1), 1, 2, 3, "u1", 0),
    ((4, 2), 3, 1, 64, "i1", 7),
    ((5, 5), 1, 1, 19, "i1", 127),
    ((7, 3), 2, 1, 8, "u1", 255),
    ((11, 2), 1, 1, 2, "i1", -3),
    ((3, 2, 2), 1, 1, 17, "i1", 5),
]
PADS = (2, 1)


def whole_range(dtype, *shape):
    """A third of the values are at each end of the range."""
    kind = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(kind.min - 256, kind.max + 256, shape).clip(kind.min, kind.max)


def layer(window, stride, dilation, channels, dtype, zero, lift=0, sides=None):
    """The module, its input and the right result."""
    rank, x = len(window), whole_range(dtype, 2, *[13] * len(window), channels)
    weights = whole_range("i1", *window, 1, channels) + lift
    geometry = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": [PADS] * rank}

    def build(g, x):
        factors = x.cast("i2") - zero, g.constant(weights.astype("i2"))
        return factors[0].apply(nn.ConvOp, factors[1], groups=channels, accumulator=np.dtype("i4"), **geometry)

    padded, spans = np.pad(x - zero, [(0, 0), *[PADS] * rank, (0, 0)]), [(n - 1) * dilation + 1 for n in window]
    seen = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, rank + 1))
    seen = seen[:, *[slice(None, None, stride)] * rank, :, *[slice(None, None, dilation)] * rank]
    want = (seen * np.moveaxis(weights[..., 0, :], -1, 0)).sum(tuple(range(-rank, 0)))
    return module_of(build, tensor(dtype, 2, *(sides or [13] * rank), channels)), x.astype(dtype), want


def packs(module):
    return any(isinstance(op, simd.PackOp) for op in module.walk())


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_compiled(case):
    module, x, want = layer(*case)
    for cpu in (name for name in RUNNABLE_CPUS if name in ("host", "alderlake", "cascadelake")):
        np.testing.assert_array_equal(lowerdeck.compile(module, cpu=cpu)(x), want)


@pytest.mark.parametrize("case", LAYERS[:2], ids=str)
def test_open_sizes(case):
    module, x, want = layer(*case, sides=["h", "w"])
    np.testing.assert_array_equal(lowerdeck.compile(module)(x), want)


@pytest.mark.parametrize("cpu", ["znver4", "cortex-a76"])
@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_signed_and_unsigned_dot_products_in_the_interpreter(case, cpu):
    module, x, want = layer(*case)
    lowered = after(pipeline(SetTarget("cpu", cpu), until="loops"), module)
    assert packs(lowered)
    np.testing.assert_array_equal(interpret(lowered, [x])[0], want)


def test_weights_that_are_not_bytes_take_the_plain_way():
    module, x, want = layer(*LAYERS[0], lift=1)
    assert not packs(after(pipeline(SetTarget("cpu", "znver4"), until="loops"), module))
    np.testing.assert_array_equal(lowerdeck.compile(module)(x), want)

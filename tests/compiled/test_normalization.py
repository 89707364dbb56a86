"""Normalisation over a whole picture or recording, which goes by the moments of blocks."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import loop, nn
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32
from lowering import after, random_array
from onnx import numpy_helper
from onnx_models import noise, parsed, peer

import targets

EPSILON = 1e-3


def normalizing(shape, axes, center=True):
    return module_of(
        lambda g, x: x.apply(nn.NormalizeOp, axes=axes, epsilon=EPSILON, center=center), tensor(F32, *shape)
    )


def by_definition(x, axes, center=True):
    x = x.astype(np.float64)
    x = x - x.mean(axes, keepdims=True) if center else x
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + EPSILON)


def kernels_of(module):
    return len(list(loop.maps_of(after(pipeline(SetTarget("cpu"), until="loops"), module))))


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 23, 29, 37), (1, 2)), ((2, 19, 17, 5, 6), (1, 2, 4)), ((2, 3, 7, 2), (1, 3)), ((2, 140_001), (1,))],
    ids=["instance", "group", "small group", "one long row"],
)
def test_it_gives_the_definition(shape, axes, center, target):
    assert kernels_of(normalizing(shape, axes, center)) == 3
    x = random_array(F32, *shape) + np.linspace(-3, 9, np.prod(shape), dtype=F32).reshape(shape)  # blocks that differ
    got = lowerdeck.compile(normalizing(shape, axes, center), target)(x)
    np.testing.assert_allclose(got, by_definition(x, axes, center), atol=1e-5)


@pytest.mark.parametrize("target", targets.COMPILED)
def test_open_sizes_with_any_rest_of_a_block(target):
    model = lowerdeck.compile(normalizing(("n", "h", "w", 4, 8), (1, 2, 4)), target)
    for shape in ((1, 1, 1), (2, 1, 127), (1, 8, 16), (3, 3, 43), (1, 40, 50)):
        x = random_array(F32, *shape, 4, 8)
        np.testing.assert_allclose(model(x), by_definition(x, (1, 2, 4)), atol=1e-5)
    assert model(np.zeros((2, 0, 5, 4, 8), F32)).shape == (2, 0, 5, 4, 8)


def test_a_large_mean_does_not_cancel_the_variance():
    x = random_array(F32, 1, 3000, 32) + 1000
    np.testing.assert_allclose(lowerdeck.compile(normalizing(x.shape, (1,)))(x), by_definition(x, (1,)), atol=1e-3)


def test_what_is_not_finite_spoils_its_own_group_alone():
    x = random_array(F32, 1, 700, 4, 8).copy()
    x[0, 699, 1, 7], x[0, 0, 2, 0] = np.nan, np.inf
    got = lowerdeck.compile(normalizing(x.shape, (1, 3)))(x)
    assert np.isnan(got[:, :, 1:3]).all()
    np.testing.assert_allclose(got[:, :, ::3], by_definition(x[:, :, ::3], (1, 3)), atol=1e-5)


@pytest.mark.parametrize(("shape", "axes"), [((128, 384), (1,)), (("n", "t", 384), (2,)), ((1, 7, 7, 64), (1, 2))])
def test_short_rows_take_one_kernel(shape, axes):
    assert kernels_of(normalizing(shape, axes)) == 1


@pytest.mark.parametrize("groups", [1, 4, 16])
@pytest.mark.parametrize("then", ["c = Mul(b, scale)  d = Relu(c)", "d = Relu(b)", "c = Sigmoid(b)  d = Mul(b, c)"])
def test_pytorchs_group_norm_between_convolutions_needs_no_transpose(groups, then):
    source = parsed(
        f"""m (float[n, 16, h, w] x) => (float[] y) <int64[3] rows = {{0, {groups}, -1}}> {{
            a = Conv(x, w)  r = Reshape(a, rows)  i = InstanceNormalization(r, ones, zeros)  s = Shape(a)
            b = Reshape(i, s)  {then}  y = Conv(d, w)
        }}"""
    )
    weights = {"w": noise(16, 16, 1, 1), "scale": noise(16, 1, 1)}
    weights |= {"ones": np.ones(groups, F32), "zeros": np.zeros(groups, F32)}
    source.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    optimized = after(pipeline(SetTarget("cpu"), until="optimize"), lowerdeck.import_model(source))
    assert sum(isinstance(op, nn.TransposeOp) for op in optimized.walk()) == 2  # of the input and of the output
    feeds = {"x": noise(2, 16, 20, 21)}
    np.testing.assert_allclose(lowerdeck.compile(source).run(feeds)[0], peer(source, feeds)[0], atol=1e-4)

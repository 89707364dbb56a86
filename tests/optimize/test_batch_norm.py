"""What `fold-batch-norm` must leave alone, and what it must still fold."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowering import after
from onnx import numpy_helper
from onnx_models import fed, floats, noise, one_node, parsed

import targets


@pytest.mark.parametrize(("dtype", "shift"), [("f4", 1.5 * 2**23), ("f8", 1.5 * 2**52)])
def test_a_shift_there_and_back_still_rounds_to_whole_numbers(dtype, shift):
    def build(graph, x):
        return ((x @ graph.constant([[0.5]], dtype)) * 0.5 + 0.25 + shift - shift) * 4

    x = np.arange(-10, 10, dtype=dtype)[:, None]
    model = lowerdeck.compile(module_of(build, tensor(dtype, 20, 1)))
    np.testing.assert_array_equal(model(x), np.rint(x / 4 + 0.25) * 4)


def near(centre, *shape):
    return (centre * (1 + noise(*shape, dtype="f8") * 1e-6)).astype("f4")


def assert_keeps_digits(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("centre", "scale"), [(101325, 1e-4), (1.5, 3.0)])
def test_a_shift_before_a_product_keeps_its_digits(centre, scale, target):
    x, w = near(centre, 4, 8), noise(8, 3)
    module = module_of(lambda g, x: ((x - centre) * scale) @ g.constant(w), tensor("f4", 4, 8))
    assert_keeps_digits(lowerdeck.compile(module, target)(x), (x.astype("f8") - centre) * scale @ w)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (0.5, 0.3), (1, 0.001)])
def test_a_shift_after_a_product_keeps_its_digits(scale, shift, target):
    x = near(101325, 4, 2)
    swap = floats(0, 1, 1, 0).reshape(2, 2)
    module = module_of(lambda g, x: (x @ g.constant(swap) - 101325) * scale + shift, tensor("f4", 4, 2))
    assert_keeps_digits(lowerdeck.compile(module, target)(x), (x[:, ::-1].astype("f8") - 101325) * scale + shift)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_batch_norm_with_a_far_mean_keeps_its_digits(target):
    source, _ = one_node("BatchNormalization", fed(9, 1), *map(floats, (1.7, 0.2, 101325, 0.01)), epsilon=0.0)
    x = near(101325, 9, 1)
    assert_keeps_digits(lowerdeck.compile(source, target)(x), (x.astype("f8") - 101325) / 0.1 * 1.7 + 0.2)


@pytest.mark.parametrize(("mean", "variance"), [(0.5, 2), (3000, 1e6)], ids=["normalised input", "raw pixels"])
def test_an_ordinary_batch_norm_folds(mean, variance):
    source = parsed("m (float[4, 2] x) => (float[] y) { p = MatMul(x, w) y = BatchNormalization(p, s, b, m, v) }")
    vectors = {name: floats(value, value) for name, value in zip("sbmv", (1.7, 0.2, mean, variance))}
    source.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in {"w": noise(2, 2), **vectors}.items())
    module = after(pipeline(SetTarget("cpu"), until="optimize"), lowerdeck.import_model(source))
    assert [op.name for op in module.walk() if op.name.startswith("nn.") and op.operands] == ["nn.matmul", "nn.add"]


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_scale_of_zero_keeps_the_sign_of_the_product(target):
    module = module_of(
        lambda g, x: 1 / (x @ g.constant(floats(1, 1, 1, 1).reshape(2, 2)) * floats(0, 2)), tensor("f4", 1, 2)
    )
    assert lowerdeck.compile(module, target)(np.float32([[-3, 1]])).tolist() == [[-np.inf, -0.25]]

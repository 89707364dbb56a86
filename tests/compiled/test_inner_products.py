"""Winograd's inner product is as exact as a plain sum wherever it is used, and is not used where it would not be."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.passes.optimize.conv_strategies import ChooseConvStrategies
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import BF16, F16
from lowering import after, random_array

import targets

F32 = np.float32


def product(weights, *rows, target="cpu"):
    module = module_of(lambda g, x: x @ g.constant(weights), tensor(F32, *rows, len(weights)))
    return lowerdeck.compile(module, target, conv_strategy="winograd_dot")


def is_paired(model):
    return any("winograd_dot" in launch.strategy for launch in model.executable.program.launches)


def assert_as_exact_as_a_sum(got, x, weights):
    """The usual measure of a sum's error is against the magnitudes of its terms."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    assert (np.abs(got - x @ weights) <= 8 * np.finfo(F32).eps * (np.abs(x) @ np.abs(weights))).all()


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize(("terms", "columns"), [(48, 32), (100, 37), (65, 130), (1700, 20)])
def test_any_shape(terms, columns, target):
    model = product(weights := random_array(F32, terms, columns), "n", target=target)
    assert is_paired(model)
    for rows in (0, 1, 7, 23):
        assert_as_exact_as_a_sum(model(x := random_array(F32, rows, terms, seed=1)), x, weights)


def test_features_rows_and_columns_may_each_have_a_scale_of_their_own():
    random = np.random.default_rng(0)
    features, rows, columns = (10 ** random.uniform(-6, 6, shape) for shape in (200, (30, 1), 96))
    weights = (random.standard_normal((200, 96)) / features[:, None] * columns**0.1).astype(F32)
    x = (np.maximum(random.standard_normal((30, 200)), 0) * features * rows**4).astype(F32)
    model = product(weights, 30)
    assert is_paired(model)
    assert_as_exact_as_a_sum(model(x), x, weights)


def test_zeros_and_small_whole_numbers_are_exact():
    random = np.random.default_rng(0)
    weights, x = (random.integers(-9, 10, shape).astype(F32) for shape in ((90, 40), (5, 90)))
    weights[7], weights[:, 3], x[2] = 0, 0, 0
    model = product(weights, 5)
    assert is_paired(model)
    got, want = model(x), x @ weights
    np.testing.assert_array_equal(np.delete(got, 3, 1), np.delete(want, 3, 1))
    assert not got[:, 3].any()


def test_what_is_not_finite_stays_in_its_row():
    weights, x = random_array(F32, 60, 40), random_array(F32, 4, 60)
    x[1, 5], x[3, 59] = np.inf, np.nan
    got = product(weights, 4)(x)
    assert not np.isfinite(got[1::2]).any()
    assert_as_exact_as_a_sum(got[::2], x[::2], weights)


def spoilt(value):
    weights = random_array(F32, 64, 64).copy()
    weights[5, 6] = value
    return weights


@pytest.mark.parametrize(
    "weights",
    [np.eye(64), np.kron(np.eye(2), np.ones((32, 32))), np.tri(64), spoilt(1e7), spoilt(np.inf), spoilt(np.nan)],
    ids=["identity", "blocks", "triangle", "outlier", "infinity", "nan"],
)
def test_a_result_is_not_disturbed_by_activations_that_it_does_not_depend_on(weights):
    assert not is_paired(product(weights.astype(F32), 8))


def marks(cpu, build, *shape):
    module = after(pipeline(SetTarget("cpu", cpu), until="optimize"), module_of(build, tensor(F32, *shape)))
    return [op.strategy for op in module.walk() if isinstance(op, nn.MatmulOp | nn.ConvOp)]


def twice(graph, x):
    weights = graph.constant(random_array(F32, 512, 512))
    return (x @ weights).apply(nn.TanhOp) @ weights


def test_it_is_chosen_for_large_products_with_spare_adders_and_never_on_raw_input():
    assert marks("znver5", twice, 128, 512) == marks("znver5", twice, 1, "n", 512) == [None, "winograd_dot"]
    assert marks("znver5", twice, "n", 512) == marks("icelake-server", twice, 128, 512) == [None, None]


@pytest.mark.parametrize(("precision", "mark"), [(F16, "winograd_dot"), (BF16, None)])
def test_a_lower_precision_rules_it_out_only_if_the_processor_gains_by_that(precision, mark):
    def build(g, x):
        weights = g.constant(random_array(F32, 512, 512))
        return (x @ weights).apply(nn.MatmulOp, weights, precision=precision)

    assert marks("znver5", build, 128, 512) == [None, mark]


def test_forcing_another_strategy_rules_it_out():
    module = module_of(twice, tensor(F32, 128, 512))
    text = str(after([ChooseConvStrategies("direct"), *pipeline(SetTarget("cpu", "znver5"), until="loops")], module))
    assert "winograd_dot" not in text

"""A quantised sum as a plane: the same result for every pair of bytes, or else no plane."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.passes.optimize.byte_planes import FitBytePlanes, fitted_plane
from lowering import after
from small_models import from_text

import targets

SIGNED, UNSIGNED = np.arange(-128, 128).astype("i1"), np.arange(256).astype("u1")


def rounded(a, b, slopes):
    return np.clip(np.floor(a[:, None] * slopes[0] + b * slopes[1] + 11.3), -100, 127).astype("i1")


@pytest.mark.parametrize("slopes", [(0.5, 0.25), (0.7183, 0.4142), (-1.6180, 0.0314), (3.1416, 2.7183)], ids=str)
@pytest.mark.parametrize(("a", "b"), [(SIGNED, SIGNED), (UNSIGNED, SIGNED)], ids=["signed", "mixed"])
def test_a_rounded_plane_is_found(a, b, slopes):
    slopes = np.rint(np.array(slopes) * 2**18) / 2**18
    plane = fitted_plane(a, b, want := rounded(a, b, slopes))
    sums = a.astype("i8")[:, None] * plane.slopes[0] + b.astype("i8") * plane.slopes[1] + plane.offset
    assert np.abs(sums).max() < 2**31
    np.testing.assert_array_equal((sums >> plane.shift).clip(*plane.limits), want)


@pytest.mark.parametrize(("place", "change"), [((130, 99), 1), ((130, 99), -1), ((0, 0), 1), ((255, 255), -1)])
def test_one_result_that_differs_rules_it_out(place, change):
    results = rounded(SIGNED, SIGNED, (0.71875, 0.4140625))
    results[place] += change
    assert fitted_plane(SIGNED, SIGNED, results) is None


@pytest.mark.parametrize("results", [np.zeros((256, 256)), SIGNED[:, None] > SIGNED, np.outer(SIGNED, SIGNED)])
def test_what_is_no_plane(results):
    assert fitted_plane(SIGNED, SIGNED, results.astype("i1")) is None


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("scales", [(0.0213, 0.0377, 0.0451), (0.5, 0.25, 0.5)], ids=["a plane", "ties to even"])
def test_a_quantised_sum_of_every_pair(scales, target):
    text = """m (uint8[256, 256] a, int8[256, 256] b) => (uint8[256, 256] y) {
        x = DequantizeLinear(a, s, p) w = DequantizeLinear(b, t, q) sum = Add(x, w) y = QuantizeLinear(sum, u, r) }"""
    s, t, u = np.float32(scales)
    model = lowerdeck.compile(from_text(text, s=s, t=t, u=u, p=np.uint8(120), q=np.int8(-7), r=np.uint8(90)), target)
    a, b = np.meshgrid(UNSIGNED, SIGNED)
    want = np.rint(((a.astype("f4") - 120) * s + (b.astype("f4") + 7) * t) / u) + 90
    np.testing.assert_array_equal(model(a, b), want.clip(0, 255))


def test_a_formula_of_a_thousand_ops():
    def build(graph, a, b):
        y = a.cast("i4") + b.cast("i4")
        for _ in range(1000):
            y = y + 1
        return (y - 1000).clip(-128, 127).cast("i1")

    module = after([FitBytePlanes()], module_of(build, tensor("i1", 256), tensor("i1", 256)))
    assert len(list(module.walk())) < 30
    np.testing.assert_array_equal(interpret(module, [SIGNED, SIGNED])[0], (2 * SIGNED.astype("i4")).clip(-128, 127))

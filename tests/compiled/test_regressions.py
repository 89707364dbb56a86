"""Small graphs on which compiled code once went wrong."""

import lowerdeck
import numpy as np
import pytest
import targets
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.support import sizes
from lowerdeck.testing import assert_equivalent, check_pipeline

F32 = np.float32

CASES = {
    "one buffer is two outputs": (lambda graph, x: [y := -x, y], tensor(F32, 3)),
    "an image that is all padding": (
        lambda graph, x, w: x.apply(nn.ConvOp, w, strides=[3, 1], dilations=[1, 1], pads=[(1, 1), (2, 2)], groups=8),
        tensor(F32, 8, 0, "n", 8),
        tensor(F32, 2, 5, 1, 8),
    ),
    "a batch that is empty for small sizes": (
        lambda graph, x, w: x.slice(0, 2, sizes.maximum(x.shape[0] - 2, 0)).apply(
            nn.ConvOp, w, strides=[1, 2, 1], dilations=[2, 1, 2], pads=[(0, 0), (2, 0), (1, 1)], groups=3
        ),
        tensor(np.int32, "n", 3, 11, 1, 3),
        tensor(np.int32, 1, 3, 1, 1, 6),
    ),
}


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("case", CASES)
def test_case(case, target):
    check_pipeline(module_of(*CASES[case]), target)


@pytest.mark.parametrize("case", CASES)
def test_case_scheduled_for_two_avx2_cores(case):
    assert_equivalent(pipeline(SetTarget("cpu", "x86-64-v3", threads=2)), module_of(*CASES[case]))


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_huge_angle_leaves_its_neighbours_alone(target):
    x = np.tile(F32([0.0026, 1e10, 0.3, 1e-3, 0.01, 0.1, 2, 3e38]), 192)
    module = module_of(lambda graph, x: [x.apply(kind) for kind in (nn.SinOp, nn.CosOp, nn.TanOp)], tensor(F32, x.size))
    for got, function in zip(lowerdeck.compile(module, target=target)(x), (np.sin, np.cos, np.tan)):
        np.testing.assert_allclose(got, function(x.astype(np.float64)), rtol=2e-6)

"""Corners of the way to native code that generated graphs seldom reach."""

import lowerdeck
import numpy as np
import pytest
from legalizing import assert_same, module_of, tensor
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.support.dtypes import F32, U32
from lowerdeck.testing import assert_equivalent
from lowering import after


@pytest.mark.parametrize("name", ["i0", "k0", "row", "lane", "_part"])
def test_a_size_that_an_index_would_capture_is_refused(name):
    with pytest.raises(lowerdeck.UnsupportedError, match=f"the size '{name}'"):
        lowerdeck.compile(module_of(lambda g, x: x.reduce("add", [0]), tensor(F32, name, 40)))


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, 0xFFE00001])
def test_any_constant_nan_wins_a_maximum(bits):
    nan = np.array(bits, U32).view(F32)
    module = module_of(lambda g, x: [x.maximum(g.constant(nan)), x.minimum(g.constant(nan))], tensor(F32, 3))
    unoptimized = after([step for step in pipeline(SetTarget()) if step.name != "simplify"], module)
    assert_same(lowerdeck.compile(unoptimized)(np.ones(3, F32)), [np.full(3, np.nan, F32)] * 2)


def test_cse_keeps_the_two_zeros_of_a_kernel_apart():
    module = module_of(lambda g, x: 1 / (x * 0.0) - 1 / (x * -0.0), tensor(F32, 3))
    assert_equivalent("loops,cse", module)

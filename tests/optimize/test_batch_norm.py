"""What `fold-batch-norm` must leave alone."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor


@pytest.mark.parametrize(("dtype", "shift"), [("f4", 1.5 * 2**23), ("f8", 1.5 * 2**52)])
def test_a_shift_there_and_back_still_rounds_to_whole_numbers(dtype, shift):
    def build(graph, x):
        return ((x @ graph.constant([[0.5]], dtype)) * 0.5 + 0.25 + shift - shift) * 4

    x = np.arange(-10, 10, dtype=dtype)[:, None]
    model = lowerdeck.compile(module_of(build, tensor(dtype, 20, 1)))
    np.testing.assert_array_equal(model(x), np.rint(x / 4 + 0.25) * 4)

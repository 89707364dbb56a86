"""Small graphs on which compiled code once went wrong."""

import numpy as np
import pytest
import targets
from legalizing import module_of, tensor

from lowerdeck.testing import check_pipeline

F32 = np.float32

CASES = {
    "one buffer is two outputs": (lambda graph, x: [y := -x, y], tensor(F32, 3)),
}


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("case", CASES)
def test_case(case, target):
    check_pipeline(module_of(*CASES[case]), target)

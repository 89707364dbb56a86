"""The bounds of integer tensors, against bounds worked out on paper."""

import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.passes.value_ranges import range_of

ANY_INT32 = (-(2**31), 2**31 - 1)
SUMS = {"accumulator": np.dtype("i4")}


def convolved(graph, x):
    weights = graph.constant(np.full((3, 3, 5, 2), 2, "i2"))
    return (x.cast("i2") + 200).apply(nn.ConvOp, weights, strides=(1, 1), dilations=(1, 1), pads="same_upper", **SUMS)


def long_chain(graph, x):
    y = x.cast("i4")
    for _ in range(2000):
        y = y.maximum(y)
    return y


CASES = {
    "centred": (lambda graph, x: x.cast("i2") - 100, (-228, 27)),
    "negated": (lambda graph, x: x.cast("i4") * -3, (-381, 384)),
    "clamped": (lambda graph, x: x.cast("f4").cast("i4").clip(-5, 9), (-5, 9)),
    "shifted": (lambda graph, x: (x.cast("i4") << 20) >> 22, (-32, 31)),
    "shifted out": (lambda graph, x: x.cast("i4") << 25, ANY_INT32),
    "shifted by a negative count": (lambda graph, x: x.cast("i4") >> x.cast("i4"), ANY_INT32),
    "wrapped": (lambda graph, x: (x + 1).cast("i4"), (-128, 127)),
    "made unsigned": (lambda graph, x: x.cast("u2"), (0, 65535)),
    "padded sum": (convolved, (0, 45 * 327 * 2)),
    "product": (
        lambda graph, x: x.apply(nn.MatmulOp, graph.constant(np.full((5, 1), -2, "i1")), **SUMS),
        (-1270, 1280),
    ),
    "too far back": (long_chain, ANY_INT32),
    "floats": (lambda graph, x: x.cast("f4"), None),
}


@pytest.mark.parametrize("name", CASES)
def test_range(name):
    build, expected = CASES[name]
    *_, returned = module_of(build, tensor("i1", 1, 4, 4, 5)).walk()
    assert range_of(returned.operands[0]) == expected

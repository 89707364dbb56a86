"""Attention with enough queries that a CPU first copies each head's keys and values together."""

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowering import random_array

TOKENS, HEADS = 515, 3


@pytest.mark.parametrize(("shared", "features", "width"), [(HEADS, 16, 16), (1, 7, 21)])
def test_heads_that_lie_between_each_other(shared, features, width):
    shapes = [(2, TOKENS, HEADS, features), (2, TOKENS + 9, shared, features), (2, TOKENS + 9, shared, width)]

    def build(g, q, k, v):
        scores = q.transpose([0, 2, 1, 3]) @ (k * 0.25).transpose([0, 2, 3, 1])
        return scores.apply(nn.SoftmaxOp, axis=3) @ v.transpose([0, 2, 1, 3])

    model = lowerdeck.compile(module_of(build, *(tensor("f4", *shape) for shape in shapes)))
    assert any(launch.strategy == "attention" for launch in model.executable.program.launches)
    q, k, v = arrays = [random_array(np.float32, *shape, seed=seed) for seed, shape in enumerate(shapes)]
    weights = np.exp(q.astype("f8").transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / 4)
    want = weights / weights.sum(-1, keepdims=True) @ v.transpose(0, 2, 1, 3)
    np.testing.assert_allclose(model(*arrays), want, atol=1e-5)

"""Fusion stops before a kernel's indices or its arguments get out of hand."""

import lowerdeck
import numpy as np
import pytest
import small_models
from lowerdeck.dialects import loop
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowering import after

import targets


def maps_of(model):
    return list(loop.maps_of(after(pipeline(SetTarget(), until="loops"), lowerdeck.import_model(model))))


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_long_chain_of_transposes_and_reshapes(target):
    shapes, lines = [(6, 10, 14), (15, 8, 7), (4, 21, 10), (35, 3, 8)], []
    want = x = np.arange(840, dtype="f").reshape(shapes[0])
    for at in range(100):
        lines.append(f"t{at} = Transpose<perm = [2, 0, 1]>(x{at}) x{at + 1} = Reshape(t{at}, s{(at + 1) % 4})")
        want = want.transpose(2, 0, 1).reshape(shapes[(at + 1) % 4])
    text = f"m (float[6, 10, 14] x0) => (float x100) {{ {' '.join(lines)} }}"
    model = small_models.from_text(text, **{f"s{at}": np.int64(shape) for at, shape in enumerate(shapes)})
    assert max(len(str(op.offset)) for m in maps_of(model) for op in m.walk() if isinstance(op, loop.AccessOp)) < 2000
    np.testing.assert_array_equal(lowerdeck.compile(model, target)(x), want)


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_sum_of_many_inputs(target):
    names = [f"x{at}" for at in range(200)]
    model = small_models.from_text(
        f"m ({', '.join(f'float[5] {name}' for name in names)}) => (float y) {{ y = Sum({', '.join(names)}) }}"
    )
    assert max(len(loop.captured(kernel)) + len(kernel.results) for kernel in maps_of(model)) <= 64
    inputs = np.arange(1000, dtype="f").reshape(200, 5)
    np.testing.assert_array_equal(lowerdeck.compile(model, target)(*inputs), inputs.sum(0))

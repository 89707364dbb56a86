"""float32 is carried between float16 operations. Casts, outputs and control flow round."""

import lowerdeck
import numpy as np
import pytest
from onnx_models import assert_close, assert_matches_peer, parsed

import targets

X = np.float16([300, 1.001, -3.3, 1000])  # the squares of two are beyond float16
with np.errstate(over="ignore"):
    SQUARES = (X.astype("f4") ** 2).astype("f2")


def model_of(body, outputs="float16[] y"):
    constants = "int64[1] zero = {0}, int64[4] order = {3, 2, 1, 0}, int64[2] pads = {1, 0}, bool yes = {1}"
    return parsed(f"m (float16[4] x) => ({outputs}) <{constants}> {{ squares = Mul(x, x) {body} }}")


def run(target, body, outputs="float16[] y", **options):
    return lowerdeck.compile(model_of(body, outputs), target, **options).run({} if options else {"x": X})


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("total = ReduceSum(squares, zero) norm = Sqrt(total) y = Div(x, norm)", "float16[] y"),
        ("dot = MatMul(squares, x) cubes = Mul(squares, x) y = Div(cubes, dot)", "float16[] y"),
        ("root = Sqrt(squares) y = Sqrt(root)", "float16[] y, float16[] squares"),
        ("y = Cast<to=1>(squares)", "float[] y"),
        ("cubes = Mul(squares, x) y = Greater(cubes, squares)", "bool[] y"),
    ],
    ids=["normalisation", "product", "an output rounds for itself alone", "cast to float32", "comparison"],
)
def test_as_onnx_runtime(body, outputs, target):
    assert_matches_peer(model_of(body, outputs), {"x": X}, target=target, tolerance=1e-3)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_moves_carry(target):
    body = """back = Gather(squares, order) padded = Pad(back, pads) plain = Abs(x)
        joined = Concat<axis=0>(padded, plain) row = Unsqueeze(joined, zero) column = Transpose(row) y = Sqrt(column)"""
    want = np.concatenate([[0], abs(X[::-1]), np.sqrt(abs(X))]).astype("f2")[:, None]
    assert_close(run(target, body), [want], 1e-3)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(
    "rounding",
    [
        "rounded = Cast<to=10>(squares)",
        "wide = Cast<to=1>(squares) rounded = CastLike(wide, x)",
        "rounded = Loop(zero, yes, squares) <body = b (int64 i, bool c, float16[4] s) => (bool c, float16[4] s) {}>",
    ],
    ids=["cast", "cast there and back", "loop state"],
)
def test_what_still_rounds(rounding, target):
    (got,) = run(target, f"{rounding} y = Cast<to=1>(rounded)", "float[] y")
    np.testing.assert_array_equal(got, SQUARES.astype("f4"), strict=True)


def test_folded_constants_are_carried_too():
    np.testing.assert_array_equal(run("interp", "y = Sqrt(squares)", constants={"x": X})[0], abs(X), strict=True)


def test_mixed_types_are_still_refused():
    with pytest.raises(lowerdeck.ModelError, match="element types must agree"):
        run("interp", "wide = Cast<to=1>(x) y = Add(squares, wide)")

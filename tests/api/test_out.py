"""`Model.run(inputs, out=…)` and `Model.metadata`."""

import pickle
import tracemalloc

import lowerdeck
import numpy as np
import onnx
import pytest
import small_models as models
from commands import succeeding
from lowerdeck import InputError

import targets

PAIR = "m (float[{0}, 3] x) => (float[3, {0}] y, float[{0}, 3] z) {{ y = Transpose(x)  z = Neg(x) }}"
X = np.arange(9, dtype="f").reshape(3, 3)


@pytest.fixture(scope="module", params=[3, "n"])
def pair(request):
    return lowerdeck.compile(models.from_text(PAIR.format(request.param)))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_outputs_go_to_the_callers_arrays(target):
    model, y = lowerdeck.compile(models.from_text(PAIR.format("n")), target), np.zeros((3, 3), "f")
    first, second = model.run({"x": X}, out={"y": y})
    assert first is y and np.array_equal(y, X.T) and np.array_equal(second, -X)


def test_any_strides_and_an_input_as_the_output(pair):
    room, x = np.full((3, 7), 99, "f"), X.copy()
    pair.run({"x": x}, out={"y": x, "z": room[:, 1::2]})
    assert np.array_equal(x, X.T) and np.array_equal(room[:, 1::2], -X) and (room[:, ::2] == 99).all()


@pytest.mark.parametrize("size", [100_000, "n"])
def test_no_array_is_allocated(size):
    model = lowerdeck.compile(models.from_text(f"m (float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}"))
    x, room = np.ones(100_000, "f"), np.zeros(100_002, "f")
    tracemalloc.start()
    model.run({"x": x}, out={"y": room[1:-1]})  # not aligned for a vector
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4 and (room[1:-1] == -1).all() and room[0] == room[-1] == 0


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ([X], "must be a dict"),
        ({"w": X.copy()}, "no output named 'w'"),
        ({"y": X.tolist()}, "must be a numpy array"),
        ({"y": np.broadcast_to(X, (3, 3))}, "can be written"),
        ({"y": X.astype("d")}, "must be float32, but is float64"),
        ({"y": np.zeros((3, 1), "f")}, r"must have the shape \[3, 3\]"),
        ({"y": np.zeros((3, 4), "f")}, r"must have the shape \[3, 3\]"),
        (dict.fromkeys("yz", X.copy()), "overlap"),
    ],
)
def test_arrays_that_do_not_fit(pair, out, message):
    with pytest.raises(InputError, match=message):
        pair.run({"x": X}, out=out)


def test_a_refused_array_leaves_the_state():
    text = "m (float[n] x, float[k] old) => (float[a] new, float[b] y) { new = Concat<axis = 0>(old, x)  y = Neg(new) }"
    model, x = lowerdeck.compile(models.from_text(text), state={"old": "new"}), np.ones(2, "f")
    model.run({"x": x}, out={"y": np.zeros(2, "f")})
    with pytest.raises(InputError, match="shape"):
        model.run({"x": 5 * x}, out={"y": np.zeros(2, "f")})
    model.run({"x": 2 * x}, out={"y": (y := np.zeros(4, "f"))})
    assert y.tolist() == [-1, -1, -2, -2]


@pytest.mark.parametrize("inputs", ["float[] a, float[] b", "float[n] a, float[n] b"])
def test_models_that_compile_at_the_call(inputs):
    model, y = lowerdeck.compile(models.from_text(f"m ({inputs}) => (float[] y) {{ y = Add(a, b) }}")), np.zeros(3, "f")
    model.run({"a": X[1], "b": X[2, :1]}, out={"y": y})
    assert y.tolist() == [9, 10, 11]


@pytest.mark.parametrize("names", [None, ["y"]])
def test_onnx_runtimes_call_points_to_the_session(pair, names):
    with pytest.raises(InputError, match=r"lowerdeck\.InferenceSession"):
        pair.run(names, {"x": X})


def test_metadata_stays_with_the_model(tmp_path):
    wanted, source = {"names": "{0: 'cat', 1: \"猫\"}\n\\\t", "": ""}, models.from_text(models.ADD)
    unranked = models.from_text("m (float[] x) => (float[] y) { y = Neg(x) }")
    for proto in (source, unranked):
        onnx.helper.set_model_props(proto, wanted)
    (model := lowerdeck.compile(source)).save(tmp_path / "m.ldk")
    succeeding(
        "lowerdeck-opt", models.saved(source, tmp_path / "m.onnx"), "--until", "loops", "-o", tmp_path / "m.mlir"
    )
    others = [lowerdeck.load(tmp_path / "m.ldk"), pickle.loads(pickle.dumps(model)), model.fork()]
    others += [lowerdeck.compile(tmp_path / "m.mlir"), lowerdeck.compile(unranked)]
    assert [item.metadata for item in (model, *others)] == [wanted] * 6

"""Calls that feed an input with a default, or give two lengths to one size name."""

import json
import pickle
import subprocess
import sys

import lowerdeck
import numpy as np
import onnx
import pytest
from commands import succeeding
from lowerdeck import InputError
from lowerdeck.frontends import kept_source
from lowerdeck.rewriting import ModulePass
from onnx import numpy_helper
from onnx_models import assert_close, assert_matches_peer, floats, noise, op_names, parsed, peer

import targets

GAIN = parsed("m (float[n, 3] x, float[3] gain) => (float[n, 3] y) <float[3] gain = {1, 2, 3}> { y = Mul(x, gain) }")
PAIRS = parsed("m (float[n, 2] a, float[n, 2] b) => (float[] y) { t = Transpose(b) y = MatMul(a, t) }")
PLAIN = {"x": noise(2, 3)}
FED = {**PLAIN, "gain": floats(5, -1, 0)}
UNEQUAL = {"a": noise(3, 2), "b": noise(5, 2)}


class Counter(ModulePass):
    name = "counter"
    modules: list = []  # noqa: RUF012

    def apply(self, ctx, op):
        self.modules.append(op)


def saved(model, folder, **options):
    onnx.save(model, folder / "m.onnx", **options)
    return folder / "m.onnx"


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_default_may_be_replaced_for_one_call(target):
    assert_matches_peer(GAIN, PLAIN, FED, {**FED, "gain": floats(7, 8, 9)}, PLAIN, target=target)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_one_name_for_two_lengths(target):
    assert_matches_peer(PAIRS, {"a": noise(3, 2), "b": noise(3, 2)}, UNEQUAL, target=target)


def test_a_default_is_a_constant_unless_it_is_given_a_shape():
    assert [info.name for info in lowerdeck.compile(GAIN, "interp").inputs] == ["x"]
    assert "nn.constant" in op_names(GAIN)
    model = lowerdeck.compile(GAIN, "interp", shapes={"gain": (3,)})
    assert_close([model(FED["x"], FED["gain"])], peer(GAIN, FED))


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (
            "(float[2] x, int64[1] axes) => (float[] y) <int64[1] axes = {0}> { y = Unsqueeze(x, axes) }",
            {"x": noise(2), "axes": np.array([1])},
        ),
        (
            "(float[2] x, float[k] w, int64[1] axes) => (float[] y) <float[1] w = {4}>"
            "{ u = Unsqueeze(x, axes) y = Add(u, w) }",
            {"x": noise(2), "w": noise(3), "axes": np.array([1])},
        ),
        (
            "(float[n, n] x, int64[1] axes) => (float[] y) { y = Unsqueeze(x, axes) }",
            {"x": noise(2, 3), "axes": np.array([1])},
        ),
        ("(float[n] x, float[n] w) => (float[] y) { y = Add(x, w) }", {"x": noise(1), "w": noise(4)}),
    ],
    ids=["the default decides an axis", "an open default, compiled at the call", "within one input", "broadcast"],
)
def test_other_forms(text, feeds):
    assert_matches_peer(parsed(f"m {text}"), feeds, target="interp")


def test_a_variant_serves_all_lengths_and_a_wrong_call_compiles_nothing():
    Counter.modules.clear()
    model = lowerdeck.compile(PAIRS, "interp", passes=[Counter()])
    for wrong in ({**UNEQUAL, "c": noise(1)}, {**UNEQUAL, "b": noise(5, 3)}, {**UNEQUAL, "b": noise(5, 2, dtype="f8")}):
        with pytest.raises(InputError):
            model.run(wrong)
    assert len(Counter.modules) == 1
    assert [model(noise(a, 2), noise(b, 2)).shape for a, b in ((1, 2), (7, 3), (4, 4))] == [(1, 2), (7, 3), (4, 4)]
    assert len(Counter.modules) == 2


def test_wrong_calls_are_still_input_errors():
    added = lowerdeck.compile(parsed("m (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"), "interp")
    with pytest.raises(InputError, match="the input 'a' makes n 2"):
        added(noise(2), noise(3))
    with pytest.raises(InputError, match=r"'gain' must have the shape \[3\]"):
        lowerdeck.compile(GAIN, "interp").run({**FED, "gain": noise(4)})
    with pytest.raises(InputError, match="no input named 'gain'"):
        lowerdeck.compile(GAIN, "interp", constants={"gain": noise(3)}).run(FED)


def test_pickles_and_cache_hits_compile_variants(tmp_path):
    path = saved(GAIN, tmp_path)
    _, hit = (lowerdeck.compile(path, cache=tmp_path / "cache") for _ in range(2))
    path.unlink()
    for model in (hit, pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(hit))))):
        assert_close(model.run(FED), peer(GAIN, FED))
    script = "import pickle, sys; pickle.load(sys.stdin.buffer)([[1, 2, 3]]); print('xdsl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(hit)).strip() == b"False"


def test_a_pass_that_cannot_be_pickled_costs_only_the_variants():
    class Local(Counter):
        pass

    model = pickle.loads(pickle.dumps(lowerdeck.compile(GAIN, passes=[Local()])))
    assert_close(model.run(PLAIN), peer(GAIN, PLAIN))
    with pytest.raises(InputError, match="no ONNX source"):
        model.run(FED)


@pytest.mark.parametrize("changed", ["m.onnx", "weights.bin"])
def test_a_file_that_is_not_held_must_stay_as_it_was(changed, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_source, "_LARGEST_COPY", 0)
    source = parsed("m (float[n, 2] a, float[n, 2] b) => (float[] y) { c = Concat<axis=0>(a, b) y = Mul(c, w) }")
    source.graph.initializer.append(numpy_helper.from_array(floats(2, 3), "w"))
    want = peer(source, UNEQUAL)
    path = saved(source, tmp_path, save_as_external_data=changed != "m.onnx", location=changed, size_threshold=0)
    early, late = (lowerdeck.compile(path, "interp") for _ in range(2))
    assert_close(early.run(UNEQUAL), want)
    (tmp_path / changed).write_bytes(bytes(9))
    with pytest.raises(InputError, match=f"{changed} has changed"):
        late.run(UNEQUAL)


def test_an_input_named_like_the_key_of_external_data(tmp_path):
    source = parsed("m (float[n] location, float[n] b) => (float[] y) { y = Concat<axis=0>(location, b) }")
    assert lowerdeck.compile(saved(source, tmp_path), "interp")([1], [2, 3]).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("source", "feeds", "way_out"), [(GAIN, FED, r"shapes=\{'gain': \(3,\)\}"), (PAIRS, UNEQUAL, "different names")]
)
def test_a_loaded_file_gives_the_way_out(source, feeds, way_out, tmp_path):
    lowerdeck.compile(source).save(tmp_path / "m.ldk")
    with pytest.raises(InputError, match=way_out):
        lowerdeck.load(tmp_path / "m.ldk").run(feeds)


@pytest.mark.parametrize(("source", "feeds"), [(GAIN, FED), (PAIRS, UNEQUAL)])
def test_the_command_line(source, feeds, tmp_path, no_extensions):
    np.savez(tmp_path / "in.npz", **feeds)
    given = (saved(source, tmp_path), "-i", tmp_path / "in.npz", "--json")
    for code in ("compiled", "cached"):
        assert json.loads(succeeding("lowerdeck", "run", *given, "-o", tmp_path / "out.npz"))["code"] == code
        assert_close([np.load(tmp_path / "out.npz")["y"]], peer(source, feeds))
    assert json.loads(succeeding("lowerdeck", "check", *given))["ok"]
    assert json.loads(succeeding("lowerdeck", "profile", *given, "--seconds=0"))["kernels"]

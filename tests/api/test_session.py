"""`InferenceSession` and `lowerdeck.onnxruntime`. Each program runs on ONNX Runtime too, which gives what to expect."""

import subprocess
import sys
from pathlib import Path

import lowerdeck
import lowerdeck.onnxruntime as ours
import numpy as np
import onnx
import onnxruntime as theirs
import pytest
import small_models as models
from lowerdeck import InputError, ModelError, RunError, UnsupportedError
from lowerdeck.session import declarations

import targets

SCALED = """m (float[n, 3] x, float[n, 3] z, float[3] w) => (float[n, 3] y, float[] s) <float[3] w = {1, 2, 3}> {
    y = Mul(x, w)
    s = Add(x, z)
}"""
KINDS = """m (float[n, ?, 3] x, int64 k, seq(double[2]) q, bool[2] b, float16[1] h, uint8[2] w)
    => (float[] y, float[a, b, c] z, float[?, ?, ?] v, seq(double[2]) r, int64 j, bool[2] c, float16[1] i, uint8[2] u)
    <uint8[2] w = {1, 2}> {
    y = Relu(x)  z = Neg(x)  v = Abs(x)  r = Identity(q)  j = Neg(k)  c = Not(b)  i = Identity(h)  u = Identity(w)
}"""
X = np.arange(6, dtype="f").reshape(2, 3)
FEED = {"x": X, "z": -3 * X}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return models.saved(SCALED, tmp_path_factory.mktemp("session") / "m.onnx")


def alike(program):
    np.testing.assert_equal(program(ours), program(theirs))


def described(session):
    sides = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(arg.name, arg.type, arg.shape, str(arg)) for arg in side] for side in sides]


def test_names_types_and_shapes():
    model = models.from_text(KINDS)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "p2o.Dim 0"
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    alike(lambda ort: described(ort.InferenceSession(model.SerializeToString())))


def test_optional_and_unranked_inputs():
    text = "m (optional(float[2]) o, float[] u) => (bool y, float[] z) { y = OptionalHasElement(o)  z = Neg(u) }"

    def program(ort):
        session = ort.InferenceSession(models.from_text(text).SerializeToString())
        return described(session), session.run(None, {"u": X}), session.run(["y"], {"u": X, "o": X[0, :2]})

    alike(program)


def test_element_types_are_those_of_onnx():
    for code, name in declarations.ONNX_NAMES.items():
        assert name == onnx.TensorProto.DataType.Name(code).lower()
        assert declarations.NUMPY_NAMES[code] == onnx.helper.tensor_dtype_to_np_dtype(code).name


@pytest.mark.parametrize("is_filled", [False, True])
def test_the_models_description(is_filled):
    model = models.from_text(models.ADD)
    if is_filled:
        model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "p", "d", "about", "the graph"
        model.model_version = 7
        onnx.helper.set_model_props(model, {"character": "a\n猫\n", "stride": "32"})
    fields = [name for name in dir(theirs.ModelMetadata) if not name.startswith("_")]
    about = lambda ort: ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    alike(lambda ort: list(map(about(ort).__getattribute__, fields)))


def test_runs(path):
    def program(ort):
        ort.InferenceSession(path)  # so the next is from the cache, and must still compile its variants
        session, value = ort.InferenceSession(path), ort.OrtValue.ortvalue_from_numpy(X)
        session.get_inputs()[0].shape[0] = 1
        return [
            *(session.run(names, FEED) for names in (None, [], ["s"], ["s", "y"])),
            session.run(output_names=None, input_feed={"x": X.tolist(), "z": value}, run_options=ort.RunOptions()),
            session.run(None, {**FEED, "w": X[1]}),
            session.run(None, {"x": X, "z": X[:1]}),
            [x.numpy() for x in session.run_with_ort_values(["s"], {"x": value, "z": value})],
            (described(session), session.get_providers(), session.get_provider_options()),
        ]

    alike(program)


def test_io_binding(path):
    def program(ort):
        session, x, y = ort.InferenceSession(path), X.copy(), np.zeros_like(X)
        binding, z = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(X + 1)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("z", z)
        binding.bind_output("s")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        first, s = binding.copy_outputs_to_cpu(), ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
        x *= 2
        z.update_inplace(X * 7)
        binding.bind_ortvalue_output("s", s)
        session.run_with_iobinding(binding)
        facts = [(v.shape(), v.data_type(), v.element_type(), v.device_name()) for v in binding.get_outputs()]
        return first, y, s.numpy(), facts

    alike(program)


def test_options_that_change_the_result():
    model = models.from_text("m (float[n, k, c] x) => (float[n, k, c] y) { y = Mul(x, w) }", w=np.ones(3, "f"))
    model.graph.input[0].type.tensor_type.shape.dim[2].denotation = "DATA_CHANNEL"

    def program(ort):
        options, weights = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X[1])
        options.add_free_dimension_override_by_name("n", 1)
        options.add_free_dimension_override_by_denotation("data_channel", 3)
        options.add_initializer("w", weights)
        session = ort.InferenceSession(model.SerializeToString(), options)
        with pytest.raises(Exception, match=r"shape|dimensions"):
            session.run(None, {"x": np.stack([X, X])})
        return described(session), session.run(None, {"x": X[None]})

    alike(program)


def test_every_plain_option_is_accepted_with_the_same_default():
    for kind in ("SessionOptions", "RunOptions"):
        real, own = getattr(theirs, kind)(), getattr(ours, kind)()
        for name in (name for name in dir(real) if not name.startswith("_") and not callable(getattr(real, name))):
            value = getattr(real, name)
            assert getattr(own, name) == getattr(value, "value", value)
            setattr(own, name, value)
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        alike(lambda ort, kind=kind: {name: x.value for name, x in getattr(ort, kind).__members__.items()})


def test_threads(path):
    options = ours.SessionOptions()
    options.intra_op_num_threads = 3
    assert lowerdeck.InferenceSession(path, options)._model.executable.threads == 3


def test_a_provider_that_is_not_here_is_passed_over(path):
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = ours.InferenceSession(path, providers=[("CoreMLExecutionProvider", {}), "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("target", [name for name in targets.DEVICES if name == "cuda"])
def test_a_gpu_provider(target, path):
    session = ours.InferenceSession(path, providers=[("CUDAExecutionProvider", {"device_id": 0})])
    assert session._model.target == target and "CUDAExecutionProvider" in ours.get_available_providers()
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    np.testing.assert_equal(session.run(None, FEED), theirs.InferenceSession(path).run(None, FEED))


def test_refusals(path):
    session, options, stopped = ours.InferenceSession(path), ours.SessionOptions(), ours.RunOptions()
    binding, stopped.terminate = session.io_binding(), True
    for kind, message, call in [
        (InputError, "no output named 'q'", lambda: session.run(["q"], FEED)),
        (InputError, "list of names", lambda: session.run("y", FEED)),
        (InputError, "'z' is missing", lambda: session.run(None, {"x": X})),
        (RunError, "terminate", lambda: session.run(None, FEED, stopped)),
        (ModelError, "cut short", lambda: ours.InferenceSession(path.read_bytes()[:-30])),
        (InputError, "lowerdeck.onnxruntime", lambda: ours.InferenceSession(path, theirs.SessionOptions())),
        (InputError, "must be a list", lambda: ours.InferenceSession(path, providers="CPUExecutionProvider")),
        (UnsupportedError, "converter", lambda: options.register_custom_ops_library("ops.so")),
        (UnsupportedError, "denormal", lambda: options.add_session_config_entry("session.set_denormal_as_zero", "1")),
        (UnsupportedError, "device 'cuda'", lambda: binding.bind_output("y", "cuda")),
        (InputError, "null", lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0)),
        (InputError, "no input named", lambda: binding.bind_cpu_input("q", X)),
        (InputError, "no output is bound", lambda: session.run_with_iobinding(binding)),
        (InputError, "imported already", ours.install),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_an_installed_session_starts_from_the_cache_without_the_compiler(path, user_cache):
    ours.InferenceSession(path, cache=False)
    assert not user_cache.exists()
    ours.InferenceSession(path)
    script = f"""if True:
        import sys, lowerdeck.onnxruntime
        lowerdeck.onnxruntime.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        session = onnxruntime.InferenceSession({str(path)!r})
        assert type(session) is lowerdeck.InferenceSession and InvalidArgument is lowerdeck.InputError
        print(*session.run(["y"], dict.fromkeys("xz", [[2, 2, 2]])), {{"xdsl", "onnx"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[[2. 4. 6.]] set()"


def test_a_python_in_the_checkout_still_gets_the_real_package():
    command = [sys.executable, "-c", "import onnxruntime; print(onnxruntime.__file__)"]
    assert subprocess.check_output(command, text=True, cwd=Path(lowerdeck.__file__).parent).strip() == theirs.__file__

"""The compiled model: what it accepts, what it refuses, and who owns the arrays."""

import functools
from concurrent.futures import ThreadPoolExecutor

import lowerdeck
import numpy as np
import pytest
import small_models as models
from lowerdeck import InputError, RunError, driver
from lowerdeck.errors import NeedsInputs
from lowerdeck.runtime import CompiledModel, Signature, Slot, specializing

import targets

A = np.arange(6, dtype=np.float32).reshape(2, 3)
F32 = A.dtype
AXES = "m (float[2, 3] x, int64[1] axes) => (float y) { y = Unsqueeze(x, axes) }"


@functools.cache
def adder(target):
    return lowerdeck.compile(models.from_text(models.ADD), target)


def recording_model(*slots):
    calls = []
    return CompiledModel(Signature(slots, (Slot("y"),)), lambda arguments: calls.append(arguments) or [0]), calls


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_ways_to_call(target):
    model = adder(target)
    assert model.inputs[0] == lowerdeck.TensorInfo("a", F32, ("n", 3))
    for got in (model(A, A), model(A, b=A), model(b=A, a=A), *model.run({"a": A, "b": A}), model(A.tolist(), A)):
        assert got.dtype == F32 and got.tolist() == [[0, 2, 4], [6, 8, 10]]
    assert model(A[:0], A[:0]).shape == (0, 3)


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    "odd",
    [
        np.asfortranarray(A),
        np.repeat(A, 2, 1)[:, ::2],
        A[::-1].copy()[::-1],
        A.astype(">f4"),
        unaligned(A),
        np.ma.array(A),
    ],
    ids=["fortran", "strided", "reversed", "big-endian", "unaligned", "subclass"],
)
def test_the_executable_sees_only_plain_arrays(odd, warm):
    model, calls = recording_model(Slot("x", "tensor", F32, (2, 3)))
    for array in [A, odd] if warm else [odd]:
        model(array)
    (seen,) = calls[-1]
    assert type(seen) is np.ndarray and seen.flags.c_contiguous and seen.flags.aligned and seen.dtype.isnative
    assert seen.tobytes() == A.tobytes()


def test_booleans_are_zero_or_one_on_every_call():
    model, calls = recording_model(Slot("x", "tensor", np.dtype(bool), (2,)))
    model(np.array([True, False]))
    model(np.array([2, 0], np.uint8).view(bool))
    assert calls[-1][0].tobytes() == b"\1\0"


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, r"(?s)'b' is missing.*'a' \(float32\[n, 3\]\)"),
        ({"a": A, "c": A}, "no input named 'c'"),
        ({"a": A, "b": A, "c": A}, "no input named 'c'"),
        ({"a": A, "b": A.astype(np.float64)}, "'b' must be float32, but is float64"),
        ({"a": A, "b": A.view(np.int32)}, "'b' must be float32, but is int32"),
        ({"a": A, "b": A.T.copy()}, r"must have the shape \[n, 3\], but has \[3, 2\]"),
        ({"a": A, "b": A[0]}, "add a batch axis"),
        ({"a": A, "b": A[:1]}, "the input 'a' makes n 2"),
        ({"a": A, "b": None}, "must be an array of float32"),
        ({"a": A, "b": "text"}, "must be an array of float32"),
        ({"a": A, "b": [[1, 2, 3], [4]]}, "must be an array of float32"),
        ([A, A], "takes a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs_never_reach_the_executable(inputs, message, warm):
    model, calls = recording_model(Slot("a", "tensor", F32, ("n", 3)), Slot("b", "tensor", F32, ("n", 3)))
    if warm:
        model(A, A)
    with pytest.raises(InputError, match=message):
        model.run(inputs)
    assert len(calls) == warm


def test_bad_calls():
    with pytest.raises(InputError, match="got 3 inputs"):
        adder("interp")(A, A, A)
    with pytest.raises(InputError, match="both by position and by name"):
        adder("interp")(A, a=A)


@pytest.mark.parametrize("value", [1.5, 256, -1])
def test_python_numbers_must_fit(value):
    model, _ = recording_model(Slot("x", "tensor", np.dtype(np.uint8), ()))
    with pytest.raises(InputError, match="uint8 cannot hold"):
        model(value)


def test_python_numbers_may_round_to_a_float_but_not_overflow():
    model, calls = recording_model(Slot("x", "tensor", np.dtype(np.float16), ("n",)))
    model([2049, 65504, -np.inf, np.nan])
    np.testing.assert_array_equal(calls[0][0], [2048, 65504, -np.inf, np.nan])
    with pytest.raises(InputError, match="float16 cannot hold"):
        model([1, 65520])


@pytest.mark.parametrize("target", targets.TARGETS)
def test_outputs_belong_to_the_caller(target):
    text = "m (float[2, 3] x) => (float a, float b, float c) { a = Identity(x) b = Identity(x) c = Identity(w) }"
    model, x = lowerdeck.compile(models.from_text(text, w=A), target), A.copy()
    for _ in range(2):
        for output in model(x):
            assert output.tolist() == A.tolist()
            output[:] = -1
    assert x.tolist() == A.tolist()


@pytest.mark.parametrize("target", targets.TARGETS)
def test_open_outputs_outlast_later_calls(target):
    text = "m (float[n, k] x) => (float[n, k] a, float[n, k] b) { a = Identity(x) b = Neg(x) }"
    model = lowerdeck.compile(models.from_text(text), target)
    shapes = [(2, 3), (2, 3), (3, 2), (0, 2), (3, 2), (40, 9), (2, 3)]
    inputs = [np.full(shape, number, np.float32) for number, shape in enumerate(shapes)]
    for x, (same, negated) in zip(inputs, [model(x) for x in inputs]):
        np.testing.assert_array_equal(same, x, strict=True)
        np.testing.assert_array_equal(negated, -x, strict=True)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_threads_share_a_model(target):
    def work(n):
        x = np.full((n % 5, 3), n, np.float32)
        return np.array_equal(adder(target)(x, x), 2 * x)

    adder(target)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_sequences_are_lists(target):
    text = "m (seq(float[?, 3]) s, float[?, 3] x) => (seq(float[?, 3]) t) { t = SequenceInsert(s, x) }"
    model = lowerdeck.compile(models.from_text(text), target)
    for items in ([], [A, A[:0], A[:1]]):
        assert [item.tolist() for item in model(items, A)] == [item.tolist() for item in [*items, A]]
    with pytest.raises(InputError, match="must be a list"):
        model(A, A)
    with pytest.raises(InputError, match="item 1 of the input 's'"):
        model([A, A.T], A)


def test_state_is_hidden_kept_through_a_fault_and_reset():
    def accumulate(arguments):
        x, total = arguments
        if x < 0:
            raise RunError("negative")
        return [x + total, x + total]

    slots = (Slot("x", "tensor", F32, ()), Slot("total", "state", F32, ()))
    model = CompiledModel(Signature(slots, slots), accumulate)
    assert [info.name for info in model.inputs + model.outputs] == ["x", "x"]
    assert [model(1), model(2)] == [1, 3]
    with pytest.raises(RunError):
        model(-1)
    assert model(1) == 4
    model.reset()
    assert model(1) == 1


@pytest.fixture
def builds(monkeypatch):
    """The options of each compilation that succeeds."""
    seen, build = [], driver.Compilation._build
    monkeypatch.setattr(driver.Compilation, "_build", lambda self: (build(self), seen.append(self.options))[0])
    return seen


@pytest.mark.parametrize("target", targets.TARGETS)
def test_an_input_that_decides_an_axis_specialises_once_for_each_value(target, builds):
    model, axes = lowerdeck.compile(models.from_text(AXES), target), np.array([0])
    for axis in (0, 2, 0, 2):
        axes[0] = axis
        assert model(A + axis, axes).tolist() == np.expand_dims(A + axis, axis).tolist()
    assert len(builds) == 2
    with pytest.raises(lowerdeck.LowerdeckError, match="axis 7"):
        model(A, [7])
    with pytest.raises(InputError, match="must be int64"):
        model(A, np.float32([0]))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_an_input_with_no_rank_specialises(target, tmp_path):
    path = models.saved("m (float[] x) => (float[] y) { y = Transpose(x) }", tmp_path / "m.onnx")
    model = lowerdeck.compile(path, target)
    path.unlink()
    assert model.inputs[0].shape is None
    for x in (A, A[None], A[0]):
        assert model(x).tolist() == x.T.tolist()


@pytest.mark.parametrize("target", targets.TARGETS)
def test_an_optional_input_may_be_absent(target):
    text = "m (optional(float[2, 3]) x) => (bool y) { y = OptionalHasElement(x) }"
    model = lowerdeck.compile(models.from_text(text), target)
    assert [bool(y) for y in (model(A), model(None), model(), model(A))] == [True, False, False, True]


def test_the_least_recently_used_specialisation_goes(builds, monkeypatch):
    monkeypatch.setattr(specializing, "CACHE_SIZE", 2)
    model = lowerdeck.compile(models.from_text(AXES), "interp")
    for axis in (0, 1, 0, 2, 0, 1):
        model(A, [axis])
    assert [options.constants["axes"].item() for options in builds] == [0, 1, 2, 1]


def test_importing_says_which_inputs_to_pin():
    with pytest.raises(lowerdeck.UnsupportedError, match="'axes' with constants="):
        lowerdeck.import_model(models.from_text(AXES))


def test_state_follows_the_calls_from_one_specialisation_to_the_next():
    def specialize(shapes, constants):
        slots = (Slot("x", "tensor", F32, shapes["x"]), Slot("total", "state", F32, ()))
        return CompiledModel(Signature(slots, slots), lambda arguments: [arguments[0].sum() + arguments[1]] * 2)

    declared = Signature((Slot("x", dtype=F32),), (Slot("y"),))
    model = specializing.SpecializingModel(declared, specialize, NeedsInputs("", shapes=("x",)))
    assert [model(1), model([1, 1]), model(1)] == [1, 3, 4]
    model.reset()
    assert [model([1, 1]), model(1)] == [2, 3]

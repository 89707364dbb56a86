"""From its second call on, a small model with the shapes of its first call is checked and run by native code alone."""

import gc
import pickle
import signal
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import lowerdeck
import numpy as np
import pytest
import small_models as models
from lowerdeck import InputError, RunError
from lowerdeck.runtime.native import NativeExecutable

A = np.arange(6, dtype=np.float32).reshape(2, 3)
BOTH = "m (float[2, 3] a, float[2, 3] b) => (float[2, 3] y, float z) { y = Sub(a, b) z = ReduceSum<keepdims=0>(b) }"
LOOK_UP = "m (float[2, 3] a, int64 at) => (float[3] y) { [pick] y = Gather(a, at) }"
COUNT = """m (int64 trips, float x) => (float y) {
    y = Loop<body = b (int64 i, bool going, float last) => (bool on, float next) {
        on = Identity(going)
        next = Neg(last)
    }>(trips, , x)
}"""


def warmed(text, *inputs):
    model = lowerdeck.compile(models.from_text(text))
    model(*inputs)
    return model


@pytest.fixture(scope="module")
def model():
    return warmed(BOTH, A, A)


@pytest.fixture
def no_other_way(monkeypatch):
    return lambda: monkeypatch.delattr(NativeExecutable, "__call__")


@pytest.mark.parametrize("reloaded", [False, True])
def test_it_gives_new_outputs_in_order(model, reloaded, no_other_way):
    if reloaded:
        (model := pickle.loads(pickle.dumps(model)))(*pickle.loads(pickle.dumps((A, A))))
    no_other_way()
    first, second = model.run({"b": A, "a": 3 * A}), model.run({"a": A, "b": 2 * A})
    assert [x.tolist() for x in (*first, *second)] == [(2 * A).tolist(), 15, (-A).tolist(), 30]
    assert type(first) is list and all(x.dtype == np.float32 and x.flags.owndata for x in first)


@pytest.mark.parametrize(
    "odd",
    [
        np.asfortranarray(A),
        np.repeat(A, 2, 1)[:, ::2],
        A.astype(">f4"),
        np.frombuffer(b"\0" + A.tobytes(), A.dtype, offset=1).reshape(2, 3),
        np.ma.array(A),
        A.tolist(),
    ],
    ids=["fortran", "strided", "big-endian", "unaligned", "subclass", "list"],
)
def test_other_arrays_go_the_usual_way(model, odd, no_other_way):
    assert model.run({"a": 3 * A, "b": odd})[0].tolist() == (2 * A).tolist()
    no_other_way()
    with pytest.raises(TypeError, match="not callable"):
        model.run({"a": A, "b": odd})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, "'b' is missing"),
        ({"a": A, "c": A}, "no input named 'c'"),
        ({"a": A, "b": A, "c": A}, "no input named 'c'"),
        ({"a": A, "b": A.view(np.int32)}, "but is int32"),
        ({"a": A, "b": A[:1]}, "must have the shape"),
        ({"a": A, "b": A[:, :2].copy()}, "must have the shape"),
        ({"a": A, "b": A[..., None]}, "must have the shape"),
        ({"a": A, "b": None}, "must be an array"),
        ([A, A], "takes a dict"),
    ],
)
def test_bad_inputs_are_refused(model, inputs, message):
    with pytest.raises(InputError, match=message):
        model.run(inputs)


@pytest.mark.parametrize("first", [0, 2])
def test_open_sizes_are_those_of_the_first_call_whatever_came_between(first, no_other_way):
    text = """m (float[n, 3] a, float[m] b) => (float[n, 3] y, float z, float[m] same) {
        y = Neg(a) z = ReduceSum<keepdims=0>(b) same = Identity(b) }"""
    model = warmed(text, A[:first], A[1])
    assert model(np.tile(A, (9, 1)), A.ravel())[0].tolist() == np.tile(-A, (9, 1)).tolist()
    no_other_way()
    one, other = model(A[:first], A[1]), model(2 * A[:first], A[0])
    assert [x.tolist() for x in one] == [(-A[:first]).tolist(), 12, [3, 4, 5]] and one[0].shape == (first, 3)
    assert [x.tolist() for x in other] == [(-2 * A[:first]).tolist(), 3, [0, 1, 2]]
    assert not np.shares_memory(one[2], A)


def test_a_size_that_depends_on_data_is_found_in_each_call():
    model = warmed("m (float[n] a) => (int64[1, k] y) { y = NonZero(a) }", A[0])
    assert [model(x).tolist() for x in (A[0], A[1], 0 * A[0])] == [[[1, 2]], [[0, 1, 2]], [[]]]


def test_a_fault_names_its_node():
    model = warmed(LOOK_UP, A, np.array(0))
    with pytest.raises(RunError, match="pick"):
        model(A, np.array(2))
    assert model(A, np.array(1)).tolist() == [3, 4, 5] and len(model.executable.idle) == 1


def test_ctrl_c_stops_a_long_loop(no_other_way):
    one = np.ones((), np.float32)
    model = warmed(COUNT, np.array(1), one)
    no_other_way()
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            model(np.array(1 << 40), one)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert model(np.array(3), one) == -1


def test_no_reference_is_kept_or_lost(model):
    good, bad = A.copy(), A[:1].copy()
    counts = lambda: [
        sys.getrefcount(x) for x in (good, bad, *model.executable.idle, model.executable.idle[-1].call_at)
    ]
    before = counts()
    for _ in range(10):
        output = weakref.ref(model(good, good)[0])
        with pytest.raises(InputError):
            model(good, bad)
    gc.collect()
    assert output() is None and counts() == before


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda n: model(A, A * np.float32(n))[1], range(2000)))
    assert sums == [15 * n for n in range(2000)]


STREAM = """m (float[3] total, float[2, 3] a, int64 at) => (float[3] sum, float[3] y) {
    [pick] row = Gather(a, at) sum = Add(total, row) y = Neg(sum) }"""


@pytest.fixture
def stream():
    model = lowerdeck.compile(models.from_text(STREAM), state={"total": "sum"})
    model(A, np.array(0))
    return model


def test_it_carries_a_state(stream, no_other_way):
    no_other_way()
    assert [stream(A, np.array(at)).tolist() for at in (1, 0)] == [[-3, -5, -7], [-3, -6, -9]]


def test_a_state_outlasts_bad_calls_until_it_is_reset(stream):
    with pytest.raises(RunError, match="pick"):
        stream(A, np.array(2))
    for bad in ({"a": A}, {"a": A, "at": np.array(0), "total": A[0]}, {"a": A, "total": A[0]}):
        with pytest.raises(InputError):
            stream.run(bad)
    assert stream(np.asfortranarray(A), np.array(1)).tolist() == [-3, -5, -7]
    fork = stream.fork()
    stream.reset()
    assert [stream(A, np.array(0)).tolist() for _ in range(2)] == [[0, -1, -2], [0, -2, -4]]
    assert fork(A, np.array(0)).tolist() == [-3, -6, -9]


def test_threads_take_turns_with_a_state(stream):
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda _: -stream(A, np.array(0))[1], range(2000)))
    assert sorted(sums) == list(range(2, 2002))

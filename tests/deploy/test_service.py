"""A model in a long-lived process: threads, forks, memory, and inputs from other libraries."""

import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lowerdeck
import numpy as np
import pytest
import shipped_models as shipped
import small_models
from lowerdeck.rewriting import ModulePass

import targets

PRODUCT = """m (float[n, 64] x) => (float[n, 64] y, int64[2, k] high) {
    y = MatMul(x, w)
    is_high = Greater(y, t)
    high = NonZero(is_high)
}"""
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (64, 64)).astype("f")


def product(target="cpu", threads=2):
    return lowerdeck.compile(small_models.from_text(PRODUCT, w=WEIGHTS, t=np.float32(60)), target, threads=threads)


def is_right(model, seed):
    """Small integers, so that the sums are exact in any order."""
    x = np.random.default_rng(seed).integers(-3, 4, (1 + seed * 37 % 600, 64)).astype("f")
    y, high = model(x)
    want = np.einsum("ij,jk", x, WEIGHTS)
    return np.array_equal(y, want) and np.array_equal(high, np.nonzero(want > 60))


def python(script, *arguments, target="cpu"):
    done = subprocess.run(
        [sys.executable, "-c", f"{targets.prelude(target)}if 1:\n{script}", *arguments],
        cwd=Path(shipped.__file__).parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def in_a_child(check):
    """A child that hangs is ended by its own alarm."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(120)
            status = 0 if check() else 2
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("target", targets.COMPILED)
def test_each_thread_gets_its_own_answer(target):
    model = product(target)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda seed: is_right(model, seed), range(200)))


@pytest.mark.parametrize("target", targets.COMPILED)
def test_threads_that_load_at_once_in_a_new_process_get_models_that_work(target, tmp_path):
    product(target).save(tmp_path / "m.ldk")
    script = """
        import lowerdeck, numpy as np, sys
        from concurrent.futures import ThreadPoolExecutor
        total = lambda _: lowerdeck.load(sys.argv[1])(np.ones((1, 64), "f"))[0].sum()
        print(*ThreadPoolExecutor(4).map(total, range(4)))"""
    assert list(map(float, python(script, tmp_path / "m.ldk", target=target))) == [WEIGHTS.sum()] * 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_in_the_middle_of_calls_and_of_a_compilation():
    model, stop = product(), threading.Event()
    data, inputs = shipped.streaming()
    stream = lowerdeck.compile(data)
    saved, first = stream.__reduce__(), stream(*inputs)

    def busy(work):
        while not stop.is_set():
            work()

    def check():
        stream.reset()
        fresh = saved[0](*saved[1])
        return is_right(model, 16) and np.array_equal(stream(*inputs), first) and np.array_equal(fresh(*inputs), first)

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(busy, work) for work in (lambda: is_right(model, 16), lambda: stream(*inputs), product)]
        try:
            assert [in_a_child(check) for _ in range(8)] == [0] * 8
        finally:
            stop.set()
    assert [job.result() for job in jobs] == [None] * 3 and is_right(model, 5)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_compilation_collects_garbage():
    turn = threading.Barrier(2, timeout=120)

    class Wait(ModulePass):
        name = "wait"

        def apply(self, ctx, op):
            turn.wait(), turn.wait()

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(lowerdeck.compile, shipped.lookup()[0], passes=[Wait()])
        turn.wait()
        status = in_a_child(gc.isenabled)
        turn.wait()
    assert job.result() and status == 0 and gc.isenabled()


MEASURING = """
        import gc, os, lowerdeck, numpy as np, shipped_models, small_models
        def use():
            gc.collect()
            maps = open("/proc/self/maps").read()
            pages = int(open("/proc/self/statm").read().split()[1])
            threads = len(os.listdir("/proc/self/task"))
            return np.array([pages * os.sysconf("SC_PAGESIZE") >> 10, maps.count(" r-xp "), threads])
"""


def test_100000_calls_leave_memory_flat():
    kilobytes, code, threads = python(f"""{MEASURING}
        data, (x, z, at) = shipped_models.lookup()
        model = lowerdeck.compile(data, threads=2)
        def calls(count):
            for i in range(count):
                try:
                    model(x[: 2 + i % 4], z[: 2 + i % 4], at)  # half of them fault
                except lowerdeck.RunError:
                    pass
        calls(2000)
        before = use()
        calls(100_000)
        print(*use() - before)""")
    assert int(kilobytes) < 500 and (code, threads) == ("0", "0")  # one smallest allocation a call would be 1600


def test_200_compilations_leave_memory_flat():
    kilobytes, code, threads = python(f"""{MEASURING}
        def compilations(first, count):
            for i in range(first, first + count):
                w = np.full((256, 64 + i % 8), i, "f")
                source = small_models.from_text("m (float[64, 256] x) => (float y) {{ y = MatMul(x, w) }}", w=w)
                assert lowerdeck.compile(source, threads=2)(np.ones((64, 256), "f"))[-1, -1] == 256 * i
        compilations(0, 24)
        before = use()
        compilations(24, 200)
        print(*use() - before)""")
    assert int(kilobytes) < 4000 and (code, threads) == ("0", "0")  # their weights alone are 13,000


def test_a_process_can_end_while_a_daemon_thread_runs_a_model():
    assert python("""
        import lowerdeck, numpy as np, small_models, threading
        source = small_models.from_text("m (float[n, n] x) => (float y) { t = MatMul(x, x) y = MatMul(t, t) }")
        model, started = lowerdeck.compile(source, threads=2), threading.Event()
        def serve():
            while True:
                model(np.ones((700, 700), "f")), started.set()
        threading.Thread(target=serve, daemon=True).start()
        print(started.wait())""") == ["True"]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)  # and read-only


@pytest.mark.parametrize("target", targets.COMPILED)
def test_inputs_of_every_kind(target):
    model, x = product(target), np.random.default_rng(1).integers(-3, 4, (9, 64)).astype("f")
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    arrays = [x, strided, np.asfortranarray(x), x[::-1].copy()[::-1], unaligned(x), x.astype(">f4")]
    for given in [*arrays, OnlyDLPack(x), OnlyDLPack(strided), OnlyArray(strided), memoryview(x)]:
        assert np.array_equal(model(given)[0], x @ WEIGHTS)
    with pytest.raises(lowerdeck.InputError, match="must be float32, but is float64"):
        model(OnlyDLPack(x.astype("f8")))


def test_a_tensor_that_cannot_be_exported_is_an_input_error():
    class OnAGpu:
        def __dlpack__(self, **options):
            raise BufferError("it is on another device")

    with pytest.raises(lowerdeck.InputError, match="another device"):
        product()(OnAGpu())

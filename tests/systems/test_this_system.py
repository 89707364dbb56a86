"""What must work on every system. It needs only pytest, so `make test-windows` and `make test-arm` run it too."""

import ctypes
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import command
from lowerdeck import cache
from lowerdeck.backends.llvm import linkable
from lowerdeck.backends.llvm.codegen import object_code
from lowerdeck.machines.cpus import host_cpu
from lowerdeck.runtime.linking import Library
from lowerdeck.runtime.saved import open_saved
from lowerdeck.system.threads import thread_count
from system_models import assert_outputs, layers, mathematics

SOURCE, INPUTS, WANTED = layers()


@pytest.fixture(scope="module")
def model():
    return lowerdeck.compile(SOURCE, threads=3)


def test_the_c_librarys_functions_on_the_oldest_processor():
    source, inputs, wanted = mathematics()
    assert_outputs(lowerdeck.compile(source, cpu="x86-64" if host_cpu().is_x86 else "cortex-a53").run(inputs), wanted)


def test_workers_start_sleep_wake_and_end(model):
    for _ in range(3):
        copy = pickle.loads(pickle.dumps(model))
        copy.executable.threads = 3
        # Words of the context in runtime.ll: how many threads work, and whether one sleeps.
        assert_outputs(copy.run(INPUTS), WANTED)
        words, deadline = (ctypes.c_int64 * 9).from_address(copy.executable.idle[0].address), time.monotonic() + 30
        while not words[8] and time.monotonic() < deadline:
            time.sleep(0.01)
        assert (words[2], words[8]) == (3, 1)
        assert_outputs(copy.run(INPUTS), WANTED)


def test_callers_on_many_threads(model):
    with ThreadPoolExecutor(4) as pool:
        for rows, outputs in zip(range(20, 300, 20), pool.map(model, (INPUTS["x"][:n] for n in range(20, 300, 20)))):
            assert np.array_equal(outputs, WANTED[0][:rows])


def test_the_clock_counts_nanoseconds(model):
    x = np.tile(INPUTS["x"], (8, 1))
    model(x)
    start = time.perf_counter_ns()
    inside = min(model.executable.timed([x])[:, 0].sum() for _ in range(3))
    assert 10_000 < inside < time.perf_counter_ns() - start  # no processor does its 160 million operations sooner


def test_the_heap_gives_a_large_block_back_and_takes_another():
    counting = lowerdeck.compile(
        models.from_text("m (int64 a, int64 b, int64 c) => (int64[k] y) { y = Range(a, b, c) }")
    )
    for count in (5 << 20, 3, 3, 1 << 18):
        assert np.array_equal(counting(0, count, 1), np.arange(count))


def test_a_large_frame_on_a_new_thread():
    """Windows grows a stack one page at a time, so this is a fault there unless the frame is probed."""
    text = """define i8 @f(i8 %x) #0 {
      %frame = alloca [100000 x i8]
      store volatile i8 %x, ptr %frame
      %y = load volatile i8, ptr %frame
      ret i8 %y
    }"""
    library = Library([object_code(linkable(host_cpu(), [text], {}), host_cpu())], ["f"])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int8)(library.address("f")), 7).result() == 7


def test_a_missing_function_is_named():
    text = "declare void @nowhere()\ndefine void @f() {\n call void @nowhere()\n ret void\n}"
    with pytest.raises((lowerdeck.UnsupportedError, ValueError), match="nowhere"):
        Library([object_code(linkable(host_cpu(), [text], {}), host_cpu())], ["f"])


def test_saving_over_a_file_that_is_in_use(model, tmp_path):
    model.save(path := tmp_path / "модель 猫.ldk")
    loaded = lowerdeck.load(path)
    with open(path, "rb") as reader:
        threading.Timer(0.05, reader.close).start()
        model.save(path)
    assert [item.name for item in tmp_path.iterdir()] == [path.name]
    for each in (loaded, lowerdeck.load(path, threads=2)):
        assert_outputs(each.run(INPUTS), WANTED)


@pytest.mark.parametrize(
    ("triple", "name"),
    [
        ("x86_64-unknown-linux-gnu", "Linux on x86-64"),
        ("x86_64-pc-windows-msvc", "Windows on x86-64"),
        ("arm64-apple-darwin23.0.0", "macOS on Arm"),
    ],
)
def test_a_file_for_another_system_is_refused_by_name(triple, name, model, tmp_path):
    if name == host_cpu().platform:
        triple, name = "x86_64-apple-darwin23.0.0", "macOS on x86-64"
    model.save(path := tmp_path / "m.ldk")
    saved, _ = open_saved(path)
    replace(saved, program=replace(saved.program, cpu=replace(saved.program.cpu, triple=triple))).write(path)
    with pytest.raises(lowerdeck.UnsupportedError, match=f"compiled for {name} .* this is {host_cpu().platform}"):
        lowerdeck.load(path)


def test_the_cache_with_several_users_and_the_source_let_go(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_is_extended", lambda: False)  # other tests register ops, which turns the cache off
    path, folder = models.saved(SOURCE, tmp_path / "é 猫.onnx"), tmp_path / "кэш"
    with ThreadPoolExecutor(2) as pool:
        sessions = list(pool.map(lambda _: lowerdeck.InferenceSession(path, cache=folder), range(2)))
    (entry,) = folder.iterdir()
    written = entry.stat().st_ino
    sessions.append(lowerdeck.InferenceSession(path, cache=folder))
    assert entry.stat().st_ino == written
    path.write_bytes(b"")  # Windows refuses this while the file is mapped
    for session in sessions:
        assert_outputs(session.run(None, INPUTS), WANTED)


def test_the_source_is_let_go_after_compiling(tmp_path):
    compiled = lowerdeck.compile(path := models.saved(SOURCE, tmp_path / "m.onnx"))
    path.write_bytes(b"")
    assert_outputs(compiled.run(INPUTS), WANTED)


def test_the_caches_place_and_the_cores(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    usual = {"Linux": Path.home() / ".cache", "macOS": Path.home() / "Library/Caches"}.get(host_cpu().system)
    assert cache.default_folder() == Path(usual or os.environ["LOCALAPPDATA"], "lowerdeck")
    assert 1 <= thread_count(None) <= os.cpu_count()


if os.name == "nt":

    def test_a_process_that_is_confined_to_one_core():
        kernel, process = ctypes.WinDLL("kernel32"), ctypes.c_void_p(-1)
        own, every = ctypes.c_size_t(), ctypes.c_size_t()
        kernel.GetProcessAffinityMask(process, ctypes.byref(own), ctypes.byref(every))
        assert kernel.SetProcessAffinityMask(process, ctypes.c_size_t(1))
        try:
            assert thread_count(None) == 1
        finally:
            kernel.SetProcessAffinityMask(process, own)

    def test_piped_output_is_utf8_and_reads_back(tmp_path):
        source = models.from_text("m (float[2] x) => (float[2] y) { y = Neg(x) }")
        source.graph.input[0].name = source.graph.node[0].input[0] = "猫"
        command = [sys.executable, "-m", "lowerdeck", "inspect", models.saved(source, tmp_path / "m.onnx")]
        assert "猫" in subprocess.check_output(command, stdin=subprocess.DEVNULL).decode()

    def test_an_object_for_c_needs_a_triple(tmp_path):
        start = ["lowerdeck", "compile", models.saved(SOURCE, tmp_path / "m.onnx"), "--emit=c", "-o", tmp_path / "m"]
        assert "--triple" in command(*start).err
        assert command(*start, "--triple=x86_64-linux-gnu").status == 0
        assert b"pthread_create" in (tmp_path / "m.o").read_bytes()

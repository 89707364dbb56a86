"""The runtime of CUDA and ROCm, against a simulated driver: launches, graphs, DLPack, saving, and what goes wrong."""

import ctypes
import gc
import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lowerdeck
import numpy as np
import pytest
from commands import command, succeeding
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.runtime import gpu
from lowerdeck.runtime.cuda import cuda_driver
from lowerdeck.tensors.dtypes import F32, I64
from lowering import random_array
from requirements import require_simulated_cuda
from small_models import classifier, saved

WEIGHTS = random_array(F32, 8, 8)


@pytest.fixture
def driver(monkeypatch):
    simulated = require_simulated_cuda()
    for name in ("version", "devices"):
        monkeypatch.setattr(simulated, name, getattr(simulated, name))
    cuda_driver.cache_clear()
    simulated.calls.clear()
    yield simulated
    cuda_driver.cache_clear()


def layers():
    def build(g, x):
        for _ in range(3):
            x = (x @ g.constant(WEIGHTS)).apply(nn.TanhOp)
        return x

    return module_of(build, tensor(F32, "n", 8))


def assert_layers(model, x, given=None):
    want = np.tanh(np.tanh(np.tanh(x @ WEIGHTS) @ WEIGHTS) @ WEIGHTS)
    np.testing.assert_allclose(model(x if given is None else given), want, atol=1e-4)


def test_a_call_waits_once_and_a_repeated_one_is_a_graph(driver):
    model = lowerdeck.compile(layers(), "cuda")
    seen = []
    for seed, rows in enumerate([5, 5, 5, 9, 9, 5]):
        driver.calls.clear()
        assert_layers(model, random_array(F32, rows, 8, seed=seed))
        seen.append(tuple(driver.calls[name] for name in ("LaunchKernel", "GraphLaunch", "StreamSynchronize")))
    assert seen == [(3, 0, 1), (3, 1, 1), (0, 1, 1), (3, 0, 1), (3, 1, 1), (3, 0, 1)]


def test_a_graph_reports_a_bad_index(driver):
    model = lowerdeck.compile(module_of(lambda g, at: g.constant(WEIGHTS).gather(at, axis=0), tensor(I64, 2)), "cuda")
    for _ in range(3):
        np.testing.assert_array_equal(model(np.array([7, 2])), WEIGHTS[[7, 2]])
    with pytest.raises(lowerdeck.RunError, match="out of range"):
        model(np.array([8, 0]))
    assert driver.calls["GraphLaunch"] == 3


def test_threads_take_turns(driver):
    model = lowerdeck.compile(layers(), "cuda")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_layers(model, random_array(F32, 3 + seed // 8, 8, seed=seed)), range(24)))


def test_a_model_gives_everything_back(driver):
    gc.collect()
    before, model = (driver.free_bytes, len(driver.objects)), lowerdeck.compile(layers(), "cuda")
    for _ in range(3):
        assert_layers(model, WEIGHTS)
    assert driver.free_bytes < before[0]
    del model
    gc.collect()
    assert (driver.free_bytes, len(driver.objects)) == before


class OnDevice:
    """numpy's own DLPack capsule, for memory of the simulated device."""

    def __init__(self, driver, array, view=lambda array: array, number=0):
        with cuda_driver().current(cuda_driver().devices[0]):
            address = int(cuda_driver().call("MemAlloc", array.nbytes + 16))
        whole = np.frombuffer((ctypes.c_char * array.nbytes).from_address(address), array.dtype).reshape(array.shape)
        whole[...] = array
        self.array, self.number, self.streams = view(whole), number, []

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


def test_an_input_on_the_device_is_not_copied(driver):
    model, x = lowerdeck.compile(layers(), "cuda"), OnDevice(driver, WEIGHTS)
    driver.calls.clear()
    for _ in range(3):
        x.array[...] *= 0.5
        assert_layers(model, x.array, x)
    assert driver.calls["MemcpyHtoDAsync"] == driver.calls["MemcpyDtoDAsync"] == 0
    assert set(x.streams) == {int(model.executable.queue.stream.handle)}


def test_a_misaligned_slice_on_the_device(driver):
    x = OnDevice(driver, random_array(F32, 25), lambda array: array[1:].reshape(3, 8))
    assert_layers(lowerdeck.compile(layers(), "cuda"), x.array, x)
    assert driver.calls["MemcpyDtoDAsync"] == 1


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (WEIGHTS, {"view": np.transpose}, "is not contiguous"),
        (WEIGHTS, {"number": 1}, "is on GPU 1, and the model on GPU 0"),
        (WEIGHTS.astype("float64"), {}, "float64"),
        (WEIGHTS[:, :4], {}, r"\[8, 4\]"),
    ],
)
def test_a_bad_input_on_the_device(driver, array, options, cause):
    with pytest.raises(lowerdeck.InputError, match=cause):
        lowerdeck.compile(layers(), "cuda")(OnDevice(driver, array, **options))


def test_exhausted_memory(driver):
    model, spare = lowerdeck.compile(layers(), "cuda"), driver.free_bytes - (1 << 16)
    driver.free_bytes -= spare
    try:
        with pytest.raises(lowerdeck.RunError, match=r"memory.* on 'Simulated GPU'"):
            model(np.ones((1 << 12, 8), F32))
        assert_layers(model, WEIGHTS)
    finally:
        driver.free_bytes += spare


@pytest.mark.parametrize(
    ("changes", "architecture", "cause"),
    [
        ({"version": 11080}, None, "too old: it has CUDA 11.8"),
        ({"version": 12040, "devices": [("New", 12, 0)]}, None, "too old for code for sm_120"),
        ({"devices": []}, None, "finds no GPU"),
        ({"devices": [("Old", 6, 1)]}, None, "no code for its architecture, sm_61"),
        ({"devices": [("Turing", 7, 5)]}, "sm_80", "compiled for sm_80, and 'Turing' is sm_75"),
    ],
)
def test_a_driver_that_will_not_do(driver, changes, architecture, cause):
    vars(driver).update(changes)
    with pytest.raises(lowerdeck.LowerdeckError, match=cause):
        lowerdeck.compile(layers(), "cuda", device_profile=architecture)(WEIGHTS)


def test_the_architecture_follows_the_device(driver):
    driver.devices = [("Old", 6, 1), ("Ada", 8, 9), ("Future", 13, 0)]
    chosen = lambda device: lowerdeck.compile(layers(), "cuda", device=device).executable.program.architecture
    assert [chosen(None), chosen("future")] == ["sm_89", "sm_120"]


def test_only_a_target_that_has_not_met_its_hardware_says_so_and_once(driver, monkeypatch):
    gpu._warn_untested.cache_clear()
    lowerdeck.compile(layers(), "cuda")
    monkeypatch.setattr(cuda_driver(), "HAS_MET_HARDWARE", False)
    with pytest.warns(RuntimeWarning, match="'cuda' is untested") as caught:
        for _ in range(2):
            lowerdeck.compile(layers(), "cuda")
    assert len(caught) == 1


def test_a_saved_model(driver, tmp_path):
    lowerdeck.compile(layers(), "cuda", device_profile="sm_75").save(path := tmp_path / "m.ldk")
    assert_layers(loaded := lowerdeck.load(path), WEIGHTS)
    assert_layers(pickle.loads(pickle.dumps(loaded)), WEIGHTS)


def test_the_commands(driver, tmp_path):
    path = saved(classifier(), tmp_path / "m.onnx")
    assert re.search(r"Simulated GPU.*sm_90", succeeding("lowerdeck", "devices"), re.S)
    assert "Simulated GPU" in json.dumps(json.loads(succeeding("lowerdeck", "devices", "--target", "cuda", "--json")))
    for arguments in (["check"], ["bench", "--seconds", "0.01"], ["profile"]):
        driver.calls.clear()
        succeeding("lowerdeck", *arguments, path, "--target", "cuda")
        assert driver.calls["LaunchKernel"], arguments


@pytest.mark.parametrize(
    ("emitter", "architecture", "text"),
    [("ptx", "sm_120", ".target sm_120"), ("amdgcn", "gfx1100", '.amdgcn_target "amdgcn-amd-amdhsa--gfx1100"')],
)
def test_assembly_for_a_named_architecture(emitter, architecture, text, tmp_path):
    path = saved(classifier(), tmp_path / "m.onnx")
    assert text in succeeding("lowerdeck-opt", path, "-t", emitter, "--arch", architecture)
    assert "choose one of" in command("lowerdeck-opt", path, "-t", emitter, "--arch", "sm_10").err


@pytest.mark.parametrize(("target", "architecture"), [("cuda", "sm_80"), ("rocm", "gfx942")])
def test_without_a_gpu_a_model_is_saved_and_a_call_says_why_it_cannot_run(target, architecture, tmp_path, monkeypatch):
    """In a process of its own, which has no simulated driver, and from which a real GPU is hidden."""
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "-1")
    run = lambda *arguments: subprocess.run(
        [sys.executable, "-m", "lowerdeck", *arguments], capture_output=True, text=True
    )
    path = saved(classifier(), tmp_path / "m.onnx")
    assert run("compile", path, "--target", target, "--arch", architecture, "-o", tmp_path / "m.ldk").returncode == 0
    done = run("run", tmp_path / "m.ldk")
    assert done.returncode and re.search("error: .*(no NVIDIA driver|no AMD driver|finds no GPU)", done.stderr), (
        done.stderr
    )
    assert "Traceback" not in done.stderr and "help:" in done.stderr

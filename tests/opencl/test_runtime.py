"""Finding devices, moving data, and what goes wrong."""

import subprocess
import sys
from dataclasses import replace

import lowerdeck
import numpy as np
import pyopencl as cl
import pytest
from commands import command, succeeding
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.runtime import opencl_devices
from lowerdeck.runtime.opencl import OpenCLExecutable
from lowerdeck.runtime.opencl_devices import choose_device
from lowerdeck.tensors.dtypes import F32, F64
from lowering import random_array
from requirements import require_opencl
from small_models import from_text, saved

WEIGHTS = random_array(F32, 8, 8)


def layers(dtype=F32):
    def build(g, x):
        for _ in range(3):
            x = (x @ g.constant(WEIGHTS, dtype)).apply(nn.TanhOp)
        return x

    return module_of(build, tensor(dtype, "n", 8))


def through_layers(x):
    return np.tanh(np.tanh(np.tanh(x @ WEIGHTS) @ WEIGHTS) @ WEIGHTS)


@pytest.fixture(scope="module")
def model():
    return lowerdeck.compile(layers(), "opencl")


def test_only_inputs_and_outputs_cross_to_the_device(model, monkeypatch):
    x, moved, copy = random_array(F32, 5, 8), [], cl.enqueue_copy
    model(x)

    def watched(queue, destination, source, **options):
        moved.extend(end.nbytes for end in (destination, source) if isinstance(end, np.ndarray))
        return copy(queue, destination, source, **options)

    monkeypatch.setattr(cl, "enqueue_copy", watched)
    monkeypatch.setattr(opencl_devices.OpenCLDevice, "context", None)  # nor is anything allocated or built
    monkeypatch.delitem(vars(model.executable.device), "context")
    np.testing.assert_allclose(model(x), through_layers(x), atol=1e-5)
    assert moved == [x.nbytes, x.nbytes]


def test_memory_follows_the_last_call(model):
    model(random_array(F32, 50_000, 8))
    assert model.executable.pool.bytes > 1 << 20
    assert model(np.zeros((0, 8), F32)).shape == (0, 8)
    assert model.executable.pool.bytes < 1 << 10


def test_a_program_is_built_once(model):
    before = opencl_devices.built.cache_info()
    OpenCLExecutable(model.executable.program)
    assert opencl_devices.built.cache_info()[:2] == (before.hits + 1, before.misses)


def test_a_loop_appends_on_the_device():
    text = """m (int64 n, float[3] x) => (float[?, 3] all) {
        last, all = Loop(n, "", x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w, float[3] kept) {
            d = Identity(c) w = Add(v, x) kept = Identity(v) }> }"""
    looping, x = lowerdeck.compile(from_text(text), "opencl"), np.float32([1, 2, 3])
    for trips in (200, 0, 1):
        np.testing.assert_array_equal(looping(trips, x), np.outer(np.arange(1, trips + 1), x))


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("opencl", {"device": 99}, "no OpenCL device '99'"),
        ("opencl", {"device": "abacus"}, "choose one of 0 "),
        ("opencl", {"device": 1.5}, "a number or a name"),
        ("opencl", {"device_profile": "fpga"}, "not a device profile"),
        ("cpu", {"device": 0}, "only for"),
        ("interp", {"device_profile": "amd"}, "only for"),
    ],
)
def test_bad_options(target, options, cause):
    with pytest.raises(lowerdeck.InputError, match=cause):
        lowerdeck.compile(layers(), target, **options)


def test_without_a_driver(monkeypatch, tmp_path):
    def no_platforms():
        raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", no_platforms)
    monkeypatch.setattr(opencl_devices, "_found", opencl_devices._found.__wrapped__)
    with pytest.raises(lowerdeck.UnsupportedError, match=r"no OpenCL device\n.*PoCL 3.1 or later"):
        lowerdeck.compile(layers(), "opencl")
    assert command("lowerdeck", "devices", "--target", "opencl").status == 1
    source = saved(from_text("m (float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    assert "kernel __attribute__" in succeeding("lowerdeck-opt", source, "--device-profile", "amd", "-t", "opencl")


def test_a_failed_build_gives_the_drivers_reason(model):
    with pytest.raises(lowerdeck.UnsupportedError, match=r"could not build the kernels: .*nonsense") as caught:
        OpenCLExecutable(replace(model.executable.program, source="nonsense x;"))
    assert len(str(caught.value).splitlines()) == 2


@pytest.mark.parametrize(
    ("change", "cause"), [({"largest_buffer": 1 << 20}, "largest buffer"), ({"memory_bytes": 3 << 20}, "needs more")]
)
def test_exhausted_memory_is_an_error_and_the_model_goes_on(pretend, change, cause):
    pretend(change)
    small, x = lowerdeck.compile(layers(), "opencl"), random_array(F32, 3, 8)
    with pytest.raises(lowerdeck.RunError, match=f"not enough memory: .*{cause}"):
        small(np.zeros((1 << 16, 8), F32))
    np.testing.assert_allclose(small(x), through_layers(x), atol=1e-5)


def test_a_device_without_float64_refuses_it(pretend):
    pretend({"limits": choose_device().limits._replace(doubles=0)})
    with pytest.raises(lowerdeck.UnsupportedError, match="node 'subject' computes in float64"):
        lowerdeck.compile(layers(F64), "opencl")


def test_a_program_for_a_larger_device_is_refused(model, pretend):
    pretend({"limits": choose_device().limits._replace(items=2)})
    with pytest.raises(lowerdeck.UnsupportedError, match="larger work-groups"):
        OpenCLExecutable(model.executable.program)


def test_importing_opens_no_device_and_a_fork_never_hangs():
    require_opencl()
    program = """
import os, signal, sys, lowerdeck
IR = b"func.func @main(%x: !nn.tensor<2xf32>) -> !nn.tensor<2xf32> { func.return %x : !nn.tensor<2xf32> }"

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(300)
        try:
            print(work().tolist(), flush=True)
        except lowerdeck.RunError as error:
            print(error.message, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

lowerdeck.compile(IR, "interp")
assert "pyopencl" not in sys.modules
in_a_child(lambda: lowerdeck.compile(IR, "opencl")([1, 2]))
model = lowerdeck.compile(IR, "opencl")
in_a_child(lambda: model([1, 2]))
print(model([3, 4]).tolist())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    before, after, parent = result.stdout.splitlines()
    assert (before, parent) == ("[1.0, 2.0]", "[3.0, 4.0]") and "forked" in after

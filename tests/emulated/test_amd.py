"""AMD's machine code in an emulator, against the interpreter. `make test-amd` runs these; docs/gpus.md says how."""

import emulated_hip
import lowerdeck
import pytest
from device_kernels import KINDS, assert_right, assert_right_on_device, scheduled
from lowerdeck.machines.gpus import ROCM_PROFILES
from lowerdeck.testing.schedules import DrawSchedules


@pytest.fixture(params=ROCM_PROFILES)
def architecture(request, monkeypatch):
    emulated_hip.install(monkeypatch, request.param)
    return request.param


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_kernel(kind, architecture):
    assert_right_on_device(kind, None, "rocm")


@pytest.mark.parametrize("kind", ["float16", "int8", "attention", "rows"])
def test_drawn_schedules(kind, architecture):
    model = lowerdeck.compile(scheduled(kind, "rocm", architecture, extra={"loops": [DrawSchedules(1)]}), "rocm")
    assert_right(kind, lambda inputs: model(*inputs))

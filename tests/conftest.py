"""Keeps tests off the user's cache, samples long lists of cases on devices, and runs a sample from the saved form.

Without a good OpenCL driver, the tests that need one are skipped.
"""

import itertools
import math
import os
import pickle
import zlib
from pathlib import Path

import lowerdeck
import pytest
from lowerdeck.backends.llvm import codegen
from lowerdeck.machines.target import target_named
from lowerdeck.runtime import opencl_devices
from requirements import require_opencl, require_simulated_cuda

from targets import DEVICES, REAL_GPU, REAL_GPU_NUMBER

# The OpenCL driver's own cache only saves time, so it stays where it is.
os.environ.setdefault("POCL_CACHE_DIR", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pocl")))
os.environ.setdefault("POCL_FULL_REPLICATION_THRESHOLD", "0")  # for drawn schedules: see docs/opencl.md, Drivers
codegen.VERIFY = True
_numbers = itertools.count()
_SIMULATED = "" if REAL_GPU else "cuda"


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    base = tmp_path_factory.getbasetemp() / "caches" / str(next(_numbers))
    monkeypatch.setenv("XDG_CACHE_HOME", str(base))
    return base / "lowerdeck"


@pytest.fixture
def no_extensions(monkeypatch):
    """Hides the converters and ops that other tests have registered, since any of them turns the cache off."""
    monkeypatch.setattr("lowerdeck.frontends.tflite.registry._USERS", {})
    monkeypatch.setattr("lowerdeck.frontends.onnx.registry._CUSTOM", {})
    monkeypatch.setattr("lowerdeck.dialects.custom.CUSTOM_OPS", {})


@pytest.fixture(autouse=True, scope="session")
def device_or_skip():
    """Covers the tests that ask for a device in this process, whatever their parameters."""
    all_devices = opencl_devices.all_devices

    def required():
        require_opencl()
        return all_devices()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(opencl_devices, "all_devices", required)
        yield


def _device_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return next((name for name in DEVICES if name in (parameters.get("target"), parameters.get("engine"))), None)


def pytest_runtest_setup(item):
    if _device_of(item) == "opencl":
        require_opencl()
    elif _device_of(item) == _SIMULATED:
        require_simulated_cuda()


@pytest.fixture(autouse=True)
def saved_and_loaded(request, monkeypatch):
    """One end-to-end test in three, chosen by its name, gets its models back from their saved form."""
    is_end_to_end = request.path.parent.name in {"compiled", "legalize", "onnx", "optimize", "quantization", "tflite"}
    if is_end_to_end and zlib.crc32(request.node.name.encode()) % 3 == 0:
        compile_model = lowerdeck.compile

        def reloaded(source, target="cpu", **options):
            model = compile_model(source, target, **options)
            return model if target == "interp" else pickle.loads(pickle.dumps(model))

        monkeypatch.setattr(lowerdeck, "compile", reloaded)


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every case on the devices too, not a sample")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:the target '.*' is untested")
    if REAL_GPU == "opencl":
        only = opencl_devices.choose_device(REAL_GPU_NUMBER)
        opencl_devices.all_devices = lambda: (only,)
    elif REAL_GPU:
        driver = target_named(REAL_GPU).driver()
        driver.devices = (driver.choose(REAL_GPU_NUMBER),)


def _sampled_group(item):
    """Each group keeps at least one case. CUDA shares most of its passes with OpenCL, so its simulation gets fewer."""
    if (device := _device_of(item)) is None or item.path.parent.name in {"opencl", "gpu"}:
        return None
    return device, item.path if device == _SIMULATED else item.function


def pytest_collection_modifyitems(config, items):
    """A driver takes about a second to build a model, so a twelfth of the cases run on it. Named cases all stay."""
    dropped, groups = {item for item in items if REAL_GPU and not _device_of(item)}, {}
    if not config.getoption("all_cases", False) and not any("::" in argument for argument in config.args):
        for item in filter(_sampled_group, items):
            groups.setdefault(_sampled_group(item), []).append(item)
    for (device, _), group in groups.items():
        group.sort(key=lambda item: zlib.crc32(item.name.encode()))
        dropped.update(group[math.ceil(len(group) / (24 if device == _SIMULATED else 12)) :])
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]

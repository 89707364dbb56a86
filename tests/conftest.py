"""Keeps tests off the user's cache, samples long lists of cases on OpenCL, and runs a sample from the saved form.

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
from lowerdeck.runtime import opencl_devices
from requirements import require_opencl

# The OpenCL driver's own cache only saves time, so it stays where it is.
os.environ.setdefault("POCL_CACHE_DIR", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pocl")))
os.environ.setdefault("POCL_FULL_REPLICATION_THRESHOLD", "0")  # for drawn schedules: see docs/opencl.md, Drivers
codegen.VERIFY = True
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    base = tmp_path_factory.getbasetemp() / "caches" / str(next(_numbers))
    monkeypatch.setenv("XDG_CACHE_HOME", str(base))
    return base / "lowerdeck"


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


def _is_for_opencl(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "opencl" in (parameters.get("target"), parameters.get("engine"))


def pytest_runtest_setup(item):
    if _is_for_opencl(item):
        require_opencl()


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
    parser.addoption("--all-opencl", action="store_true", help="run every case on OpenCL too, not one in twelve")


def pytest_collection_modifyitems(config, items):
    """A driver takes about a second to build a model. Each test keeps at least one case, and named cases all stay."""
    if config.getoption("all_opencl", False) or any("::" in argument for argument in config.args):
        return
    cases = {}
    for item in items:
        if _is_for_opencl(item) and item.path.parent.name != "opencl":
            cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    shuffled = [sorted(group, key=lambda item: zlib.crc32(item.name.encode())) for group in cases.values()]
    dropped = {item for group in shuffled for item in group[math.ceil(len(group) / 12) :]}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]

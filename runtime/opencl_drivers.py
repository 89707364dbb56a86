"""Loads pyopencl and the OpenCL drivers, and knows which drivers not to trust."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..errors import RunError, UnsupportedError

OLD_POCL = "PoCL up to 3.0 gives wrong results, crashes or builds nothing on processors that are newer than it"
# By a pattern for the lines "platform's name", "platform's version" and "driver's version".
_FLAWS = {
    r"\bpocl ([0-2]\.|3\.0\b)": OLD_POCL,
    r"^rusticl\n.*\n22\.": "Rusticl in Mesa 22 is experimental, and says itself that its results may be wrong",
}
_EXTRA_DRIVERS = "OCL_ICD_FILENAMES"  # libraries that the loader opens besides those that the system lists
_opener: list[int] = []  # the process that loaded the drivers


def driver() -> Any:
    """Returns pyopencl, but refuses in a forked child: the driver's threads are gone there, and calls would hang."""
    if _opener and _opener[0] != os.getpid():
        raise RunError(
            "OpenCL cannot be used in a process that was forked after its parent had used it",
            "start processes with multiprocessing's 'spawn' method, or fork before compiling or loading the model",
        )
    try:
        import pyopencl
    except ImportError as error:
        raise UnsupportedError(f"pyopencl cannot be loaded: {error}", "reinstall it with pip") from None
    _opener[:] = [os.getpid()]
    return pyopencl


def known_flaw(platform_name: str, platform_version: str, driver_version: str) -> str:
    """Why the driver's results cannot be trusted, or ""."""
    text = f"{platform_name}\n{platform_version}\n{driver_version}"
    return next((flaw for pattern, flaw in _FLAWS.items() if re.search(pattern, text, re.I)), "")


def how_to_get_a_driver() -> str:
    has_wheel = (sys.platform, platform.machine()) == ("linux", "x86_64")
    intel = "Intel's with `pip install 'lowerdeck[opencl-cpu]'`, or " * has_wheel
    return f"install your GPU's OpenCL driver, or one for the CPU: {intel}PoCL 3.1 or later (Debian's pocl-opencl-icd)"


@cache
def pip_driver() -> str:
    """The library of Intel's driver for CPUs, if pip has installed it. The loader does not find it there by itself."""
    from importlib.metadata import distributions

    files = (file for found in distributions(name="intel-opencl-rt") for file in found.files or ())
    return next((os.path.realpath(str(file.locate())) for file in files if file.name == "libintelocl.so"), "")


@contextmanager
def _offering(library: str) -> Iterator[None]:
    """Adds a driver to the ICD loader's variable for its first call only, so that child processes do not inherit it."""
    before = os.environ.get(_EXTRA_DRIVERS)
    if library:
        os.environ[_EXTRA_DRIVERS] = os.pathsep.join(filter(None, [before, library]))
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_EXTRA_DRIVERS, None)
        else:
            os.environ[_EXTRA_DRIVERS] = before


def is_from_pip(handle: Any) -> bool:
    is_cpu = handle.type & driver().device_type.CPU
    return bool(pip_driver() and is_cpu and handle.platform.name.startswith("Intel"))


def device_handles() -> list[Any]:
    """The system's devices come first, so that a driver from pip does not change their numbers."""
    cl = driver()

    def listed(ask: Any) -> list[Any]:
        try:
            return ask()
        except cl.Error:  # raised by a loader with no driver, or a driver with no hardware
            return []

    with _offering(pip_driver()):
        platforms = listed(cl.get_platforms)
    handles = dict.fromkeys(handle for found in platforms for handle in listed(found.get_devices))
    return sorted((handle for handle in handles if handle.available and handle.compiler_available), key=is_from_pip)

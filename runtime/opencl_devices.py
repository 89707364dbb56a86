"""Finds OpenCL devices, says what they are, and builds programs on them. pyopencl loads on first use."""

from __future__ import annotations

import os
import re
import threading
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from ..support.devices import Limits
from ..support.errors import InputError, RunError, UnsupportedError

_NO_DRIVER = "install your GPU's OpenCL driver, or one for the CPU with `pip install 'pyopencl[pocl]'`"
_VENDORS = {0x10DE: "nvidia", 0x1002: "amd"}  # by PCI id
_VENDOR_NAMES = {"nvidia": "nvidia", "^amd|advanced micro": "amd"}
_opening = threading.Lock()  # two threads must not each get devices or contexts of their own
_opener: list[int] = []  # the process that loaded the drivers


def driver() -> Any:
    """pyopencl. A driver's threads do not survive a fork, and a child that called it would wait for them for ever."""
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


def profile_for(kind: str, vendor_id: int, vendor: str) -> str:
    """An unknown GPU gets the profile that asks the least of it."""
    if kind == "cpu":
        return "cpu"
    if vendor_id in _VENDORS:
        return _VENDORS[vendor_id]
    return next((name for pattern, name in _VENDOR_NAMES.items() if re.search(pattern, vendor, re.I)), "mobile")


@dataclass(frozen=True)
class OpenCLDevice:
    number: int
    name: str
    platform: str
    kind: str  # gpu, cpu or other
    profile: str
    limits: Limits
    memory_bytes: int
    largest_buffer: int
    halves: bool
    rounds_division: bool  # it can divide and take roots exactly
    handle: Any

    @cached_property
    def context(self) -> Any:
        cl = driver()
        try:
            with _opening:
                return _context_of(self.handle)
        except cl.Error as error:
            raise RunError(f"the device '{self.name}' cannot be opened: {error}", "choose another device") from None


@cache
def _context_of(handle: Any) -> Any:
    return driver().Context([handle])


def _describe(number: int, handle: Any) -> OpenCLDevice:
    cl, extensions = driver(), handle.extensions.split()
    kind = "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "other"
    items = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
    # On a processor that is newer than its LLVM, PoCL 3.0 prefers vectors of 16, and ends the process on meeting one.
    is_old_pocl = re.search(r"pocl (1\.|3\.0)", handle.platform.version, re.I)
    lanes = min(handle.preferred_vector_width_float, 4 if is_old_pocl else 16)
    return OpenCLDevice(
        number=number,
        name=handle.name.strip(),
        platform=handle.platform.name.strip(),
        kind=kind,
        profile=profile_for(kind, handle.vendor_id, handle.vendor),
        limits=Limits(items, handle.local_mem_size, lanes, int("cl_khr_fp64" in extensions)),
        memory_bytes=handle.global_mem_size,
        largest_buffer=handle.max_mem_alloc_size,
        halves="cl_khr_fp16" in extensions,
        rounds_division=bool(handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        handle=handle,
    )


@cache
def _found() -> tuple[OpenCLDevice, ...]:
    cl = driver()

    def listed(ask: Any) -> list[Any]:
        try:
            return ask()
        except cl.Error:  # which is how a loader with no driver, or a driver with no hardware, says so
            return []

    handles = [handle for platform in listed(cl.get_platforms) for handle in listed(platform.get_devices)]
    usable = [handle for handle in handles if handle.available and handle.compiler_available]
    return tuple(_describe(number, handle) for number, handle in enumerate(usable))


def all_devices() -> tuple[OpenCLDevice, ...]:
    driver()
    with _opening:
        if not (devices := _found()):
            raise UnsupportedError("there is no OpenCL device", _NO_DRIVER)
    return devices


def choose_device(wanted: str = "") -> OpenCLDevice:
    """By its number, its kind, or a part of its name or its platform's. Of several, a GPU with the most memory."""
    devices = matching = all_devices()
    if re.fullmatch(r"[0-9]+", wanted):
        matching = [device for device in devices if str(device.number) == wanted]
    elif wanted.lower() in ("gpu", "cpu"):
        matching = [device for device in devices if device.kind == wanted.lower()]
    elif wanted:
        matching = [device for device in devices if wanted.lower() in f"{device.name}\n{device.platform}".lower()]
    if not matching:
        known = ", ".join(f"{device.number} ({device.name})" for device in devices)
        raise InputError(f"there is no OpenCL device '{wanted}'", f"choose one of {known}")
    # A GPU of its own comes before one that shares the CPU's memory, and reports all of that.
    return max(matching, key=lambda d: (d.kind == "gpu", d.profile in _VENDORS.values(), d.memory_bytes))


@lru_cache(maxsize=32)
def built(device: OpenCLDevice, source: str) -> Any:
    """Between processes, the driver's own cache keeps the program, or pyopencl's where it has none."""
    cl = driver()
    rounding = "-cl-fp32-correctly-rounded-divide-sqrt" if device.rounds_division else "-DLOOSE_ROUNDING"
    try:
        return cl.Program(device.context, source).build(["-cl-std=CL1.2", "-w", rounding])
    except cl.Error as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = next((line for line in lines if re.search(r"\berror\b", line, re.I)), lines[0])
        raise UnsupportedError(
            f"the driver of '{device.name}' could not build the kernels: {cause[:300]}",
            "`lowerdeck-opt MODEL -t opencl` prints them; another device or profile may work",
        ) from None

"""AMD's HIP runtime, through ctypes. Its companion `comgr` links a saved object into the code object that HIP loads."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

from ..errors import NoDevice, UnsupportedError
from ..machines.gpus import ROCM_PROFILES
from .gpu_driver import DriverError, GpuDevice, GpuDriver

_OLDEST_RUNTIME = 60_000_000  # ROCm 6.0
_NAME_BYTES, _PROPERTIES_BYTES = 256, 1 << 13  # a device's properties start with its name, and take less than this
CORES_ATTRIBUTE = 63  # hipDeviceAttributeMultiprocessorCount
_COPY = (c_void_p, c_void_p, c_size_t, c_void_p)
# HIP's name for each call, the type that it writes to its first parameter, and its other parameters.
CALLS: dict[str, tuple[str, Any, Sequence[Any]]] = {
    "Init": ("hipInit", None, [c_uint]),
    "RuntimeGetVersion": ("hipRuntimeGetVersion", c_int, []),
    "DeviceGetCount": ("hipGetDeviceCount", c_int, []),
    "DeviceGetProperties": ("hipGetDevicePropertiesR0600", None, [c_void_p, c_int]),
    "DeviceGetAttribute": ("hipDeviceGetAttribute", c_int, [c_int, c_int]),
    "DeviceTotalMem": ("hipDeviceTotalMem", c_size_t, [c_int]),
    "GetDevice": ("hipGetDevice", c_int, []),
    "SetDevice": ("hipSetDevice", None, [c_int]),
    "MemAlloc": ("hipMalloc", c_void_p, [c_size_t]),
    "MemFree": ("hipFree", None, [c_void_p]),
    "MemcpyHtoDAsync": ("hipMemcpyHtoDAsync", None, _COPY),
    "MemcpyDtoHAsync": ("hipMemcpyDtoHAsync", None, _COPY),
    "MemcpyDtoDAsync": ("hipMemcpyDtoDAsync", None, _COPY),
    "StreamCreate": ("hipStreamCreateWithFlags", c_void_p, [c_uint]),
    "StreamSynchronize": ("hipStreamSynchronize", None, [c_void_p]),
    "StreamDestroy": ("hipStreamDestroy", None, [c_void_p]),
    "ModuleLoadData": ("hipModuleLoadData", c_void_p, [c_void_p]),
    "ModuleGetFunction": ("hipModuleGetFunction", c_void_p, [c_void_p, c_char_p]),
    "ModuleUnload": ("hipModuleUnload", None, [c_void_p]),
    "LaunchKernel": ("hipModuleLaunchKernel", None, [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p]),
    "EventCreate": ("hipEventCreateWithFlags", c_void_p, [c_uint]),
    "EventRecord": ("hipEventRecord", None, [c_void_p, c_void_p]),
    "EventElapsedTime": ("hipEventElapsedTime", c_float, [c_void_p, c_void_p]),
    "EventDestroy": ("hipEventDestroy", None, [c_void_p]),
}
_RELOCATABLE, _EXECUTABLE = 7, 8  # comgr's kinds of data
_LINK_ACTIONS = {2: 9, 3: 7}  # "link relocatable to executable", by comgr's major version


def _library(name: str, versions: Sequence[int]) -> Any:
    """One that is loaded already, as PyTorch's is, goes by the same names."""
    files = [*(f"lib{name}.so.{version}" for version in versions), f"lib{name}.so"]
    for folder in ("", os.path.join(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")):
        for file in files:
            with suppress(OSError):
                return ctypes.CDLL(os.path.join(folder, file))
    way_out = "install ROCm or set ROCM_PATH, or name an architecture such as gfx942 to compile for another machine"
    raise NoDevice(f"there is no AMD driver: lib{name} was not found", way_out)


class HipDriver(GpuDriver):
    TARGET, NAME, DLPACK_DEVICES = "rocm", "AMD's HIP runtime", (10,)

    def __init__(self) -> None:
        self.library = _library("amdhip64", (7, 6))
        self.library.hipGetErrorName.restype = c_char_p
        try:
            number = self.call("RuntimeGetVersion")
        except DriverError as error:
            raise NoDevice(f"{self.NAME} does not start: {error}", "check that this process may see a GPU") from None
        self.version = f"ROCm {number // 10_000_000}.{number // 100_000 % 100}"
        if number < _OLDEST_RUNTIME:
            message = f"{self.NAME} is too old: it is of {self.version}, and lowerdeck needs 6.0"
            raise NoDevice(message, "install a newer ROCm")

    def call(self, name: str, *arguments: Any) -> Any:
        own, written, parameters = CALLS[name]
        function, results = getattr(self.library, own), [written()] if written else []
        function.argtypes = [*[c_void_p] * len(results), *parameters]
        if status := function(*map(byref, results), *arguments):
            raise DriverError(own, status, self.library.hipGetErrorName(status).decode())
        return results[0].value if results else None

    def describe(self, number: int) -> GpuDevice:
        self.call("DeviceGetProperties", properties := ctypes.create_string_buffer(_PROPERTIES_BYTES), number)
        found = re.search(rb"gfx[0-9a-f]{3,4}(?=[:\0])", properties.raw[_NAME_BYTES:])
        name, architecture = properties.value.decode(errors="replace"), found[0].decode() if found else "unknown"
        profile = architecture if architecture in ROCM_PROFILES else ""
        memory, cores = self.call("DeviceTotalMem", number), self.call("DeviceGetAttribute", CORES_ATTRIBUTE, number)
        return GpuDevice(number, name, architecture, profile, memory, cores, self)

    @contextmanager
    def current(self, device: GpuDevice) -> Iterator[None]:
        before = self.call("GetDevice")
        self.call("SetDevice", device.number)
        try:
            yield
        finally:
            self.call("SetDevice", before)

    def runs(self, device: GpuDevice, architecture: str) -> bool:
        return device.architecture == architecture

    def load(self, code: bytes, architecture: str) -> Any:
        return self.call("ModuleLoadData", code_object(code, architecture))


@cache  # which also keeps it alive, as HIP may read a module's image until it is unloaded
def code_object(relocatable: bytes, architecture: str) -> bytes:
    comgr = _library("amd_comgr", (3, 2))
    comgr.amd_comgr_get_version(byref(major := c_size_t()), byref(c_size_t()))
    if major.value not in _LINK_ACTIONS:
        raise NoDevice(f"lowerdeck does not know version {major.value} of AMD's comgr", "upgrade lowerdeck")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(comgr, f"amd_comgr_{name}")(*arguments):
            raise UnsupportedError(f"AMD's comgr cannot link the kernels: {name} gave {status}", "install a newer ROCm")

    with ExitStack() as held:

        def made(name: str, release: str, *arguments: Any) -> c_uint64:
            call(name, *arguments, byref(handle := c_uint64()))
            held.callback(call, release, handle)
            return handle

        data, action = (
            made("create_data", "release_data", _RELOCATABLE),
            made("create_action_info", "destroy_action_info"),
        )
        inputs, outputs = (made("create_data_set", "destroy_data_set") for _ in range(2))
        call("set_data", data, c_size_t(len(relocatable)), relocatable)
        call("set_data_name", data, b"kernels.o")
        call("data_set_add", inputs, data)
        call("action_info_set_isa_name", action, f"amdgcn-amd-amdhsa--{architecture}".encode())
        call("do_action", _LINK_ACTIONS[major.value], action, inputs, outputs)
        linked = made("action_data_get_data", "release_data", outputs, _EXECUTABLE, c_size_t(0))
        call("get_data", linked, byref(size := c_size_t()), None)
        call("get_data", linked, byref(size), result := ctypes.create_string_buffer(size.value))
        return result.raw


@cache
def hip_driver() -> HipDriver:
    return HipDriver()

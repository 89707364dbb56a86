"""NVIDIA's driver, through `cuda-bindings`. It compiles PTX itself, so no toolkit is needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from ..errors import NoDevice
from ..machines.gpus import CUDA_PROFILES
from .gpu_driver import DriverError, GpuDevice, GpuDriver

_OLDEST_DRIVER = 12000  # CUDA 12.0
_UNSUPPORTED_PTX_VERSION = 222
_UPDATE = "install a newer driver from NVIDIA"


def _capability(architecture: str) -> int:
    return int(architecture.removeprefix("sm_"))


class CudaDriver(GpuDriver):
    TARGET, NAME = "cuda", "NVIDIA's driver"
    DLPACK_DEVICES = (2, 13)  # the device's own memory, and managed memory
    HAS_MET_HARDWARE = True

    def __init__(self) -> None:
        try:
            self.api = import_module("cuda.bindings.driver")
        except ImportError:
            raise NoDevice("the target 'cuda' needs cuda-bindings", "pip install 'lowerdeck[cuda]'") from None
        try:
            number = self.call("DriverGetVersion")
        except (RuntimeError, OSError, DriverError):
            way_out = "install it, or name an architecture such as sm_80 to compile for another machine"
            raise NoDevice("there is no NVIDIA driver, or it is older than CUDA 12.0", way_out) from None
        self.version, self._contexts = f"CUDA {number // 1000}.{number % 1000 // 10}", dict[int, Any]()
        if number < _OLDEST_DRIVER:
            raise NoDevice(f"{self.NAME} is too old: it has {self.version}, and lowerdeck needs 12.0", _UPDATE)

    def call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.api, f"cu{name}")(*arguments)
        if status:
            raise DriverError(f"cu{name}", int(status), status.name)
        return results[0] if results else None

    def describe(self, number: int) -> GpuDevice:
        handle, attributes = self.call("DeviceGet", number), self.api.CUdevice_attribute
        major, minor, cores = (
            self.call("DeviceGetAttribute", getattr(attributes, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        name = self.call("DeviceGetName", 256, handle).partition(b"\0")[0].decode(errors="replace")
        earlier = [profile for profile in CUDA_PROFILES if _capability(profile) <= 10 * major + minor]
        profile = max(earlier, key=_capability, default="")
        return GpuDevice(number, name, f"sm_{major}{minor}", profile, self.call("DeviceTotalMem", handle), cores, self)

    @contextmanager
    def current(self, device: GpuDevice) -> Iterator[None]:
        if device.number not in self._contexts:  # the primary one, which PyTorch and CuPy use too
            self._contexts[device.number] = self.call("DevicePrimaryCtxRetain", self.call("DeviceGet", device.number))
        self.call("CtxPushCurrent", self._contexts[device.number])
        try:
            yield
        finally:
            self.api.cuCtxPopCurrent()

    def runs(self, device: GpuDevice, architecture: str) -> bool:
        """PTX runs on every later architecture too."""
        return _capability(architecture) <= _capability(device.architecture)

    def load(self, code: bytes, architecture: str) -> Any:
        try:
            return self.call("ModuleLoadData", code + b"\0")
        except DriverError as error:
            if error.code != _UNSUPPORTED_PTX_VERSION:
                raise
            message = f"{self.NAME} is too old for code for {architecture}: it has {self.version}"
            raise NoDevice(message, f"{_UPDATE}, or compile for an earlier architecture") from None

    def begin_capture(self, stream: Any) -> None:
        """Relaxed, so that other threads may go on allocating and freeing."""
        self.call("StreamBeginCapture", stream, self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)


@cache
def cuda_driver() -> CudaDriver:
    return CudaDriver()

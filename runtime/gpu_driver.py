"""What CUDA's driver and AMD's HIP runtime have in common. HIP copies CUDA's calls, so they go by CUDA's names here."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from ..errors import InputError, NoDevice, RunError, no_memory

OUT_OF_MEMORY, NO_DEVICE = 2, 100  # both number their errors alike


class DriverError(Exception):
    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(f"{call} gave {name}")
        self.code = code


@dataclass(frozen=True)
class GpuDevice:
    number: int
    name: str
    architecture: str
    profile: str  # the architecture that models are compiled for, or "" if none suits
    memory_bytes: int
    cores: int  # multiprocessors, or compute units
    driver: GpuDriver = field(repr=False)

    @property
    def largest_buffer(self) -> int:
        return self.memory_bytes

    @property
    def problem(self) -> str:
        return "" if self.profile else f"lowerdeck has no code for its architecture, {self.architecture}"


class GpuDriver(ABC):
    """A constructor raises NoDevice if the driver is missing or too old."""

    TARGET: ClassVar[str]
    NAME: ClassVar[str]
    DLPACK_DEVICES: ClassVar[tuple[int, ...]]  # the kinds of memory that its kernels can read
    HAS_MET_HARDWARE: ClassVar[bool] = False
    version: str

    @abstractmethod
    def call(self, name: str, *arguments: Any) -> Any:
        """Gives what the function writes to its first parameter, if anything. Raises DriverError."""

    @abstractmethod
    def describe(self, number: int) -> GpuDevice: ...

    @abstractmethod
    def current(self, device: GpuDevice) -> AbstractContextManager[None]:
        """Makes this thread's calls go to the device, and then leaves the thread as other libraries had it."""

    @abstractmethod
    def runs(self, device: GpuDevice, architecture: str) -> bool: ...

    @abstractmethod
    def load(self, code: bytes, architecture: str) -> Any:
        """A module, on the current device."""

    def explained(self, error: DriverError, device: GpuDevice) -> Exception:
        if error.code == OUT_OF_MEMORY:
            return no_memory(f"to run the model on '{device.name}'")
        way_out = "if every call now fails, start a new process, and not by fork; `make qualify` tests the card"
        return RunError(f"the device '{device.name}' failed: {error}", way_out)

    @cached_property
    def devices(self) -> tuple[GpuDevice, ...]:
        try:
            self.call("Init", 0)
            found = tuple(map(self.describe, range(self.call("DeviceGetCount"))))
        except DriverError as error:
            if error.code != NO_DEVICE:
                way_out = "check that the driver matches its kernel module, and that this process was not forked"
                raise NoDevice(f"{self.NAME} does not start: {error}", way_out) from None
            found = ()
        if not found:
            raise NoDevice(f"{self.NAME} finds no GPU", "check that this process may see one, or choose another target")
        return found

    def choose(self, wanted: str = "", architecture: str = "") -> GpuDevice:
        """By number or by a part of its name. Of several, the first that can run the code, as other libraries take."""
        devices = self.devices
        if re.fullmatch(r"[0-9]+", wanted):
            matching = [device for device in devices if str(device.number) == wanted]
        else:
            matching = [device for device in devices if wanted.lower() in device.name.lower() or wanted == "gpu"]
        if not matching:
            known = ", ".join(f"{device.number} ({device.name})" for device in devices)
            raise InputError(f"the target '{self.TARGET}' has no device '{wanted}'", f"choose one of {known}")
        for device in matching:
            if device.profile and (not architecture or self.runs(device, architecture)):
                return device
        if (first := matching[0]).problem:
            raise NoDevice(f"'{first.name}' cannot be used: {first.problem}", "choose the target 'opencl'")
        raise NoDevice(
            f"the model was compiled for {architecture}, and '{first.name}' is {first.architecture}",
            f"compile it for {first.profile}",
        )

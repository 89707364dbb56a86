"""What CUDA and ROCm share: LLVM compiles for one named architecture, on any machine, and a driver loads the result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from ..errors import NoDevice
from ..machines.target import Executable
from ..runtime.device_program import GpuProgram
from ..runtime.gpu import AwaitingDevice, GpuExecutable
from ..runtime.gpu_driver import GpuDevice, GpuDriver
from .device import DeviceTarget

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from ..backends.llvm.gpu import Vendor


def _planned_vendor(module: ModuleOp) -> Vendor:
    from ..dialects.program import target_of

    planned = target_of(module)
    assert isinstance(planned, GpuTarget)
    return planned.vendor()


def assembly(module: ModuleOp) -> str:
    from ..backends.llvm import gpu

    return gpu.assembly(module, _planned_vendor(module))


@dataclass(frozen=True)
class GpuTarget(DeviceTarget):
    """Its profiles are architectures."""

    @classmethod
    def driver(cls) -> GpuDriver:
        raise NotImplementedError

    def vendor(self) -> Vendor:
        raise NotImplementedError

    @property
    def architecture(self) -> str:
        return self.profile or self.default_profile

    def on_this_machine(self) -> Self:
        return self if self.profile else replace(self, profile=self.driver().choose(self.device).profile)

    def without_hardware(self) -> Self:
        try:
            return self.on_this_machine()
        except NoDevice:
            return replace(self, profile=self.default_profile)

    def fingerprint(self) -> Hashable:
        return self.on_this_machine().profile

    @classmethod
    def program_type(cls) -> type:
        return GpuProgram

    def program(self, module: ModuleOp) -> GpuProgram:
        from ..backends.llvm.gpu import build_program

        return build_program(module, _planned_vendor(module))

    def build(self, module: ModuleOp, threads: int) -> Executable:
        load = partial(self.load, program := self.program(module), threads, self.device)
        try:
            return load()
        except NoDevice:
            return AwaitingDevice(program, threads, load)

    @classmethod
    def load(cls, program: GpuProgram, threads: int, device: str) -> GpuExecutable:
        if program.architecture not in cls.profiles:
            raise NoDevice(f"it is for the unknown architecture {program.architecture!r:.40}", "upgrade lowerdeck")
        return GpuExecutable(program, threads, cls.driver(), device)

    @classmethod
    def devices(cls) -> Sequence[GpuDevice]:
        return cls.driver().devices

    @classmethod
    def peaks(cls, executable: GpuExecutable) -> Any:
        from ..backends.llvm.gpu.peaks import GpuPeaks

        return GpuPeaks(executable.device, cls(profile=executable.program.architecture).vendor())

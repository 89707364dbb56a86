"""GPUs and other devices, through OpenCL C."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from ..machines.gpus import PROFILES
from ..runtime.device_program import OpenCLProgram
from ..runtime.opencl import OpenCLExecutable
from ..runtime.opencl_devices import OpenCLDevice, all_devices, choose_device
from .device import DeviceTarget

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


def _source(module: ModuleOp) -> str:
    from ..backends.opencl import emit_opencl

    return emit_opencl(module)


@dataclass(frozen=True)
class OpenCLTarget(DeviceTarget):
    kind = "opencl"
    profiles, default_profile = PROFILES, "mobile"  # which asks the least of a GPU
    emitters = {"opencl": _source}  # noqa: RUF012

    def on_this_machine(self) -> Self:
        """A forced profile keeps within what the device reports."""
        found = choose_device(self.device)
        return replace(self, profile=self.profile or found.profile, limits=tuple(found.limits))

    def fingerprint(self) -> Hashable:
        found = choose_device(self.device)
        return found.name, found.limits, self.profile or found.profile

    @classmethod
    def program_type(cls) -> type:
        return OpenCLProgram

    def program(self, module: ModuleOp) -> OpenCLProgram:
        from ..backends.opencl import build_program

        return build_program(module)

    @classmethod
    def load(cls, program: OpenCLProgram, threads: int, device: str) -> OpenCLExecutable:
        return OpenCLExecutable(program, threads, device)

    @classmethod
    def devices(cls) -> Sequence[OpenCLDevice]:
        return all_devices()

    @classmethod
    def peaks(cls, executable: OpenCLExecutable) -> Any:
        from ..backends.opencl.peaks import DevicePeaks

        return DevicePeaks(executable.device)

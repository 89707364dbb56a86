"""GPUs and other devices, through OpenCL C."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from ..errors import InputError
from ..machines import Target
from ..machines.gpus import PROFILES, Gpu, Limits, check_profile
from ..runtime.opencl import OpenCLExecutable
from ..runtime.opencl_devices import choose_device
from ..runtime.opencl_program import OpenCLProgram

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass


def _source(module: ModuleOp) -> str:
    from ..backends.opencl import emit_opencl

    return emit_opencl(module)


@dataclass(frozen=True)
class OpenCLTarget(Target):
    kind = "opencl"
    takes_device = True
    emitters = {"opencl": _source}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        check_profile(self.profile)
        if self.limits and (len(self.limits) != len(Limits._fields) or self.limits[0] < 1 or min(self.limits) < 0):
            raise InputError(f"{self.limits} are not a device's limits", f"give {', '.join(Limits._fields)}")

    @property
    def machine(self) -> Gpu:
        """Without a profile, the one that asks the least of a GPU. Without limits, those that are usual for it."""
        profile = PROFILES[self.profile or "mobile"]
        return Gpu(profile, Limits(*self.limits) if self.limits else profile.usual)

    def on_this_machine(self) -> Self:
        """A forced profile keeps within what the device reports."""
        found = choose_device(self.device)
        return replace(self, profile=self.profile or found.profile, limits=tuple(found.limits))

    def with_most_items(self, count: int) -> Self:
        return replace(self, limits=tuple(self.machine.limits._replace(items=count)))

    def fingerprint(self) -> Hashable:
        found = choose_device(self.device)
        return found.name, found.limits, self.profile or found.profile

    def planning_passes(self) -> Sequence[ModulePass]:
        from ..passes.gpu import PLANNING

        return PLANNING

    def lowering_passes(self) -> Sequence[ModulePass]:
        from ..passes.gpu import LOWERING

        return LOWERING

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
    def peaks(cls, executable: OpenCLExecutable) -> Any:
        from ..backends.opencl.peaks import DevicePeaks

        return DevicePeaks(executable.device)

"""AMD's GPUs, through the HIP runtime."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..machines.gpus import ROCM_PROFILES
from ..runtime.gpu_driver import GpuDriver
from ..runtime.hip import hip_driver
from .gpu import GpuTarget, assembly

if TYPE_CHECKING:
    from ..backends.llvm.gpu import Vendor


@dataclass(frozen=True)
class RocmTarget(GpuTarget):
    kind = "rocm"
    profiles, default_profile = ROCM_PROFILES, "gfx942"
    emitters = {"amdgcn": assembly}  # noqa: RUF012

    @classmethod
    def driver(cls) -> GpuDriver:
        return hip_driver()

    def vendor(self) -> Vendor:
        from ..backends.llvm.gpu.amd import Amd

        return Amd(self.architecture, self.machine)

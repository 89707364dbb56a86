"""NVIDIA's GPUs, through PTX."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..machines.gpus import CUDA_PROFILES
from ..runtime.cuda import cuda_driver
from ..runtime.gpu_driver import GpuDriver
from .gpu import GpuTarget, assembly

if TYPE_CHECKING:
    from ..backends.llvm.gpu import Vendor


@dataclass(frozen=True)
class CudaTarget(GpuTarget):
    kind = "cuda"
    profiles, default_profile = CUDA_PROFILES, "sm_80"
    emitters = {"ptx": assembly}  # noqa: RUF012

    @classmethod
    def driver(cls) -> GpuDriver:
        return cuda_driver()

    def vendor(self) -> Vendor:
        from ..backends.llvm.gpu.nvidia import Nvidia

        return Nvidia(self.architecture, self.machine)

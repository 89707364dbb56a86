"""The `schedule` phase for GPUs: maps become kernels of work-groups, and `main` becomes the host program."""

from dataclasses import dataclass

from xdsl.passes import ModulePass

from ..groups import PassGroup
from ..host import AssignBuffers, CheckHost, OutlineKernels
from ..kernels.functions import ExpandFunctions
from ..kernels.tuned import ApplySchedules
from .choosing import ChooseGpuSchedules
from .distribution import Distribute
from .packing import PackGpuWeights
from .splitting import SplitReductions

PLANNING: tuple[ModulePass, ...] = (SplitReductions(), ChooseGpuSchedules(), ApplySchedules())
_MAPPING = (PackGpuWeights(), Distribute())
LOWERING: tuple[ModulePass, ...] = (*_MAPPING, AssignBuffers(), OutlineKernels(), ExpandFunctions(), CheckHost())


class MapToDevice(PassGroup):
    """Runs `split-reductions`, `choose-gpu-schedules`, `pack-gpu-weights`, `distribute` and `expand-functions`."""

    name = "map-to-device"
    members = (*PLANNING[:-1], *_MAPPING, ExpandFunctions())

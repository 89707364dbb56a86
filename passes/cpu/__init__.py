"""The `schedule` phase for CPUs: maps become kernels of register tiles, and `main` becomes the host program."""

from dataclasses import dataclass

from xdsl.passes import ModulePass

from ..groups import PassGroup
from ..host import AssignBuffers, CheckHost, OutlineKernels, PlanArena
from ..kernels.functions import ExpandFunctions
from ..kernels.tuned import ApplySchedules
from .attention import TileAttention
from .bands import FuseBands
from .batches import SplitBatches
from .biases import FoldBiases
from .choosing import ChooseCpuSchedules
from .nontemporal import BypassCaches
from .packing import PackWeights
from .tasks import SplitTasks
from .tiling import Tile
from .vectorizing import Vectorize

PLANNING: tuple[ModulePass, ...] = (SplitBatches(), FuseBands(), ChooseCpuSchedules(), ApplySchedules())
_TILING = (TileAttention(), FoldBiases(), Tile(), PackWeights(), SplitTasks())
_BODIES = (Vectorize(), ExpandFunctions())
# Outlining merges equal kernels, so the passes that come after it work on each of those once.
_KERNELS = (AssignBuffers(), OutlineKernels(), *_BODIES, BypassCaches())
LOWERING: tuple[ModulePass, ...] = (*_TILING, *_KERNELS, PlanArena(), CheckHost())


class TileLoops(PassGroup):
    """Runs `choose-cpu-schedules`, `tile-attention`, `fold-biases`, `tile`, `pack-weights`, `split-tasks`,
    `vectorize` and `expand-functions`."""

    name = "tile-loops"
    members = (ChooseCpuSchedules(), *_TILING, *_BODIES)

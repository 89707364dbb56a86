"""The `schedule` phase for CPUs: maps become kernels of register tiles, and `main` becomes the host program."""

from xdsl.passes import ModulePass

from .arena import PlanArena
from .bands import FuseBands
from .batches import SplitBatches
from .buffers import AssignBuffers
from .outlining import CheckHost, OutlineKernels
from .tiling import TileLoops

PASSES: tuple[ModulePass, ...] = (
    SplitBatches(),
    FuseBands(),
    TileLoops(),
    AssignBuffers(),
    OutlineKernels(),
    PlanArena(),
    CheckHost(),
)

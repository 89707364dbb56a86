"""The `loops` phase: tensor ops become index spaces with scalar bodies, and those fuse."""

from xdsl.passes import ModulePass

from . import caches, elements, normalization, products, reductions, sequential
from .checks import SpellOutChecks
from .epilogues import FuseEpilogues
from .fusion import FuseProducers
from .layers import ShareLayers
from .legality import CheckLoops
from .lowering import LoopBuilder, LowerToLoops, lowering
from .normalize import NormalizeLoops

PASSES: tuple[ModulePass, ...] = (
    SpellOutChecks(),
    ShareLayers(),
    LowerToLoops(),
    FuseProducers(),
    FuseEpilogues(),
    FuseProducers(into_loops=True),
    NormalizeLoops(),
    CheckLoops(),
)

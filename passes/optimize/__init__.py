"""The `optimize` phase: folding, simplification, layouts and convolution strategies."""

from xdsl.passes import ModulePass

from ..legalize.core import CheckCore
from .batch_norm import FoldBatchNorm
from .broadcasts import HoistBroadcasts
from .byte_planes import FitBytePlanes
from .byte_tables import TabulateBytes
from .checks import PinChecks
from .composites import RecognizeComposites
from .concats import ChainConcats
from .conv_strategies import ChooseConvStrategies
from .duplicates import MergeDuplicates
from .extremes import PairAllExtremes
from .layouts import AssignLayouts
from .narrow_weights import NarrowWeights
from .pools import HoistPools, SeparatePools
from .siblings import MergeSiblings
from .simplify import Simplify
from .slices import HoistSlices
from .taps import SplitTaps

PASSES: tuple[ModulePass, ...] = (
    PinChecks(),
    Simplify(),
    MergeDuplicates(),
    RecognizeComposites(),
    HoistSlices(),
    AssignLayouts(),
    Simplify(),
    MergeDuplicates(),
    FitBytePlanes(),
    TabulateBytes(),
    HoistPools(),
    FoldBatchNorm(),
    MergeSiblings(),
    HoistBroadcasts(),
    PairAllExtremes(),
    SplitTaps(),
    ChainConcats(),
    SeparatePools(),
    ChooseConvStrategies(),
    NarrowWeights(),
    CheckCore(),
)

"""The `optimize` phase: folding, simplification, layouts and convolution strategies."""

from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ..legalize.core import CheckCore
from .batch_norm import FoldBatchNorm
from .byte_tables import TabulateBytes
from .checks import PinChecks
from .composites import RecognizeComposites
from .concats import ChainConcats
from .conv_strategies import ChooseConvStrategies
from .layouts import AssignLayouts
from .narrow_weights import NarrowWeights
from .pools import SeparatePools
from .siblings import MergeSiblings
from .simplify import Simplify
from .taps import SplitTaps

PASSES: tuple[ModulePass, ...] = (
    PinChecks(),
    Simplify(),
    CommonSubexpressionElimination(),
    RecognizeComposites(),
    AssignLayouts(),
    Simplify(),
    CommonSubexpressionElimination(),
    TabulateBytes(),
    FoldBatchNorm(),
    MergeSiblings(),
    SplitTaps(),
    ChainConcats(),
    SeparatePools(),
    ChooseConvStrategies(),
    NarrowWeights(),
    CheckCore(),
)

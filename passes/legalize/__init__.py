"""The `legalize` phase: ops as files say them become a small core."""

from xdsl.passes import ModulePass

from .autopad import LegalizeAutopad
from .conv_transpose import LegalizeConvTranspose
from .core import CheckCore
from .narrow_types import LegalizeNarrowTypes
from .nms import LegalizeNms
from .pools import LegalizePools
from .quantization import LegalizeQuantization
from .quantization_pairs import FoldQuantizationPairs
from .sequences import LegalizeSequences
from .unbind import LegalizeUnbind, RecognizeUnbind

PASSES: tuple[ModulePass, ...] = (
    RecognizeUnbind(),
    LegalizeUnbind(),
    LegalizeSequences(),
    FoldQuantizationPairs(),
    LegalizeQuantization(),
    LegalizeAutopad(),
    LegalizePools(),
    LegalizeConvTranspose(),
    LegalizeNms(),
    LegalizeNarrowTypes(),
    CheckCore(),
)

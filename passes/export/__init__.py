"""What is rewritten before a module leaves as ONNX, and needs the other passes' patterns or analyses."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from ..legalize.quantization_pairs import TransposeBeforeDequantize
from ..optimize.arithmetic import MergeCasts, SinkReshape
from ..optimize.layouts import AssignLayouts
from ..optimize.movement import FoldPadIntoWindow, MergeBroadcasts, MergeReshapes, MergeSlices, MergeTransposes
from ..rewriting import apply_patterns
from . import products, quantization, recurrent, windows
from .common import FoldOutsideQuantization, SpellOutUnusualNms

_TIDYING = (
    FoldOutsideQuantization(),
    MergeReshapes(),
    MergeTransposes(),
    MergeBroadcasts(),
    MergeSlices(),
    MergeCasts(),
    TransposeBeforeDequantize(),
)


def prepare_for_onnx(module: ModuleOp, opset: int) -> None:
    """Windows and integer products become channels-first nodes, and the transposes around those then cancel."""
    raising = (recurrent.RaiseRecurrence(), quantization.SpellOutQuantization(opset), SpellOutUnusualNms())
    apply_patterns(module, [*raising, FoldPadIntoWindow(), *_TIDYING])
    apply_patterns(module, [windows.RaiseFilter(), windows.RaisePool(opset), products.RaiseIntegerMatmul()])
    apply_patterns(module, _TIDYING)
    AssignLayouts().apply(Context(), module)
    apply_patterns(module, [*_TIDYING, SinkReshape()])
    CommonSubexpressionElimination().apply(Context(), module)

"""Keeps large weights in as few bits as hold them exactly. A product with few rows only waits for its weights."""

from __future__ import annotations

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop, nn
from ...dialects.nn.constants import release_weights
from ...dialects.nn.folding import NARROW_LIMIT, expands_weights
from ...dialects.program import target_of
from ...symbolic import sizes
from ...system.memory import file_behind
from ...tensors.dtypes import BF16, F16, F32, U16, U32
from ..remarks import remark
from .conv_strategies import WINOGRAD_DOT, WINOGRAD_TILED

_SAMPLE = 64  # elements, which rule most weights out


def _decodes(use: Use) -> bool:
    """Whether the user's lowering reads narrow floats as they are."""
    op = use.operation
    if getattr(op, "strategy", None) == WINOGRAD_DOT and sizes.is_static(nn.shape_of(op.results[0])):
        return False  # it has many rows for certain, so it waits for its arithmetic
    if isinstance(op, nn.ConvOp):
        return use.index == 1 and op.groups == 1 and op.strategy not in WINOGRAD_TILED
    return (isinstance(op, nn.MatmulOp), use.index) == (True, 1) or (isinstance(op, nn.GatherOp) and not use.index)


def _decodes_blocks(use: Use) -> bool:
    op = use.operation
    if isinstance(op, nn.TransposeOp):
        return all(isinstance(own.operation, nn.MatmulOp) and own.index == 1 for own in op.result.uses)
    return isinstance(op, nn.GatherOp)


def stays_narrow(op: nn.NNOp) -> bool:
    return expands_weights(op) and all(
        map(_decodes if isinstance(op, nn.CastOp) else _decodes_blocks, op.results[0].uses)
    )


def stored(value: SSAValue) -> SSAValue:
    """The narrow constant that a float32 value is the widening of, or else the value."""
    op = value.owner
    is_widened = isinstance(op, nn.CastOp) and op.to == F32 and loop.is_constant(op.input)
    return op.input if is_widened and nn.type_of(op.input).dtype in (F16, BF16) else value  # pyright: ignore


def _narrowed(array: np.ndarray, takes_float16: bool) -> np.ndarray | None:
    sample = array.flat[:: array.size // _SAMPLE | 1]
    if not any(np.bitwise_or.reduce(part.view(U32), None) & 0xFFFF for part in (sample, array)):
        return array[..., None].view(U16)[..., 1].view(BF16)  # the upper halves, where they lie
    with np.errstate(all="ignore"):
        is_exact = lambda part: np.array_equal(part.astype(F16).astype(F32).view(U32), part.view(U32))
        return array.astype(F16) if takes_float16 and is_exact(sample) and is_exact(array) else None


class NarrowWeights(ModulePass):
    """Stores large float32 weights as bfloat16 or float16 where that changes no bit, as with many exported checkpoints.

        %w = nn.constant <576x1536xf32 = …>

    becomes

        %narrow = nn.constant <576x1536xbf16 = …>
        %w = nn.cast %narrow <to=dtype("f32")> : tensor<576x1536xf32>
    """

    name = "narrow-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine = target_of(op).machine
        takes_float16 = machine.converts_float16 or not machine.word_lanes
        for constant in [inner for inner in op.walk() if isinstance(inner, nn.ConstantOp)]:
            array, value = constant.array, constant.result
            is_large = array.dtype == F32 and array.size >= NARROW_LIMIT and array.ndim > 1 and 0 not in array.strides
            if not is_large or not all(map(_decodes, value.uses)):
                continue
            narrow = _narrowed(array, takes_float16)
            if narrow is not None:
                if (file := file_behind(array)) is not None:
                    file.drop_pages()
                remark(constant, f"stored as {narrow.dtype}, which holds every element exactly")
                made = [own := nn.ConstantOp(narrow), wide := nn.CastOp(own.result, to=F32)]
                own.location = wide.location = constant.location
                Rewriter.insert_op(made, InsertPoint.before(constant))
                value.replace_all_uses_with(wide.result)
                Rewriter.erase_op(constant)
                release_weights(constant)

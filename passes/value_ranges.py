"""The least and the greatest value that an integer tensor can hold, whatever the model's inputs are."""

from __future__ import annotations

import operator
from collections.abc import Callable

from xdsl.ir import SSAValue

from ..dialects import nn
from ..symbolic import sizes
from ..symbolic.sizes import Size
from ..tensors import dtypes

Range = tuple[int, int]

_FARTHEST = 12  # ops back; beyond them, a tensor may hold anything that its type can
# While one operand stays fixed, each of these only rises or only falls. So its extremes lie at those of its operands.
_MONOTONIC: dict[type, Callable[[int, int], int]] = {
    nn.AddOp: operator.add,
    nn.SubOp: operator.sub,
    nn.MulOp: operator.mul,
    nn.MinOp: min,
    nn.MaxOp: max,
}
_SHIFTS: dict[type, Callable[[int, int], int]] = {nn.ShlOp: operator.lshift, nn.ShrOp: operator.rshift}


def range_of(x: SSAValue) -> Range | None:
    """None unless it holds integers."""
    return _range_within(x, _FARTHEST, {}) if dtypes.is_integer(nn.type_of(x).dtype) else None


def depth_of(op: nn.FilterOp | nn.MatmulOp) -> Size:
    """The number of terms in each sum."""
    shape = nn.shape_of(op.operands[1])
    return shape[-2] if isinstance(op, nn.MatmulOp) else sizes.product(shape[:-1])


def _range_within(x: SSAValue, steps: int, seen: dict[SSAValue, Range]) -> Range:
    if x not in seen:
        low, high = map(int, dtypes.extremes(nn.type_of(x).dtype))
        found = _before_wrapping(x, lambda operand: _range_within(operand, steps - 1, seen)) if steps else None
        seen[x] = found if found is not None and low <= found[0] and found[1] <= high else (low, high)
    return seen[x]


def _before_wrapping(x: SSAValue, known: Callable[[SSAValue], Range]) -> Range | None:
    op = x.owner
    if (array := nn.constant_array(x)) is not None:
        return (int(array.min()), int(array.max())) if array.size else None
    if isinstance(op, nn.CastOp | nn.ReshapeOp | nn.TransposeOp):
        return known(op.input) if dtypes.is_integer(nn.type_of(op.input).dtype) else None
    if isinstance(op, nn.BinaryOp) and (function := _MONOTONIC.get(type(op))):
        return _at_corners(function, known(op.lhs), known(op.rhs))
    if isinstance(op, nn.BinaryOp) and (function := _SHIFTS.get(type(op))):
        counts = known(op.rhs)
        return _at_corners(function, known(op.lhs), counts) if counts[0] >= 0 and counts[1] < 64 else None
    if isinstance(op, nn.ConvOp | nn.MatmulOp) and isinstance(terms := depth_of(op), int):
        low, high = _at_corners(operator.mul, *map(known, op.operands))
        return terms * min(low, 0), terms * max(high, 0)  # padding gives terms of zero
    return None


def _at_corners(function: Callable[[int, int], int], left: Range, right: Range) -> Range:
    corners = [function(a, b) for a in left for b in right]
    return min(corners), max(corners)

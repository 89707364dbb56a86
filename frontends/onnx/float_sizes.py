"""Shape arithmetic that an exporter spelled in floats, such as `int(floor(float(h) * 0.5))`, as exact sizes.

Float32 holds whole numbers below 2^24 exactly, and halves and quarters of them. One division of such numbers may be
inexact, but never crosses a whole number. So while the numbers stay that small, which is checked, integers agree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ...dialects import nn
from ...dialects.nn import Value
from ...dialects.nn.folding import SYMBOLIC_LIMIT
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import F32, F64

_MOST_STEPS = 64
_SMALL = 1 << 16  # the largest numerator and denominator of a constant


class _Inexact(Exception):
    pass


@dataclass
class _Fractions:
    """Evaluates float arithmetic on sizes exactly. Each value is a numerator and a positive denominator."""

    bounds: set[tuple[Size, int]] = field(default_factory=set)
    steps: int = 0

    def of(self, scalar: Value, may_round: bool = False) -> tuple[Size, int]:
        self.steps += 1
        if self.steps > _MOST_STEPS or scalar.dtype not in (F32, F64):
            raise _Inexact
        numerator, denominator = self._computed(scalar)
        if denominator & (denominator - 1) and not may_round:
            raise _Inexact
        bound = 1 << (24 if scalar.dtype == F32 else 53)
        steepest = max(map(abs, sizes.terms_of(numerator).values()), default=0)
        if not isinstance(numerator, int) and steepest > bound >> 12:
            raise _Inexact  # ordinary sizes would pass the bound
        self.bounds.add((sizes.maximum(numerator, -numerator), bound))
        return numerator, denominator

    def _computed(self, scalar: Value) -> tuple[Size, int]:
        if scalar.array is not None:
            number = float(scalar.array.item())
            if not math.isfinite(number) or max(map(abs, number.as_integer_ratio())) > _SMALL:
                raise _Inexact
            return number.as_integer_ratio()
        op = scalar.ssa.owner
        if not isinstance(op, nn.ElementwiseOp | nn.ReshapeOp):
            raise _Inexact
        operands = [scalar.graph.wrap(operand) for operand in op.operands]
        if isinstance(op, nn.CastOp | nn.ReshapeOp):
            return self.of(operands[0]) if (known := operands[0].known_sizes) is None else (known.item(), 1)
        if isinstance(op, nn.FloorOp | nn.CeilOp):
            a, b = self.of(operands[0], may_round=True)
            return (a // b if isinstance(op, nn.FloorOp) else sizes.ceildiv(a, b)), 1
        if not isinstance(op, nn.AddOp | nn.SubOp | nn.MulOp | nn.DivOp):
            raise _Inexact
        (a, b), (c, d) = map(self.of, operands)
        if isinstance(op, nn.MulOp):
            return a * c, b * d
        if not isinstance(op, nn.DivOp):
            return (a * d + c * b if isinstance(op, nn.AddOp) else a * d - c * b), b * d
        if not isinstance(c, int) or c <= 0:
            raise _Inexact
        return a * d, b * c


def truncated_sizes(x: Value) -> Value | None:
    """`x` rounded toward zero as an int64 tensor of sizes, if it follows from open sizes alone."""
    if x.array is not None or not isinstance(x.count, int) or not 0 < x.count <= SYMBOLIC_LIMIT:
        return None
    found, bounds = [], set()
    for position in range(x.count):
        fractions = _Fractions(bounds)
        try:
            a, b = fractions.of(_element(x, position), may_round=True)
        except _Inexact:
            return None
        found.append(sizes.maximum(a, 0) // b - sizes.maximum(-a, 0) // b)
    if any(isinstance(size, int) and size > bound for size, bound in bounds):
        return None
    for size, bound in sorted(bounds, key=str):
        x.graph.require(size, bound, "the model computes a size in floats, and {0} is too large for that")
    return x.graph.sizes(found).reshape(x.shape)


def _element(x: Value, position: int, depth: int = 8) -> Value:
    """One element, with arithmetic on whole vectors redone on scalars."""
    op = x.ssa.owner
    if x.count == 1 or not depth or not isinstance(op, nn.ElementwiseOp):
        return x.element(0 if x.count == 1 else position)
    operands = [x.graph.wrap(operand) for operand in op.operands]
    if any(operand.count not in (1, x.count) for operand in operands):
        raise _Inexact
    return x.graph.build(type(op), *(_element(operand, position, depth - 1) for operand in operands), **op.parameters)

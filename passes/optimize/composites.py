"""Recognises functions that a file spells out, and gives each the form that is quickest to compute.

Normalisation, softmax and the sigmoid have ops of their own. Activations have none, since element-wise ops fuse
anyway: they only lose their divisions.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.nn import Value
from ...symbolic import sizes
from ...symbolic.sizes import Shape
from ..rewriting import PatternPass, producer
from .arithmetic import SinkReshape
from .movement import MergeReshapes
from .rules import WIDE_FLOATS, Rule, either_way, operands_of, scalar

Axes = tuple[int, ...]
_LONGEST_ACTIVATION = 6  # element-wise ops in a row, as in GELU


def _reduced(value: Value, kind: str) -> tuple[Value, Axes] | None:
    op = producer(value.ssa, nn.ReduceOp)
    return (value.graph.wrap(op.input), op.axes) if op and op.kind == kind else None


def _is_reduction(value: Value, kind: str, x: Value, axes: Axes) -> bool:
    found = _reduced(value, kind)
    return found is not None and (found[0].ssa, found[1]) == (x.ssa, axes)


def _averaged(value: Value) -> tuple[Value, Axes] | None:
    """`x` and the axes, if the value is a mean of `x`."""
    scalings = [(total, factor, True) for total, factor in either_way(value, nn.MulOp)]
    if pair := operands_of(value, nn.DivOp):
        scalings.append((pair[0], pair[1], False))
    for total, factor, multiplies in scalings:
        if (found := _reduced(total, "add")) is None or value.shape != total.shape:
            continue
        count, number = sizes.product(found[0].shape[axis] for axis in found[1]), scalar(factor)
        if isinstance(count, int) and count and number is not None:
            if number == value.dtype.type(1 / count if multiplies else count):
                return found
        elif not multiplies:
            for size in operands_of(factor, nn.CastOp):
                if size.known_sizes is not None and size.known_sizes.ravel().tolist() == [count]:
                    return found
    return None


def _is_mean(value: Value, x: Value, axes: Axes) -> bool:
    found = _averaged(value)
    return found is not None and (found[0].ssa, found[1]) == (x.ssa, axes)


def _squared(value: Value) -> Value | None:
    pair = operands_of(value, nn.MulOp)
    return pair[0] if pair and pair[0].ssa is pair[1].ssa else None


def _centred(value: Value, axes: Axes) -> Value | None:
    """`x`, if the value is x - mean(x)."""
    pair = operands_of(value, nn.SubOp)
    return pair[0] if pair and _is_mean(pair[1], pair[0], axes) else None


def _root(value: Value, power: float) -> Value | None:
    """`v`, if the value is `v` to the power 0.5 or -0.5."""
    if (pair := operands_of(value, nn.PowOp)) and scalar(pair[1]) == power:
        return pair[0]
    if power > 0:
        return next(iter(operands_of(value, nn.SqrtOp)), None)
    pair = operands_of(value, nn.DivOp)
    return _root(pair[1], 0.5) if pair and scalar(pair[0]) == 1 else None


class _Spread(NamedTuple):
    """variance(x) + epsilon, or without `center` the mean of the squares in place of the variance."""

    x: Value
    axes: Axes
    epsilon: float
    center: bool

    def normalized(self) -> Value:
        return self.x.apply(nn.NormalizeOp, axes=self.axes, epsilon=self.epsilon, center=self.center)

    def belongs_to(self, numerator: Value) -> bool:
        x = _centred(numerator, self.axes) if self.center else numerator
        return x is not None and x.ssa is self.x.ssa


def _spread(value: Value | None) -> _Spread | None:
    if value is None:
        return None
    sums = [(a, scalar(b)) for a, b in either_way(value, nn.AddOp) if scalar(b) is not None]
    variance, epsilon = sums[0] if sums else (value, 0.0)
    difference = operands_of(variance, nn.SubOp)
    found = _averaged(difference[0] if difference else variance)
    if found is None or (base := _squared(found[0])) is None or not 0 <= epsilon < math.inf:
        return None
    axes = found[1]
    if difference:  # mean(x * x) - mean(x) * mean(x)
        mean = _squared(difference[1])
        return _Spread(base, axes, epsilon, True) if mean is not None and _is_mean(mean, base, axes) else None
    x = _centred(base, axes)
    return _Spread(base if x is None else x, axes, epsilon, x is not None)


class RecognizeNormalization(Rule):
    """(x - mean(x)) / sqrt(variance(x) + e) → normalize(x), and x / sqrt(mean(x * x) + e) → its RMS form"""

    op_types = (nn.DivOp, nn.MulOp)

    def rewrite(self, op: nn.BinaryOp, a: Value, b: Value) -> Value | None:
        for numerator, factor, power in [(a, b, 0.5)] if isinstance(op, nn.DivOp) else [(a, b, -0.5), (b, a, -0.5)]:
            spread = _spread(_root(factor, power)) if a.dtype in WIDE_FLOATS else None
            if spread and spread.belongs_to(numerator):
                return spread.normalized()
        return None


class RecognizeDistributedNormalization(Rule):
    """x * m + (beta - mean(x) * m) with m = gamma / sqrt(variance(x) + e) → normalize(x) * gamma + beta"""

    op_types = nn.AddOp

    def rewrite(self, op: nn.AddOp, a: Value, b: Value) -> Value | None:
        for product, offset in ((a, b), (b, a)):
            if a.dtype not in WIDE_FLOATS or not (pair := operands_of(offset, nn.SubOp)):
                continue
            beta, scaled_mean = pair
            for x, factor in either_way(product, nn.MulOp):
                means = [mean for mean, same in either_way(scaled_mean, nn.MulOp) if same.ssa is factor.ssa]
                for spread, gamma in self.factors(factor) if means else ():
                    if spread.center and spread.x.ssa is x.ssa and _is_mean(means[0], x, spread.axes):
                        return (spread.normalized() if gamma is None else spread.normalized() * gamma) + beta
        return None

    @staticmethod
    def factors(value: Value) -> Iterator[tuple[_Spread, Value | None]]:
        for reciprocal, gamma in [(value, None), *either_way(value, nn.MulOp)]:
            finite = gamma is None or (gamma.array is not None and bool((abs(gamma.array) < math.inf).all()))
            if finite and (spread := _spread(_root(reciprocal, -0.5))):
                yield spread, gamma


def _softmax(shifted: Value, total: Value, log: bool) -> Value | None:
    """For `x - max(x)` and the sum of its exponentials. Without the maximum, an overflow would have to be kept."""
    found, pair = _reduced(total, "add"), operands_of(shifted, nn.SubOp)
    if not found or not pair or len(found[1]) != 1 or shifted.dtype not in WIDE_FLOATS:
        return None
    summed = [x.ssa for x in operands_of(found[0], nn.ExpOp)]
    if summed != [shifted.ssa] or not _is_reduction(pair[1], "max", pair[0], found[1]):
        return None
    return pair[0].apply(nn.SoftmaxOp, axis=found[1][0], log=log)


class RecognizeSoftmax(Rule):
    """exp(x - max(x)) / sum(exp(x - max(x))) → softmax(x), and so for its logarithm"""

    op_types = (nn.DivOp, nn.SubOp)

    def rewrite(self, op: nn.BinaryOp, a: Value, b: Value) -> Value | None:
        if isinstance(op, nn.DivOp):
            return next((_softmax(shifted, b, False) for shifted in operands_of(a, nn.ExpOp)), None)
        return next((_softmax(a, total, True) for total in operands_of(b, nn.LogOp)), None)


class RecognizeSigmoid(Rule):
    """1 / (1 + exp(-x)) → sigmoid(x), and SiLU: x / (1 + exp(-x)) → x * sigmoid(x)"""

    op_types = nn.DivOp

    def rewrite(self, op: nn.DivOp, numerator: Value, denominator: Value) -> Value | None:
        for one, power in either_way(denominator, nn.AddOp):
            for exponent in operands_of(power, nn.ExpOp) if scalar(one) == 1 and one.dtype in WIDE_FLOATS else ():
                negated = [x for x, factor in either_way(exponent, nn.MulOp) if scalar(factor) == -1]
                for x in operands_of(exponent, nn.NegOp) + negated:
                    if scalar(numerator) == 1:
                        return x.apply(nn.SigmoidOp)
                    if numerator.ssa is x.ssa:
                        return x * x.apply(nn.SigmoidOp)
        return None


class RecognizeGelu(Rule):
    """erf(x / sqrt(2)) → erf(x * sqrt(0.5))"""

    op_types = nn.ErfOp

    def rewrite(self, op: nn.ErfOp, argument: Value) -> Value | None:
        pair = operands_of(argument, nn.DivOp)
        if not pair or argument.dtype not in WIDE_FLOATS or (divisor := scalar(pair[1])) is None:
            return None
        return (pair[0] * (1 / divisor)).apply(nn.ErfOp) if math.isclose(divisor, 2**0.5, rel_tol=1e-3) else None


def _is_relu6_of_shifted(value: Value) -> bool:
    """Whether it is clip(x + 3, 0, 6)."""
    for outer, inner, limits in ((nn.MinOp, nn.MaxOp, (6, 0)), (nn.MaxOp, nn.MinOp, (0, 6))):
        for rest, last in either_way(value, outer):
            for shifted, first in either_way(rest, inner):
                if (scalar(last), scalar(first)) == limits and 3 in map(scalar, operands_of(shifted, nn.AddOp)):
                    return True
    return False


class RecognizeHardSwish(Rule):
    """x * clip(x + 3, 0, 6) / 6 → x * clip(x + 3, 0, 6) * (1 / 6), and so for the hard sigmoid"""

    op_types = nn.DivOp

    def rewrite(self, op: nn.DivOp, a: Value, b: Value) -> Value | None:
        if scalar(b) != 6 or a.dtype not in WIDE_FLOATS:
            return None
        return a * (1 / 6) if any(map(_is_relu6_of_shifted, [a, *operands_of(a, nn.MulOp)])) else None


class RecognizeGroupNormalization(Rule):
    """normalize([n, c, …] as [n, g, k]) → normalize([n, c, …] as [n, g, c / g, …]), whose channels can then go last"""

    op_types, fed_by = nn.NormalizeOp, nn.ReshapeOp

    def rewrite(self, op: nn.NormalizeOp, flat: Value) -> Value | None:
        sources = [x for x in operands_of(flat, nn.ReshapeOp) if x.rank >= 3]
        if not sources or flat.rank < 3 or op.axes != (flat.rank - 1,):
            return None
        (batch, channels, *sides), groups = sources[0].shape, flat.shape[1]
        if flat.shape[:-2] != (batch,) or not isinstance(groups, int) or groups == 0 or channels % groups != 0:
            return None
        if not _comes_back(op.result, sources[0].shape, _LONGEST_ACTIVATION):
            return None
        grouped = sources[0].reshape([batch, groups, channels // groups, *sides])
        return grouped.apply(nn.NormalizeOp, **op.parameters | {"axes": tuple(range(2, grouped.rank))})


def _comes_back(x: SSAValue, shape: Shape, most: int) -> bool:
    """Whether it gets that shape again, after at most so many element-wise ops."""
    users = [use.operation for use in x.uses]
    if any(isinstance(op, nn.ReshapeOp) and op.shape == shape for op in users):
        return True
    return any(_comes_back(op.result, shape, most - 1) for op in users if most and isinstance(op, nn.ElementwiseOp))


class RecognizeComposites(PatternPass):
    """Finds layer, group and RMS normalisation, softmax, sigmoid, SiLU, GELU and hard-swish that are spelled out."""

    name = "recognize-composites"
    patterns = (
        RecognizeNormalization(),
        RecognizeDistributedNormalization(),
        RecognizeGroupNormalization(),
        SinkReshape(),  # these two cancel the reshapes that follow a group normalisation
        MergeReshapes(),
        RecognizeSoftmax(),
        RecognizeSigmoid(),
        RecognizeGelu(),
        RecognizeHardSwish(),
    )

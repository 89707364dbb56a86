"""Folds per-channel scales and shifts, which is what batch normalisation is by now, into constant weights."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn import Value
from ..remarks import remark
from ..rewriting import PatternPass, replace
from .rules import CONTRACTIONS, WIDE_FLOATS, Rule, along_last_axis, may_be_rewritten

# A larger shift may cancel most of the product, and rounding it again would lose the remaining digits.
SHIFT_LIMIT = 64


class Affine(NamedTuple):
    """x * scale + shift, with one number or one for each channel."""

    scale: np.ndarray
    shift: np.ndarray

    def then(self, other: "Affine") -> "Affine":
        with np.errstate(all="ignore"):
            return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)

    @property
    def shifts_far(self) -> bool:
        return bool((np.abs(self.shift) > SHIFT_LIMIT).any())

    @property
    def gives_zeros(self) -> bool:
        """Such a zero has the sign of `x`, which a sum over weights of 0 would lose."""
        return bool(((self.scale == 0) & (self.shift == 0)).any())

    def fits(self, dtype: np.dtype) -> bool:
        return bool((np.abs(np.concatenate([self.scale, self.shift])) <= np.finfo(dtype).max).all())


IDENTITY = Affine(np.ones(1), np.zeros(1))


def _as_affine(op: Operation, x: Value) -> Affine | None:
    """The op as a function of its operand `x`."""
    if not isinstance(op, nn.AddOp | nn.SubOp | nn.MulOp | nn.DivOp) or op.result.type != x.type:
        return None
    is_first = op.lhs is x.ssa
    if (numbers := along_last_axis(x.graph.wrap(op.rhs if is_first else op.lhs), x)) is None:
        return None
    numbers = numbers.astype(np.float64)
    if not np.isfinite(numbers).all():
        return None
    if isinstance(op, nn.AddOp):
        return Affine(IDENTITY.scale, numbers)
    if isinstance(op, nn.SubOp):
        return Affine(IDENTITY.scale, -numbers) if is_first else Affine(-IDENTITY.scale, numbers)
    if isinstance(op, nn.MulOp):
        return Affine(numbers, IDENTITY.shift)
    with np.errstate(all="ignore"):
        return Affine(1 / numbers, IDENTITY.shift) if is_first else None


def _scaled(weights: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
    """The scaled weights. None if one would overflow, or underflow to 0 and so turn an infinite input into NaN."""
    if (scale == 1).all():
        return weights
    try:
        with np.errstate(over="raise", under="raise", invalid="raise"):
            return weights * scale.astype(weights.dtype)
    except FloatingPointError:
        return None


def _foldable(weights: Value) -> np.ndarray | None:
    return weights.array if weights.dtype in WIDE_FLOATS and may_be_rewritten(weights) else None


def _shifted(value: Value, shift: np.ndarray) -> Value:
    return value + shift.astype(value.dtype) if shift.any() else value


class FoldAffineAfter(RewritePattern):
    """(conv(x, w) + b) * s + t → conv(x, w * s) + (b * s + t), and so for a matmul"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ConvOp | nn.MatmulOp, rewriter: PatternRewriter) -> None:
        graph = nn.Graph.before(op, rewriter)
        x, weights = map(graph.wrap, op.operands)
        if (array := _foldable(weights)) is None:
            return
        chain: list[Operation] = []
        affine, value = IDENTITY, graph.wrap(op.result)
        while user := value.ssa.get_user_of_unique_use():
            step = _as_affine(user, value)
            if step is None or user.parent is not op.parent or not affine.then(step).fits(value.dtype):
                break
            if affine.shift.any() and (affine.shifts_far or affine.then(step).shifts_far):
                remark(user, "not folded: with so large a shift, that would cancel digits")
                break
            affine, value = affine.then(step), graph.wrap(user.results[0])
            chain.append(user)
        if not chain or (len(chain) == 1 and isinstance(chain[0], nn.AddOp)):
            return
        if affine.gives_zeros or (scaled := _scaled(array, affine.scale)) is None:
            return remark(chain[0], "not folded: a weight would overflow or become zero")
        product = x.apply(type(op), graph.constant(scaled), **op.parameters)
        graph.location = chain[-1].location
        replace(chain.pop(), rewriter, _shifted(product, affine.shift))
        for dead in [*reversed(chain), op]:
            rewriter.erase(dead)


class FoldScaleBefore(Rule):
    """conv(x * s, w) → conv(x, w * s)

    A shift stays where it is. However small, it may cancel most of `x`, and a sum of products would lose what is left.
    """

    op_types = CONTRACTIONS

    def rewrite(self, op: nn.ConvOp | nn.MatmulOp, x: Value, weights: Value) -> Value | None:
        if (array := _foldable(weights)) is None or not array.size or (isinstance(op, nn.MatmulOp) and array.ndim != 2):
            return None
        affine, source = IDENTITY, x
        while source.ssa.has_one_use() and isinstance(owner := source.ssa.owner, nn.BinaryOp):
            inner = x.graph.wrap(owner.rhs if isinstance(owner.lhs.owner, nn.ConstantOp) else owner.lhs)
            if (step := _as_affine(owner, inner)) is None or not (whole := step.then(affine)).fits(x.dtype):
                break
            if step.shift.any():
                break
            affine, source = whole, inner
        # A normalisation applies the scale in its own kernel for free, so copying the weights would gain nothing.
        if source is x or isinstance(source.ssa.owner, nn.NormalizeOp) or source.shape[-1] != x.shape[-1]:
            return None

        groups, (inputs, outputs) = getattr(op, "groups", 1), array.shape[-2:]
        by_group = np.broadcast_to(affine.scale, groups * inputs).reshape(groups, inputs).T
        per_weight = by_group if groups == 1 else np.repeat(by_group, outputs // groups, 1)
        if not np.isfinite(array).all() or (scaled := _scaled(array, per_weight)) is None:
            return None
        return source.apply(type(op), x.graph.constant(scaled), **op.parameters)


class FoldBatchNorm(PatternPass):
    """Folds per-channel scales around a convolution or a matmul into its weights, and shifts after it into one bias."""

    name = "fold-batch-norm"
    patterns = (FoldAffineAfter(), FoldScaleBefore())

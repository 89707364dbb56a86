"""`loop.attend` in one pass, as in FlashAttention: sums are kept relative to the greatest score so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import loop
from ...dialects.loop import Body, Copier, Scalar


class Running(NamedTuple):
    op: loop.AttendOp
    peak: Scalar
    total: Scalar  # of the weights
    sums: Sequence[Scalar]  # of the weighted values

    @staticmethod
    def start(body: Body, op: loop.AttendOp, sums: int = 1) -> list[Scalar]:
        """As a loop carries it."""
        return [body.constant(number, op.result.type.dtype) for number in (-math.inf, 0, *[0] * sums)]

    def weight(self, score: Scalar) -> Scalar:
        return weight_of(self.op, score, self.peak)

    def raised_to(self, score: Scalar) -> Running:
        raised = self._replace(peak=self.peak.max(score))
        scale = raised.weight(self.peak)
        return Running(self.op, raised.peak, self.total * scale, [part * scale for part in self.sums])

    def results(self, has_keys: Scalar) -> list[Scalar]:
        if not self.op.nan_is_zero:
            return [has_keys.select(part / self.total, 0.0) for part in self.sums]
        is_kept = self.peak.apply("abs") < math.inf
        return [is_kept.select(part / self.total, part - part) for part in self.sums]  # zero cannot cancel a NaN


def weight_of(op: loop.AttendOp, score: Scalar, peak: Scalar) -> Scalar:
    """While every score is -inf, so is the peak, and their difference would be NaN."""
    below = score - peak.equals(-math.inf).select(0.0, peak)
    return (below.is_nan().select(-math.inf, below) if op.nan_is_zero else below).min(0.0).apply("exp")


def key_range(copier: Copier, op: loop.AttendOp) -> tuple[Scalar, Scalar]:
    """The first key that counts and the end of those, within the keys that there are."""
    count = copier.body.index(copier.extents(op)[0])
    if not op.bounds:
        return copier.body.index(0), count
    for step in (step for bound in op.bounds for step in loop.factor_of(bound, {}).ops):
        if step.results[0] not in copier.values:
            copier.copy(step)
    first, end = (copier.values[bound].max(0).min(count) for bound in op.bounds)
    return first, end

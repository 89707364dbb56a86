"""`loop.attend` in one pass, as in FlashAttention: sums are kept relative to the greatest score so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...dialects import loop
from ...dialects.loop import Body, Scalar
from ...symbolic.sizes import Size


class Running(NamedTuple):
    peak: Scalar
    total: Scalar  # of the weights
    sums: Sequence[Scalar]  # of the weighted values

    @staticmethod
    def start(body: Body, op: loop.AttendOp, sums: int = 1) -> list[Scalar]:
        """As a loop carries it."""
        return [body.constant(number, op.result.type.dtype) for number in (-math.inf, 0, *[0] * sums)]

    def weight(self, score: Scalar) -> Scalar:
        """While every score is -inf, so is the peak, and their difference would be NaN."""
        return (score - self.peak.equals(-math.inf).select(0.0, self.peak)).min(0.0).apply("exp")

    def raised_to(self, score: Scalar) -> Running:
        raised = self._replace(peak=self.peak.max(score))
        scale = raised.weight(self.peak)
        return Running(raised.peak, self.total * scale, [part * scale for part in self.sums])

    def results(self, op: loop.AttendOp, count: Size) -> list[Scalar]:
        is_void = ~(self.total > 0) if op.nan_is_zero else self.total.body.index(count) <= 0
        return [is_void.select(0.0, part / self.total) for part in self.sums]

"""A dilated convolution on a small image, as in DeepLab's head, spends most of its products on padding."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from ...dialects import nn
from ...dialects.nn import Value
from ...symbolic import sizes
from ..rewriting import PatternPass
from .rules import WIDE_FLOATS, Rule, may_be_rewritten, never_crops

_FEWEST_CHANNELS = 128  # with fewer, adding up the taps' results costs as much as is saved
_MOST_TAPS = 9
_MOST_USEFUL = 0.8  # the share of the products that meet the image


class SplitWindow(Rule):
    """conv(x, w) → the sum, over the taps t, of pad(conv(the slice of x that t meets, w[t]))"""

    op_types = nn.ConvOp

    def rewrite(self, op: nn.ConvOp, x: Value, weights: Value) -> Value | None:
        array, result = weights.array, op.result.type
        is_plain = op.groups == 1 and set(op.strides) == {1} and not op.strategy and not isinstance(op.pads, str)
        if not is_plain or set(op.dilations) == {1} or array is None or result.dtype not in WIDE_FLOATS:
            return None
        assert not isinstance(op.pads, str)
        window, inner, outer = array.shape[:-2], x.shape[1:-1], result.shape[1:-1]
        if not sizes.is_static((inner, op.pads)) or not never_crops(op.pads) or array.shape[-2] < _FEWEST_CHANNELS:
            return None
        sides = [
            list(_runs(taps, gap, *sizes.static((pads[0], size, count))))
            for taps, gap, pads, size, count in zip(window, op.dilations, op.pads, inner, outer)
        ]
        useful = math.prod(sum(run[-1] for run in side) for side in sides)
        is_wasteful = 0 < useful <= _MOST_USEFUL * math.prod(window) * math.prod(sizes.static(outer))
        if not is_wasteful or math.prod(map(len, sides)) > _MOST_TAPS or not may_be_rewritten(weights):
            return None
        if not np.isfinite(array).all():  # padding times such a weight is NaN
            return None
        pointwise = op.parameters | {"dilations": (1,) * len(window), "pads": ((0, 0),) * len(window)}
        terms = []
        for runs in product(*sides):
            taps, starts, places, counts = zip(*runs)
            shape = (x.shape[0], *counts, x.shape[-1])
            met = x.apply(nn.SliceOp, starts=(0, *starts, 0), steps=(1,) * x.rank, shape=shape)
            own = x.graph.constant(array[tuple(slice(tap, tap + 1) for tap in taps)])
            pads = [(place, size - place - count) for place, count, size in zip(places, counts, outer)]
            terms.append(met.apply(nn.ConvOp, own, **pointwise).pad([(0, 0), *pads, (0, 0)]))
        return reduce(add, terms)


def _runs(taps: int, gap: int, before: int, size: int, count: int) -> Iterator[tuple[int, int, int, int]]:
    """Along one axis, each tap that meets the image: where it starts in that and in the result, and for how long."""
    for tap in range(taps):
        shift = tap * gap - before
        first, end = max(0, -shift), min(count, size - shift)
        if first < end:
            yield tap, first + shift, first, end - first


class SplitTaps(PatternPass):
    """Makes a 1×1 convolution of each tap of a dilated one, where that saves a fifth of the products."""

    name = "split-taps"
    patterns = (SplitWindow(),)

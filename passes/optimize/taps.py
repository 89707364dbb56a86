"""Convolutions that are quicker as 1×1 convolutions of their taps, whose results are shifted and added."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from ...dialects import nn
from ...dialects.nn import Value
from ...symbolic import sizes
from ..costs import estimate
from ..rewriting import PatternPass
from .rules import WIDE_FLOATS, Rule, may_be_rewritten, never_crops

_FEWEST_CHANNELS = 128  # with fewer, adding up the taps' results costs as much as is saved
_MOST_TAPS = 9
_MOST_USEFUL = 0.8  # the share of the products that meet the image
_MOST_COLUMNS = 32  # taps × outputs; more take as many products as Winograd's method saves
_FEWEST_INPUTS = 16
_FEWEST_PIXELS = 1024  # fewer would not repay one more kernel


class SplitWindow(Rule):
    """conv(x, w) → the sum, over the taps t, of pad(conv(the slice of x that t meets, w[t]))

    A dilated convolution on a small image, as in DeepLab's head, else spends most of its products on padding.
    """

    op_types = nn.ConvOp

    def rewrite(self, op: nn.ConvOp, x: Value, weights: Value) -> Value | None:
        array, result = weights.array, op.result.type
        if not _is_plain(op) or set(op.dilations) == {1} or array is None:
            return None
        assert not isinstance(op.pads, str)
        window, inner, outer = array.shape[:-2], x.shape[1:-1], result.shape[1:-1]
        if not sizes.is_static((inner, op.pads)) or array.shape[-2] < _FEWEST_CHANNELS:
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
        terms = []
        for runs in product(*sides):
            taps, starts, places, counts = zip(*runs)
            shape = (x.shape[0], *counts, x.shape[-1])
            met = x.apply(nn.SliceOp, starts=(0, *starts, 0), steps=(1,) * x.rank, shape=shape)
            own = x.graph.constant(array[tuple(slice(tap, tap + 1) for tap in taps)])
            pads = [(place, size - place - count) for place, count, size in zip(places, counts, outer)]
            terms.append(met.apply(nn.ConvOp, own, **_pointwise(op)).pad([(0, 0), *pads, (0, 0)]))
        return reduce(add, terms)


class TapsAsChannels(Rule):
    """conv(x, w) → the sum, over the taps t, of the slice that t meets of pad(conv(x, all w[t] side by side))

    The last layer of a network that makes a picture or a sound has too few outputs to fill a vector. Its taps do.
    """

    op_types = nn.ConvOp

    def rewrite(self, op: nn.ConvOp, x: Value, weights: Value) -> Value | None:
        if not _is_plain(op) or (array := weights.array) is None or not may_be_rewritten(weights):
            return None
        assert not isinstance(op.pads, str)
        (*window, inputs, outputs), shape = array.shape, nn.shape_of(op.result)
        count = math.prod(window)
        is_thin = 1 < count <= _MOST_TAPS and 0 < count * outputs <= _MOST_COLUMNS and inputs >= _FEWEST_INPUTS
        if not is_thin or estimate(sizes.product(shape[:-1])) < _FEWEST_PIXELS or not np.isfinite(array).all():
            return None
        side_by_side = np.moveaxis(array, -2, 0).reshape(*[1] * len(window), inputs, -1)
        by_tap = x.apply(nn.ConvOp, x.graph.constant(side_by_side), **_pointwise(op)).pad([(0, 0), *op.pads, (0, 0)])
        terms = []
        for number, taps in enumerate(np.ndindex(*window)):
            starts = (0, *(tap * gap for tap, gap in zip(taps, op.dilations)), number * outputs)
            terms.append(by_tap.apply(nn.SliceOp, starts=starts, steps=(1,) * x.rank, shape=shape))
        return reduce(add, terms)


def _is_plain(op: nn.ConvOp) -> bool:
    is_dense = op.groups == 1 and set(op.strides) == {1} and op.result.type.dtype in WIDE_FLOATS
    return is_dense and not op.strategy and not isinstance(op.pads, str) and never_crops(op.pads)


def _pointwise(op: nn.ConvOp) -> dict[str, Any]:
    return op.parameters | {"dilations": (1,) * len(op.strides), "pads": ((0, 0),) * len(op.strides)}


def _runs(taps: int, gap: int, before: int, size: int, count: int) -> Iterator[tuple[int, int, int, int]]:
    """Along one axis, each tap that meets the image: where it starts in that and in the result, and for how long."""
    for tap in range(taps):
        shift = tap * gap - before
        first, end = max(0, -shift), min(count, size - shift)
        if first < end:
            yield tap, first + shift, first, end - first


class SplitTaps(PatternPass):
    """Makes 1×1 convolutions of the taps of one that mostly meets padding, or that has very few outputs."""

    name = "split-taps"
    patterns = (SplitWindow(), TapsAsChannels())

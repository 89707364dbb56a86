"""Rewrites transposed convolutions as ordinary ones that never multiply by an inserted zero.

Along an axis of stride `s`, the outputs `p, p + s, p + 2s, …` (phase `p`) all use the same taps of the weights, on
consecutive inputs. So each phase is a convolution of stride 1, and the result is the phases interleaved. Neighbouring
phases that read the same inputs share one convolution, with more output channels. Where the window equals the stride
they all do, which leaves a 1×1 convolution and a depth-to-space.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.windows import spans
from ...symbolic import sizes
from ...symbolic.sizes import Shape
from ...tensors.dtypes import I64
from ..rewriting import PatternPass, replace
from .autopad import pads_of
from .common import check_at_run_time


class Phases(NamedTuple):
    """Neighbouring phases of one axis, whose output `q` reads the inputs `q + offset + i * dilation`."""

    taps: np.ndarray  # [i, phase]: the index in the window of the weight for that input
    offset: int
    dilation: int


def _phases(window: int, stride: int, dilation: int, before: int) -> list[Phases]:
    taps: list[list[int]] = [[] for _ in range(stride)]
    for tap in reversed(range(window)):
        taps[(tap * dilation - before) % stride].append(tap)

    def reach(phase: int) -> tuple[int, int]:
        return len(taps[phase]), (phase + before - taps[phase][0] * dilation) // stride if taps[phase] else 0

    return [
        Phases(np.array([taps[phase] for phase in run], I64).T, offset, dilation // math.gcd(stride, dilation))
        for (_, offset), run in groupby(range(stride), reach)
    ]


def _convolve(op: nn.ConvTransposeOp, x: nn.Value, w: nn.Value, block: Sequence[Phases], counts: Shape) -> nn.Value:
    """These phases of each axis, as [batch, count, phase, count, phase, …, channels]."""
    graph, rank, channels = x.graph, len(block), w.shape[-1]
    window, widths = [len(phases.taps) for phases in block], [phases.taps.shape[1] for phases in block]
    shape = [x.shape[0], *(size for pair in zip(counts, widths) for size in pair), channels]
    if 0 in window:
        return graph.full(shape, 0, nn.type_of(op.result).dtype)

    for axis, phases in enumerate(block):
        w = w.gather(graph.constant(phases.taps), axis=2 * axis)
    # A group's outputs stay together: [*window, inputs, group, *phases, outputs].
    w = w.reshape([*w.shape[:-1], op.groups, channels // op.groups])
    w = w.transpose([*range(0, 2 * rank, 2), -3, -2, *range(1, 2 * rank, 2), -1])
    w = w.reshape([*window, w.shape[rank], math.prod(widths) * channels])

    dilations = [phases.dilation if len(phases.taps) > 1 else 1 for phases in block]
    axes = zip(block, counts, spans(tuple(window), dilations), x.shape[1:])
    pads = [(-phases.offset, count - 1 + span - size + phases.offset) for phases, count, span, size in axes]
    how = {"strides": [1] * rank, "dilations": dilations, "groups": op.groups, "accumulator": op.accumulator}
    y = x.apply(nn.ConvOp, w, pads=pads, precision=op.precision, **how)
    y = y.reshape([x.shape[0], *counts, op.groups, *widths, channels // op.groups])
    interleaved = (position for axis in range(rank) for position in (1 + axis, rank + 2 + axis))
    return y.transpose([0, *interleaved, rank + 1, -1]).reshape(shape)


class ConvolveEachPhase(RewritePattern):
    """conv_transpose(x, w) → interleave(conv(x, the taps of w for phase p) for each phase p)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ConvTransposeOp, rewriter: PatternRewriter) -> None:
        graph = nn.Graph.before(op, rewriter)
        check_at_run_time(graph, *op.open_requirements())
        x, w, (batch, *spatial, channels) = graph.wrap(op.input), graph.wrap(op.weights), nn.shape_of(op.result)
        # Phases need a fixed leading pad. The rest of an open one is cropped afterwards.
        leading = [before for before, _ in pads_of(op)]
        fixed = [before if isinstance(before, int) else 0 for before in leading]
        crops = [before - part for before, part in zip(leading, fixed)]
        counts = tuple(sizes.ceildiv(sizes.maximum(n + crop, 0), s) for n, crop, s in zip(spatial, crops, op.strides))
        axes = [_phases(*axis) for axis in zip(sizes.static(w.shape[:-2]), op.strides, op.dilations, fixed)]

        def joined(block: list[Phases]) -> nn.Value:
            if len(block) == len(axes):
                return _convolve(op, x, w, block, counts)
            return graph.concat([joined([*block, phases]) for phases in axes[len(block)]], 2 * len(block) + 2)

        y = joined([]).reshape([batch, *(count * stride for count, stride in zip(counts, op.strides)), channels])
        for axis, (size, crop) in enumerate(zip(spatial, crops), start=1):
            if crop == 0:
                y = y.slice(axis, 0, size)
            else:
                y = y.pad([(-crop, size + crop - have) if i == axis else (0, 0) for i, have in enumerate(y.shape)])
        replace(op, rewriter, y)


class LegalizeConvTranspose(PatternPass):
    """Rewrites transposed convolutions as one convolution for each phase of the stride."""

    name = "legalize-conv-transpose"
    patterns = (ConvolveEachPhase(),)

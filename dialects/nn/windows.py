"""Convolution and pooling, for any number of spatial axes. Tensors are channels-last: [batch, *spatial, channels].

`pads` has a pair for each spatial axis, where a negative pad crops, or is an auto-pad mode: "same_upper",
"same_lower" or "valid". `legalize-autopad` turns the modes into pairs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.irdl import operand_def, result_def

from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors import dtypes
from ...tensors.dtypes import I64, DType
from ..attributes import TensorType
from ..base import expect, param
from .movement import PadOp, Pads
from .op import NNOp, Requirement, nn_op, one_of, same_size
from .reductions import contraction_dtype, exact_matmul, precise

Ints = tuple[int, ...]
AUTO_PADS = ("same_upper", "same_lower", "valid")


def spans(window: Shape, dilations: Sequence[int]) -> list[Size]:
    """How many input positions each axis of a dilated window covers."""
    return [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations)]


def split_padding(mode: str, windows: Size, stride: int, span: Size, length: Size) -> tuple[Size, Size]:
    """The one padding formula: the pads with which `windows` windows cover exactly `length` positions.

    The odd position goes last for "same_upper", and first otherwise. Where the windows fall short of the end, the
    second pad is negative, which keeps the result's size a plain expression.
    """
    total = (windows - 1) * stride + span - length
    before, least, most = (
        (sizes.maximum(n, 0) + (mode != "same_upper")) // 2 for n in (total, span - stride, span - 1)
    )
    if least == most and sizes.at_most(span - stride, total) and sizes.at_most(total, span - 1):
        before = least  # the same for every length, which the expression would not show
    return before, total - before


def explicit_pads(pads: Pads | str, spatial: Shape, window: Shape, strides: Ints, dilations: Ints) -> Pads:
    """The pads of a convolution or a pool."""
    if not isinstance(pads, str):
        return pads
    if pads == "valid":
        return ((0, 0),) * len(spatial)
    axes = zip(spatial, strides, spans(window, dilations))
    return tuple(split_padding(pads, sizes.ceildiv(size, stride), stride, span, size) for size, stride, span in axes)


def explicit_transposed_pads(pads: Pads | str, spatial: Shape, window: Shape, strides: Ints, dilations: Ints) -> Pads:
    """The pads of the convolution that maps `size * stride` positions back to `size`."""
    larger = tuple(size * stride for size, stride in zip(spatial, strides))
    return explicit_pads(pads, larger, window, strides, dilations)


def window_counts(
    spatial: Shape, window: Shape, strides: Ints, dilations: Ints, pads: Pads | str, ceil_mode: bool = False
) -> list[Size]:
    counts = []
    pairs = explicit_pads(pads, spatial, window, strides, dilations)
    for size, span, stride, (before, after) in zip(spatial, spans(window, dilations), strides, pairs):
        count = (size + before + after - span) // stride + 1
        if ceil_mode and not isinstance(pads, str):  # a last, partial window must start before the trailing pad
            count = sizes.ceildiv(size + before + after - span, stride) + 1
            count = count - sizes.is_less(size + before - 1, (count - 1) * stride)
        counts.append(sizes.maximum(count, 0))
    return counts


def _check_geometry(x: TensorType, window: Shape, strides: Ints, dilations: Ints, pads: Pads | str) -> None:
    expect(x.rank >= 3, "the input needs a batch axis, a spatial axis and a channel axis")
    if isinstance(pads, str):
        one_of(pads, *AUTO_PADS)
    for values in (window, strides, dilations, window if isinstance(pads, str) else pads):
        expect(len(values) == x.rank - 2, f"{list(values)} must have an entry for each of {x.rank - 2} spatial axes")
    positive = all(isinstance(value, int) and value >= 1 for value in (*window, *strides, *dilations))
    expect(positive, "window sizes, strides and dilations must be fixed and positive")


def _taps(
    x: np.ndarray, fill: Any, window: Ints, strides: Ints, dilations: Ints, pads: Any, counts: Sequence[Any]
) -> Iterator[tuple[Ints, np.ndarray]]:
    """For each position in the window, the element that every window has there."""
    needed = [max(count - 1, 0) * step + span for count, step, span in zip(counts, strides, spans(window, dilations))]
    grown: Any = [(before, need - size - before) for (before, _), need, size in zip(pads, needed, x.shape[1:])]
    padded = PadOp.evaluate(x, np.array(fill, x.dtype), pads=[(0, 0), *grown, (0, 0)], mode="constant")
    for tap in itertools.product(*map(range, window)):
        key = (slice(k * d, k * d + count * s, s) for k, d, count, s in zip(tap, dilations, counts, strides))
        yield tap, padded[(slice(None), *key)]


def _grouped_product(x: np.ndarray, weights: np.ndarray, groups: int) -> np.ndarray:
    inputs, outputs = weights.shape[0], weights.shape[1] // groups
    rows = x.reshape(int(np.prod(x.shape[:-1])), groups, inputs).transpose(1, 0, 2)
    product = exact_matmul(rows, weights.reshape(inputs, groups, outputs).transpose(1, 0, 2))
    return product.transpose(1, 0, 2).reshape(*x.shape[:-1], groups * outputs)


class FilterOp(NNOp):
    input = operand_def(TensorType)
    weights = operand_def(TensorType)
    strides: Ints = param()
    dilations: Ints = param()
    pads: Pads | str = param()
    groups: int = param(1)
    accumulator: DType | None = param(None)
    precision: DType | None = param(None)
    result = result_def(TensorType)

    @staticmethod
    def requirements(x: TensorType, w: TensorType, *, groups: int, **others: Any) -> Iterator[Requirement]:
        yield same_size(x.shape[-1], w.shape[-2] * groups, "the channels of the input and of the weights")
        yield Requirement(w.shape[-1] % groups, 0, f"the output channels do not divide into {groups} groups", True)


def _check_filter(x: TensorType, w: TensorType, strides: Ints, dilations: Ints, pads: Pads | str, groups: int) -> None:
    expect(w.rank == x.rank, f"weights of rank {w.rank} do not fit an input of rank {x.rank}")
    expect(groups >= 1, "there must be at least one group")
    _check_geometry(x, w.shape[:-2], strides, dilations, pads)


@nn_op
class ConvOp(FilterOp):
    """Cross-correlation with weights [*window, input channels of a group, output channels], padded with zeros.

    `strategy` is how it will be computed, which `choose-conv-strategies` fills in.

        %y = nn.conv %x, %w <strides=[1, 1], dilations=[1, 1], pads="same_upper"> : tensor<1x56x56x64xf32>
    """

    name = "nn.conv"
    strategy: str | None = param(None)

    @staticmethod
    def infer_type(
        x: TensorType, w: TensorType, *, strides: Ints, dilations: Ints, pads: Pads | str, groups: int, **others: Any
    ) -> TensorType:
        _check_filter(x, w, strides, dilations, pads, groups)
        counts = window_counts(x.shape[1:-1], w.shape[:-2], strides, dilations, pads)
        return TensorType.of(contraction_dtype(x, w, others["accumulator"]), [x.shape[0], *counts, w.shape[-1]])

    @staticmethod
    def evaluate(
        x: np.ndarray, w: np.ndarray, *, strides: Ints, dilations: Ints, pads: Pads | str, groups: int, **others: Any
    ) -> np.ndarray:
        geometry = (w.shape[:-2], strides, dilations)
        counts = window_counts(x.shape[1:-1], *geometry, pads)
        taps = _taps(x, 0, *geometry, explicit_pads(pads, x.shape[1:-1], *geometry), counts)
        return np.asarray(sum(_grouped_product(seen, w[tap], groups) for tap, seen in taps))


@nn_op
class ConvTransposeOp(FilterOp):
    """Each input position `i` adds its weighted window at `i * stride`. Weights are laid out as for `nn.conv`.

    The pads are cut from that full result, and a negative pad extends it with zeros. The "same" modes give
    `size * stride` positions.

        %y = nn.conv_transpose %x, %w <strides=[2], dilations=[1], pads=[[1, 0]]> : tensor<1x16x8xf32>
    """

    name = "nn.conv_transpose"

    @staticmethod
    def infer_type(
        x: TensorType, w: TensorType, *, strides: Ints, dilations: Ints, pads: Pads | str, groups: int, **others: Any
    ) -> TensorType:
        _check_filter(x, w, strides, dilations, pads, groups)
        pairs = explicit_transposed_pads(pads, x.shape[1:-1], w.shape[:-2], strides, dilations)
        axes = zip(x.shape[1:-1], strides, spans(w.shape[:-2], dilations), pairs)
        spatial = [sizes.maximum((size - 1) * stride + span - a - b, 0) for size, stride, span, (a, b) in axes]
        return TensorType.of(contraction_dtype(x, w, others["accumulator"]), [x.shape[0], *spatial, w.shape[-1]])

    @staticmethod
    def evaluate(
        x: np.ndarray, w: np.ndarray, *, strides: Ints, dilations: Ints, pads: Pads | str, groups: int, **others: Any
    ) -> np.ndarray:
        spatial, window = x.shape[1:-1], w.shape[:-2]
        covered: Any = spans(window, dilations)
        full = np.zeros(
            [x.shape[0], *(size * stride + span for size, stride, span in zip(spatial, strides, covered)), w.shape[-1]],
            np.float64 if dtypes.is_float(x.dtype) else I64,
        )
        for tap in itertools.product(*map(range, window)):
            key = (slice(k * d, k * d + size * s, s) for k, d, size, s in zip(tap, dilations, spatial, strides))
            full[(slice(None), *key)] += _grouped_product(x, w[tap], groups)
        pairs: Any = explicit_transposed_pads(pads, spatial, window, strides, dilations)
        cuts = [(-a, max(-b - s, a - size)) for (a, b), s, size in zip(pairs, strides, full.shape[1:])]
        return PadOp.evaluate(full, np.zeros((), full.dtype), pads=[(0, 0), *cuts, (0, 0)], mode="constant")


@nn_op
class PoolOp(NNOp):
    """Combines each window of each channel. With no `window`, one window covers the whole image.

    - "max": padding never wins, and NaN does.
    - "max_index": where the first maximum is, as a row-major position in the unpadded image (-1 if nothing is there).
    - "sum", and "lp": the `p`-norm.
    - "average": the divisor counts the padding only with `count_include_pad`, and never what hangs beyond it.

    `ceil_mode` adds a last, partial window if that starts before the trailing pad. Auto-pad modes ignore it. After
    `legalize`, only windowed "max", "max_index" and "sum" remain, without `ceil_mode`.

        %y = nn.pool %x <kind="max", window=[3, 3], strides=[2, 2], dilations=[1, 1], pads="same_upper">
    """

    name = "nn.pool"
    input = operand_def(TensorType)
    kind: str = param()
    window: Ints | None = param(None)
    strides: Ints = param(())
    dilations: Ints = param(())
    pads: Pads | str = param("valid")
    ceil_mode: bool = param(False)
    count_include_pad: bool = param(False)
    p: float = param(2)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(x: TensorType, *, kind: str, window: Ints | None, **how: Any) -> TensorType:
        one_of(kind, "max", "max_index", "sum", *(["average", "lp"] if dtypes.is_float(x.dtype) else []))
        expect(x.rank >= 2 and x.dtype != dtypes.BOOL and how["p"] > 0, "it takes an image of numbers, and p > 0")
        if window is None:
            expect(kind != "max_index", "a global pool has no indices")
            return x.with_shape([x.shape[0], *[1] * (x.rank - 2), x.shape[-1]])
        geometry = (window, how["strides"], how["dilations"], how["pads"])
        _check_geometry(x, *geometry)
        counts = window_counts(x.shape[1:-1], *geometry, how["ceil_mode"])
        return TensorType.of(I64 if kind == "max_index" else x.dtype, [x.shape[0], *counts, x.shape[-1]])

    @staticmethod
    def evaluate(x: np.ndarray, *, kind: str, window: Ints | None, **how: Any) -> np.ndarray:
        spatial, lowest, x = x.shape[1:-1], dtypes.extremes(x.dtype)[0], precise(x)
        geometry: tuple[Any, Ints, Ints] = (window, how["strides"], how["dilations"])
        pads: Any = explicit_pads(how["pads"], spatial, *geometry) if window else ()

        def seen(image: np.ndarray, fill: Any, pairs: Any = pads) -> np.ndarray:
            """What each window holds, along a new first axis."""
            if window is None:
                flat = image.reshape(image.shape[0], *[1] * len(spatial), int(np.prod(spatial)), image.shape[-1])
                return np.moveaxis(flat, -2, 0)
            counts = window_counts(spatial, *geometry, how["pads"], how["ceil_mode"])
            return np.stack([tap for _, tap in _taps(image, fill, *geometry, pairs, counts)])

        if kind == "max":
            return seen(x, lowest).max(0, initial=lowest)
        if kind == "max_index":
            values = seen(x, lowest)
            places = seen(np.arange(np.prod(spatial)).reshape(1, *spatial, 1), -1)
            wins = ((values == values.max(0)) | (values != values)) & (places >= 0)
            return np.take_along_axis(np.broadcast_to(places, values.shape), wins.argmax(0)[None], 0)[0]
        if kind == "lp":
            return (np.abs(seen(x, 0)) ** how["p"]).sum(0) ** (1 / how["p"])
        if kind == "sum":
            return seen(x, 0).sum(0)
        if window and how["count_include_pad"]:
            padded = np.ones([1, *(max(size + a + b, 0) for size, (a, b) in zip(spatial, pads)), 1])
            return seen(x, 0).sum(0) / seen(padded, 0, [(0, 0)] * len(spatial)).sum(0)
        return seen(x, 0).sum(0) / seen(np.ones([1, *spatial, 1]), 0).sum(0)

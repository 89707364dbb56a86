"""Fourier transforms and the mel scale."""

from __future__ import annotations

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import F32, F64
from ...fourier import Complex, transform
from ..node import Node
from ..registry import converter


def _fourier(node: Node, x: Value, axis: int, length: Size | None, inverse: bool, onesided: bool) -> Value:
    """The DFT of `x`, whose last axis holds the real part, and maybe the imaginary one."""
    graph, parts = x.graph, node.fixed(x.shape[-1], "whether the signal is complex")
    node.expect(parts in (1, 2) and axis < x.rank - 1, "the last axis must have size 1 or 2, and is not transformed")
    node.expect(inverse or not onesided or parts == 1, "only a real signal has a one-sided spectrum")
    moved, own = x.widened().move_axis(axis, -2), x.shape[axis]
    length = (2 * (own - 1) if inverse and onesided else own) if length is None else length
    graph.require(1, length, "a transform cannot have the length {1}")
    used = length // 2 + 1 if inverse and onesided else length
    rows = moved.reshape([sizes.product(moved.shape[:-2]), own, parts])
    rows = rows.pad([(0, 0), (0, sizes.minimum(used - own, 0)), (0, 0)])
    rows = rows.pad([(0, 0), (0, length - rows.shape[1]), (0, 0)])
    if inverse and onesided:  # each bin but the two ends also stands for its mirror image
        doubled = graph.iota(length, 0, 2) * 2
        rows = rows * (((doubled > 0) & (doubled < length)).cast(rows.dtype) + 1)
    signal = rows.take(2, 0)
    if parts == 2:  # the inverse is the conjugate of the transform of the conjugate
        signal = Complex(signal, -rows.take(2, 1) if inverse else rows.take(2, 1))
    result = transform(signal).conjugate().each(lambda part: part / length) if inverse else transform(signal)
    y = graph.stack([result.real] if inverse and onesided else [result.real, result.imaginary], 2)
    y = y.slice(1, 0, length // 2 + 1) if onesided and not inverse else y
    return y.reshape([*moved.shape[:-2], *y.shape[1:]]).move_axis(-2, axis).cast(x.dtype)


def _optional_size(node: Node, position: int) -> Size | None:
    value = node.optional_input(position)
    return None if value is None else value.graph.bind_size(value, node.input_name(position))


@converter("DFT")
def discrete_fourier_transform(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    axis = x.axis(node.integer("axis", 1) if node.opset < 20 else node.constant_integers(2, [-2])[0])
    return _fourier(node, x, axis, _optional_size(node, 1), node.flag("inverse"), node.flag("onesided"))


@converter("STFT")
def short_time_fourier_transform(graph: Graph, node: Node) -> Value:
    signal, step, window = node.input(0), graph.bind_size(node.input(1), "step"), node.optional_input(2)
    signal = signal.unsqueeze([2]) if signal.rank == 2 else signal  # as PyTorch exports it
    node.expect(signal.rank == 3, "its signal must be [batch, samples, 1 or 2]")
    length = _optional_size(node, 3)
    if window is not None:
        wanted = window.count if length is None else length
        graph.require(window.count, wanted, "a window of {0} does not fit frames of {1}", equal=True)
        length = window.count
    length = signal.shape[1] if length is None else length
    graph.require(1, step, "the step between frames must be positive")
    graph.require(length, signal.shape[1], "a frame of {0} samples does not fit a signal of {1}")
    starts = graph.iota(sizes.maximum((signal.shape[1] - length) // step + 1, 0), 0, 2) * step
    frames = signal.widened().gather(starts + graph.iota(length), axis=1, clamp=True)
    frames = frames if window is None else frames * window.widened().reshape([length, 1])
    onesided = node.flag("onesided", True) and node.fixed(signal.shape[2], "whether the signal is complex") == 1
    return _fourier(node, frames, 2, None, False, onesided).cast(signal.dtype)


@converter("MelWeightMatrix")
def mel_weight_matrix(graph: Graph, node: Node) -> Value:
    bands, length = (graph.bind_size(node.input(position), node.input_name(position)) for position in range(2))
    rate, *limits = (node.input(position).reshape([]).cast(F64) for position in range(2, 5))
    low, high = ((hertz / 700).apply(nn.Log1pOp) for hertz in limits)
    hertz = (graph.iota(bands + 2).cast(F64) * ((high - low) / (bands + 2)) + low).apply(nn.Expm1Op) * 700
    edges = (hertz * (length + 1) / rate).apply(nn.FloorOp)
    left, centre, right = (edges.slice(0, start, bands) for start in range(3))
    bins = graph.iota(length // 2 + 1, 0, 2).cast(F64)
    slopes = graph.select(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    return graph.select(bins.equal(centre), 1, slopes.maximum(0)).cast(node.dtype("output_datatype", F32))

"""Fourier transforms, at the cost of an FFT, and the mel scale."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....support import sizes
from ....support.dtypes import F32, F64, I64, DType
from ....support.sizes import Expr, Size
from ..node import Node
from ..registry import converter

_RADIX = 64  # up to this length, a transform is one matrix product


@dataclass
class Complex:
    real: Value
    imaginary: Value

    def each(self, method: str, *arguments: object) -> Complex:
        return Complex(getattr(self.real, method)(*arguments), getattr(self.imaginary, method)(*arguments))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(a * c - b * d, a * d + b * c)

    def __matmul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(a @ c - b @ d, a @ d + b @ c)


def _roots(powers: Value, order: Size | Value, dtype: DType) -> Complex:
    """exp(-2πi * powers / order)."""
    order = powers.graph.lift(order, I64).maximum(1)
    angle = (powers % order).cast(F64) * (-2 * math.pi) / order.cast(F64)
    return Complex(angle.apply(nn.CosOp).cast(dtype), angle.apply(nn.SinOp).cast(dtype))


def _transform(x: Complex) -> Complex:
    """Of each row of a matrix. A fixed length is split into small factors (Cooley and Tukey)."""
    graph, dtype, (rows, length) = x.real.graph, x.real.dtype, x.real.shape

    def table(height: int, width: int, order: int) -> Complex:
        return _roots(graph.iota(height, 0, 2) * graph.iota(width), order, dtype)

    if not isinstance(length, int):
        return _transform_by_convolution(x)
    if length <= _RADIX:
        return x @ table(length, length, length)
    factors = [factor for factor in range(2, _RADIX + 1) if length % factor == 0]
    if not factors:
        return _transform_by_convolution(x)
    radix = min(factors, key=lambda factor: abs(factor - math.isqrt(length)))
    rest = length // radix
    columns = (table(radix, radix, radix) @ x.each("reshape", [rows, radix, rest])) * table(radix, rest, length)
    spectrum = _transform(columns.each("reshape", [rows * radix, rest])).each("reshape", [rows, radix, rest])
    return spectrum.each("transpose", [0, 2, 1]).each("reshape", [rows, length])


def _transform_by_convolution(x: Complex) -> Complex:
    """Bluestein's algorithm, for any length: a convolution with a chirp, done at a power of two."""
    graph, dtype, length = x.real.graph, x.real.dtype, x.real.shape[1]
    stages = graph.bind_size(((1 << graph.iota(48)) < 2 * length).cast(I64).reduce("add", [0]), "stages")
    padded = graph.bind_size(1 << graph.sizes(stages), "padded")

    def fast(y: Complex) -> Complex:
        return _transform(y) if isinstance(padded, int) else _transform_in_stages(y, stages)

    lag = graph.iota(padded, 1, 2).minimum(padded - graph.iota(padded, 1, 2))
    kernel = _roots(lag * lag, 2 * length, dtype)
    chirp = kernel.each("slice", 1, 0, length)
    product = fast((x * chirp).each("pad", [(0, 0), (0, padded - length)])) * fast(kernel.conjugate())
    return (fast(product.conjugate()).conjugate().each("slice", 1, 0, length) * chirp).each("__truediv__", padded)


def _transform_in_stages(x: Complex, stages: Size) -> Complex:
    """Stockham's radix-2 transform, for a power of two that only the run knows."""
    graph, length = x.real.graph, x.real.shape[1]

    def stage(number: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        places, span = graph.iota(length), 1 << graph.sizes(number)
        source = (places >> graph.sizes(number + 1)) * span + (places & (span - 1))
        even = Complex(*(part.gather(source, axis=1, clamp=True) for part in state))
        odd = Complex(*(part.gather(source + length // 2, axis=1, clamp=True) for part in state))
        odd = odd * _roots(places, span * 2, x.real.dtype)
        return None, [even.real + odd.real, even.imaginary + odd.imaginary], []

    return Complex(*nn.build_loop(graph, stages, None, [x.real, x.imaginary], stage)[0])


def _fourier(node: Node, x: Value, axis: int, length: Size | None, inverse: bool, onesided: bool) -> Value:
    """The last axis of `x` holds the real part, and maybe the imaginary one."""
    graph, parts = x.graph, node.fixed(x.shape[-1], "whether the signal is complex")
    node.expect(parts in (1, 2) and axis < x.rank - 1, "the last axis must have size 1 or 2, and is not transformed")
    node.expect(inverse or not onesided or parts == 1, "only a real signal has a one-sided spectrum")
    moved, own = x.widened().move_axis(axis, -2), x.shape[axis]
    length = (2 * (own - 1) if inverse and onesided else own) if length is None else length
    graph.require(1, length, "a transform cannot have the length {1}")
    used = length // 2 + 1 if inverse and onesided else length
    rows = moved.reshape([sizes.product(moved.shape[:-2]), own, parts])
    rows = rows.pad([(0, 0), (0, sizes.minimum(used - own, 0)), (0, 0)])
    rows = rows.pad([(0, 0), (0, length - rows.shape[1]), (0, 2 - parts)])
    signal = Complex(rows.take(2, 0), rows.take(2, 1))
    if inverse and onesided:  # each bin but the two ends also stands for its mirror image
        doubled = graph.iota(length) * 2
        signal = signal.each("__mul__", ((doubled > 0) & (doubled < length)).cast(rows.dtype) + 1)
    result = _transform(signal.conjugate()).conjugate().each("__truediv__", length) if inverse else _transform(signal)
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
        graph.require(
            window.count,
            window.count if length is None else length,
            "a window of {0} does not fit frames of {1}",
            equal=True,
        )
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

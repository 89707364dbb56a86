"""The discrete Fourier transform of any length, fixed or open, at the cost of an FFT."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..dialects import nn
from ..dialects.nn import Value
from ..symbolic import sizes
from ..symbolic.sizes import Expr, Size
from ..tensors.dtypes import F64, I64, DType

_RADIX = 64  # up to this length, a transform is one matrix product


@dataclass
class Complex:
    real: Value
    imaginary: Value

    def each(self, change: Callable[[Value], Value]) -> Complex:
        return Complex(change(self.real), change(self.imaginary))

    def reshape(self, shape: Sequence[Size]) -> Complex:
        return self.each(lambda part: part.reshape(shape))

    def move_axis(self, source: int, destination: int) -> Complex:
        return self.each(lambda part: part.move_axis(source, destination))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(a * c - b * d, a * d + b * c)


Signal = Complex | Value  # a real signal needs half the multiplications


def _matmul(x: Signal, y: Signal) -> Complex:
    """A matrix product in which at least one operand is complex."""
    if isinstance(x, Value):
        assert isinstance(y, Complex)
        return y.each(lambda part: x @ part)
    if isinstance(y, Value):
        return x.each(lambda part: part @ y)
    return Complex(x.real @ y.real - x.imaginary @ y.imaginary, x.real @ y.imaginary + x.imaginary @ y.real)


def _roots(powers: Value, order: Size | Value, dtype: DType) -> Complex:
    """exp(-2πi * powers / order)."""
    order = powers.graph.lift(order, I64).maximum(1)
    angle = (powers % order).cast(F64) * (-2 * math.pi) / order.cast(F64)
    return Complex(angle.apply(nn.CosOp).cast(dtype), angle.apply(nn.SinOp).cast(dtype))


def transform(x: Signal) -> Complex:
    """The discrete Fourier transform along the last axis."""
    shape = (x if isinstance(x, Value) else x.real).shape
    return _transform(x.reshape([sizes.product(shape[:-1]), shape[-1]])).reshape(shape)


def _transform(x: Signal) -> Complex:
    """Transforms each row of a matrix. A static length is split into small factors (Cooley–Tukey)."""
    real = x if isinstance(x, Value) else x.real
    graph, dtype, (rows, length) = real.graph, real.dtype, real.shape

    def table(height: int, width: int, order: int) -> Complex:
        return _roots(graph.iota(height, 0, 2) * graph.iota(width), order, dtype)

    if not isinstance(length, int):
        return _transform_by_convolution(x)
    if length <= _RADIX:
        return _matmul(x, table(length, length, length))
    factors = [factor for factor in range(2, _RADIX + 1) if length % factor == 0]
    if not factors:
        return _transform_by_convolution(x)
    radix = min(factors, key=lambda factor: abs(factor - math.isqrt(length)))
    rest = length // radix
    columns = _matmul(table(radix, radix, radix), x.reshape([rows, radix, rest])) * table(radix, rest, length)
    spectrum = _transform(columns.reshape([rows * radix, rest])).reshape([rows, radix, rest])
    return spectrum.move_axis(1, 2).reshape([rows, length])


def _transform_by_convolution(x: Signal) -> Complex:
    """Bluestein's algorithm, for any length: a convolution with a chirp, done at a power of two."""
    real = x if isinstance(x, Value) else x.real
    graph, dtype, length = real.graph, real.dtype, real.shape[1]
    stages = graph.bind_size(((1 << graph.iota(48)) < 2 * length).cast(I64).reduce("add", [0]), "stages")
    padded = graph.bind_size(1 << graph.sizes(stages), "padded")

    def fast(y: Complex) -> Complex:
        return _transform(y) if isinstance(padded, int) else _transform_in_stages(y, stages)

    lag = graph.iota(padded, 1, 2).minimum(padded - graph.iota(padded, 1, 2))
    kernel = _roots(lag * lag, 2 * length, dtype)
    chirp = kernel.each(lambda part: part.slice(1, 0, length))
    turned = chirp.each(lambda part: x * part) if isinstance(x, Value) else x * chirp
    product = fast(turned.each(lambda part: part.pad([(0, 0), (0, padded - length)]))) * fast(kernel.conjugate())
    convolved = fast(product.conjugate()).conjugate().each(lambda part: part.slice(1, 0, length))
    return (convolved * chirp).each(lambda part: part / padded)


def _transform_in_stages(x: Complex, stages: Size) -> Complex:
    """Stockham's radix-2 transform, for a power-of-two length that is only known at run time."""
    graph, length = x.real.graph, x.real.shape[1]

    def stage(number: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        places, span = graph.iota(length), 1 << graph.sizes(number)
        source = (places >> graph.sizes(number + 1)) * span + (places & (span - 1))
        even = Complex(*(part.gather(source, axis=1, clamp=True) for part in state))
        odd = Complex(*(part.gather(source + length // 2, axis=1, clamp=True) for part in state))
        odd = odd * _roots(places, span * 2, x.real.dtype)
        return None, [even.real + odd.real, even.imaginary + odd.imaginary], []

    return Complex(*nn.build_loop(graph, stages, None, [x.real, x.imaginary], stage)[0])

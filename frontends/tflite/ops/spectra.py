"""Fourier transforms. A complex64 tensor is held as uint64, with the real part's bits in the low half."""

from __future__ import annotations

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....tensors.dtypes import F32, U32, U64
from ...fourier import Complex, transform
from ..node import Node
from ..registry import converter

MAX_LENGTH = 1 << 20


def _parts(z: Value) -> Complex:
    expect(z.dtype == U64, "its input must be complex")
    return Complex(z.cast(U32).bitcast(F32), (z >> 32).cast(U32).bitcast(F32))


def _joined(z: Complex) -> Value:
    return z.real.bitcast(U32).cast(U64) | (z.imaginary.bitcast(U32).cast(U64) << 32)


def complex_product(a: Value, b: Value) -> Value:
    return _joined(_parts(a) * _parts(b))


def complex_cast(node: Node) -> Value:
    x = node.input(0)
    if not node.input_tensor(0).is_complex:
        return x.cast(F32).bitcast(U32).cast(U64)
    return x if node.output_tensor().is_complex else _parts(x).real.cast(node.output_dtype())


@converter("REAL", "IMAG", complex=True)
def part(graph: Graph, node: Node) -> Value:
    z = _parts(node.input(0))
    return z.imaginary if node.op_type == "IMAG" else z.real


@converter("COMPLEX_ABS", complex=True)
def magnitude(graph: Graph, node: Node) -> Value:
    """Scaled by the larger part, so that the squares cannot overflow."""
    z = _parts(node.input(0)).each(abs)
    large, small = z.real.maximum(z.imaginary), z.real.minimum(z.imaginary)
    ratio = graph.select(large.equal(small), 1, small / large)
    return large * (ratio * ratio + 1).apply(nn.SqrtOp)


@converter("RFFT2D", complex=True, limits="lengths are powers of two")
def rfft_2d(graph: Graph, node: Node) -> Value:
    x, lengths = node.input(0), node.constant_integers(1)
    node.expect(x.rank >= 2 and len(lengths) == 2, "it takes at least two axes, and a length for each of the last two")
    node.expect(
        all(0 < size <= MAX_LENGTH and size.bit_count() == 1 for size in lengths), "lengths must be powers of two"
    )
    node.expect(x.dtype == F32, f"it takes float32, not {x.dtype}")
    height, width = lengths
    x = x.pad([(0, 0)] * (x.rank - 2) + [(0, height - x.shape[-2]), (0, width - x.shape[-1])])
    spectrum = transform(x).each(lambda half: half.slice(-1, 0, width // 2 + 1))
    if height > 1:
        spectrum = transform(spectrum.move_axis(-1, -2)).move_axis(-1, -2)
    return _joined(spectrum)

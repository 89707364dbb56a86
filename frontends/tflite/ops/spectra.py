"""Fourier transforms. A complex64 tensor is held as uint64, with the real part's bits in the low half."""

from __future__ import annotations

import numpy as np

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....support.dtypes import F32, U32, U64
from ..node import Node
from ..registry import converter

DIRECT_LENGTH = 64  # up to which a transform is one matrix product
MAX_LENGTH = 1 << 20


def _parts(z: Value) -> tuple[Value, Value]:
    expect(z.dtype == U64, "its input must be complex")
    return z.cast(U32).bitcast(F32), (z >> 32).cast(U32).bitcast(F32)


def _joined(real: Value, imaginary: Value) -> Value:
    return real.bitcast(U32).cast(U64) | (imaginary.bitcast(U32).cast(U64) << 32)


def complex_product(a: Value, b: Value) -> Value:
    (x, y), (u, v) = _parts(a), _parts(b)
    return _joined(x * u - y * v, x * v + y * u)


def complex_cast(node: Node) -> Value:
    x = node.input(0)
    if not node.input_tensor(0).is_complex:
        return x.cast(F32).bitcast(U32).cast(U64)
    return x if node.output_tensor().is_complex else _parts(x)[0].cast(node.output_dtype())


@converter("REAL", "IMAG", complex=True)
def part(graph: Graph, node: Node) -> Value:
    return _parts(node.input(0))[node.kind == "IMAG"]


@converter("COMPLEX_ABS", complex=True)
def magnitude(graph: Graph, node: Node) -> Value:
    """Scaled by the larger part, so that the squares cannot overflow."""
    a, b = map(abs, _parts(node.input(0)))
    large, small = a.maximum(b), a.minimum(b)
    ratio = graph.select(large.equal(small), 1, small / large)
    return large * (ratio * ratio + 1).apply(nn.SqrtOp)


def _roots(rows: int, columns: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    angles = -2 * np.pi / length * (np.outer(np.arange(rows), np.arange(columns)) % length)
    return np.cos(angles).astype(F32), np.sin(angles).astype(F32)


def _transform(real: Value, imaginary: Value | None, length: int) -> tuple[Value, Value]:
    """Of the last axis. A long one is a matrix: transform its columns, turn each element, transform its rows."""
    graph, lead = real.graph, real.shape[:-1]
    if length <= DIRECT_LENGTH:
        cos, sin = map(graph.constant, _roots(length, length, length))
        if imaginary is None:
            return real @ cos, real @ sin
        return real @ cos - imaginary @ sin, real @ sin + imaginary @ cos
    rows = min(DIRECT_LENGTH, 1 << (length.bit_length() // 2))
    columns = length // rows

    def by_column(x: Value) -> Value:
        return x.reshape([*lead, rows, columns]).move_axis(-1, -2)

    x, y = _transform(by_column(real), None if imaginary is None else by_column(imaginary), rows)
    cos, sin = _roots(columns, rows, length)
    x, y = _transform((x * cos - y * sin).move_axis(-1, -2), (x * sin + y * cos).move_axis(-1, -2), columns)
    return x.move_axis(-1, -2).reshape([*lead, length]), y.move_axis(-1, -2).reshape([*lead, length])


@converter("RFFT2D", complex=True, limits="lengths are powers of two")
def rfft_2d(graph: Graph, node: Node) -> Value:
    x, lengths = node.input(0), node.ints(1)
    expect(x.rank >= 2 and len(lengths) == 2, "it takes at least two axes, and a length for each of the last two")
    expect(all(0 < size <= MAX_LENGTH and size.bit_count() == 1 for size in lengths), "lengths must be powers of two")
    height, width = lengths
    x = x.pad([(0, 0)] * (x.rank - 2) + [(0, height - x.shape[-2]), (0, width - x.shape[-1])])
    real, imaginary = (half.slice(-1, 0, width // 2 + 1) for half in _transform(x, None, width))
    if height > 1:
        halves = _transform(real.move_axis(-1, -2), imaginary.move_axis(-1, -2), height)
        real, imaginary = (half.move_axis(-1, -2) for half in halves)
    return _joined(real, imaginary)

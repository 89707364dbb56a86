"""Winograd's 3×3 convolution: tiles of m × m results from (m + 2)² products for each pair of channels, not 9m².

The points are 0, ±p, … and infinity, which lets each pair of rows of a transform share its even and its odd half.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import Derived, TensorType
from ...dialects.loop import Body, Scalar
from ...symbolic import sizes
from ...symbolic.sizes import Size
from .elements import padded
from .lowering import LoopBuilder

# For F(4×4), ±0.625 and ±1.5 lose about a third as much precision as the customary ±1 and ±2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}


@cache
def transforms(m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices for the image, the filter and the result: y = result @ ((filter @ g) * (image @ d))."""
    points = np.array([0.0, *(sign * p for p in _POINTS[m] for sign in (1, -1))])
    others = [np.delete(points, at) for at in range(len(points))]
    image = np.array([np.append(np.poly(rest)[::-1], 0) for rest in others] + [np.poly(points)[::-1]])
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)])
    filters = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], [0, 0, 1]])
    result = np.vstack([np.vander(points, m, increasing=True), np.eye(m)[-1]]).T
    return image, filters, result


def _combination(weights: Sequence[float], values: Sequence[Scalar]) -> Scalar:
    terms = sorted(((w, v) for w, v in zip(weights, values) if w), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for weight, value in terms[1:]:
        total = total + value if weight == 1 else total - value if weight == -1 else value.fma(weight, total)
    return total


def _transform_image(m: int, values: Sequence[Scalar]) -> list[Scalar]:
    matrix = transforms(m)[0]
    result = [_combination(matrix[0], values)]
    for row, point in zip(matrix[1:-1:2], _POINTS[m]):
        even, odd = _combination(row[::2], values[::2]), _combination(row[1::2] / point, values[1::2])
        result += [_combination((1, sign * point), (even, odd)) for sign in (1, -1)]
    return [*result, _combination(matrix[-1], values)]


def _transform_products(m: int, values: Sequence[Scalar]) -> list[Scalar]:
    pairs = list(zip(values[1:-1:2], values[2:-1:2]))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    rows = transforms(m)[2]
    return [
        _combination([row[0], *row[1:-1:2], row[-1]], [values[0], *halves[power % 2], values[-1]])
        for power, row in enumerate(rows)
    ]


class _Filters(Derived):
    """The transformed weights, as points × inputs × outputs."""

    def __init__(self, m: int, weights: np.ndarray) -> None:
        self.both = np.kron(matrix := transforms(m)[1], matrix).astype(weights.dtype)
        super().__init__(weights, (len(self.both), *weights.shape[2:]))

    def make(self) -> np.ndarray:
        """In many small products: a large one would wake BLAS's threads, which then spin while LLVM needs the cores."""
        taps = np.ascontiguousarray(self.origin).reshape(9, *self.shape[1:])
        np.matmul(self.both, taps.swapaxes(0, 1), (result := np.empty(self.shape, self.dtype)).swapaxes(0, 1))
        return result

    def at(self, offsets: np.ndarray) -> np.ndarray:
        point, row, column = np.unravel_index(offsets, self.shape)
        return (self.both[point].T * self.origin[:, :, row, column].reshape(9, -1)).sum(0)


def convolve(op: nn.ConvOp, builder: LoopBuilder) -> SSAValue:
    m, kind, weights = int(builder.strategy.removeprefix("winograd")), op.result.type, nn.constant_array(op.weights)
    assert weights is not None and not isinstance(op.pads, str)
    n, dtype, (batches, height, width, outputs), inputs = m + 2, kind.dtype, kind.shape, weights.shape[2]
    # With a dilation, the pixels that lie that far apart are a picture of their own, and such pictures interleave.
    (down, across), spans = op.dilations, [m * gap for gap in op.dilations]
    blocks = [sizes.ceildiv(side, span) for side, span in zip((height, width), spans)]
    sides = zip(op.pads, blocks, op.dilations, nn.shape_of(op.input)[1:])
    pads = [(before, (count * m + 2) * gap - size - before) for (before, _), count, gap, size in sides]
    image, (_, top, left, _) = padded(builder, op.input, [(0, 0), *pads, (0, 0)], 0)
    count = sizes.product(grid := (blocks[0], down, blocks[1], across))

    def corner(body: Body, tile: Size) -> tuple[Size, Size]:
        y, lower, x, further = body.ranges.unflatten(tile, grid)
        return y * spans[0] + lower, x * spans[1] + further

    with builder.map([batches, count, inputs], TensorType.of(dtype, [batches, count, n * n, inputs])) as body:
        batch, tile, channel = body.point
        y, x = corner(body, tile)
        half = body.local(dtype, (n, n))
        with body.each([n]) as (j,):
            column = [body.read(image, [batch, top + y + i * down, left + x + j * across, channel]) for i in range(n)]
            for i, value in enumerate(_transform_image(m, column)):
                body.write(half, [i, j], value)
        with body.each([n]) as (i,):
            for j, value in enumerate(_transform_image(m, [body.read(half, [i, j]) for j in range(n)])):
                body.write(body.outputs[0], [batch, tile, i * n + j, channel], value)
    tiles, filters = builder.results[0], builder.constant(_Filters(m, weights))

    with builder.map([batches, count, n * n, outputs], TensorType.of(dtype, [batches, count, n * n, outputs])) as body:
        batch, tile, point, output = body.point
        pair = lambda k: (body.read(tiles, [batch, tile, point, k]), body.read(filters, [point, k, output]))
        body.write(body.outputs[0], [batch, tile, point, output], body.contract(dtype, [inputs], pair))
    products = builder.results[0]

    with builder.map([batches, count, outputs], kind) as body:
        batch, tile, channel = body.point
        y, x = corner(body, tile)
        half = body.local(dtype, (m, n))
        with body.each([n]) as (j,):
            column = [body.read(products, [batch, tile, i * n + j, channel]) for i in range(n)]
            for i, value in enumerate(_transform_products(m, column)):
                body.write(half, [i, j], value)
        with body.each([m]) as (i,), body.when(y + i * down, height):
            for j, value in enumerate(_transform_products(m, [body.read(half, [i, j]) for j in range(n)])):
                with body.when(x + j * across, width):
                    body.write(body.outputs[0], [batch, y + i * down, x + j * across, channel], value)
    return builder.results[0]

"""Winograd's convolution: along an axis, m results of a window of r taps take m + r − 1 products, and not m · r.

The points are ±p, … and infinity, with 0 if their number is even. So each pair of rows of a transform shares its even
and its odd half.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import Derived, TensorType
from ...dialects.loop import Body, Scalar
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ..optimize.winograd_tiles import Cut, cuts_of
from .elements import padded
from .lowering import LoopBuilder

# By their number. With two pairs, these lose about a third as much precision as the customary ±1 and ±2.
_PAIRS = {1: (1.0,), 2: (0.625, 1.5), 3: (0.5, 1.0, 2.0)}


class _Transforms(NamedTuple):
    """y = result @ ((filter @ g) * (image @ d))"""

    image: np.ndarray
    filter: np.ndarray
    result: np.ndarray


def _pairs(cut: Cut) -> Iterator[tuple[int, float]]:
    """The position of each positive point, which its negative follows."""
    return zip(range(1 - cut.points % 2, cut.points - 1, 2), _PAIRS[(cut.points - 1) // 2])


@cache
def _transforms(cut: Cut) -> _Transforms:
    points = np.zeros(cut.points - 1)
    for at, point in _pairs(cut):
        points[at : at + 2] = point, -point
    others = [np.delete(points, at) for at in range(len(points))]
    image = np.array([np.append(np.poly(rest)[::-1], 0) for rest in others] + [np.poly(points)[::-1]])
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)])
    filters = np.vstack([np.vander(points, cut.taps, increasing=True) / scales[:, None], np.eye(cut.taps)[-1]])
    result = np.vstack([np.vander(points, cut.results, increasing=True), np.eye(cut.results)[-1]]).T
    return _Transforms(image, filters, result)


def _combination(weights: Iterable[float], values: Sequence[Scalar]) -> Scalar:
    terms = sorted(((w, v) for w, v in zip(weights, values) if w), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for weight, value in terms[1:]:
        total = total + value if weight == 1 else total - value if weight == -1 else value.fma(weight, total)
    return total


def _transform_image(cut: Cut, values: Sequence[Scalar]) -> list[Scalar]:
    matrix, parity = _transforms(cut).image, cut.points % 2
    result = [] if parity else [_combination(matrix[0], values)]
    for at, point in _pairs(cut):
        same = _combination(matrix[at, parity::2], values[parity::2])
        opposite = _combination(matrix[at, 1 - parity :: 2] / point, values[1 - parity :: 2])
        result += [_combination((1, sign * point), (same, opposite)) for sign in (1, -1)]
    return [*result, _combination(matrix[-1], values)]


def _transform_products(cut: Cut, values: Sequence[Scalar]) -> list[Scalar]:
    places, zero = [at for at, _ in _pairs(cut)], slice(1 - cut.points % 2)
    halves = [values[at] + values[at + 1] for at in places], [values[at] - values[at + 1] for at in places]
    return [
        _combination([*row[zero], *row[places], row[-1]], [*values[zero], *halves[power % 2], values[-1]])
        for power, row in enumerate(_transforms(cut).result)
    ]


class _Filters(Derived):
    """The transformed weights, as points × pieces × the taps along the other axes × inputs × outputs."""

    def __init__(self, cuts: dict[int, Cut], weights: np.ndarray) -> None:
        by_axis = (_by_pieces(cut, weights.shape[axis]) for axis, cut in cuts.items())
        self.matrix = reduce(np.kron, by_axis).astype(weights.dtype)
        taps_first = np.moveaxis(weights, list(cuts), range(len(cuts)))
        super().__init__(taps_first, (len(self.matrix), *taps_first.shape[len(cuts) :]))

    def make(self) -> np.ndarray:
        """In many small products: a large one would wake BLAS's threads, which then spin while LLVM needs the cores."""
        result, (rows, taps), outputs = np.empty(self.shape, self.dtype), self.matrix.shape, self.shape[-1]
        by_tap = np.ascontiguousarray(self.origin).reshape(taps, -1, outputs)
        np.matmul(self.matrix, by_tap.swapaxes(0, 1), result.reshape(rows, -1, outputs).swapaxes(0, 1))
        return result

    def at(self, offsets: np.ndarray) -> np.ndarray:
        row, *rest = np.unravel_index(offsets, self.shape)
        return (self.matrix[row].T * self.origin[(..., *rest)].reshape(self.matrix.shape[1], -1)).sum(0)


def _by_pieces(cut: Cut, window: int) -> np.ndarray:
    """The filter's matrix with a row for each point and piece. The last piece may reach past the window."""
    matrix = np.einsum("pt,ab->pabt", _transforms(cut).filter, np.eye(cut.pieces))
    return matrix.reshape(cut.points * cut.pieces, -1)[:, :window]


def _separably(
    body: Body,
    cuts: Sequence[Cut],
    transform: Callable[[Cut, Sequence[Scalar]], list[Scalar]],
    read: Callable[[Sequence[Size]], Scalar],
    write: Callable[[Sequence[Size], Scalar], None],
    half: SSAValue | None,
) -> None:
    """Transforms along one axis, or along two by way of `half`."""
    first, last = cuts[0], cuts[-1]
    if half is None:
        for i, value in enumerate(transform(first, [read([i]) for i in range(first.points)])):
            write([i], value)
        return
    with body.each([last.points]) as (j,):
        for i, value in enumerate(transform(first, [read([i, j]) for i in range(first.points)])):
            body.write(half, [i, j], value)
    with body.each(nn.shape_of(half)[:1]) as (i,):
        for j, value in enumerate(transform(last, [body.read(half, [i, j]) for j in range(last.points)])):
            write([i, j], value)


class _Convolution:
    """Three maps: the image's transform, a product for each point, and the products' transform.

    Their rows are the tiles. Along an axis that is not transformed but has taps, a product reads the neighbouring tiles
    too. Such axes are the innermost, so that a run of the other tiles needs no halo, and can be a band.
    """

    def __init__(self, op: nn.ConvOp, builder: LoopBuilder) -> None:
        self.op, self.builder, self.kind, self.gaps = op, builder, op.result.type, op.dilations
        *window, self.inputs, self.outputs = sizes.static(nn.shape_of(op.weights))
        self.cuts = cuts_of(window, int(builder.strategy.removeprefix("winograd")))
        self.transformed = {axis: cut for axis, cut in enumerate(self.cuts) if cut.results > 1}
        self.sliding = [axis for axis, cut in enumerate(self.cuts) if cut.results == 1 < cut.pieces]
        self.tiles = [cut.tiles(side, gap) for cut, side, gap in zip(self.cuts, self.kind.shape[1:], self.gaps)]
        self.grid = {axis: count for axis, count in enumerate(self.tiles) if axis not in self.sliding}
        self.points = tuple(cut.points for cut in self.transformed.values())
        self.pieces = math.prod(cut.pieces for cut in self.transformed.values())

    def rows(self, has_halo: bool = False) -> list[Size]:
        along = (self.tiles[axis] + has_halo * (self.cuts[axis].pieces - 1) * self.gaps[axis] for axis in self.sliding)
        return [self.kind.shape[0], sizes.product(self.grid.values()), *along]

    def pixel(self, body: Body, row: Sequence[Size], within: Sequence[Size]) -> list[Size]:
        """Along each axis of the picture, for a place in a tile along the transformed ones."""
        tile = dict(
            zip([*self.grid, *self.sliding], [*body.ranges.unflatten(row[1], (*self.grid.values(),)), *row[2:]])
        )
        steps = dict(zip(self.transformed, within))
        return [
            cut.corner(tile[axis], gap) + steps.get(axis, 0) * gap
            for axis, (cut, gap) in enumerate(zip(self.cuts, self.gaps))
        ]

    def transformed_image(self) -> SSAValue:
        op, builder, rows, cuts = self.op, self.builder, self.rows(has_halo=True), [*self.transformed.values()]
        assert not isinstance(op.pads, str)
        sides = zip(self.cuts, self.tiles, self.gaps, op.pads, nn.shape_of(op.input)[1:])
        pads = [
            (before, count * cut.results + (cut.pieces * cut.taps - 1) * gap - size - before)
            for cut, count, gap, (before, _), size in sides
        ]
        image, starts = padded(builder, op.input, [(0, 0), *pads, (0, 0)], 0)
        kind = TensorType.of(self.kind.dtype, [*rows, math.prod(self.points), self.pieces, self.inputs])
        with builder.map([*rows, self.pieces, self.inputs], kind) as body:
            *row, piece, channel = body.point

            def read(within: Sequence[Size]) -> Scalar:
                pixel = self.pixel(body, row, [within[0] + piece * cuts[0].taps, *within[1:]])
                return body.read(image, [row[0], *(start + at for start, at in zip(starts[1:], pixel)), channel])

            def write(point: Sequence[Size], value: Scalar) -> None:
                body.write(body.outputs[0], [*row, indices.flatten(point, self.points), piece, channel], value)

            half = body.local(kind.dtype, self.points) if len(cuts) > 1 else None
            _separably(body, cuts, _transform_image, read, write, half)
        return builder.results[0]

    def products(self, image: SSAValue) -> SSAValue:
        weights = nn.constant_array(self.op.weights)
        assert weights is not None
        filters = self.builder.constant(_Filters(self.transformed, weights))
        taps = [weights.shape[axis] for axis in self.sliding]
        shape = (math.prod(self.points), self.pieces, *taps, self.inputs, self.outputs)

        def element(body: Body, index: list[Size]) -> Scalar:
            batch, tile, *along, point, output = index

            def pair(piece: Size, *term: Size) -> tuple[Scalar, Scalar]:
                met = [at + tap * self.gaps[axis] for at, tap, axis in zip(along, term, self.sliding)]
                seen = body.read(image, [batch, tile, *met, point, piece, term[-1]])
                return seen, body.read(filters, [point, piece, *term, output], shape)

            return body.contract(self.kind.dtype, shape[1:-1], pair)

        return self.builder.tabulate(TensorType.of(self.kind.dtype, [*self.rows(), shape[0], self.outputs]), element)

    def result(self, products: SSAValue) -> SSAValue:
        cuts = [*self.transformed.values()]
        with self.builder.map([*self.rows(), self.outputs], self.kind) as body:
            *row, channel = body.point
            read = lambda point: body.read(products, [*row, indices.flatten(point, self.points), channel])

            def write(within: Sequence[Size], value: Scalar) -> None:
                pixel = self.pixel(body, row, within)
                with ExitStack() as inside:
                    for axis in self.transformed:
                        inside.enter_context(body.when(pixel[axis], self.kind.shape[1 + axis]))
                    body.write(body.outputs[0], [row[0], *pixel, channel], value)

            half = body.local(self.kind.dtype, (cuts[0].results, cuts[1].points)) if len(cuts) > 1 else None
            _separably(body, cuts, _transform_products, read, write, half)
        return self.builder.results[0]


def convolve(op: nn.ConvOp, builder: LoopBuilder) -> SSAValue:
    steps = _Convolution(op, builder)
    return steps.result(steps.products(steps.transformed_image()))

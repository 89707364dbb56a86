"""One factor of a product as a matrix of positions by terms, and the copy of a block of that in local memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...dialects import loop
from ...dialects.loop import Factor, Scalar
from ...dialects.simd import LANE
from ...symbolic import indices, sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Size
from ...tensors.dtypes import DType
from ..kernels.vectorizer import Vectorizer, widened
from .grid import Grid, named

VECTOR_BYTES = 16  # which a GPU moves at once, and which also skew the lines of a block over the banks of local memory


@dataclass(frozen=True)
class Side:
    """The positions are the product's rows for one factor, and its columns for the other."""

    factor: Factor
    positions: Axes  # taken as one axis, as the terms are
    terms: Axes
    convert: Callable[[Scalar], Scalar] = lambda value: value

    @property
    def count(self) -> Size:
        return sizes.product(extent for _, extent in self.positions)

    def runs_along(self, axes: Axes) -> bool:
        """Whether neighbours along the last of these axes are neighbours in memory."""
        reads = [op for op in self.factor.ops if isinstance(op, loop.ReadOp)]
        return bool(axes) and {indices.stride(read.offset, axes[-1][0]) for read in reads} <= {0, 1}

    def at(self, grid: Grid, position: Size) -> dict[str, Size]:
        """Positions past the end repeat the last one."""
        ranges, count = grid.body.ranges, self.count
        if not ranges.at_most(position + 1, count):
            position = sizes.minimum(position, sizes.maximum(count - 1, 0))
        return named(self.positions, ranges.unflatten(position, tuple(extent for _, extent in self.positions)))

    def evaluate(self, item: Vectorizer) -> Scalar:
        for op in self.factor.ops:
            item.copy(op)
        return self.convert(item.values[self.factor.value])

    def vector(self, grid: Grid, bindings: Mapping[str, Size], start: Size, lanes: int, block: int) -> Scalar:
        """Neighbouring positions of a lone axis. `start` may go as far as the next multiple of `block`."""
        if lanes == 1:
            return self.evaluate(grid.item({**bindings, **self.at(grid, start)}))
        ((variable, extent),) = self.positions
        count = None if extent % block == 0 else sizes.clamp(extent - start, 0, lanes)
        return self.evaluate(grid.item({**bindings, str(variable): start + LANE}, (1, lanes), count))


def sides_of(product: loop.MatrixProduct, widen: bool = True) -> tuple[Side, Side]:
    """With `widen`, in the accumulator's type."""
    contraction = product.contraction
    convert = lambda is_rhs: lambda value: widened(contraction, value, is_rhs) if widen else value
    return (
        Side(product.left, product.rows, contraction.axes, convert(product.is_swapped)),
        Side(product.right, (product.column,), contraction.axes, convert(not product.is_swapped)),
    )


@dataclass(frozen=True)
class Staging:
    """How a group keeps blocks in local memory: `copies` of `depth` terms each."""

    dtype: DType
    depth: int
    copies: int
    lanes: int  # that an item fetches at once, at most
    by_position: bool  # whether the terms of a position lie side by side, or else the positions of a term

    def pitch(self, width: int) -> int:
        return (self.depth if self.by_position else width) + VECTOR_BYTES // self.dtype.itemsize

    def elements(self, width: int) -> int:
        """Of one copy."""
        return self.pitch(width) * (width if self.by_position else self.depth)


class Block:
    """`width` positions of a side from `first` on. The group's items fetch them together, a few terms at a time."""

    def __init__(
        self, grid: Grid, side: Side, staging: Staging, bindings: Mapping[str, Size], first: Size, width: int
    ) -> None:
        self.grid, self.side, self.staging = grid, side, staging
        self.bindings, self.first, self.width = bindings, first, width
        self.memory = grid.local(staging.dtype, staging.copies * staging.elements(width))
        self.along_terms = side.runs_along(side.terms) or len(side.positions) != 1

    def offset(self, copy: Size, position: Size, term: Size) -> Size:
        line, along = (position, term) if self.staging.by_position else (term, position)
        return copy * self.staging.elements(self.width) + line * self.staging.pitch(self.width) + along

    @cached_property
    def lanes(self) -> int:
        if not self.along_terms:
            return math.gcd(self.staging.lanes, self.width)
        if not self.side.runs_along(self.side.terms):
            return 1
        return math.gcd(self.staging.lanes, self.staging.depth, sizes.content(self.side.terms[-1][1]))

    def _order(self) -> list[tuple[int, int, int]]:
        """The digits of a vector's number: the range of each, and how far it moves the position and the term.

        Neighbouring items fetch from the same 32 bytes or more, and store to different banks.
        """
        width, depth, lanes = self.width, self.staging.depth, self.lanes
        if not self.along_terms:
            digits = [(depth, 0, 1), (width // lanes, lanes, 0)]
            return digits[::-1] if self.staging.by_position else digits
        if self.staging.by_position and width % 8 == 0:  # lines that are four apart fill the banks between them
            return [(width // 8, 8, 0), (4, 1, 0), (2, 4, 0), (depth // lanes, 0, lanes)]
        together = math.lcm(math.gcd(depth, 8), lanes)
        return [(depth // together, 0, together), (width, 1, 0), (together // lanes, 0, lanes)]

    def fetch(self, first_term: Size, whole_to: int) -> Callable[[Size], None]:
        """Loads this item's share, and gives a function that stores it in a copy.

        The terms go on to the next multiple of `whole_to`. Past the last they are zeros, so that no infinity counts.
        """
        grid, body, order, lanes = self.grid, self.grid.body, self._order(), self.lanes
        vectors, terms = math.prod(n for n, _, _ in order), sizes.product(extent for _, extent in self.side.terms)
        lane, fetched = LANE if lanes > 1 else 0, []
        for start in range(0, vectors, grid.items):  # items that are left over repeat a load, and store nothing
            number = body.ranges.simplify((start + grid.member) % vectors)
            digits = grid.digits(number, [n for n, _, _ in order], "j")
            position, term = (sizes.total(d * steps[axis] for d, steps in zip(digits, order)) for axis in (1, 2))
            value = self._load(self.first + position, first_term + term, terms, whole_to)
            fetched.append((vectors - start, position, term, value))

        def store(copy: Size) -> None:
            for left, position, term, value in fetched:
                if terms % whole_to != 0:
                    value = (body.index(first_term + term) < terms).select(value, 0)
                place = (position, term + lane) if self.along_terms else (position + lane, term)
                with body.when(grid.member, left):
                    grid.item({}, (1, lanes)).store(self.memory, self.offset(copy, *place), value)

        return store

    def _load(self, position: Size, term: Size, terms: Size, whole_to: int) -> Scalar:
        grid, side, lanes = self.grid, self.side, self.lanes if self.along_terms else 1
        *outer, last = (extent for _, extent in side.terms)
        step = term // lanes
        step = step if terms % whole_to == 0 else sizes.minimum(step, sizes.maximum(terms // lanes - 1, 0))
        *index, inner = grid.digits(grid.body.define("u", step, terms // lanes), [*outer, last // lanes], "k")
        bindings = {**self.bindings, **named(side.terms, [*index, inner * lanes + (LANE if lanes > 1 else 0)])}
        if self.along_terms:
            return side.evaluate(grid.item(bindings | side.at(grid, position), (1, lanes)))
        return side.vector(grid, bindings, position, self.lanes, self.width)


def staged_sum(
    blocks: Sequence[Block],
    first_term: Size,
    terms: Size,
    totals: Sequence[Scalar],
    tile: tuple[int, int],
    multiply: Callable[[Size, Size, Sequence[Scalar]], Sequence[Scalar]],
    whole_to: int = 0,
) -> list[Scalar]:
    """Runs over the terms in stages. `multiply` takes a stage's number, the copy that holds it, and the totals."""
    grid, staging = blocks[0].grid, blocks[0].staging
    body, stages = grid.body, sizes.ceildiv(terms, staging.depth)
    fetch = lambda stage: [b.fetch(first_term + stage * staging.depth, whole_to or staging.depth) for b in blocks]

    def in_turn(stage: Size, *carried: Scalar) -> Sequence[Scalar]:
        for store in fetch(stage):
            store(0)
        grid.barrier()
        following = multiply(stage, 0, carried)
        grid.barrier()
        return following

    def overlapped(stage: Size, *carried: Scalar) -> Sequence[Scalar]:
        """The last trip fetches its own terms again, which costs less than a branch or a second body."""
        stores = fetch(body.define("u", sizes.minimum(stage + 1, stages - 1), stages))
        following = multiply(stage, stage % 2, carried)
        for store in stores:
            store(1 - stage % 2)
        grid.barrier()
        return following

    if staging.copies == 2:
        with body.when(0, stages):
            for store in fetch(0):
                store(0)
        grid.barrier()
    return body.loop(stages, overlapped if staging.copies == 2 else in_turn, totals, [tile] * len(totals), "k")

"""Winograd's inner product of 1968, which trades multiplications for additions:

    a0·b0 + a1·b1 = (a0 + b1)·(a1 + b0) − a0·a1 − b0·b1

The last two products are summed once for each row and once for each column. A core that has adders beside its
multipliers keeps both busy if two thirds of the terms go in such pairs, and the rest as they are.

Adding an activation to a weight loses the digits of the smaller, so both are first scaled to about 1, by powers of two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import loop, nn
from ...dialects.attributes import Scaled, TensorType, same_bits
from ...dialects.loop import PAIRED, Body, Scalar
from ...symbolic import indices, sizes
from ...symbolic.sizes import Shape, Size
from ...tensors.dtypes import F32, I32
from ..optimize.conv_strategies import WINOGRAD_DOT
from ..optimize.narrow_weights import stored
from ..remarks import remark
from .long_sums import Block, blocked_sum, even_blocks
from .lowering import LoopBuilder, spread_pitch

_MOST_STEPS = 520  # in one kernel, so that the rows, a panel of weights and the next all stay in the second-level cache
_SAMPLE = 32  # weights of each row and of each column
_FAINT, _MOST_FAINT = 1 / 256, 1 / 3  # a magnitude once scaled, and the share of a sample that may be below it
_NEGLIGIBLE = np.float32(2.0**-60)  # a row or a column that is smaller than this is not scaled up any further
_EXPONENT, _MAGNITUDE = 0x7F800000, 0x7FFFFFFF  # bits of a float32

Term = Callable[[Body, Sequence[Size], Sequence[Size]], Scalar]  # the activation of a row, at an index of the weights


class Balanced(NamedTuple):
    """Weights as terms × columns. Divided by `rows[:, None] * columns`, each row and each column is about 1."""

    matrix: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @property
    def steps(self) -> int:
        """A step takes three terms in a row, which the cache fetches as one stream, and pairs the first two."""
        return len(self.matrix) // 3

    def part(self, rows: slice) -> Scaled:
        return Scaled(self.matrix[rows], 1 / self.rows[rows], 1 / self.columns)

    def paired_sums(self) -> np.ndarray:
        first, second = (self.part(slice(at, 3 * self.steps, 3)) for at in range(2))
        return np.einsum("t,tn,tn->n", first.rows * second.rows, first.origin, second.origin) / self.columns**2


def _power_near_root(squares: np.ndarray) -> np.ndarray:
    return np.exp2(np.rint(np.log2(np.maximum(squares, _NEGLIGIBLE**2)) / 2))


@np.errstate(all="ignore")
def balanced(matrix: np.ndarray) -> Balanced | None:
    """None if much of a row or a column is zero or faint, as in an identity, or if a weight is not finite.

    A result's error grows with all the activations of its row, which is only harmless if it depends on most of them.
    """
    terms, count = matrix.shape
    rows = _power_near_root(np.einsum("kn,kn->k", matrix, matrix) / count)
    columns = _power_near_root(np.einsum("k,kn,kn->n", rows**-2, matrix, matrix) / terms)
    if not (np.isfinite(rows).all() and np.isfinite(columns).all()):
        return None
    some_rows, some_columns = (slice(None, None, size // _SAMPLE | 1) for size in matrix.shape)
    row_floors, column_floors = (np.where(scales > _NEGLIGIBLE, scales, 0) for scales in (rows, columns))
    is_faint = lambda k, n: np.abs(matrix[k, n]) < _FAINT * row_floors[k, None] * column_floors[n]
    shares = is_faint(slice(None), some_columns).mean(1), is_faint(some_rows, slice(None)).mean(0)
    return Balanced(matrix, rows, columns) if max(map(np.max, shares)) <= _MOST_FAINT else None


def paired_weights(op: nn.MatmulOp | nn.ConvOp) -> list[Balanced] | None:
    """Those of each layer that shares the op, if it is marked for this method and they suit it."""
    if op.strategy != WINOGRAD_DOT:
        return None
    if not (arrays := loop.arrays_of(op.operands[1])):
        return remark(op, f"not {WINOGRAD_DOT}: its weights are held in 16 bits")
    found = [own for array in arrays if (own := balanced(array.reshape(-1, array.shape[-1])))]
    if len(found) < len(arrays):
        return remark(op, f"not {WINOGRAD_DOT}: its weights are sparse, or not finite")
    return found


def inner_product(
    builder: LoopBuilder, kind: TensorType, layers: Sequence[Balanced], terms: Shape, term: Term
) -> SSAValue:
    """`terms` has the axes of the weights that are summed over."""
    steps, count = layers[0].steps, len(layers[0].matrix)
    scaled, row_sums, row_scales = _balanced_rows(builder, kind.shape[:-1], layers, terms, term)
    builder.strategy, column_sums = WINOGRAD_DOT, builder.weights([own.paired_sums() for own in layers])

    taken: dict[range, Scaled] = {}
    if len(layers) == 1:
        builder.noted(Balanced).append((layers[0], taken))

    def scaled_part(rows: range) -> SSAValue:
        taken[rows] = (parts := [own.part(slice(rows.start, rows.stop)) for own in layers])[0]
        return builder.weights(parts)

    def paired_sum(body: Body, index: Sequence[Size], block: Block) -> Scalar:
        *row, column = index
        weights = scaled_part(range(first := 3 * block.start, first + 3 * sizes.fixed(block.terms)))

        def factors(step: Size) -> Iterator[Scalar]:
            for at in (3 * step, 3 * step + 1, 3 * step + 2):
                yield from (body.read(scaled, [*row, first + at]), body.read(weights, [at, column]))

        total = body.contract(F32, [block.terms], lambda at: list(factors(at)), form=PAIRED)
        return total if block.start else total - body.read(column_sums, [column])

    whole_sum = blocked_sum(builder, kind, even_blocks(steps, _MOST_STEPS), paired_sum)

    def element(body: Body, index: list[Size]) -> Scalar:
        *row, column = index
        total = whole_sum(body, index) - body.read(row_sums, row)
        for at in range(3 * steps, count):
            left_over = scaled_part(range(at, at + 1))
            total = body.read(scaled, [*row, at]).fma(body.read(left_over, [0, column]), total)
        column_scales = builder.weights([own.columns for own in layers])
        return total * body.read(column_scales, [column]) * body.read(row_scales, row)

    return builder.tabulate(kind, element)


def tied_lookup(op: nn.GatherOp, builder: LoopBuilder, row: Callable[[Body, list[Size]], Size]) -> SSAValue | None:
    """Rows of a table that a later product has as its scaled weights. Powers of two undo that scaling exactly."""
    table, kind = stored(op.input), op.result.type
    alike = [own for own in builder.noted(Balanced) if own[0].matrix.shape == nn.shape_of(table)[::-1]]
    if op.axis or len(op.indices) > 1 or not alike or (array := nn.constant_array(table)) is None or kind.dtype != F32:
        return None
    for weights, parts in (own for own in alike if same_bits(array.astype(F32, copy=False).T, own[0].matrix)):
        rows, columns = builder.constant(weights.rows), builder.constant(weights.columns)
        with builder.map(kind.shape[:-1], kind) as body:
            scale = body.read(columns, [column := row(body, body.point)])
            for terms, part in parts.items():
                with body.each([len(terms)]) as (at,):
                    value = body.read(builder.constant(part), [at, column]) * scale * body.read(rows, [terms[0] + at])
                    body.write(body.outputs[0], [*body.point, terms[0] + at], value)
        return builder.results[0]
    return None


def _balanced_rows(
    builder: LoopBuilder, outer: Shape, layers: Sequence[Balanced], terms: Shape, term: Term
) -> Sequence[SSAValue]:
    """The activations with each row scaled to about 1, each row's sum of the products of its pairs, and its scale."""
    count, steps, factors = len(layers[0].matrix), layers[0].steps, builder.weights([own.rows for own in layers])
    types = TensorType.of(F32, [*outer, spread_pitch(builder, count, F32)]), *[TensorType.of(F32, outer)] * 2
    builder.strategy = ""
    with builder.map(outer, *types) as body:
        row, (scaled, sums, scales), line = body.point, body.outputs, body.local(F32, (count,))

        def gather(*index: Size) -> Scalar:
            place = [indices.flatten(index, terms)]
            body.write(line, place, value := term(body, row, index) * body.read(factors, place))
            return value.bitcast(I32) & _MAGNITUDE

        peak, own = body.reduce("max", terms, gather), lambda at: body.read(line, [at])
        mean = body.reduce("add", [count], lambda at: own(at).apply("abs") * (1 / np.float32(count)))
        # The geometric mean of the two is near the root mean square, whose squares could overflow.
        power = (((peak >> 1) + (mean.bitcast(I32) >> 1)) & _EXPONENT).bitcast(F32).max(np.finfo(F32).tiny)
        inverse = 1 / power
        with body.each([count]) as (at,):
            body.write(scaled, [*row, at], own(at) * inverse)
        body.write(
            sums, row, body.reduce("add", [steps], lambda t: (own(3 * t) * inverse) * (own(3 * t + 1) * inverse))
        )
        body.write(scales, row, peak.equals(0).select(0.0, power))  # so that a row of zeros gives zeros exactly
    return builder.results

"""`#gpu.matrices`: subgroups multiply staged blocks with the device's matrix instruction."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...dialects import device, gpu
from ...dialects.loop import Scalar
from ...dialects.simd import LANE, tile_type
from ...machines.matrices import Layout
from ...symbolic.sizes import Size
from .epilogue import Share, finish
from .factors import VECTOR_BYTES, Block, Staging, sides_of, staged_sum
from .grid import Grid
from .products import blocks_of, product_of


def staging_of(schedule: gpu.Matrices) -> Staging:
    dtype = schedule.described.factors
    return Staging(dtype, schedule.staged, schedule.buffers, VECTOR_BYTES // dtype.itemsize, by_position=True)


def multiply_matrices(grid: Grid, schedule: gpu.Matrices) -> None:
    product, one, (tall, wide) = product_of(grid), schedule.described, schedule.fragments
    (height, width), tile, offset = one.total.shape, (1, one.total.elements), product.contraction.offset
    with blocks_of(grid, product, schedule.block, schedule.items) as (batch, row, column):
        body = grid.body
        down, across, member = grid.digits(grid.member, [*schedule.group, one.items])
        own_row, own_column = down * tall * height, across * wide * width
        lefts, rights = (
            Block(grid, side, staging_of(schedule), batch, first, size)
            for side, first, size in zip(sides_of(product, widen=False), (row, column), schedule.block)
        )

        def fragment(block: Block, layout: Layout, copy: Size, position: Size, term: Size) -> Scalar:
            item, within = grid.item({}, (1, layout.elements)), layout.position(member, LANE)
            return item.load(block.memory, block.offset(copy, position + within[0], term + within[1]))

        def instruction(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
            kind = tile_type(one.sums, tile)
            body.add(op := device.MatrixOp.make([a.ssa, b.ssa, total.ssa], [kind], instruction=one.name))
            return Scalar(body, op.result)

        def pairs(lhs: Sequence[Scalar], rhs: Sequence[Scalar]) -> list[tuple[Scalar, Scalar]]:
            """An offset of one factor adds that many times the other's sums, which a product with ones gives."""
            ones = [body.constant(1, one.factors)] if offset else []
            sums = itertools.product(ones, rhs) if product.is_swapped else itertools.product(lhs, ones)
            return [*itertools.product(lhs, rhs), *sums]

        def multiply(_: Size, copy: Size, totals: Sequence[Scalar]) -> list[Scalar]:
            def step(number: Size, *carried: Scalar) -> list[Scalar]:
                term = number * one.terms
                lhs = [fragment(lefts, one.lhs, copy, own_row + at * height, term) for at in range(tall)]
                rhs = [fragment(rights, one.rhs, copy, own_column + at * width, term) for at in range(wide)]
                return [instruction(*pair, total) for pair, total in zip(pairs(lhs, rhs), carried, strict=True)]

            steps = schedule.staged // one.terms
            return body.loop(steps, step, totals, [tile] * len(totals), "k", unroll=steps)

        zeros = [body.constant(0, one.sums)] * (tall * wide + bool(offset) * (wide if product.is_swapped else tall))
        totals = staged_sum([lefts, rights], 0, product.contraction.trips, zeros, tile, multiply)
        totals, sums = totals[: tall * wide], totals[tall * wide :]
        if offset:
            totals = [x + sums[at % wide if product.is_swapped else at // wide] * offset for at, x in enumerate(totals)]
        lanes = one.total.run
        rows = one.total.elements // lanes

        def row_of(number: Size) -> Size:
            within = one.total.position(member, number % rows * lanes)[0]
            return body.ranges.simplify(row + own_row + number // rows * height + within)

        first_column = column + own_column + one.total.position(member, 0)[1]
        share = Share((rows, lanes), wide, row_of, lambda number: first_column + number * width, schedule.block[1])
        finish(grid, product.contraction, totals, share, batch, product.rows, product.column)

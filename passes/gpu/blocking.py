"""Chooses the block of a product that one work-group computes, from an estimate of the time for one term.

Groups run in waves of one for each core. A larger block reads less for each product, and a smaller one leaves fewer
cores idle and wastes less at the edges.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from ...dialects import gpu, loop
from ...machines.gpus import Gpu
from ...symbolic import sizes
from ..costs import estimate
from . import attention, matrices, products

FEWEST_ROWS = 8  # for a block; with fewer, each weight is read about once anyway
_TALLEST_BLOCK = _WIDEST_BLOCK = 128
_SUBGROUPS_AT_ONCE = 4  # that a core issues instructions for, so that a smaller group takes as long
_LOCAL_LOAD, _FETCH = 4, 8  # the time to load a vector from local memory, and to stage one element, in multiply-adds
_STAGED_BYTES = 64  # of each row and column, for matrix instructions
_MOST_SUMS = 64  # registers of an item
_MOST_ROWS_AT_OPEN_SIZES = 8  # where each index takes two registers
_MATRIX_GAIN = 8  # over float32, for 16-bit factors


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _powers(low: int, high: int) -> Iterator[int]:
    return (1 << bits for bits in range(low.bit_length() - 1, high.bit_length()))


class Blocking:
    def __init__(self, product: loop.MatrixProduct, machine: Gpu, lanes: int) -> None:
        self.product, self.machine, self.lanes, self.dtype = (
            product,
            machine,
            lanes,
            product.contraction.result.type.dtype,
        )
        self.batch = estimate(sizes.product(extent for _, extent in product.batch), 8)
        self.rows, self.columns = estimate(product.row_count), estimate(product.column[1])
        self.terms = estimate(product.contraction.trips)

    def _time(self, schedule: gpu.Tiles | gpu.Matrices, for_item: float, fetch: float) -> tuple[float, int]:
        (height, width), profile = schedule.block, self.machine.profile
        groups = self.batch * math.ceil(self.rows / height) * math.ceil(self.columns / width)
        idle = max(1, min(_SUBGROUPS_AT_ONCE * profile.lockstep, self.machine.items) / schedule.items)
        time = idle * (schedule.items * for_item + (height + width) * fetch)
        return math.ceil(groups / max(profile.cores, 1)) * time, groups

    def _fits(self, schedule: gpu.Tiles | gpu.Matrices, staging: products.Staging) -> bool:
        local = staging.copies * sum(map(staging.elements, schedule.block)) * staging.dtype.itemsize
        is_small = schedule.block[0] <= _TALLEST_BLOCK and schedule.block[1] <= _WIDEST_BLOCK
        return is_small and 4 <= schedule.items <= self.machine.items and local <= self.machine.limits.local_bytes

    def tiles(self) -> gpu.Tiles | None:
        profile, lanes = self.machine.profile, self.lanes
        if not profile.depth or self.rows < FEWEST_ROWS or self.columns < 2 * lanes or self.terms < 4:
            return None
        depth, sides = min(profile.depth, power_of_two(self.terms)), list(_powers(2, 32))
        is_fixed = sizes.is_static((self.product.row_count, self.product.column[1], self.product.contraction.trips))
        tallest = profile.rows if is_fixed else min(profile.rows, _MOST_ROWS_AT_OPEN_SIZES)
        options = (
            gpu.Tiles((rows, lanes), (down, across), depth, buffers=buffers)
            for buffers in ((2, 1) if self.terms > depth else (1,))
            for rows, down, across in itertools.product(_powers(2, tallest), sides, sides)
        )

        def time(option: gpu.Tiles) -> tuple[float, ...]:
            loads = math.ceil(option.item[0] / lanes) + 1
            return -option.buffers, *self._time(option, option.item[0] * lanes + _LOCAL_LOAD * loads, _FETCH)

        return min((x for x in options if self._fits(x, products.staging_of(x, self.dtype))), key=time, default=None)

    def matrices(self) -> gpu.Matrices | None:
        contraction = self.product.contraction
        one = self.machine.matrix_instruction(contraction.stored_types[0])
        if one is None or not gpu.suits(one, contraction) or min(self.rows, self.columns, self.terms) < FEWEST_ROWS:
            return None
        depth = max(one.terms, min(_STAGED_BYTES // one.factors.itemsize, power_of_two(self.terms)))
        options = (
            gpu.Matrices(one.name, (tall, wide), (down, across), depth, 1 + (self.terms > depth))
            for tall, wide, down, across in itertools.product(
                _powers(1, 4), _powers(1, 8), _powers(1, 8), _powers(1, 8)
            )
            if tall * wide * one.total.elements <= _MOST_SUMS
        )

        def time(option: gpu.Matrices) -> tuple[float, ...]:
            (tall, wide), size = option.fragments, one.factors.itemsize
            loads = (tall * one.lhs.elements + wide * one.rhs.elements) * size / 4 / one.terms
            sums = tall * wide * one.total.elements * size / (2 * _MATRIX_GAIN)
            return self._time(option, sums + _LOCAL_LOAD * loads, _FETCH * size / 4)

        return min((x for x in options if self._fits(x, matrices.staging_of(x))), key=time, default=None)

    def attention(self, width: int) -> gpu.Attention | None:
        """The most queries that leave a group for each core, or else the fewest."""
        machine, across = self.machine, min(16, power_of_two(max(self.columns, width) // self.lanes))
        vectors = math.ceil(width / (across * self.lanes))
        depth = min(machine.profile.depth, across * self.lanes, power_of_two(self.terms))
        options = [
            gpu.Attention((rows, self.lanes), (down, across), depth)
            for rows, down in ((4, 16), (4, 8), (2, 8), (1, 8), (1, 4))
            if down * across <= machine.items and rows * vectors * self.lanes <= _MOST_SUMS // 2
        ]
        options = [replace(x, subgroup=min(machine.subgroup, x.tiles.items)) for x in options]
        room = machine.limits.local_bytes // self.dtype.itemsize
        fitting = [x for x in options if depth and attention.local_elements(x, width, self.dtype) <= room]
        groups = lambda option: self.batch * math.ceil(self.rows / option.tiles.block[0])
        busy = (x for x in fitting if groups(x) >= machine.profile.cores and x.tiles.block[0] < 2 * self.rows)
        return next(busy, next((x for x in fitting if x.item[0] == 1), None))

"""The cost model for one map on one core: which axis fills the vectors, the register tile, and the order of tiles.

Its cycles only have to rank the choices. The constants are in `machines/cpus.py`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from xdsl.ir import Operation

from ...dialects import loop
from ...dialects.cpu import Tiles
from ...dialects.loop import Access, MapAnalysis
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Expr, Size
from ...tensors import dtypes
from ..costs import LONG_SEQUENCE, estimate, instructions_of

_FEW_TOKENS = 32  # stands for a short batch or sequence, which is often a power of two
_SHUFFLED_STRIDE = 4  # up to this, a strided load reads whole vectors and picks from them
_MOST_ROWS = 14  # of a product's tile, when one pointer and fixed offsets reach them all
_ALIASING_BYTES = 1024  # rows that are a multiple of this apart compete for the same sets of the cache
_TRANSPOSED_ROWS = 256  # for one vector of lanes before the next, so that the prefetcher has few streams to follow
_FEWEST_OWN_ROWS = 64  # of a thread, which repay its reading all of the weights
_LONGEST_WINDOW = 128  # terms; a longer reduction gains nothing from sharing loads between neighbouring rows

Axis = tuple[Expr, Size]


class Choice(NamedTuple):
    cycles: float  # for one point of the map
    tiles: Tiles
    is_stencil: bool = False  # neighbouring rows read the same elements
    is_complete: bool = False  # the inside of the tile is chosen too


def counts_tokens(length: Size) -> bool:
    """Whether that many rows are just an open batch or sequence. Unlike a picture's pixels, those are often few."""
    return not isinstance(length, int) and length == sizes.product(map(sizes.symbol, sizes.symbols_of(length)))


def gives_own_rows(length: Size, threads: int) -> bool:
    """Whether a product has so many rows that threads share out those, and each reads all of the weights."""
    return isinstance(length, int) and length >= _FEWEST_OWN_ROWS * threads


class TileModel:
    def __init__(self, analysis: MapAnalysis, cpu: Cpu, threads: int = 1) -> None:
        self.analysis, self.cpu, self.costs, self.threads = analysis, cpu, cpu.costs, threads
        self.axes, self.width = analysis.kernel.axes, cpu.vector_bytes // analysis.element_bytes
        self.instructions = {op: count for op in analysis.ops if (count := instructions_of(op))}
        self.reduced = [access for access in analysis.accesses if access.is_reduced]
        self.can_transpose = analysis.is_repeatable and not analysis.structured and not analysis.has_locals
        self.is_paired = analysis.contraction is not None and analysis.contraction.form == loop.PAIRED

    def best(self, panel_lanes: int | None = None) -> Choice:
        """A contraction takes `panel_lanes` if it can."""
        analysis = self.analysis
        if analysis.contraction and (decoding := self._decoded_product(analysis.contraction)):
            return decoding
        across = [(self._cycles_across(axis), axis) for axis in reversed(self.axes) if analysis.is_uniform(axis[0])]
        cycles, axis = min([*across, (self._cycles_within(), None)], key=lambda option: option[0])
        if axis is None:
            return Choice(cycles, self._dot_products())
        if analysis.reduction is None or not analysis.is_repeatable or analysis.has_locals:
            return Choice(cycles, self._plain(axis))
        if (op := analysis.contraction) and len(self.reduced) == len(op.factors) and axis[0] not in op.batch:
            scalar, *_, vector = sorted(self.reduced, key=lambda access: access.varies_with(axis[0]))
            if vector.varies_with(axis[0]) and not scalar.varies_with(axis[0]):
                return self._product(op.trips, _across(op, axis[0]), axis, scalar, vector, panel_lanes)
        stencil = self._stencil(analysis.reduction, axis)
        return Choice(cycles, stencil or self._plain(axis), is_stencil=stencil is not None)

    # What fills the vectors.

    def _useful_lanes(self, extent: Size) -> float:
        count = max(estimate(extent), 1)
        return count / math.ceil(count / self.width) * (1 if isinstance(extent, int) else self.costs.masked_lane_share)

    def _plain_access(self, access: Access) -> float:
        return self.costs.store if access.is_write else self.costs.load

    def _access_cycles(self, access: Access, variable: Expr, lanes: float, row_axes: Axes = ()) -> float:
        """For one vector along the variable. A reduction's constants count as contiguous, since they get packed."""
        step, costs = access.stride(variable), self.costs
        if step in (0, 1) or (access.constant is not None and access.is_reduced and not access.looked_up):
            return self._plain_access(access)
        if step is not None and any(access.stride(other) == 1 for other, _ in row_axes):
            return costs.transposing_load + access.is_write
        if isinstance(step, int) and abs(step) <= _SHUFFLED_STRIDE and not access.is_write:
            return abs(step) + costs.load
        return lanes * costs.scalar_penalty ** ((step is None) + access.is_write)

    def _crossing(self, variable: Expr) -> list[Access]:
        return [access for access in self.analysis.accesses if access.stride(variable) not in (0, 1, None)]

    def _transposed_with(self, variable: Expr) -> Axis | None:
        """A tile has one axis of rows. This is the one along which most of the accesses that cross the lanes run."""
        crossing = self._crossing(variable)
        served = lambda axis: sum(access.stride(axis[0]) == 1 for access in crossing)
        axes = [axis for axis in self.axes if isinstance(axis[1], int) or self.analysis.contraction]
        return max(filter(served, axes), key=served, default=None) if self.can_transpose else None

    def _cycles_across(self, axis: Axis) -> float:
        """For one point, if neighbouring points along the axis fill the vectors."""
        analysis, costs = self.analysis, self.costs
        # An open size that is not the innermost is likely to be a batch of one.
        lanes = self._useful_lanes(axis[1]) if isinstance(axis[1], int) or axis == self.axes[-1] else 1
        others = (other,) if (other := self._transposed_with(axis[0])) else ()
        cycles = costs.loop_step
        for access in analysis.accesses:
            each = costs.load if access.is_private else self._access_cycles(access, axis[0], lanes, others)
            if each == costs.load and access.is_reduced and not all(access.varies_with(v) for v, _ in self.axes):
                each *= costs.shared_load_share
            cycles += estimate(analysis.trips(access.op)) * each
        work = sum(estimate(analysis.trips(op)) * count for op, count in self.instructions.items())
        weights = [access.dtype.itemsize for access in self.reduced if access.constant is not None]
        has_dots = weights and all(x.constant is not None or x.stride(axis[0]) in (0, 1) for x in self.reduced)
        terms_at_once = 4 / min(4, *weights) if has_dots and analysis.reduction is not None else 1
        return (cycles + work / costs.vector_ops_per_cycle) / lanes / terms_at_once

    def _cycles_within(self) -> float:
        """For one point, if the innermost loops of the body fill the vectors."""
        analysis, costs = self.analysis, self.costs
        swept = {nest: nest.axes[-1] for nest in analysis.innermost}
        lanes: dict[Operation | None, float] = {
            nest: self._useful_lanes(analysis.most(extent)) for nest, (_, extent) in swept.items()
        }
        each: dict[Operation, float] = {
            op: count / costs.vector_ops_per_cycle for op, count in self.instructions.items()
        }
        each |= {nest: costs.fold for nest in swept if isinstance(nest, loop.ReductionOp)}
        for access in analysis.accesses:
            nest = access.op.parent_op()
            if isinstance(nest, loop.UnorderedOp) and nest in swept:
                each[access.op] = self._access_cycles(access, swept[nest][0], lanes[nest])
            else:
                each[access.op] = self._plain_access(access)
        per_vector = (estimate(analysis.trips(op)) * n / lanes.get(op.parent_op(), 1) for op, n in each.items())
        return costs.loop_step + sum(per_vector)

    # The register tile.

    def _lane_choices(self, extent: Size, most_vectors: int) -> list[int]:
        """Whole vectors, or all of a short axis."""
        counts = [vectors * self.width for vectors in range(1, most_vectors + 1)]
        return sorted({max(1, min(count, extent)) for count in counts}) if isinstance(extent, int) else counts

    def _dot_products(self) -> Tiles:
        """With too few results in a row to fill a vector, several rows share each vector of the other factor."""
        analysis = self.analysis
        is_regular = analysis.is_repeatable and not analysis.has_locals and not analysis.has_data_control
        if (reduction := analysis.reduction) and len(self.reduced) == 2 and is_regular:
            for shared in reversed([x for x in self.reduced if any(x.varies_with(k) for k, _ in reduction.axes)]):
                for variable, extent in reversed(self.axes):
                    if not shared.varies_with(variable) and estimate(extent, 1) > 1 and analysis.is_uniform(variable):
                        rows = min(estimate(extent, 1), self.cpu.registers // 4)
                        return Tiles(row_axes=(variable,), rows=rows, last_rows=_last_rows(extent, repeats=True))
        return Tiles()

    def _plain(self, axis: Axis) -> Tiles:
        """One row of a few vectors, or a square where reads or writes cross the lanes and can be transposed."""
        (variable, extent), accesses, width = axis, self.analysis.accesses, self.width
        if (across := self._transposed_with(variable)) and isinstance(count := across[1], int):
            other, rows = across[0], max(1, min(count, max(8, min(width, 16))))
            # Rows that evict each other before their last cache line is full are better written to their ends.
            block = None if any(x.is_write and _aliases(x, other) for x in accesses) else _TRANSPOSED_ROWS
            lanes = self._lane_choices(extent, 1)[0]
            return Tiles(lane_axis=variable, lanes=lanes, row_axes=(other,), rows=rows, row_block=block)
        length = sum(self.instructions.values()) + len(accesses)  # a long body needs no unrolling to hide its loop
        most = 1 if self._crossing(variable) or self.analysis.has_locals or length > 40 else 2 if length > 16 else 4
        steps = lambda lanes: (
            math.ceil(estimate(extent) / lanes) * (math.ceil(lanes / width) + self.costs.step_in_vectors)
        )
        return Tiles(lane_axis=variable, lanes=min(self._lane_choices(extent, most), key=steps))

    def _stencil(self, reduction: loop.ReductionOp, axis: Axis) -> Tiles | None:
        """For pools and depthwise convolutions, in which neighbouring rows have loads in common."""
        variable, extent = axis
        others = [other for other in self.axes if other != axis and self.analysis.is_uniform(other[0])]
        is_contiguous = all(access.stride(variable) in (0, 1) for access in self.reduced)
        if not others or estimate(reduction.trips) > _LONGEST_WINDOW or not is_contiguous:
            return None
        side, count = others[-1], estimate(others[-1][1])
        most = 8 if self.cpu.registers > 16 else 6 if len(self.reduced) > 1 else 4
        rows = min(
            range(1, min(most, max(count, 1)) + 1),
            key=lambda rows: math.ceil(count / rows) * (rows + self.costs.halo_in_rows),
        )
        # An open side is often a multiple of 7 or 8, and seven rows and a single one serve both.
        rows = rows if isinstance(side[1], int) else min(most, 7)
        lanes = self._lane_choices(extent, 2 if rows <= 2 else 1)[-1]
        outer = [other for other in self.axes if other not in (axis, side)]
        strip = self._strip(reduction, outer[-1], lanes) if outer and lanes != extent else None
        return Tiles(lane_axis=variable, lanes=lanes, row_axes=(side[0],), rows=rows, strip=strip)

    def _strip(self, reduction: loop.ReductionOp, down: Axis, lanes: int) -> int | None:
        """Where the rows under one window overflow the first-level cache, it goes down a few channels at a time."""
        image = next((access for access in self.reduced if access.constant is None), None)
        # Lanes that fill only a part of a cache line would fetch each line several times.
        if image is None or self.analysis.contraction is None or lanes * image.dtype.itemsize < self.cpu.line_bytes:
            return None
        variable, height = down[0], self.analysis.most(down[1])
        strides = [(image.stride(k), taps) for k, taps in [(variable, 2), *reduction.axes]]
        reaches = [0 if stride is None else stride * (taps - 1) for stride, taps in strides]
        if not isinstance(height, int) or height < 2 or not all(isinstance(reach, int) for reach in reaches):
            return None
        pitch, *windows = map(sizes.fixed, reaches)
        span = (pitch + max(windows, default=0)) * image.dtype.itemsize
        return math.ceil(height / self.threads) if span > self.costs.window_share * self.cpu.l1_bytes else None

    def _decoded_product(self, op: loop.ContractOp) -> Choice | None:
        """Where several reads make one weight, the last axis is a panel of them, and the rows share their decoding."""
        analysis = self.analysis
        if self.is_paired or not self.axes or not analysis.is_repeatable or analysis.has_locals:
            return None
        (variable, lanes), weights = self.axes[-1], [x for x in self.reduced if x.varies_with(self.axes[-1][0])]
        is_packed = len(weights) > 1 and all(x.constant is not None and x.stride(variable) == 1 for x in weights)
        if not is_packed or lanes != 2 * self.width or not all(analysis.is_uniform(own) for own, _ in self.axes):
            return None
        row_axes = [axis for axis in self.axes[:-1] if axis[0] in _across(op, variable)][-1:]
        has_dots = op.form == loop.SCALED_BLOCKS  # a step's codes then stay in registers
        rows = self.cpu.registers // 8 if has_dots else (self.cpu.registers - 6) // 2
        rows = rows if row_axes else 1
        rows = min(rows, _MOST_ROWS - 2, *(max(extent, 1) for _, extent in row_axes if isinstance(extent, int)))
        last, trips = op.axes[-1]
        unroll = ((last, trips),) if not has_dots and isinstance(trips, int) and 1 < trips <= 16 else ()
        tiles = Tiles(
            lane_axis=variable, lanes=2 * self.width, row_axes=tuple(v for v, _ in row_axes), rows=rows, unroll=unroll
        )
        steps = sum(estimate(analysis.trips(each)) * count for each, count in self.instructions.items())
        return Choice(
            steps / self.costs.vector_ops_per_cycle / self.width,
            replace(tiles, roll_epilogue=rows > 1),
            is_complete=True,
        )

    def _product(
        self, trips: Size, role: Sequence[Expr], axis: Axis, scalar: Access, vector: Access, panel_lanes: int | None
    ) -> Choice:
        """Each step broadcasts an element of `scalar` for each row, and multiplies it with vectors of `vector`."""
        cpu, at_once = self.cpu, len(self.reduced) // 2
        row_axes = tuple(other for other in self.axes if other[0] in role and self.analysis.is_uniform(other[0]))
        terms, columns = max(estimate(trips), 1) * at_once, max(estimate(axis[1]), 1)
        all_rows = estimate(sizes.product(extent for _, extent in row_axes))
        options = self._product_tiles(axis, row_axes, terms, scalar, vector, panel_lanes)
        cycles, axes, rows, lanes, repeats = min(options, key=lambda option: option[0])
        last = _last_rows(sizes.product(extent for _, extent in axes), repeats)
        tiles = Tiles(lane_axis=axis[0], lanes=lanes, row_axes=tuple(v for v, _ in axes), rows=rows, last_rows=last)
        # Large weights are used for as many rows as fit half the second-level cache before the next panel is.
        weights = terms * columns * vector.dtype.itemsize
        row_step = scalar.stride(row_axes[-1][0]) if row_axes else 0
        row_bytes = min(terms, max(estimate(terms if row_step in (None, 0) else row_step), 1)) * scalar.dtype.itemsize
        streamed = weights if vector.constant is None else vector.constant.nbytes * at_once
        is_streamed = streamed > cpu.costs.resident_weights_share * cpu.l2_bytes
        if is_streamed or weights > max(cpu.l1_bytes, all_rows * row_bytes):
            block = int(cpu.costs.row_block_share * cpu.l2_bytes) // row_bytes
            tiles = replace(tiles, row_block=max(4 * rows, block), prefetch=True)
        return Choice(cycles / max(all_rows * columns, 1), tiles)

    def _product_tiles(
        self, axis: Axis, row_axes: Axes, terms: int, scalar: Access, vector: Access, panel_lanes: int | None
    ) -> Iterator[tuple[float, Axes, int, int, bool]]:
        """Each tile that fits the registers: its cycles, row axes, rows and lanes, and whether it repeats last rows."""
        cpu, costs, columns, term_bytes = self.cpu, self.costs, max(estimate(axis[1]), 1), vector.dtype.itemsize
        steps, tokens = terms * min(term_bytes, 4) / 4, LONG_SEQUENCE if self.is_paired else _FEW_TOKENS
        after = self.analysis.kernel.body.block.ops
        epilogue = sum(self.instructions.get(op, 0) + isinstance(op, loop.AccessOp) for op in after)
        epilogue /= costs.vector_ops_per_cycle
        spare = 1 + (dtypes.is_integer(vector.dtype) and cpu.byte_dot is None)  # the broadcast, and a product
        all_rows = estimate(sizes.product(extent for _, extent in row_axes))
        held = 0 if vector.constant is None else vector.constant.nbytes * (len(self.reduced) // 2)  # of the weights
        for axes in dict.fromkeys((row_axes[-1:], row_axes)):
            count = max(estimate(length := sizes.product(extent for _, extent in axes)), 1)
            is_regular = _is_evenly_spaced(scalar, axes) and not _aliases(scalar, axes[-1][0])
            # Taking a few rows one by one would fetch large weights for each.
            repeats = not isinstance(length, int) and (len(axes) > 1 or held > cpu.l1_bytes)
            addressing = costs.row_address * (repeats or len(axes) > 1)
            addressing += costs.division * sum(not isinstance(extent, int) for _, extent in axes[1:])
            most_rows = min(count, _MOST_ROWS if is_regular and not repeats else costs.address_registers)
            row_tiles = [all_rows / count * _row_tiles(length, rows, tokens) for rows in range(1, most_rows + 1)]
            if axes == row_axes and gives_own_rows(length, self.threads):  # the thread with the most tiles decides
                row_tiles = [math.ceil(tiles / self.threads) * self.threads for tiles in row_tiles]
            # Row axes that are not in the tile are loops around the panels, and each trip fetches large weights anew.
            is_streamed = held > costs.crowded_l2_share * cpu.l2_bytes
            refetching = is_streamed * (all_rows / count - 1) * terms * columns * term_bytes / costs.l2_bytes_per_cycle
            choices = self._lane_choices(axis[1], 8 if count < 3 or panel_lanes else 6)
            for lanes in [panel_lanes] if panel_lanes in choices else choices:
                vectors, panels = math.ceil(lanes / self.width), math.ceil(columns / lanes)
                is_crowded = terms * lanes * term_bytes > costs.crowded_l2_share * cpu.l2_bytes
                by_rows = _step_cycles(cpu, vectors, spare, is_crowded, self.is_paired)
                for rows, cycles in enumerate(by_rows[:most_rows], 1):
                    each = steps * cycles + (rows * (vectors * epilogue + addressing) + costs.tile_start)
                    yield row_tiles[rows - 1] * panels * each + refetching, axes, rows, lanes, repeats


@cache
def _step_cycles(cpu: Cpu, vectors: int, spare: int, is_crowded: bool, is_paired: bool) -> list[float]:
    """For each count of rows that fits the registers. A step takes as long as its slowest resource."""
    costs, cycles = cpu.costs, []
    streaming = vectors * cpu.vector_bytes / costs.l2_bytes_per_cycle * (costs.beyond_l2_slowdown if is_crowded else 1)
    for rows in range(1, cpu.registers):
        operands = 3 * vectors + 4 if is_paired else (vectors if rows > 1 else 1) + spare
        if rows * vectors + operands <= cpu.registers:
            multiplies = rows * vectors / costs.vector_ops_per_cycle * (2 / 3 if is_paired else 1)
            loads = (rows + vectors) / costs.loads_per_cycle
            slowest = max(multiplies, loads, costs.fma_latency, streaming)
            if is_paired and not is_crowded:  # such cores load much faster than they get through a step
                slowest = multiplies + costs.paired_step
            cycles.append(slowest + (rows + vectors) * costs.load_interference)
    return cycles


def _across(op: loop.ContractOp, variable: Expr) -> Sequence[Expr]:
    """The axes along which the factor that varies with this one stays the same."""
    return () if variable in op.batch else op.rows if variable in op.columns else op.columns


def _is_evenly_spaced(access: Access, axes: Axes) -> bool:
    """Whether each row is a fixed distance from the one before, also where an outer axis moves on."""
    steps = [access.stride(variable) for variable, _ in axes]
    if not steps or not all(isinstance(step, int) and step != 0 for step in steps):
        return False
    return all(outer == (inner or 0) * extent for outer, inner, (_, extent) in zip(steps, steps[1:], axes[1:]))


def _aliases(access: Access, variable: Expr) -> bool:
    step = access.stride(variable)
    return isinstance(step, int) and step != 0 and step * access.dtype.itemsize % _ALIASING_BYTES == 0


def _last_rows(length: Size, repeats: bool) -> str:
    if isinstance(length, int) or not repeats:
        return "shift"
    return "repeat_most" if counts_tokens(length) else "repeat"


def _row_tiles(length: Size, rows: int, tokens: int) -> float:
    """How many tiles cover that many rows, on average if the number is open."""
    count = max(estimate(length), 1)
    if isinstance(length, int):
        return math.ceil(count / rows)
    if counts_tokens(length):
        return math.ceil(tokens / rows) * count / tokens
    return (count + (rows - 1) / 2) / rows

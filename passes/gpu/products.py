"""Matrix products and convolutions: each work-item sums a tile in registers, and then runs the epilogue on it.

Where the device has fast local memory, a work-group first stages a few terms of both factors there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ....dialects import loop, nn
from ....dialects.loop import Scalar
from ....dialects.simd import LANE, ROW, Tile
from ....support import dtypes, indices, sizes
from ....support.indices import Axes
from ....support.sizes import Size
from ..packing import packed
from ..survey import estimate
from ..tables import Panels, matrix_at
from .contraction import Contraction, Factor, contraction_in
from .grid import Grid, Item, power_of_two, real_lanes

_PANEL = sizes.symbol("_panel")
_WIDEST_GROUP = 16  # items along the columns
_TALLEST_BLOCK = 128  # rows
_TILES_FOR_A_PANEL = 16  # without staging, this many items in a row use the same weights
_SKEW = 4  # between the lines of a staged tile, so that a transposing store reaches different banks


def tile_product(grid: Grid) -> bool:
    """Whether the map suits this schedule, and has got it."""
    found = contraction_in(grid.survey)
    if found is None:
        return False
    if block := _staged_block(grid, found):
        _Staged(grid, found, block).build()
        return True
    rows, columns = estimate(found.row_count), estimate(found.column[1])
    if grid.device.profile.lockstep > 1 and rows * columns * estimate(_count(found.batch)) < 4096:
        return False  # too few tiles for a GPU
    _Direct(grid, found, _register_tile(grid, rows, columns)).build()
    return True


def _count(axes: Axes) -> Size:
    return sizes.product(extent for _, extent in axes)


def _named(axes: Axes, index: list[Size]) -> dict[str, Size]:
    return {str(variable): item for (variable, _), item in zip(axes, index, strict=True)}


def _register_tile(grid: Grid, rows: int, columns: int) -> Tile:
    """The one that covers the result with the fewest loads and multiply-adds."""
    device, width = grid.device, grid.lanes
    widths = [n * width for n in range(1, device.vectors + 1)] if columns > width else [power_of_two(columns)]

    def cost(tile: Tile) -> float:
        vectors = math.ceil(tile[1] / width)
        step = max(tile[0] * vectors, 8) + 0.5 * (tile[0] + vectors)
        return math.ceil(rows / tile[0]) * math.ceil(columns / tile[1]) * step

    most = lambda lanes: min(8, device.profile.rows * device.vectors // math.ceil(lanes / width))
    return min(((count, lanes) for lanes in widths for count in range(1, most(lanes) + 1)), key=cost)


@dataclass(frozen=True)
class _Block:
    """What a work-group computes."""

    tile: Tile  # of one item
    items: Tile  # along the rows and along the columns
    depth: int

    @property
    def rows(self) -> int:
        return self.tile[0] * self.items[0]

    @property
    def columns(self) -> int:
        return self.tile[1] * self.items[1]


def _staged_block(grid: Grid, found: Contraction) -> _Block | None:
    device, lanes = grid.device, grid.lanes
    rows, columns, terms = (estimate(n) for n in (found.row_count, found.column[1], found.reduction.trips))
    if not device.profile.depth or rows < 8 or columns < 2 * lanes or terms < 4:
        return None
    depth, size = min(device.profile.depth, power_of_two(terms)), found.reduction.result.type.dtype.itemsize
    most = device.items
    while most >= 4:
        across = min(_WIDEST_GROUP, power_of_two(math.ceil(columns / lanes)), 1 << (most.bit_length() - 1) // 2)
        tallest = min(_TALLEST_BLOCK, power_of_two(rows))
        tile_rows = min(device.profile.rows, max(2, tallest * across // most))
        down = min(most // across, tallest // tile_rows)
        block = _Block((tile_rows, lanes), (down, across), depth)
        if depth * (block.rows + _SKEW + block.columns) * size <= device.limits.local_bytes:
            return block
        most //= 2
    return None


class _Product:
    """What both schedules share. The columns are cut into panels, and constant weights are stored panel by panel."""

    def __init__(self, grid: Grid, found: Contraction, tile: Tile, panel: int) -> None:
        self.grid, self.found, self.tile, self.panel = grid, found, tile, panel
        self.dtype, self.terms = found.reduction.result.type.dtype, found.reduction.axes
        self.panels = sizes.ceildiv(found.column[1], panel)
        self.packings = {read: packing for read in found.right.reads if (packing := self._pack(read))}

    def _pack(self, read: loop.ReadOp) -> tuple[SSAValue, Size] | None:
        """The new weights, and the offset in them of a panel's first column."""
        array, column = nn.constant_array(read.tensor), self.found.column[0]
        axes = [
            (variable, extent)
            for variable, extent in (*self.found.batch, (_PANEL, self.panels), *self.terms)
            if variable == _PANEL or indices.mentions(read.offset, variable)
        ]
        names, shape = {str(variable) for variable, _ in axes} - {str(_PANEL)}, tuple(extent for _, extent in axes)
        if array is None or sizes.symbols_of(read.offset) != names | {str(column)} or not sizes.is_static(shape):
            return None
        if not 0 < math.prod(sizes.static(shape)) * self.panel <= 4 * array.size + 4096:
            return None
        offset = sizes.substitute(read.offset, {str(column): _PANEL * self.panel + LANE})
        panels = packed(array, offset, [*zip((v for v, _ in axes), sizes.static(shape)), (LANE, self.panel)])
        start = indices.flatten([variable for variable, _ in axes], shape) * self.panel
        weights, (last, terms) = self.grid.setting.add_constant(panels), axes[-1]
        if len(axes) == 2 and last != _PANEL and array.size == terms * self.found.column[1]:
            matrix = matrix_at(array, read.offset, last, sizes.fixed(terms), column)
            self.grid.setting.panels.extend([] if matrix is None else [Panels(matrix, weights, self.panel, True)])
        return weights, start

    def row_at(self, position: Size) -> dict[str, Size]:
        """Rows past the end repeat the last one."""
        ranges, count = self.grid.body.ranges, self.found.row_count
        inside = (
            position if ranges.at_most(position + 1, count) else sizes.minimum(position, sizes.maximum(count - 1, 0))
        )
        return _named(self.found.rows, ranges.unflatten(inside, tuple(extent for _, extent in self.found.rows)))

    def evaluate(self, item: Item, factor: Factor, within_panel: Size = 0) -> Scalar:
        for op in factor.ops:
            if factor is self.found.right and isinstance(op, loop.ReadOp) and op in self.packings:
                weights, offset = self.packings[op]
                whole = Item(self.grid, {}, item.tile)  # a panel is padded, so all its lanes can be read
                item.values[op.result] = whole.load(weights, item.size(offset) + within_panel)
            else:
                item.copy(op)
        return item.values[factor.value]

    def right(self, bindings: Mapping[str, Size], panel: Size, first: Size) -> Scalar:
        """A vector from the column `first` of a panel on."""
        (variable, extent), lanes, start = self.found.column, self.tile[1], panel * self.panel + first
        count = None if extent % self.panel == 0 else sizes.clamp(extent - start, 0, lanes)
        lane = LANE if lanes > 1 else 0
        item = Item(self.grid, {**bindings, str(_PANEL): panel, str(variable): start + lane}, (1, lanes), count)
        return self.evaluate(item, self.found.right, first + lane)

    def accumulate(self, a: Scalar, b: Scalar, total: Scalar) -> Scalar:
        return a.fma(b, total) if dtypes.is_float(self.dtype) else a * b + total

    def summed(self, extent: Size, step: Callable[[Size, Scalar], Scalar], total: Scalar, unroll: int = 1) -> Scalar:
        trip = lambda k, total: [step(k, total)]
        return self.grid.body.loop(extent, trip, [total], [self.tile], "k", unroll=unroll)[0]

    def finish(self, total: Scalar, batch: Mapping[str, Size], first_row: Size, first_column: Size) -> None:
        """The epilogue, for one row after another."""
        grid, body, found, (rows, lanes) = self.grid, self.grid.body, self.found, self.tile
        lane = LANE if lanes > 1 else 0
        sums = body.local(self.dtype, (rows * lanes,)) if rows > 1 else None
        if sums is not None:
            Item(grid, {}, self.tile).store(sums, ROW * lanes + lane, total)

        def finish_row(row: Size) -> None:
            with body.when(first_row + row, found.row_count):
                number = body.define("u", first_row + row, found.row_count)
                point = _named(found.rows, grid.digits(number, [extent for _, extent in found.rows]))
                point[str(found.column[0])] = first_column + lane
                item = Item(grid, {**batch, **point}, (1, lanes), real_lanes(first_column, lanes, found.column[1]))
                own = total if sums is None else Item(grid, {}, (1, lanes)).load(sums, row * lanes + lane)
                item.values[found.reduction.result] = own
                for op in grid.kernel.body.ops:
                    if op is not found.reduction:
                        item.copy(op)

        # A GPU keeps an array in registers only if every index into it is a constant.
        body.loop(rows, finish_row, prefix="r", unroll=rows if grid.device.profile.lockstep > 1 else 1)


class _Direct(_Product):
    """Each item reads its factors from memory."""

    def __init__(self, grid: Grid, found: Contraction, tile: Tile) -> None:
        super().__init__(grid, found, tile, tile[1])

    def build(self) -> None:
        grid, found, rows = self.grid, self.found, self.tile[0]
        tiles = sizes.ceildiv(found.row_count, rows)
        run = _TILES_FOR_A_PANEL
        if isinstance(tiles, int):
            run = math.ceil(tiles / math.ceil(tiles / run))
        extents = [*(extent for _, extent in found.batch), sizes.ceildiv(tiles, run), self.panels, run]
        with grid.spread(extents) as (*point, block, panel, turn), grid.below(block * run + turn, tiles, run):
            batch, first_row = _named(found.batch, point), grid.body.define("i", block * run + turn, tiles) * rows

            def over(axes: Axes, bindings: dict[str, Size], total: Scalar) -> Scalar:
                if axes:
                    (variable, extent), inner = axes[0], axes[1:]
                    return self.summed(extent, lambda k, sum: over(inner, bindings | {str(variable): k}, sum), total)
                left = Item(grid, bindings, (rows, 1))
                left.bindings |= self.row_at(first_row + (ROW if rows > 1 else 0))
                a = self.evaluate(left, found.left)
                return self.accumulate(a, self.right(bindings, panel, 0), total)

            self.finish(
                over(self.terms, batch, grid.body.constant(0, self.dtype)), batch, first_row, panel * self.panel
            )


class _Staged(_Product):
    """The group copies `depth` terms of its rows and its columns to local memory, and multiplies them from there."""

    def __init__(self, grid: Grid, found: Contraction, block: _Block) -> None:
        super().__init__(grid, found, block.tile, block.columns)
        self.block, self.items, self.pitch = block, block.items[0] * block.items[1], block.rows + _SKEW

    def build(self) -> None:
        grid, found, block, (rows, lanes) = self.grid, self.found, self.block, self.tile
        extents = [*(extent for _, extent in found.batch), sizes.ceildiv(found.row_count, block.rows), self.panels]
        with grid.groups(sizes.product(extents), self.items) as (group, self.item):
            *point, band, panel = grid.digits(group, extents)
            down, across = grid.digits(self.item, block.items)
            batch = _named(found.batch, point)
            lefts, rights = (grid.local(self.dtype, block.depth * width) for width in (self.pitch, block.columns))

            def multiply(k: Size, total: Scalar) -> Scalar:
                item = Item(grid, {}, self.tile)
                a = item.load(lefts, k * self.pitch + down * rows + ROW)
                return self.accumulate(a, item.load(rights, k * block.columns + across * lanes + LANE), total)

            def stage(number: Size, total: Scalar) -> Scalar:
                self._stage_left(lefts, batch, band * block.rows, number * block.depth)
                self._stage_right(rights, batch, panel, number * block.depth)
                grid.barrier()
                total = self.summed(block.depth, multiply, total, unroll=block.depth)
                grid.barrier()
                return total

            stages = sizes.ceildiv(found.reduction.trips, block.depth)
            total = self.summed(stages, stage, grid.body.constant(0, self.dtype))
            first_column = panel * block.columns + across * lanes
            with grid.below(first_column, found.column[1], block.columns):
                self.finish(total, batch, band * block.rows + down * rows, first_column)

    def _together(self, extents: list[int], copy: Callable[..., None]) -> None:
        """Shares the points of these axes out among the items."""
        grid, count = self.grid, math.prod(extents)

        def trip(turn: Size) -> None:
            with grid.below(number := turn * self.items + self.item, count, self.items):
                copy(*grid.digits(grid.body.define("u", number, count), extents, "j"))

        grid.body.loop(math.ceil(count / self.items), trip)

    def _term(self, number: Size, lanes: int, evaluate: Callable[[dict[str, Size]], Scalar]) -> Scalar:
        """A factor for `lanes` terms from this one on. Past the last, both are zero, so that no infinity counts."""
        body, count = self.grid.body, self.found.reduction.trips
        (*outer, last), is_whole = [extent for _, extent in self.terms], count % self.block.depth == 0
        step = number // lanes if is_whole else sizes.minimum(number // lanes, sizes.maximum(count // lanes - 1, 0))
        *index, inner = self.grid.digits(body.define("u", step, count // lanes), [*outer, last // lanes], "k")
        value = evaluate(_named(self.terms, [*index, inner * lanes + (LANE if lanes > 1 else 0)]))
        return value if is_whole else (body.index(number) < count).select(value, 0)

    def _stage_left(self, memory: SSAValue, batch: dict[str, Size], first_row: Size, first_term: Size) -> None:
        variable, extent = self.terms[-1]
        in_a_row = all(indices.stride(read.offset, variable) in (0, 1) for read in self.found.left.reads)
        lanes = self.tile[1] if in_a_row and extent % self.tile[1] == 0 else 1

        def copy(row: Size, run: Size) -> None:
            item = Item(self.grid, batch | self.row_at(first_row + row), (1, lanes))

            def evaluate(terms: dict[str, Size]) -> Scalar:
                item.bindings |= terms
                return self.evaluate(item, self.found.left)

            value = self._term(first_term + run * lanes, lanes, evaluate)
            item.store(memory, (run * lanes + (LANE if lanes > 1 else 0)) * self.pitch + row, value)

        self._together([self.block.rows, self.block.depth // lanes], copy)

    def _stage_right(self, memory: SSAValue, batch: dict[str, Size], panel: Size, first_term: Size) -> None:
        lanes = self.tile[1]

        def copy(term: Size, run: Size) -> None:
            value = self._term(first_term + term, 1, lambda terms: self.right(batch | terms, panel, run * lanes))
            Item(self.grid, {}, (1, lanes)).store(memory, term * self.panel + run * lanes + LANE, value)

        self._together([self.block.depth, self.block.items[1]], copy)

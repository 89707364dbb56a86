"""Cuts each map into the register tiles that its schedule names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass

from ...dialects import cpu, loop
from ...dialects.attributes import Param
from ...dialects.loop import SCHEDULE_KEY, Body, MapOp
from ...dialects.program import target_of
from ...dialects.simd import LANE, ROW
from ...machines.cpus import Cpu
from ...symbolic import indices, sizes
from ...symbolic.indices import Axes, Ranges
from ...symbolic.sizes import Size
from ..kernels.scheduled import OPERATIONS_KEY, annotate_loops, is_lowered, schedule_of
from ..needs import needs
from .forms import SCHEDULED
from .prefetching import Stream, streams_around

_TALL_TILE = 8  # rows; a lower tile takes little longer than one row, unless that row is all that there is


@needs(SCHEDULED)
class Tile(ModulePass):
    """Makes each map one over register tiles, and puts its scalar body in a `loop.tile`.

        loop.map (i0 < 12, i1 < 32) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=16, row_axes=[i0], rows=6>}

    becomes

        loop.map (t0 < 2, t1 < 2) attributes {schedule = #cpu.tasks<>} {
          loop.tile <rows=6, lanes=16> {
            loop.define <symbol=i0, extent=12, value=t0 * 6 + row>
            loop.define <symbol=i1, extent=32, value=t1 * 16 + lane>
            …
          }
        }
    """

    name = "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        machine = target.machine_as(Cpu, self.name)
        for kernel in [kernel for kernel in loop.maps_of(op) if not is_lowered(kernel)]:
            kernel.attributes.setdefault(OPERATIONS_KEY, Param(0))
            stages = loop.stages_of(kernel) or [kernel]
            schedules = [schedule_of(stage) for stage in stages]
            tiled = [(stage, own) for stage, own in zip(stages, schedules) if isinstance(own, cpu.Tiles)]
            fetching = [stage for stage, own in tiled if own.prefetch_band and stage is not kernel]
            streams = {stage: list(streams_around(stages, stage, machine, target.threads)) for stage in fetching}
            ranges = loop.ranges_in(kernel)
            for stage, schedule in tiled:
                _Tiler(stage, schedule, ranges).rewrite(streams.get(stage, []))


class TileGrid:
    """The loops over the tiles of a map, outermost first: its other axes, "block", "strip", "lanes" and "rows"."""

    def __init__(self, axes: Axes, schedule: cpu.Tiles) -> None:
        extents = dict(axes)
        self.row_extents = tuple(extents[variable] for variable in schedule.row_axes)
        self.row_count = sizes.product(self.row_extents)
        self.lane_count = 1 if schedule.lane_axis is None else extents[schedule.lane_axis]
        self.rows, self.lanes = _within(schedule.rows, self.row_count), _within(schedule.lanes, self.lane_count)
        self.row_tiles = sizes.ceildiv(self.row_count, self.rows)
        self.row_blocks: Size = 1
        self.stripped: tuple[str, Size] | None = None  # the axis that is cut into strips, and its extent
        others = {
            str(name): size for name, size in axes if name != schedule.lane_axis and name not in schedule.row_axes
        }
        lanes = {"lanes": sizes.ceildiv(self.lane_count, self.lanes)}
        if schedule.lane_axis is None:
            self.loops = {"rows": self.row_tiles, **others, **lanes}
        elif schedule.strip is not None:
            name, extent = self.stripped = others.popitem()
            strips = sizes.ceildiv(extent, schedule.strip)
            height = math.ceil(extent / max(sizes.fixed(strips), 1)) if isinstance(extent, int) else schedule.strip
            self.loops = {**others, "strip": strips, **lanes, name: height, "rows": self.row_tiles}
        elif schedule.row_block is None:
            self.loops = {**others, "rows": self.row_tiles, **lanes}
        else:
            self.row_blocks = sizes.maximum(sizes.ceildiv(self.row_count, schedule.row_block), 1)
            rows = sizes.ceildiv(self.row_tiles, self.row_blocks)
            self.loops = {**others, "block": self.row_blocks, **lanes, "rows": rows}


def _within(step: int, count: Size) -> int:
    return max(1, min(step, count)) if isinstance(count, int) else step


def _start(tile: Size, step: int, count: Size) -> Size:
    """The last tile moves back to end with the axis, and does some of the work again."""
    return tile * step if count % step == 0 else sizes.minimum(tile * step, sizes.maximum(count - step, 0))


class _Tiler:
    def __init__(self, kernel: MapOp, schedule: cpu.Tiles, ranges: Ranges) -> None:
        self.kernel, self.schedule, self.axes = kernel, schedule, kernel.axes
        self.grid = TileGrid(kernel.axes, schedule)
        self.body = Body(Block(), ranges=ranges)
        self.tiles: list[loop.TileOp] = []  # a partial tile needs a copy of the body to itself

    def rewrite(self, streams: list[Stream]) -> None:
        kernel, schedule, grid, body = self.kernel, self.schedule, self.grid, self.body
        annotate_loops(kernel, schedule)
        index, axes = body.axes("t", list(grid.loops.values()))
        self.counters = dict(zip(grid.loops, index))
        if kernel.trips != 0:
            for stream in streams:
                extents = tuple(grid.loops.values())
                stream.prefetch(body, indices.flatten(index, extents), sizes.product(extents))
            tile = self.counters["rows"] + self.counters.get("block", 0) * grid.loops["rows"]
            # Skips the spare tiles of the last block of rows, or of the last strip.
            is_real = (0, 1) if grid.row_blocks == 1 else (tile, grid.row_tiles)
            if grid.stripped is not None:
                name, extent = grid.stripped
                self.counters[name] += self.counters["strip"] * grid.loops[name]
                is_real = (0, 1) if grid.loops["strip"] * grid.loops[name] == extent else (self.counters[name], extent)
            with body.when(*is_real):
                self._rows(tile)
        self._fill_tiles()
        loop.move_ops(body.block, kernel.body.block)
        kernel.axes = axes
        kernel.attributes[SCHEDULE_KEY] = cpu.TasksAttr(cpu.Tasks(schedule.tasks, schedule.parallel))

    def _fill_tiles(self) -> None:
        """Moves the map's body into the last tile, and copies it into the others."""
        block, discarded = self.kernel.body.block, Block()
        tiles = [tile for tile in self.tiles if tile.get_toplevel_object() is self.body.block]
        for tile in tiles[:-1]:
            copies: dict[Any, Any] = {}
            tile.body.block.add_ops([op.clone(copies) for op in block.ops])
        loop.move_ops(block, tiles[-1].body.block if tiles else discarded)
        discarded.drop_all_references()

    def _rows(self, tile: Size) -> None:
        body, rows, count, last = self.body, self.grid.rows, self.grid.row_count, self.schedule.last_rows
        shifted = lambda: _start(tile, rows, count) + ROW
        repeated = lambda: sizes.minimum(tile * rows + ROW, sizes.maximum(count - 1, 0))
        if rows == 1:
            self._lanes(tile, 1)
        elif isinstance(count, int):
            self._lanes(shifted(), rows)
        elif last == "repeat":
            self._lanes(repeated(), rows)
        else:  # a tile with no more than a third of its rows takes them one by one
            left = count if last == "repeat_most" and rows < _TALL_TILE else count - tile * rows
            surplus = left - max(rows // 3, 1) - 1
            surplus = sizes.minimum(count - rows, surplus) if last == "shift" else surplus
            with body.when(-1, surplus):
                self._lanes(shifted() if last == "shift" else repeated(), rows)
            with body.when(surplus, 0):
                body.loop(count, lambda row: self._lanes(row, 1), prefix="r", start=tile * rows)

    def _lanes(self, position: Size, rows: int) -> None:
        body, lanes, extent, tile = self.body, self.grid.lanes, self.grid.lane_count, self.counters["lanes"]
        body.ranges.add(ROW, rows)
        digits = body.ranges.unflatten(position, self.grid.row_extents)
        values = self.counters | dict(zip(map(str, self.schedule.row_axes), digits))
        lane = LANE if lanes > 1 else 0
        add: Callable[[Size, Size | None], None] = lambda start, count: self._add_tile(
            values | {str(self.schedule.lane_axis): start + lane}, rows, count
        )
        if extent % lanes == 0 or (isinstance(extent, int) and not self.schedule.mask_lanes):
            return add(_start(tile, lanes, extent), None)
        with body.when(tile, extent // lanes):
            add(tile * lanes, None)
        with body.when(extent // lanes - 1, tile):
            add(tile * lanes, extent % lanes)

    def _add_tile(self, values: dict[str, Size], rows: int, count: Size | None) -> None:
        schedule, passes = self.schedule, self.grid.loops["rows"]
        defines = [loop.DefineOp.make(symbol=name, extent=size, value=values[str(name)]) for name, size in self.axes]
        prefetches = schedule.prefetch and schedule.row_block is not None and rows > 1 and passes != 1
        tile = loop.TileOp.make(
            regions=[Region(Block(defines))],
            rows=rows,
            lanes=self.grid.lanes,
            count=count,
            pack=schedule.pack,
            dot=schedule.dot,
            prefetch=(self.counters["rows"], passes) if prefetches else None,
            roll_epilogue=schedule.roll_epilogue and rows > 1,
        )
        self.body.add(tile)
        self.tiles.append(tile)

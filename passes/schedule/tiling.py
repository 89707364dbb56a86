"""Turns each map into tasks for threads, whose bodies loop over register tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue
from xdsl.passes import ModulePass

from ...dialects import loop
from ...dialects.attributes import Param
from ...dialects.loop import Body, Copier, MapBuilder, MapOp
from ...dialects.simd import LANE, ROW
from ...support import indices, sizes
from ...support.indices import Axes
from ...support.sizes import Shape, Size
from ...support.targets import Target
from ..loops.normalize import drop_unused_values, replace_map
from ..target import target_of
from .contractions import TileVectorizer
from .outlining import OPERATIONS_KEY, TRAFFIC_KEY
from .packing import add_constant, release_unused, shared_panels
from .plan import Plan, counts_tokens, plan_for
from .streams import Stream, streams_after
from .survey import Survey, estimate
from .tables import Panels, Tables
from .vectorize import Setting, Vectorizer

_WORTH_THREADS = 2500  # cycles; less work than this is done sooner than another thread could join in
_TASK = 30_000  # cycles; threads that finish early take over tasks of about this size from the others
_TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class TileLoops(ModulePass):
    """Vectorises, tiles for registers and caches, packs weights, and splits the work between threads."""

    name = "tile-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, tables = target_of(op), Tables(op)
        lanes = shared_panels(op, target.machine)
        for kernel in tables.order:
            sources = loop.captured(kernel)
            tiled, panels = _tiled(kernel, target, lanes)
            replace_map(kernel, tiled)
            tables.note_scheduled(kernel, panels)
            release_unused(sources)


def task_count(cycles: Size, threads: int) -> Size:
    if threads == 1:
        return 1
    many = threads * sizes.clamp(cycles // (threads * _TASK), 1, _TASKS_PER_THREAD)
    return sizes.minimum(many, 1 + cycles // _WORTH_THREADS * threads * _TASKS_PER_THREAD)


def _tiled(kernel: MapOp, target: Target, lanes: dict[MapOp, int]) -> tuple[MapOp, list[Panels]]:
    add = partial(add_constant, kernel)
    stages = {op: _Tiler(op, target, add, lanes.get(op)) for op in kernel.body.ops if isinstance(op, MapOp)}
    whole = None if stages else _Tiler(kernel, target, add, lanes.get(kernel))
    tilers, repeats = ([whole], 1) if whole else (list(stages.values()), kernel.trips)
    busiest = max(tilers, key=lambda tiler: estimate(tiler.cycles()))
    if busiest is not tilers[0] and busiest.survey.reduction is not None:
        busiest.streams = list(streams_after(tilers[0].survey, target))
    largest = {str(op.symbol): op.extent - 1 for op in kernel.body.ops if stages and isinstance(op, loop.DefineOp)}
    cycles = repeats * sizes.substitute(sizes.total(tiler.cycles() for tiler in tilers), largest)
    operations = repeats * sizes.substitute(sizes.total(tiler.survey.operations for tiler in tilers), largest)
    tasks = task_count(cycles, target.threads) if kernel.axes else 1
    loops = whole.loops[: whole.shared_loops(tasks)] if whole else [(str(name), size) for name, size in kernel.axes]
    extents = tuple(extent for _, extent in loops)
    units = sizes.product(extents)
    tasks = sizes.minimum(tasks, sizes.maximum(units, 1)) if isinstance(units, int) or stages else tasks
    body = MapBuilder([tasks], kernel.result_types, prefix="w")
    tensors = dict[SSAValue, SSAValue](zip(kernel.body.block.args, body.outputs))

    def unit(digits: Sequence[Size]) -> None:
        values = dict(zip((name for name, _ in loops), digits))
        if whole:
            return whole.emit(body, values, tensors)
        band = Copier(body, values, tensors)
        for op in kernel.body.ops:
            if isinstance(op, MapOp):
                stages[op].rename_sizes(band.bindings)
                stages[op].emit(body, band.bindings, band.tensors)
            elif isinstance(op, loop.DefineOp):
                band.bindings[str(op.symbol)] = body.define("s", band.size(op.value), op.extent)
            else:
                band.copy(op)

    if kernel.trips != 0:
        _share_out(body, extents, tasks, target.threads, unit, bool(whole and loops == whole.loops))
    drop_unused_values(body.block)
    tiled = body.finish(kernel.initial, strategy=kernel.strategy, nodes=kernel.nodes)
    tiled.attributes[OPERATIONS_KEY] = Param(operations)
    if whole and whole.survey.traffic != 0:
        tiled.attributes[TRAFFIC_KEY] = Param(whole.survey.traffic)
    return tiled, [panels for tiler in tilers for panels in tiler.setting.panels]


def _share_out(
    body: MapBuilder, extents: Shape, tasks: Size, threads: int, unit: Callable[[list[Size]], None], is_tile: bool
) -> None:
    """Calls `unit` for the run of points that is this task's. With `is_tile`, each point is just one register tile."""
    task, units = body.point[0], sizes.product(extents)
    digits = lambda at, shape: [body.define("i", *pair) for pair in zip(body.ranges.unflatten(at, shape), shape)]
    if units == tasks:
        return unit(digits(task, extents))
    count = body.define("n", tasks, threads * _TASKS_PER_THREAD + 1)
    start, end = task * units // count, (task + 1) * units // count
    if not is_tile or sizes.is_static(extents[1:]):
        body.loop(end, lambda number: unit(digits(number, extents)), prefix="u", start=start)
        return
    # To divide by open sizes can take longer than a tile does, so it is done once for each line of them.
    last = max(axis for axis, extent in enumerate(extents) if extent != 1)
    start, end, length = body.define("n", start, units + 1), body.define("n", end, units + 1), extents[last]

    def line(number: Size) -> None:
        outer, base = digits(number, extents[:last]), number * length
        inner = lambda at: unit([*outer, body.define("i", at, length), *digits(0, extents[last + 1 :])])
        body.loop(sizes.minimum(end - base, length), inner, prefix="u", start=sizes.maximum(start - base, 0))

    divisor = sizes.maximum(length, 1)
    body.loop(sizes.ceildiv(end, divisor), line, prefix="u", start=start // divisor)


class _Tiler:
    """The loops over the tiles of one map, outermost first: its other axes, and "block", "lanes" and "rows"."""

    def __init__(
        self, kernel: MapOp, target: Target, add_constant: Callable[[np.ndarray], OpResult], lanes: int | None
    ) -> None:
        self.kernel, self.threads, self.survey = kernel, target.threads, Survey(kernel)
        self.setting = Setting(self.survey, target.machine, add_constant)
        self.streams: list[Stream] = []
        self._follow(plan_for(self.survey, target.machine, lanes), kernel.axes)

    def _follow(self, plan: Plan, axes: Axes) -> None:
        self.plan = plan
        self.row_count = sizes.product(extent for _, extent in plan.row_axes)
        self.row_tiles = sizes.ceildiv(self.row_count, plan.rows)
        self.row_blocks: Size = 1
        outer = [(str(axis[0]), axis[1]) for axis in axes if axis != plan.lane_axis and axis not in plan.row_axes]
        lanes = [("lanes", sizes.ceildiv(plan.lane_axis[1], plan.lanes))] if plan.lane_axis else []
        if plan.lane_axis is None:
            self.loops = [("rows", self.row_tiles), *outer]
        elif plan.row_block is None:
            self.loops = [*outer, ("rows", self.row_tiles), *lanes]
        else:
            self.row_blocks = sizes.maximum(sizes.ceildiv(self.row_count, plan.row_block), 1)
            rows = sizes.ceildiv(self.row_tiles, self.row_blocks)
            self.loops = [*outer, ("block", self.row_blocks), *lanes, ("rows", rows)]

    def rename_sizes(self, bindings: dict[str, Size]) -> None:
        """For a stage whose extents the band around it defines."""
        lanes, rows, axes = sizes.substitute((self.plan.lane_axis, self.plan.row_axes, self.kernel.axes), bindings)
        self._follow(replace(self.plan, lane_axis=lanes, row_axes=rows), axes)

    def cycles(self) -> Size:
        """In terms of the open sizes, those of the loops inside the body included."""
        inner = max((self.survey.trips(op) for op in self.survey.ops), key=estimate, default=1)
        each = self.plan.cycles / max(estimate(inner), 1)
        return self.kernel.trips * inner * max(1, round(1024 * each)) // 1024

    def emit(self, body: Body, values: dict[str, Size], tensors: dict[SSAValue, SSAValue]) -> None:
        """The loops that have no value yet."""
        self.body, self.tensors, self.band = body, tensors, values
        self._loop([(name, extent) for name, extent in self.loops if name not in values], values)

    def shared_loops(self, tasks: Size) -> int:
        """How many of the outer loops are taken as one and shared out: the fewest that share out evenly."""
        if tasks == 1:
            return 0
        wanted, units = tasks if isinstance(tasks, int) else 2 * self.threads, 1
        for count, (name, extent) in enumerate(self.loops, 1):
            units *= estimate(extent, 1) or 1
            if units >= 12 * wanted or (units >= wanted and units % self.threads == 0):
                return count
            if name == "rows" and not isinstance(extent, int):
                return count
        return len(self.loops)

    def _loop(self, loops: Sequence[tuple[str, Size]], values: dict[str, Size]) -> None:
        if loops:
            (name, extent), *inner = loops
            self.body.loop(extent, lambda counter: self._loop(inner, values | {name: counter}), prefix="i")
            return
        names, extents = zip(*self.loops)
        for stream in self.streams:
            turn = indices.flatten([values[name] for name in names], extents)
            stream.prefetch(self.body, self.band, turn, sizes.product(extents))
        tile = values["rows"] + values.get("block", 0) * dict(self.loops)["rows"]
        if self.row_blocks == 1:
            return self._rows(tile, values)
        with self.body.when(tile, self.row_tiles):
            self._rows(tile, values)

    def _rows(self, tile: Size, values: dict[str, Size]) -> None:
        body, rows, count = self.body, self.plan.rows, self.row_count
        lanes = lambda position, rows=rows: self._lanes(position, rows, values)
        clamped = lambda: sizes.minimum(tile * rows + ROW, sizes.maximum(count - 1, 0))
        if rows == 1:
            lanes(tile)
        elif isinstance(count, int):
            lanes(self._start(tile, rows, count) + ROW)
        elif self.plan.clamps_rows and not counts_tokens(count):
            lanes(clamped())
        else:  # the rows of a tile that has too few are taken one by one
            surplus = count - tile * rows - max(rows // 3, 1) - 1
            surplus = surplus if self.plan.clamps_rows else sizes.minimum(count - rows, surplus)
            with body.when(-1, surplus):
                lanes(clamped() if self.plan.clamps_rows else self._start(tile, rows, count) + ROW)
            with body.when(surplus, 0):
                body.loop(count, lambda row: lanes(row, 1), prefix="i", start=tile * rows)

    def _start(self, tile: Size, step: int, count: Size) -> Size:
        """The last tile moves back to end with the axis, and does some of the work again."""
        if count % step == 0:
            return tile * step
        return sizes.minimum(tile * step, sizes.maximum(count - step, 0))

    def _lanes(self, position: Size, rows: int, values: dict[str, Size]) -> None:
        body, plan = self.body, self.plan
        body.ranges.add(ROW, rows)
        digits = body.ranges.unflatten(position, tuple(extent for _, extent in plan.row_axes))
        bindings = values | {str(variable): digit for (variable, _), digit in zip(plan.row_axes, digits)}
        for name in ("rows", "lanes", "block"):
            bindings.pop(name, None)
        if plan.lane_axis is None:
            return self._tile(bindings, (rows, 1), None, values)
        (variable, extent), lanes, tile = plan.lane_axis, plan.lanes, values["lanes"]
        emit: Callable[[Size, Size | None], None] = lambda start, count: self._tile(
            bindings | {str(variable): start + LANE}, (rows, lanes), count, values
        )
        if extent % lanes == 0 or (isinstance(extent, int) and self.survey.is_repeatable):
            return emit(self._start(tile, lanes, extent), None)
        with body.when(tile, extent // lanes):
            emit(tile * lanes, None)
        with body.when(extent // lanes - 1, tile):
            emit(tile * lanes, extent % lanes)

    def _tile(
        self, bindings: dict[str, Size], tile: tuple[int, int], count: Size | None, values: dict[str, Size]
    ) -> None:
        if self.survey.reduction is None:
            Vectorizer(self.setting, self.body, bindings, self.tensors, tile, count).copy_block(self.kernel.body.block)
            return
        vectorizer = TileVectorizer(self.setting, self.body, bindings, self.tensors, tile, count)
        vectorizer.is_stencil = self.plan.is_stencil
        if self.plan.row_block is not None:
            vectorizer.passes = values["rows"], dict(self.loops)["rows"]
        vectorizer.emit(self.kernel)

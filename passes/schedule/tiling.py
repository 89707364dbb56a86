"""Turns each map into tasks for threads, whose bodies loop over register tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import loop, nn
from ...dialects.attributes import Param
from ...dialects.loop import MapBuilder, MapOp
from ...dialects.simd import LANE, ROW
from ...support import sizes
from ...support.sizes import Size
from ...support.targets import Target
from ..loops.fusion import maps_of
from ..loops.normalize import drop_unused_values, replace_map
from ..target import target_of
from .contractions import TileVectorizer
from .outlining import OPERATIONS_KEY
from .plan import Plan, plan_for
from .survey import Survey, estimate
from .vectorize import Setting, Vectorizer

_WORTH_THREADS = 2500  # cycles; less work than this is done sooner than another thread could join in
_TASK = 30_000  # cycles; threads that finish early take over tasks of about this size from the others
_TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class TileLoops(ModulePass):
    """Vectorises, tiles for registers and caches, packs weights, and splits the work between threads."""

    name = "tile-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        for kernel in list(maps_of(op)):
            sources = [value.owner for value in loop.captured(kernel)]
            replace_map(kernel, _Tiler(kernel, target).build())
            for source in sources:  # at once, so that weights are never held both plain and packed
                if isinstance(source, nn.ConstantOp) and source.result.first_use is None:
                    source.detach()
                    source.properties.clear()


def task_count(cycles: Size, threads: int) -> Size:
    if threads == 1:
        return 1
    many = threads * sizes.clamp(cycles // (threads * _TASK), 1, _TASKS_PER_THREAD)
    return sizes.minimum(many, 1 + cycles // _WORTH_THREADS * threads * _TASKS_PER_THREAD)


class _Tiler:
    def __init__(self, kernel: MapOp, target: Target) -> None:
        self.kernel, self.threads, self.survey = kernel, target.threads, Survey(kernel)
        self.plan: Plan = plan_for(self.survey, target.machine)
        self.setting = Setting(self.survey, target.machine, self._add_constant)
        self.packings: dict[object, SSAValue] = {}
        plan = self.plan
        self.row_count = sizes.product(extent for _, extent in plan.row_axes)
        self.row_tiles = sizes.ceildiv(self.row_count, plan.rows)
        self.row_blocks: Size = 1
        outer = [
            (str(axis[0]), axis[1]) for axis in kernel.axes if axis != plan.lane_axis and axis not in plan.row_axes
        ]
        lanes = [("lanes", sizes.ceildiv(plan.lane_axis[1], plan.lanes))] if plan.lane_axis else []
        if plan.row_block is None:
            self.loops = [*outer, ("rows", self.row_tiles), *lanes]
        else:
            self.row_blocks = sizes.maximum(sizes.ceildiv(self.row_count, plan.row_block), 1)
            rows = sizes.ceildiv(self.row_tiles, self.row_blocks)
            self.loops = [*outer, ("block", self.row_blocks), *lanes, ("rows", rows)]

    def _add_constant(self, array: np.ndarray) -> SSAValue:
        assert self.kernel.parent is not None
        self.kernel.parent.insert_op_before(constant := nn.ConstantOp(array), self.kernel)
        constant.location = self.kernel.location
        return constant.result

    def _cycles(self) -> Size:
        """In terms of the open sizes, those of the loops inside the body included."""
        inner = max((self.survey.trips(op) for op in self.survey.ops), key=estimate, default=1)
        each = self.plan.cycles / max(estimate(inner), 1)
        return self.kernel.trips * inner * max(1, round(1024 * each)) // 1024

    def build(self) -> MapOp:
        tasks = task_count(self._cycles(), self.threads) if self.kernel.axes else 1
        shared = self._shared_loops(tasks)
        units = sizes.product(extent for _, extent in self.loops[:shared])
        tasks = sizes.minimum(tasks, max(units, 1)) if isinstance(units, int) else tasks
        self.body = body = MapBuilder([tasks], self.kernel.result_types, prefix="w")
        self.tensors = dict(zip(self.kernel.body.block.args, body.outputs))

        def unit(number: Size) -> None:
            extents = [extent for _, extent in self.loops[:shared]]
            digits = [body.define("i", *pair) for pair in zip(body.ranges.unflatten(number, tuple(extents)), extents)]
            self._loop(self.loops[shared:], dict(zip((name for name, _ in self.loops), digits)))

        if self.kernel.trips != 0:
            task = body.point[0]
            if units == tasks:
                unit(task)
            else:
                count = body.define("n", tasks, self.threads * _TASKS_PER_THREAD + 1)
                body.loop((task + 1) * units // count, unit, prefix="u", start=task * units // count)
        drop_unused_values(body.block)
        tiled = body.finish(self.kernel.initial, strategy=self.kernel.strategy, nodes=self.kernel.nodes)
        tiled.attributes[OPERATIONS_KEY] = Param(self.survey.operations)
        return tiled

    def _shared_loops(self, tasks: Size) -> int:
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
        tile = values["rows"] + values.get("block", 0) * dict(self.loops)["rows"]
        if self.row_blocks == 1:
            return self._rows(tile, values)
        with self.body.when(tile, self.row_tiles):
            self._rows(tile, values)

    def _rows(self, tile: Size, values: dict[str, Size]) -> None:
        body, rows, count = self.body, self.plan.rows, self.row_count
        lanes = lambda position, rows=rows: self._lanes(position, rows, values)
        if rows == 1:
            lanes(tile)
        elif isinstance(count, int):
            lanes(self._start(tile, rows, count) + ROW)
        elif self.plan.is_stencil:
            with body.when(rows - 1, count):
                lanes(self._start(tile, rows, count) + ROW)
            with body.when(count, rows):
                body.loop(count, lambda row: lanes(row, 1), prefix="i")
        else:
            lanes(sizes.minimum(tile * rows + ROW, sizes.maximum(count - 1, 0)))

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
            return self._tile(bindings, (1, 1), None, values)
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
        if self.survey.reduction is None or tile == (1, 1):
            Vectorizer(self.setting, self.body, bindings, self.tensors, tile, count).copy_block(self.kernel.body.block)
            return
        vectorizer = TileVectorizer(self.setting, self.body, bindings, self.tensors, tile, count)
        vectorizer.is_stencil, vectorizer.packings = self.plan.is_stencil, self.packings
        if self.plan.row_block is not None:
            vectorizer.passes = values["rows"], dict(self.loops)["rows"]
        vectorizer.emit(self.kernel)

"""Writes a schedule on each map. All that is decided for a CPU is decided here, or in forming batches and bands."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import loop
from ...dialects.cpu import Attention, AttentionAttr, Tasks, TasksAttr, Tiles, TilesAttr
from ...dialects.loop import MapAnalysis, MapOp
from ...dialects.program import target_of
from ...dialects.quick_operation import ops_in
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ..costs import estimate, instructions_of
from ..host.forms import TENSORS
from ..kernels.scheduled import is_lowered, note_work, propose
from ..kernels.short_loops import SHORT_LOOP, short_reductions
from ..kernels.structure import structural_key, type_and_constness
from ..needs import needs
from .biases import biases_of
from .packing import has_dot_product, has_whole_words
from .register_tiles import Choice, TileModel, gives_own_rows
from .tiling import TileGrid

_TASKS_PER_THREAD = 64  # at most, so that a core that is slower than the others holds them up for little
_LONGEST_EPILOGUE = 200  # instructions; past this it is a loop over the rows, which compiles much faster
_MOST_UNROLLED = 120  # multiply-adds of a window that is unrolled whole
_MOST_IN_A_STEP = 32  # multiply-adds in one trip of a longer reduction
_KEYS_AT_ONCE = 64  # whose weights stay in the first-level cache, beside the queries and the sums
_UNMASKED_KEYS_AT_ONCE = 192  # with no block to skip, it pays to load and rescale a tall tile of sums less often
_SMALLEST_SHARED = 1 << 14  # bytes; a second copy of smaller weights costs nothing to speak of


@needs(TENSORS)
class ChooseCpuSchedules(ModulePass):
    """Gives each map that has no schedule the one that the cost model ranks first.

        loop.map (i0 < 96, i1 < 64) { … }

    becomes

        loop.map (i0 < 96, i1 < 64) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=16, row_axes=[i0], rows=6>}
    """

    name = "choose-cpu-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        chooser = _Chooser(target.machine_as(Cpu, self.name), target.threads)
        kernels = [kernel for kernel in loop.maps_of(op) if not is_lowered(kernel)]
        chooser.share_panels([stage for kernel in kernels for stage in loop.stages_of(kernel) or [kernel]])
        for kernel in kernels:
            if stages := loop.stages_of(kernel):
                chooser.schedule_band(kernel, stages)
            elif not chooser.schedule_attention(kernel):
                chooser.schedule_map(kernel)


class _Plan(NamedTuple):
    """For one map or stage. Amounts are in terms of the open sizes."""

    tiles: Tiles
    cycles: Size
    operations: Size
    traffic: Size
    reduces: bool


class _Chooser:
    def __init__(self, cpu: Cpu, threads: int) -> None:
        self.cpu, self.threads = cpu, threads
        self.panel_lanes: dict[MapOp, int] = {}
        self.plans: dict[Hashable, _Plan] = {}

    def share_panels(self, kernels: list[MapOp]) -> None:
        """Contractions with the same weights get the lanes of the busiest, so that those are packed only once."""
        users: dict[object, dict[MapOp, None]] = {}
        for kernel in kernels:
            for op in (op for op in ops_in(kernel.body.block) if isinstance(op, loop.ContractOp)):
                for read in (read for read in ops_in(op.body.block) if isinstance(read, loop.ReadOp)):
                    for weights in (own for own in loop.weights_of(read.tensor) if own.nbytes >= _SMALLEST_SHARED):
                        users.setdefault(weights, {})[kernel] = None
        for sharing in dict.fromkeys(tuple(sharing) for sharing in users.values() if len(sharing) > 1):
            busiest = max(
                map(MapAnalysis, sharing), key=lambda found: estimate(found.operations) * _bands_of(found.kernel)
            )
            self.panel_lanes |= dict.fromkeys(sharing, TileModel(busiest, self.cpu).best().tiles.lanes)

    def schedule_attention(self, kernel: MapOp) -> bool:
        if not any(isinstance(op, loop.AttendOp) for op in ops_in(kernel.body.block)):
            return False
        analysis, rows = MapAnalysis(kernel), self.cpu.registers // 4
        if not analysis.is_repeatable or not (found := loop.attention_products(analysis)):
            return False
        width = self.cpu.vector_bytes // analysis.element_bytes
        may_mask = found.attend.bounds or any(isinstance(op, loop.ReadOp) for op in found.score.ops)
        is_long = sizes.at_most(_UNMASKED_KEYS_AT_ONCE, found.scores.row_count)
        keys = _UNMASKED_KEYS_AT_ONCE if is_long and rows >= 8 and not may_mask else _KEYS_AT_ONCE
        schedule = Attention(queries=3 * width, rows=rows, keys=keys, few=width, lanes=rows // 2 * width)
        propose(kernel, AttentionAttr(schedule))
        note_work(kernel, analysis.operations)
        return True

    def schedule_map(self, kernel: MapOp) -> None:
        plan = self._plan(kernel)
        tasks = self._task_count(plan.cycles) if kernel.axes else 1
        tiles = plan.tiles if tasks == 1 else self._with_own_rows(kernel, plan.tiles)
        tiles = replace(tiles, tasks=tasks, parallel=self._parallel_loops(TileGrid(kernel.axes, tiles), tasks))
        propose(kernel, TilesAttr(tiles))
        note_work(kernel, plan.operations, plan.traffic)

    def schedule_band(self, band: MapOp, stages: list[MapOp]) -> None:
        plans = [self._plan(stage) for stage in stages]
        busiest = max(range(len(plans)), key=lambda at: estimate(plans[at].cycles))
        for at, (stage, plan) in enumerate(zip(stages, plans)):
            tiles = replace(plan.tiles, prefetch_band=at == busiest != 0 and plan.reduces)
            propose(stage, TilesAttr(tiles))
        largest = {str(op.symbol): op.extent - 1 for op in ops_in(band.body.block) if isinstance(op, loop.DefineOp)}
        in_all = lambda amounts: band.trips * sizes.substitute(sizes.total(amounts), largest)
        tasks = self._task_count(in_all(plan.cycles for plan in plans)) if band.axes else 1
        propose(band, TasksAttr(Tasks(tasks, max(len(band.axes), 1))))
        note_work(band, in_all(plan.operations for plan in plans))

    def _plan(self, kernel: MapOp) -> _Plan:
        """Equal maps are planned once. The extents of a stage may be the band's variables, whose ranges count too."""
        lanes, band = self.panel_lanes.get(kernel), kernel.parent_op()
        around = (
            [loop.variables_of(op) for op in ops_in(band.body.block) if isinstance(op, loop.DefineOp)]
            if isinstance(band, MapOp)
            else []
        )
        key = (structural_key(kernel, type_and_constness)[0], lanes, isinstance(band, MapOp), *around)
        if (plan := self.plans.get(key)) is None:
            model = TileModel(analysis := MapAnalysis(kernel), self.cpu, 1 if isinstance(band, MapOp) else self.threads)
            choice = model.best(lanes)
            longest = max({analysis.trips(op): None for op in analysis.ops}, key=estimate, default=1)
            per_trip = choice.cycles / max(estimate(longest), 1)
            cycles = kernel.trips * longest * max(1, round(1024 * per_trip)) // 1024
            reduces = analysis.reduction is not None
            plan = self.plans[key] = _Plan(
                _completed(model, choice), cycles, analysis.operations, analysis.traffic, reduces
            )
        return plan

    def _with_own_rows(self, kernel: MapOp, tiles: Tiles) -> Tiles:
        """Whole blocks of rows for each thread, so that a product's operand and result stay in that core's cache."""
        if tiles.row_block is None or len(kernel.axes) != len(tiles.row_axes) + 1 or not _has_contraction(kernel):
            return tiles
        if not gives_own_rows(count := TileGrid(kernel.axes, tiles).row_count, self.threads):
            return tiles
        blocks = math.ceil((rows := sizes.fixed(count)) / tiles.row_block / self.threads) * self.threads
        return replace(tiles, row_block=math.ceil(rows / blocks))

    def _task_count(self, cycles: Size) -> Size:
        threads, costs = self.threads, self.cpu.costs
        if threads == 1:
            return 1
        many = threads * sizes.clamp(cycles // (threads * costs.task), 1, _TASKS_PER_THREAD)
        return sizes.minimum(many, 1 + cycles // costs.least_shared_work * threads * _TASKS_PER_THREAD)

    def _parallel_loops(self, grid: TileGrid, tasks: Size) -> int:
        """The fewest outer loops whose trips share out evenly."""
        wanted, units = tasks if isinstance(tasks, int) else 2 * self.threads, 1
        loops = [(name, extent) for name, extent in grid.loops.items() if extent != 1 and tasks != 1]
        for count, (name, extent) in enumerate(loops, 1):
            units *= estimate(extent, 1) or 1
            if units >= 12 * wanted or (units >= wanted and units % self.threads == 0):
                return count
            if name == "rows" and not isinstance(extent, int):
                return count
        return max(len(loops), 1)


def _has_contraction(kernel: MapOp) -> bool:
    return any(isinstance(op, loop.ContractOp) for op in ops_in(kernel.body.block))


def _bands_of(kernel: MapOp) -> int:
    return estimate(band.trips) if isinstance(band := kernel.parent_op(), MapOp) else 1


def _completed(model: TileModel, choice: Choice) -> Tiles:
    """Adds the choices for the inside of the register tile."""
    analysis, tiles, reduction = model.analysis, choice.tiles, model.analysis.reduction
    if choice.is_complete:
        return tiles
    swept = dict(_loop_lanes(model, tiles.rows)) if tiles.lanes == 1 else {}
    tiles = replace(tiles, loop_lanes=tuple(swept.items()), mask_lanes=tiles.lanes > 1 and not analysis.is_repeatable)
    if reduction is None:
        return replace(tiles, unroll=tuple(short_reductions(analysis, swept)))
    vectors, biases, dot = math.ceil(tiles.lanes / model.width), 0, False
    if isinstance(reduction, loop.ContractOp):
        biases, dot = len(list(biases_of(reduction))), tiles.lanes > 1 and has_dot_product(reduction, model.cpu)
    epilogue = (
        sum(instructions_of(op) + isinstance(op, loop.AccessOp) for op in ops_in(analysis.kernel.body.block)) - biases
    )
    pack = any(access.constant is not None for access in model.reduced)
    return replace(
        tiles,
        unroll=() if swept else tuple(_unrolling(model, reduction, tiles.rows * vectors, dot, choice.is_stencil)),
        pack=pack,
        dot=dot,
        prefetch=tiles.prefetch and pack,
        roll_epilogue=min(tiles.rows, tiles.lanes) > 1 and tiles.rows * vectors * epilogue > _LONGEST_EPILOGUE,
    )


def _loop_lanes(model: TileModel, rows: int) -> Iterator[tuple[Expr, int]]:
    """A few vectors for each innermost loop: more for a short body, and if possible a number that divides it."""
    for op in model.analysis.innermost:
        (variable, extent), width = op.axes[-1], model.width
        length = sum(map(instructions_of, op.body.block.ops))
        most = 1 if length > 24 else 2 if length > 6 or rows > 1 or not isinstance(extent, int) else 4
        if not isinstance(extent, int):
            yield variable, most * width
        elif extent > most * width:
            yield variable, next((n * width for n in range(most, 1, -1) if extent % (n * width) == 0), most * width)
        elif extent > 1:
            yield variable, extent


def _unrolling(
    model: TileModel, op: loop.ReductionOp, sums: int, dot: bool, is_stencil: bool
) -> Iterator[tuple[Expr, int]]:
    """For a tile with that many vectors of sums."""
    trips = 1
    for at, (variable, extent) in enumerate(reversed(op.axes)):
        if not isinstance(extent, int) or extent == 0:
            return
        if at == 0 and dot and isinstance(op, loop.ContractOp) and has_whole_words(op) and not is_stencil:
            extent //= 4 // op.stored_types[1].itemsize
        trips *= extent
        if is_stencil:  # unrolled, the windows of neighbouring rows share their loads
            factor = extent if (trips <= 7 and at == 0) or 2 * trips + 4 <= model.cpu.registers else 1
        elif trips <= SHORT_LOOP and trips * sums <= _MOST_UNROLLED:
            factor = extent
        else:
            factor = 1 if at else next((n for n in (4, 2) if extent % n == 0 and n * sums <= _MOST_IN_A_STEP), 1)
        if factor > 1:
            yield variable, factor

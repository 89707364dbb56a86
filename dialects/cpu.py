"""Schedules for a CPU. `choose-schedules` writes one on each map that has none, and later passes obey it.

%y = loop.map (i0 < 96, i1 < 64) attributes {schedule = #cpu.tiles<lane_axis=i1, lanes=16, row_axes=[i0], rows=6>} …
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Dialect
from xdsl.irdl import irdl_attr_definition

from ..symbolic import sizes
from ..symbolic.sizes import Expr, Size
from .base import expect
from .loop import MOST_ELEMENTS, LoopSchedule, MapAnalysis, MapOp, Schedule, ScheduleAttr, stages_of
from .loop.products import NO_ATTENTION, attention_products

MOST_HEADS = 8  # that share a register tile, where there are few queries
LAST_ROWS = ("shift", "repeat", "repeat_most")


@dataclass(frozen=True)
class Tiles(LoopSchedule):
    """Cuts a map into register tiles of `rows` × `lanes` points, and shares those out among threads.

    The loops over tiles are, from the outside in: the other axes, the rows and the lanes. With `row_block`, the lanes
    come outside that many rows. With no `lane_axis`, the rows come first.

    | Field | Meaning |
    | --- | --- |
    | `lane_axis`, `lanes` | The axis that fills the vectors, and how many of its points a tile has |
    | `row_axes`, `rows` | The axes that are collapsed and unrolled, and how many of their points a tile has |
    | `mask_lanes` | The last tile of a fixed axis masks its spare lanes. Else it moves back and repeats some work |
    | `last_rows` | How the remainder of an open axis runs. `"shift"`: the last tile overlaps the one before |
    | | `"repeat"`: the last tile is filled by repeating its last row |
    | | `"repeat_most"`: the same, but a short remainder runs row by row, as it also does with `"shift"` |
    | | (under tiles of fewer than 8 rows, only if it is the whole axis) |
    | `row_block` | A panel of weights is used for this many rows before the next one is |
    | `strip` | The lanes come outside this many trips of the last other axis, whose windows then share the cache |
    | `loop_lanes` | Pairs such as `[k0, 16]`: where `lanes` is 1, the trips of an innermost loop that fill a vector |
    | `unroll` | Pairs such as `[k0, 4]`: the unroll factor of a loop in the body |
    | `pack` | Stores the constants that a reduction reads in the order in which it reads them |
    | `dot` | Sums integers with the CPU's dot product, if it has one and the terms lie side by side |
    | `prefetch` | With `pack` and `row_block`, the tiles that use a panel of weights fetch the next |
    | `prefetch_band` | In a band, this stage fetches the band's output, and what the next band's first stage reads |
    | `roll_epilogue` | What follows the reduction is a loop over the rows, which compiles faster |
    | `tasks`, `parallel` | The `parallel` outermost loops over tiles are collapsed, and split into `tasks` ranges |
    """

    lane_axis: Expr | None = None
    lanes: int = 1
    row_axes: tuple[Expr, ...] = ()
    rows: int = 1
    mask_lanes: bool = False
    last_rows: str = "shift"
    row_block: int | None = None
    strip: int | None = None
    pack: bool = False
    dot: bool = False
    prefetch: bool = False
    prefetch_band: bool = False
    roll_epilogue: bool = False
    tasks: Size = 1
    parallel: int = 1

    def check(self, kernel: MapOp) -> None:
        blocking = [name for name in ("row_block", "strip") if getattr(self, name) is not None]
        self.expect_counts("lanes", "rows", "parallel", *blocking)
        expect(len(blocking) < 2, "row_block and strip each say where the lanes go, so it can have only one")
        self.expect_flags("mask_lanes", "pack", "dot", "prefetch", "prefetch_band", "roll_epilogue")
        expect(self.last_rows in LAST_ROWS, f"last_rows must be one of {LAST_ROWS}")
        expect(isinstance(self.row_axes, tuple), "row_axes is a list")
        expect(not stages_of(kernel), "a map that holds other maps takes #cpu.tasks")
        analysis, lane_axes = MapAnalysis(kernel), [] if self.lane_axis is None else [self.lane_axis]
        analysis.expect_loops(self)
        for variable in (axes := [*lane_axes, *self.row_axes]):
            analysis.expect_axis(variable)
            expect(axes.count(variable) == 1, f"it names {variable} twice")
        expect(lane_axes or (self.lanes == 1 and not blocking), "lanes, row_block and strip need a lane_axis")
        expect(self.strip is None or len(axes) < len(kernel.axes), "strip needs an axis besides the rows and the lanes")
        expect(self.row_axes or self.rows == 1, "rows need row_axes")
        for variable in [*lane_axes * (self.lanes > 1), *self.row_axes * (self.rows > 1)]:
            analysis.expect_uniform(variable)
        expect(self.lanes == 1 or not self.loop_lanes, "the vectors are filled by lanes or by loop_lanes, not by both")
        widest = max([self.lanes, *(lanes for _, lanes in self.loop_lanes)])
        expect(self.rows * widest <= MOST_ELEMENTS, f"a tile has at most {MOST_ELEMENTS} elements")
        if not analysis.is_repeatable:
            why = "the map reads what it writes, so no point may run twice"
            expect(self.rows == 1, f"{why}, as in the last tile of rows")
            expect(self.lanes == 1 or self.mask_lanes, f"{why}: set mask_lanes=True")
        expect(self.rows == 1 or not analysis.has_locals, "the rows of a tile cannot have a loop.local each")
        can_roll = analysis.reduction is not None and analysis.is_repeatable and not analysis.has_locals
        expect(can_roll or not self.roll_epilogue, "roll_epilogue needs a map whose only loop is a reduction")
        _check_tasks(self.tasks, kernel)


@dataclass(frozen=True)
class Attention(Schedule):
    """For a `loop.attend` whose scores are a contraction. Queries that have the same keys take those together.

    | Field | Meaning |
    | --- | --- |
    | `queries` | Of a task. They fill the vectors, so keys and values are read as they lie |
    | `rows` | Of a register tile: keys in the first product, and features of the values in the second |
    | `keys` | Of one step of the running softmax |
    | `few` | Up to this many queries, as in decoding, the features fill the vectors and threads share the keys out |
    | `lanes` | The features of a register tile then |
    """

    queries: int = 1
    rows: int = 1
    keys: int = 1
    few: int = 0
    lanes: int = 1

    def check(self, kernel: MapOp) -> None:
        self.expect_counts("queries", "rows", "keys", "lanes", *["few"] * (self.few != 0))
        expect(self.keys % self.rows == 0, "rows must divide keys")
        most = max(self.rows * self.queries, MOST_HEADS * max(self.keys, self.lanes))
        expect(most <= MOST_ELEMENTS, f"a tile has at most {MOST_ELEMENTS} elements")
        expect(not isinstance(kernel.parent_op(), MapOp), "it cannot be a stage of a band")
        analysis = MapAnalysis(kernel)
        expect(analysis.is_repeatable and attention_products(analysis), NO_ATTENTION)


@dataclass(frozen=True)
class Tasks(Schedule):
    """Takes the `parallel` outermost axes of a map as one, and cuts them into `tasks` runs for threads.

    A map over bands has this schedule, and so has any map once `tile` has made its axes the loops over tiles.
    """

    tasks: Size = 1
    parallel: int = 1

    def check(self, kernel: MapOp) -> None:
        self.expect_counts("parallel")
        _check_tasks(self.tasks, kernel)


def _check_tasks(tasks: Size, kernel: MapOp) -> None:
    expect(isinstance(tasks, Expr) or (type(tasks) is int and tasks > 0), "tasks must be a positive integer or a size")
    expect(tasks == 1 or not isinstance(kernel.parent_op(), MapOp), "a stage of a band runs on one thread")
    variables = sizes.symbols_of(tasks) & sizes.symbols_of([axis for axis, _ in kernel.axes])
    expect(not variables, f"tasks cannot depend on the axis {min(variables, default='')}")


@irdl_attr_definition
class TilesAttr(ScheduleAttr[Tiles]):
    name = "cpu.tiles"
    SCHEDULE = Tiles


@irdl_attr_definition
class TasksAttr(ScheduleAttr[Tasks]):
    name = "cpu.tasks"
    SCHEDULE = Tasks


@irdl_attr_definition
class AttentionAttr(ScheduleAttr[Attention]):
    name = "cpu.attention"
    SCHEDULE = Attention


DIALECT = Dialect("cpu", [], [TilesAttr, AttentionAttr, TasksAttr])

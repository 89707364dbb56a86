"""Schedules for a GPU or the like. `choose-schedules` writes one on each map that has none, and later passes obey it.

%y = loop.map (i0 < 512, i1 < 256) attributes {schedule = #gpu.tiles<item=[8, 4], group=[16, 16], staged=16>} …
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Dialect, Operation
from xdsl.irdl import irdl_attr_definition

from ..symbolic import sizes
from ..symbolic.indices import Axes
from ..symbolic.sizes import Expr, Size
from . import loop
from .base import expect
from .loop import MOST_ELEMENTS, Factor, LoopSchedule, MapAnalysis, MapOp, Schedule, ScheduleAttr, stages_of


def _analysis_of(kernel: MapOp) -> MapAnalysis:
    expect(not stages_of(kernel) and not isinstance(kernel.parent_op(), MapOp), "a GPU runs no map inside another")
    return MapAnalysis(kernel)


@dataclass(frozen=True)
class Points(LoopSchedule):
    """A work-item for each point of the map, or for `lanes` neighbours along `axis`. It suits any map.

    Neighbouring items follow `axis`, and a work-group has `items` of them. `loop_lanes` and `unroll` are as on a CPU.
    """

    axis: Expr | None = None
    lanes: int = 1
    items: int = 1

    def check(self, kernel: MapOp) -> None:
        self.expect_counts("lanes", "items")
        (analysis := _analysis_of(kernel)).expect_loops(self)
        if self.axis is not None:
            analysis.expect_axis(self.axis)
        if self.lanes > 1:
            expect(self.axis is not None and not self.loop_lanes, "lanes need an axis, and exclude loop_lanes")
            assert self.axis is not None
            expect(self.lanes <= MOST_ELEMENTS, f"a tile has at most {MOST_ELEMENTS} elements")
            analysis.expect_uniform(self.axis)


@dataclass(frozen=True)
class Rows(LoopSchedule):
    """A work-group for each point of the map, whose `items` share its loops: for sums, softmax and normalisation."""

    items: int = 1

    def check(self, kernel: MapOp) -> None:
        self.expect_counts("items")
        expect(self.items.bit_count() == 1 and self.items > 1, "items must be a power of two, from 2 on")
        (analysis := _analysis_of(kernel)).expect_loops(self)
        expect(can_share_loops(analysis), "the map has a loop.local, or writes inside a loop.for or a loop.when")


def can_share_loops(analysis: MapAnalysis) -> bool:
    """Whether the barriers between a group's accesses can stay out of loops and branches."""
    ordered = (op for op in analysis.kernel.body.ops if isinstance(op, loop.ForOp | loop.WhenOp))
    writes_inside = any(isinstance(inner, loop.WriteOp) for op in ordered for inner in op.walk())
    return not analysis.has_locals and (not writes_inside or only_fills(analysis))


def only_fills(analysis: MapAnalysis) -> bool:
    """Whether a point writes one value to many places, which it may then do in any order."""
    values = {access.op.value for access in analysis.accesses if isinstance(access.op, loop.WriteOp)}
    is_fixed = len(values) == 1 and all(value.owner in list(analysis.kernel.body.ops) for value in values)
    has_order = any(isinstance(op, loop.ForOp | loop.ReductionOp) for op in analysis.structured)
    return is_fixed and analysis.is_repeatable and not has_order


@dataclass(frozen=True)
class Tiles(Schedule):
    """For a contraction: each work-item sums a tile of `item` rows and columns in registers.

    | Field | Meaning |
    | --- | --- |
    | `item` | The rows and columns of one work-item. The columns are the map's last axis |
    | `group` | The items of a work-group, down and across. Without staging, only their product counts |
    | `staged` | The terms of both factors that a group copies to local memory at once, or 0 for none |
    | `run` | Without staging, this many items in a row use the same columns |
    | `pack` | Stores constant weights panel by panel, each as wide as the columns that are read together |
    | `unroll_epilogue` | Emits each row's epilogue on its own, which a GPU needs to keep the sums in registers |
    """

    item: tuple[int, int] = (1, 1)
    group: tuple[int, int] = (1, 1)
    staged: int = 0
    run: int = 1
    pack: bool = False
    unroll_epilogue: bool = False

    @property
    def items(self) -> int:
        return self.group[0] * self.group[1]

    @property
    def block(self) -> tuple[int, int]:
        """The rows and columns of a work-group that stages."""
        return self.item[0] * self.group[0], self.item[1] * self.group[1]

    @property
    def panel(self) -> int:
        return self.block[1] if self.staged else self.item[1]

    def check(self, kernel: MapOp) -> None:
        for pair in (self.item, self.group):
            is_pair = isinstance(pair, tuple) and len(pair) == 2 and all(type(n) is int and n > 0 for n in pair)
            expect(is_pair, "item and group are pairs of positive integers")
        self.expect_counts("run", *["staged"] * (self.staged != 0))
        self.expect_flags("pack", "unroll_epilogue")
        expect(self.item[0] * self.item[1] <= MOST_ELEMENTS, f"a tile has at most {MOST_ELEMENTS} elements")
        expect(
            matrix_product(_analysis_of(kernel)),
            "the map's only loop must be a loop.contract of tensors from outside, with no index from data, and the "
            "map's last axis must be among its rows or columns",
        )


class MatrixProduct(NamedTuple):
    """A contraction with the map's last axis as its columns, for which its factors may have changed sides."""

    contraction: loop.ContractOp
    left: Factor  # the same for every column
    right: Factor  # the same for every row
    batch: Axes
    rows: Axes  # taken as one axis
    column: tuple[Expr, Size]
    is_swapped: bool  # whether `left` is the contraction's `rhs`

    @property
    def row_count(self) -> Size:
        return sizes.product(extent for _, extent in self.rows)


def matrix_product(analysis: MapAnalysis) -> MatrixProduct | None:
    contraction, kernel = analysis.contraction, analysis.kernel
    if contraction is None or not kernel.axes or analysis.has_locals or contraction.trips == 0 or contraction.dot:
        return None
    column, (lhs, rhs) = kernel.axes[-1], (loop.factor_of(value, {}) for value in contraction.factors)
    named = {str(op.symbol) for op in analysis.ops if isinstance(op, loop.NamingOp)}
    if named & (lhs.symbols | rhs.symbols) or not analysis.control.isdisjoint(analysis.ranges.extents):
        return None
    if column[0] in contraction.batch or any(_reads_result(op, kernel) for op in (*lhs.ops, *rhs.ops)):
        return None
    is_swapped = column[0] in contraction.rows
    left, right, names = (rhs, lhs, contraction.columns) if is_swapped else (lhs, rhs, contraction.rows)
    rows = tuple(axis for axis in kernel.axes if axis[0] in names)
    batch = tuple(axis for axis in kernel.axes[:-1] if axis[0] not in names)
    return MatrixProduct(contraction, left, right, batch, rows, column, is_swapped)


def _reads_result(op: Operation, kernel: MapOp) -> bool:
    return isinstance(op, loop.ReadOp) and op.tensor in kernel.body.block.args


@irdl_attr_definition
class PointsAttr(ScheduleAttr[Points]):
    name = "gpu.points"
    SCHEDULE = Points


@irdl_attr_definition
class RowsAttr(ScheduleAttr[Rows]):
    name = "gpu.rows"
    SCHEDULE = Rows


@irdl_attr_definition
class TilesAttr(ScheduleAttr[Tiles]):
    name = "gpu.tiles"
    SCHEDULE = Tiles


DIALECT = Dialect("gpu", [], [PointsAttr, RowsAttr, TilesAttr])

"""Schedules for a GPU or the like. `choose-schedules` writes one on each map that has none, and later passes obey it.

%y = loop.map (i0 < 512, i1 < 256) attributes {schedule = #gpu.tiles<item=[8, 4], group=[16, 16], staged=16>} …
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Dialect
from xdsl.irdl import irdl_attr_definition

from ..machines.matrices import MATRIX_INSTRUCTIONS, MatrixInstruction
from ..symbolic.sizes import Expr
from . import loop
from .base import expect
from .loop import MOST_ELEMENTS, LoopSchedule, MapAnalysis, MapOp, Schedule, ScheduleAttr, stages_of
from .loop.products import NO_ATTENTION, MatrixProduct, attention_products, matrix_product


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
    """A work-group for each point of the map, whose `items` share its loops: for sums, softmax and normalisation.

    Partial results meet by shuffles within each `subgroup` of items, and then in local memory.
    """

    items: int = 1
    subgroup: int = 1

    def check(self, kernel: MapOp) -> None:
        self.expect_counts("items")
        _expect_subgroup(self, self.subgroup, self.items)
        expect(self.items.bit_count() == 1 and self.items > 1, "items must be a power of two, from 2 on")
        (analysis := _analysis_of(kernel)).expect_loops(self)
        expect(can_share_loops(analysis), "the map has a loop.local, or writes inside a loop.for or a loop.when")


def _expect_subgroup(schedule: Schedule, subgroup: int, items: int) -> None:
    schedule.expect_counts("subgroup")
    expect(subgroup.bit_count() == 1 and items % subgroup == 0, "subgroup is a power of two that divides the group")


def _expect_pairs(**pairs: object) -> None:
    for pair in pairs.values():
        is_pair = isinstance(pair, tuple) and len(pair) == 2 and all(type(n) is int and n > 0 for n in pair)
        expect(is_pair, f"{' and '.join(pairs)} are pairs of positive integers")


def _expect_product(kernel: MapOp) -> MatrixProduct:
    product = matrix_product(_analysis_of(kernel))
    expect(
        product,
        "the map's only loop must be a loop.contract of tensors from outside, with no index from data, and the "
        "map's last axis must be among its rows or columns",
    )
    assert product is not None
    return product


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
    | `group` | The items of a work-group, down and across. Those across share a panel of columns |
    | `staged` | The terms of both factors that a group copies to local memory at once, or 0 for none |
    | `buffers` | Copies of those terms. With 2, the next terms are fetched while these are multiplied |
    | `run` | Without staging, this many tiles in a row use the same columns |
    | `pack` | Stores constant weights panel by panel, each as wide as the columns that are read together |
    | `unroll_epilogue` | Emits each row's epilogue on its own, which a GPU needs to keep the sums in registers |
    """

    item: tuple[int, int] = (1, 1)
    group: tuple[int, int] = (1, 1)
    staged: int = 0
    run: int = 1
    pack: bool = False
    unroll_epilogue: bool = False
    buffers: int = 1

    @property
    def items(self) -> int:
        return self.group[0] * self.group[1]

    @property
    def block(self) -> tuple[int, int]:
        """The rows and columns of a work-group that stages."""
        return self.item[0] * self.group[0], self.item[1] * self.group[1]

    @property
    def panel(self) -> int:
        return self.block[1]

    def check(self, kernel: MapOp) -> None:
        _expect_pairs(item=self.item, group=self.group)
        self.expect_counts("run", *["staged"] * (self.staged != 0))
        self.expect_flags("pack", "unroll_epilogue")
        expect(self.buffers in (1, 2), "buffers is 1 or 2")
        expect(self.item[0] * self.item[1] <= MOST_ELEMENTS, f"a tile has at most {MOST_ELEMENTS} elements")
        _expect_product(kernel)


@dataclass(frozen=True)
class Matrices(Schedule):
    """For a contraction of float16 or int8: each subgroup sums its part of a block with a matrix `instruction`.

    | Field | Meaning |
    | --- | --- |
    | `fragments` | The instruction's results that one subgroup holds, down and across |
    | `group` | The subgroups of a work-group, down and across |
    | `staged`, `buffers` | As in `#gpu.tiles`. The terms are a multiple of the instruction's |
    | `pack` | Stores constant weights column by column |
    """

    instruction: str = ""
    fragments: tuple[int, int] = (1, 1)
    group: tuple[int, int] = (1, 1)
    staged: int = 0
    buffers: int = 1
    pack: bool = False

    @property
    def described(self) -> MatrixInstruction:
        return MATRIX_INSTRUCTIONS[self.instruction]

    @property
    def items(self) -> int:
        return self.group[0] * self.group[1] * self.described.items

    @property
    def block(self) -> tuple[int, int]:
        rows, columns = (a * b * c for a, b, c in zip(self.described.total.shape, self.fragments, self.group))
        return rows, columns

    def check(self, kernel: MapOp) -> None:
        expect(self.instruction in MATRIX_INSTRUCTIONS, f"the instruction is one of {', '.join(MATRIX_INSTRUCTIONS)}")
        _expect_pairs(fragments=self.fragments, group=self.group)
        self.expect_counts("staged")
        self.expect_flags("pack")
        one = self.described
        expect(self.buffers in (1, 2), "buffers is 1 or 2")
        expect(self.staged % one.terms == 0, f"staged must be a multiple of {one.terms}")
        count = self.fragments[0] * self.fragments[1] * one.total.elements
        expect(count <= MOST_ELEMENTS, f"an item has at most {MOST_ELEMENTS} sums")
        expect(suits(one, _expect_product(kernel).contraction), "the instruction is for other types")


def suits(instruction: MatrixInstruction, contraction: loop.ContractOp) -> bool:
    types = (*contraction.stored_types, contraction.result.type.dtype)
    is_exact = not contraction.offset or instruction.sums.kind == "i"
    return types == (instruction.factors, instruction.factors, instruction.sums) and is_exact


@dataclass(frozen=True)
class Attention(Schedule):
    """For a `loop.attend` whose scores are a contraction: a group takes a block of queries through the keys.

    `item`, `group` and `staged` are as in `#gpu.tiles`, with a block of keys as the columns. Each row's scores meet
    by shuffles within a `subgroup`, and else in local memory.
    """

    item: tuple[int, int] = (1, 2)
    group: tuple[int, int] = (1, 1)
    staged: int = 1
    subgroup: int = 1

    @property
    def tiles(self) -> Tiles:
        return Tiles(self.item, self.group, self.staged, unroll_epilogue=True)

    def check(self, kernel: MapOp) -> None:
        _expect_pairs(item=self.item, group=self.group)
        self.expect_counts("staged")
        _expect_subgroup(self, self.subgroup, self.tiles.items)
        expect(self.item[1] > 1 and self.group[1].bit_count() == 1, "an item has lanes, and 2ⁿ items are across")
        expect(self.tiles.panel % self.staged == 0, "staged must divide the keys of a block")
        found = attention_products(_analysis_of(kernel))
        expect(found, NO_ATTENTION)
        assert found is not None
        count = self.item[0] * self.item[1] * -(-found.width // self.tiles.panel)
        expect(count <= MOST_ELEMENTS, f"an item has at most {MOST_ELEMENTS} sums")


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


@irdl_attr_definition
class MatricesAttr(ScheduleAttr[Matrices]):
    name = "gpu.matrices"
    SCHEDULE = Matrices


@irdl_attr_definition
class AttentionAttr(ScheduleAttr[Attention]):
    name = "gpu.attention"
    SCHEDULE = Attention


DIALECT = Dialect("gpu", [], [PointsAttr, RowsAttr, TilesAttr, MatricesAttr, AttentionAttr])

"""Recognises a sum of products in a map, and sees it as a batch of matrix products."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from ....dialects import loop, simd
from ....support import sizes
from ....support.indices import Axes
from ....support.sizes import Expr, Size
from ...loops.normalize import expressions_of
from ..survey import Survey


@dataclass(frozen=True)
class Factor:
    """One side of the product: a formula in a few elements, such as a weight and its scale."""

    value: SSAValue
    ops: tuple[Operation, ...]  # that compute it, in order

    @property
    def symbols(self) -> frozenset[str]:
        return sizes.symbols_of([list(expressions_of(op)) for op in self.ops])

    @property
    def reads(self) -> list[loop.ReadOp]:
        return [op for op in self.ops if isinstance(op, loop.ReadOp)]


@dataclass(frozen=True)
class Contraction:
    """`left` is the same for every column, and `right` for every row."""

    reduction: loop.ReduceOp
    left: Factor
    right: Factor
    batch: Axes
    rows: Axes  # taken as one axis
    column: tuple[Expr, Size]

    @property
    def row_count(self) -> Size:
        return sizes.product(extent for _, extent in self.rows)


def contraction_in(survey: Survey) -> Contraction | None:
    reduction, kernel = survey.reduction, survey.kernel
    if reduction is None or reduction.kind != "add" or survey.has_locals or reduction.trips == 0:
        return None
    product = loop.yielded(reduction.body)[0].owner
    if not isinstance(product, simd.ComputeOp) or product.FUNCTION != "mul":
        return None
    a, b = (_factor(survey, value) for value in product.operands)
    own = {str(variable) for variable, _ in (*kernel.axes, *reduction.axes)}
    inner = survey.ranges.extents.keys() - own  # indices that come from data
    if (a.symbols | b.symbols) & inner or not survey.control.isdisjoint(survey.ranges.extents):
        return None
    if any(isinstance(op, loop.WriteOp) for op in reduction.body.ops):
        return None
    if any(read.tensor in kernel.body.block.args for read in (*a.reads, *b.reads)):
        return None
    if not kernel.axes:
        return None
    column = kernel.axes[-1]
    for left, right in ((a, b), (b, a)):
        if str(column[0]) in right.symbols - left.symbols:
            rows = tuple(axis for axis in kernel.axes if str(axis[0]) not in right.symbols)
            batch = tuple(axis for axis in kernel.axes if axis != column and axis not in rows)
            return Contraction(reduction, left, right, batch, rows, column)
    return None


def _factor(survey: Survey, value: SSAValue) -> Factor:
    needed, ops = {value}, []
    for op in reversed(survey.ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            ops.append(op)
    return Factor(value, tuple(reversed(ops)))

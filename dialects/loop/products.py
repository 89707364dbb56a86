"""The products that a map computes, as rows, columns and batch axes that a schedule can cut into blocks."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation

from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Expr, Size
from . import ops
from .analysis import MapAnalysis
from .contraction import PLAIN, ContractOp, Factor, factor_of
from .ops import MapOp

NO_ATTENTION = (
    "the map's only loops must be a loop.attend and the contraction of its scores, and its values alone must vary "
    "along the map's last axis, which is of fixed size"
)


class MatrixProduct(NamedTuple):
    """A contraction with the map's last axis as its columns, for which its factors may have changed sides."""

    contraction: ContractOp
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
    if contraction is None or contraction.form != PLAIN or contraction.dot or contraction.trips == 0:
        return None
    if not kernel.axes or analysis.has_locals:
        return None
    column, (lhs, rhs) = kernel.axes[-1], (factor_of(value, {}) for value in contraction.factors)
    named = {str(op.symbol) for op in analysis.ops if isinstance(op, ops.NamingOp)}
    if named & (lhs.symbols | rhs.symbols) or not analysis.control.isdisjoint(analysis.ranges.extents):
        return None
    if column[0] in contraction.batch or any(_reads_result(op, kernel) for op in (*lhs.ops, *rhs.ops)):
        return None
    is_swapped = column[0] in contraction.rows
    left, right, names = (rhs, lhs, contraction.columns) if is_swapped else (lhs, rhs, contraction.rows)
    rows = tuple(axis for axis in kernel.axes if axis[0] in names)
    batch = tuple(axis for axis in kernel.axes[:-1] if axis[0] not in names)
    return MatrixProduct(contraction, left, right, batch, rows, column, is_swapped)


class AttentionProducts(NamedTuple):
    attend: ops.AttendOp
    scores: MatrixProduct  # of queries by keys, with the keys as its columns
    score: Factor  # which includes that contraction
    value: Factor
    column: Expr  # the map's last axis
    width: int


def attention_products(analysis: MapAnalysis) -> AttentionProducts | None:
    kernel = analysis.kernel
    match analysis.structured:
        case [ops.AttendOp() as attend, ContractOp() as contraction] if contraction.parent_op() is attend:
            pass
        case _:
            return None
    if not kernel.axes or analysis.has_locals or not analysis.control.isdisjoint(analysis.ranges.extents):
        return None
    (column, width), key = kernel.axes[-1], attend.axes[0]
    if contraction.form != PLAIN:
        return None
    factors = [factor_of(value, {}) for value in (*contraction.factors, *ops.yielded(attend.body))]
    left, right, score, value = factors
    factors += (bounds := [factor_of(bound, {}) for bound in attend.bounds])
    named = {str(op.symbol) for op in analysis.ops if isinstance(op, ops.NamingOp)}
    if any(named & x.symbols or any(_reads_result(op, kernel) for op in x.ops) for x in factors):
        return None
    is_plain = not contraction.operands and not contraction.dot and contraction.result.type == attend.result.type
    if not is_plain or not sizes.is_static((contraction.trips, width)) or 0 in (contraction.trips, width):
        return None
    if (
        any(str(column) in x.symbols for x in (score, *bounds))
        or str(key[0]) in left.symbols
        or contraction in value.ops
    ):
        return None
    rows = tuple(axis for axis in kernel.axes[:-1] if str(axis[0]) not in right.symbols | value.symbols)
    batch = tuple(axis for axis in kernel.axes[:-1] if axis not in rows)
    # Neighbouring rows then see nearly the same keys.
    rows = tuple(sorted(rows, key=lambda axis: not any(str(axis[0]) in bound.symbols for bound in bounds)))
    scores = MatrixProduct(contraction, left, right, batch, rows, key, is_swapped=False)
    return AttentionProducts(attend, scores, score, value, column, sizes.fixed(width))


def _reads_result(op: Operation, kernel: MapOp) -> bool:
    return isinstance(op, ops.ReadOp) and op.tensor in kernel.body.block.args

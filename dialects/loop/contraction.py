"""The sum of products at the heart of a matrix product or a convolution."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.irdl import opt_operand_def

from ...symbolic import sizes
from ...symbolic.sizes import Expr
from ...tensors import dtypes
from ...tensors.dtypes import DType
from ..base import expect, param
from ..simd import DOT_PARTS, TileType, dot_type, dtype_of, tile_type
from .ops import MapOp, NamingOp, ReadOp, ReductionOp, WriteOp, loop_op, yielded
from .walking import expressions_of


@loop_op
class ContractOp(ReductionOp):
    """Adds `lhs * (rhs + offset)` at every point to the operand, or to zero, in any order.

    The body yields `lhs` and `rhs` as they are stored, and each is converted to the result's type, which is the
    accumulator's. A product need not be rounded. Each axis of the map has a role: `rhs` is the same along the `rows`,
    `lhs` is the same along the `columns`, and both may vary along the `batch`. With `dot`, each factor is a word of
    narrow numbers of those types, as for `simd.dot`.

        %sum = loop.contract (k0 < 64) <rows=[i0], columns=[i1]> : i32 {
          %a = loop.read %x[i0, k0] : ui8
          %b = loop.read %w[k0, i1] : i8
          loop.yield %a, %b
        }
    """

    name = "loop.contract"
    initial = opt_operand_def(TileType)
    batch: tuple[Expr, ...] = param(())
    rows: tuple[Expr, ...] = param(())
    columns: tuple[Expr, ...] = param(())
    offset: int = param(0)
    dot: tuple[DType, DType] | None = param(None)

    @property
    def kind(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return "add"

    @property
    def factors(self) -> Sequence[SSAValue]:
        return yielded(self.body)

    @property
    def stored_types(self) -> tuple[DType, ...]:
        return tuple(map(dtype_of, self.factors))

    @property
    def reads(self) -> tuple[ReadOp, ReadOp] | None:
        """The two factors, if the body does nothing but read them."""
        match list(self.body.block.ops):
            case [ReadOp() as a, ReadOp() as b, _] if set(self.factors) == {a.result, b.result}:
                return (a, b) if self.factors[0] is a.result else (b, a)
        return None

    def verify_(self) -> None:
        super().verify_()
        expect(len(self.factors) == 2, "the body yields two factors")
        expect(not any(value.type.rank for value in (*self.factors, self.result)), "it works on scalars")  # pyright: ignore
        expect(self.initial is None or self.initial.type == self.result.type, "the operand has the result's type")
        expect(not any(isinstance(op, WriteOp) for op in self.body.walk()), "the body writes nothing")
        expect(isinstance(self.offset, int), "the offset is an integer")
        if self.dot is not None:
            is_word = all(value.type == tile_type(dtypes.I32) for value in self.factors)
            is_known = self.dot in DOT_PARTS and self.result.type.dtype == dot_type(self.dot)
            expect(is_known and is_word and not self.offset, "these types have no dot product")
        if isinstance(kernel := self.parent_op(), MapOp):
            named, axes = [*self.batch, *self.rows, *self.columns], [variable for variable, _ in kernel.axes]
            expect(sorted(map(str, named)) == sorted(map(str, axes)), "each axis of the map has one role")
            sources = {str(op.symbol): op for op in kernel.walk() if isinstance(op, NamingOp)}
            for side, value, role in zip(("lhs", "rhs"), self.factors, ("columns", "rows")):
                varying = factor_of(value, sources).symbols & sizes.symbols_of(getattr(self, role))
                expect(not varying, f"{side} varies along {min(varying, default='')}, which is among the {role}")


class Factor(NamedTuple):
    """One side of a product: a formula in a few elements, such as a weight and its scale."""

    value: SSAValue
    ops: list[Operation]  # that compute it, each after its operands
    symbols: frozenset[str]  # that it depends on


def factor_of(value: SSAValue, sources: Mapping[str, Operation]) -> Factor:
    """`sources` has the ops that define symbols inside the map."""
    ops: dict[Operation, None] = {}
    symbols: set[str] = set()

    def visit(op: Operation) -> None:
        if op in ops:
            return
        own = sizes.symbols_of([expressions_of(inner) for inner in op.walk()])
        symbols.update(own)
        operands = (x for inner in op.walk() for x in inner.operands if isinstance(x.type, TileType))
        for operand in operands:
            if isinstance(operand, OpResult) and not op.is_ancestor(operand.op):
                visit(operand.op)
        for source in (sources[name] for name in sorted(own) if name in sources):
            if not op.is_ancestor(source):
                visit(source)
        ops[op] = None

    if isinstance(value, OpResult):
        visit(value.op)
    return Factor(value, list(ops), frozenset(symbols))


def roles(axes: Iterable[Expr], lhs: Factor, rhs: Factor) -> dict[str, tuple[Expr, ...]]:
    """The parameters `batch`, `rows` and `columns` of a contraction in a map with these axes."""
    found: dict[str, list[Expr]] = {"batch": [], "rows": [], "columns": []}
    for axis in axes:
        role = "rows" if str(axis) not in rhs.symbols else "batch" if str(axis) in lhs.symbols else "columns"
        found[role].append(axis)
    return {role: tuple(members) for role, members in found.items()}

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
from ..simd import DOT_PARTS, TileType, dot_type, dtype_of
from .ops import MapOp, NamingOp, ReadOp, ReductionOp, WriteOp, loop_op, yielded
from .walking import expressions_of

PLAIN, PAIRED, SCALED_BLOCKS = "plain", "paired", "scaled_blocks"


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

    In another `form`, the body yields several pairs of `lhs` and `rhs`, and these make a point's term:

    - `paired`, Winograd's inner product: `a0, b0, a1, b1, a2, b2` give `(a0 + b1) * (a1 + b0) + a2 * b2`.
    - `scaled_blocks`: `a0, b0, a1, b1, …` give `a0 * b0 * (a1 * b1 + dot(a2, b2) + dot(a3, b3) + …)`. These are the
      scales of two quantised blocks, a zero point's share, and the words. `small` is as for `simd.dot`.
    """

    name = "loop.contract"
    initial = opt_operand_def(TileType)
    batch: tuple[Expr, ...] = param(())
    rows: tuple[Expr, ...] = param(())
    columns: tuple[Expr, ...] = param(())
    offset: int = param(0)
    dot: tuple[DType, DType] | None = param(None)
    form: str = param(PLAIN)
    small: bool = param(False)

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
        match list(self.body.block.ops) if self.form == PLAIN else ():
            case [ReadOp() as a, ReadOp() as b, _] if set(self.factors) == {a.result, b.result}:
                return (a, b) if self.factors[0] is a.result else (b, a)
        return None

    def verify_(self) -> None:
        super().verify_()
        expect(not any(value.type.rank for value in (*self.factors, self.result)), "it works on scalars")  # pyright: ignore
        expect(self.initial is None or self.initial.type == self.result.type, "the operand has the result's type")
        expect(not any(isinstance(op, WriteOp) for op in self.body.walk()), "the body writes nothing")
        expect(isinstance(self.offset, int), "the offset is an integer")
        self._verify_form()
        if isinstance(kernel := self.parent_op(), MapOp):
            named, axes = [*self.batch, *self.rows, *self.columns], [variable for variable, _ in kernel.axes]
            expect(sorted(map(str, named)) == sorted(map(str, axes)), "each axis of the map has one role")
            sources = {str(op.symbol): op for op in kernel.walk() if isinstance(op, NamingOp)}
            for side, names, role in zip(("lhs", "rhs"), symbols_by_side(self.factors, sources), ("columns", "rows")):
                varying = names & sizes.symbols_of(getattr(self, role))
                expect(not varying, f"{side} varies along {min(varying, default='')}, which is among the {role}")

    def _verify_form(self) -> None:
        types, total, word = self.stored_types, self.result.type.dtype, dtypes.I32
        expect(self.form in (PLAIN, PAIRED, SCALED_BLOCKS), f"the form is {PLAIN}, {PAIRED} or {SCALED_BLOCKS}")
        expect(not self.small or self.form == SCALED_BLOCKS, f"`small` is for {SCALED_BLOCKS}")
        if self.form == PLAIN:
            expect(len(types) == 2, "the body yields two factors")
            has_dot = self.dot in DOT_PARTS and total == dot_type(self.dot) and types == (word, word)
            expect(self.dot is None or (has_dot and not self.offset), "these types have no dot product")
            return
        expect(dtypes.is_float(total) and not self.offset, f"the form {self.form} sums floats, with no offset")
        if self.form == PAIRED:
            expect(types == (total,) * 6 and self.dot is None, "the body yields six factors of the result's type")
            return
        expect(self.dot in DOT_PARTS and dot_type(self.dot) == word, "these types have no integer dot product")
        is_whole = len(types) % 2 == 0 and set(types[4:]) == {word} and types[2:4] in ((word, word), (total, total))
        expect(is_whole and types[:2] == (total, total), "the body yields two scales, two more factors, and then words")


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


def symbols_by_side(factors: Sequence[SSAValue], sources: Mapping[str, Operation]) -> list[set[str]]:
    """What the left factors of a contraction depend on, and what the right ones do."""
    return [{name for value in factors[side::2] for name in factor_of(value, sources).symbols} for side in (0, 1)]


def roles(axes: Iterable[Expr], lhs: set[str], rhs: set[str]) -> dict[str, tuple[Expr, ...]]:
    """The parameters `batch`, `rows` and `columns` of a contraction in a map with these axes."""
    found: dict[str, list[Expr]] = {"batch": [], "rows": [], "columns": []}
    for axis in axes:
        role = "rows" if str(axis) not in rhs else "batch" if str(axis) in lhs else "columns"
        found[role].append(axis)
    return {role: tuple(members) for role, members in found.items()}

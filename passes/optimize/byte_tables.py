"""Replaces a long formula of one byte, such as a quantised activation, by a table of its 256 results."""

from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn.op import Fault
from ...dialects.nn.quantization import tabulated
from ...dialects.program import target_of
from ...dialects.quick_operation import walk
from ...tensors.dtypes import I8, U8, DType
from ..costs import instructions_for
from ..remarks import remark
from ..rewriting import remove_dead_ops


class _Formula(NamedTuple):
    """A tensor that is an element-wise function of the 8-bit tensor `source`."""

    source: SSAValue
    table: np.ndarray  # its value for each byte, from the lowest up
    cost: int  # the cost of its longest chain of ops


class TabulateBytes(ModulePass):
    """Looks up, in a table, an 8-bit tensor that many element-wise ops compute from one other and from scalars."""

    name = "tabulate-bytes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        formulas: dict[SSAValue, _Formula] = {}
        for inner in walk(op):
            if isinstance(inner, nn.ElementwiseOp) and (formula := _formula_of(inner, formulas)):
                formulas[inner.result] = formula
        lookup = target_of(op).machine.byte_lookup_instructions
        worthwhile = {
            x: found for x, found in formulas.items() if found.table.dtype in (I8, U8) and found.cost > lookup
        }
        for value, formula in worthwhile.items():
            if isinstance(last := value.owner, nn.NNOp):
                remark(last, f"looked up in a table, which takes {lookup} instructions in place of {formula.cost}")
            _look_up(value, formula)
        if worthwhile:
            remove_dead_ops(op)


def _formula_of(op: nn.ElementwiseOp, formulas: dict[SSAValue, _Formula]) -> _Formula | None:
    tables, parts = [], []
    for operand in op.operands:
        kind, array = nn.type_of(operand), nn.constant_array(operand)
        if array is not None and array.size == 1:
            tables.append(array.reshape(1))
            continue
        if kind.shape != op.result.type.shape or not (operand in formulas or kind.dtype in (I8, U8)):
            return None
        parts.append(formulas.get(operand) or _identity(operand))
        tables.append(parts[-1].table)
    if len({part.source for part in parts}) != 1:
        return None
    try:
        with np.errstate(all="ignore"):
            table = op.evaluate(*tables, **op.parameters).astype(op.result.type.dtype)
    except Fault:  # the op fails for some byte, which only the run may report
        return None
    return _Formula(parts[0].source, table, max(part.cost for part in parts) + instructions_for(op.name.split(".")[1]))


def every_byte(dtype: DType) -> np.ndarray:
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


def _identity(source: SSAValue) -> _Formula:
    return _Formula(source, every_byte(nn.type_of(source).dtype), 0)


def _look_up(value: SSAValue, formula: _Formula) -> None:
    assert isinstance(value.owner, nn.ElementwiseOp)
    value.replace_all_uses_with(tabulated(nn.Graph.before(value.owner).wrap(formula.source), formula.table).ssa)

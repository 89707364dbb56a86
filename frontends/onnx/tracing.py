"""Finds the model inputs that decide a value or a size, so that the model can be specialised on them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.ir import Block, Operation, SSAValue

from ...dialects.base import Op, mentioned_symbols, shapes_of
from ...dialects.nn import IfOp, SequenceLengthOp, TensorType, Value, yielded
from ...symbolic import sizes
from ...symbolic.sizes import Size
from . import limits


def deciding_inputs(
    needed: Iterable[Value | Size], blocks: Iterable[Block], names: Mapping[SSAValue, str]
) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The model inputs whose shapes, and those whose values, determine `needed`. None if it depends on data."""
    definers: dict[str, Operation] = {
        symbol: op for block in blocks for op in block.walk() if isinstance(op, Op) for symbol in op.defined_symbols()
    }
    pending: list[SSAValue | Operation | str] = []
    for item in needed:
        pending += [item.ssa] if isinstance(item, Value) else sizes.symbols_of(item)
    seen: set[SSAValue | Operation | str] = set()
    shapes, values = set(), set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        if isinstance(item, str):
            owners = [name for value, name in names.items() if item in sizes.symbols_of(shapes_of([value]))]
            if not owners and item not in definers:
                return None
            shapes.update(owners)
            pending += [] if owners else _deciding_symbol(definers[item])
        elif isinstance(item, IfOp):  # it is inlined once its condition is known
            pending += [item.condition, *(value for region in item.regions for value in yielded(region).operands)]
        elif isinstance(item, Operation):
            if item.regions or isinstance(item, SequenceLengthOp):  # these never fold
                return None
            pending += [*item.operands, *mentioned_symbols(item)]
        elif isinstance(item.owner, Operation):
            pending.append(item.owner)
        elif item in names and _is_setting(item):
            values.add(names[item])
        else:
            return None
    return (tuple(sorted(shapes - values)), tuple(sorted(values))) if shapes or values else None


def _deciding_symbol(op: Operation) -> list[SSAValue | Operation | str]:
    if not isinstance(op, IfOp):
        return [op]
    return [op.condition, *sizes.symbols_of([shapes_of(yielded(region).operands) for region in op.regions])]


def _is_setting(value: SSAValue) -> bool:
    """Whether an input looks like an option, which takes few values, and not like data."""
    kind = value.type
    if not isinstance(kind, TensorType):
        return False
    if isinstance(kind.count, int):
        return kind.count <= limits.SPECIALIZED_ELEMENTS
    return kind.rank == 1 and kind.dtype.kind in "iu"

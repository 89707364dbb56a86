"""Spoils one op of a generated arrangement. A pass that lacks a condition then fires where it must not."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects import nn
from ..dialects.nn import Value
from ..dialects.nn.op import replaced
from ..dialects.nn.windows import AUTO_PADS
from ..symbolic import sizes
from ..tensors import dtypes
from ..tensors.dtypes import BOOL
from .draft import COMPUTED, MAX_RANK, NUMBERS, SYMBOLS, Draft, Generator, declarable, kind_of

_KINDRED: list[tuple[Any, ...]] = [
    (nn.AddOp, nn.SubOp, nn.MulOp, nn.DivOp, nn.MinOp, nn.MaxOp),
    (nn.NegOp, nn.AbsOp, nn.ExpOp, nn.SqrtOp, nn.LogOp),
    (nn.AndOp, nn.OrOp, nn.XorOp),
    (nn.ShlOp, nn.ShrOp),
]
_WORDS = [("add", "max", "min"), ("sum", "max", "average"), ("constant", "edge", "wrap"), ("half_even", "half_away")]


class _Call(NamedTuple):
    """How an op is built."""

    kind: Any
    operands: tuple[Value, ...]
    parameters: dict[str, Any]


def nearly(generator: Generator, slip: Callable[[Draft, _Call], _Call] | None = None) -> Generator:
    """As the generator, but one op differs in one respect, has another user, or starts a branch."""
    return partial(_near_miss, generator=generator, slip=slip)


def unproven(generator: Generator) -> Generator:
    """As the generator, but only the run can tell whether the sizes of some op's operands agree."""
    return nearly(generator, _open_size)


def _near_miss(d: Draft, generator: Generator, slip: Callable[[Draft, _Call], _Call] | None) -> None:
    earlier = set(d.block.ops)
    d.step(generator)
    ops = [op for op in d.block.ops if op not in earlier and _is_plain(op)]
    if not ops:
        return
    ops = ops[d.choose(len(ops)) :]
    change = slip or d.one_of([_operand, _operand, _operand, _parameter, _parameter, _kind, "user", "branch"])
    with suppress(VerifyException):  # then the arrangement stays as it was
        if change == "user":
            x = d.graph.wrap(ops[0].results[0])
            d.values.append(x.apply(nn.ReshapeOp, shape=[x.count]))
            return
        moved = _in_branches(d, ops) if isinstance(change, str) else _rebuilt(d, ops, change)
        d.values = [moved.get(x.ssa, x) for x in d.values]


def _is_plain(op: Operation) -> bool:
    if not isinstance(op, nn.NNOp) or isinstance(op, nn.SequenceOp) or op.defined_symbols() or not op.operands:
        return False
    return len(op.results) == 1 and isinstance(op.results[0].type, nn.TensorType)


def _rebuilt(d: Draft, ops: list[Any], change: Callable[[Draft, _Call], _Call]) -> dict[SSAValue, Value]:
    """Builds the first op with the change, and those that depend on it as they were."""
    moved: dict[SSAValue, Value] = {}
    for op in ops:
        if op is ops[0] or not moved.keys().isdisjoint(op.operands):
            call = _Call(type(op), tuple(moved.get(x, d.graph.wrap(x)) for x in op.operands), op.parameters)
            kind, operands, parameters = change(d, call) if op is ops[0] else call
            moved[op.results[0]] = d.graph.build(kind, *operands, **parameters)
    return moved


def _in_branches(d: Draft, ops: list[Any]) -> dict[SSAValue, Value]:
    wanted = [x.ssa for x in d.values if x.ssa.owner in ops]

    def region() -> list[Value]:
        moved = _rebuilt(d, ops, lambda d, call: call)
        return [moved.get(x, d.graph.wrap(x)) for x in wanted]

    return dict(zip(wanted, nn.build_if(d.graph, d.input(nn.TensorType.of(BOOL)), region, region)))


def _kind(d: Draft, call: _Call) -> _Call:
    others = [kind for group in _KINDRED if call.kind in group for kind in group if kind is not call.kind]
    if not others:
        return _parameter(d, call)
    if call.operands[1:] and d.one_in(2):
        return call._replace(operands=call.operands[::-1])
    return call._replace(kind=d.one_of(others))


def _parameter(d: Draft, call: _Call) -> _Call:
    names = [name for name, value in call.parameters.items() if value not in (None, (), "") and name != "strategy"]
    if not names:
        return _operand(d, call)
    name = d.one_of(names)
    if name == "pads" and call.kind is not nn.PadOp and d.one_in(4):
        return call._replace(parameters=call.parameters | {name: d.one_of(AUTO_PADS)})
    value = call.parameters[name]
    value = tuple(d.permutation(len(value))) if name == "perm" else _other_value(d, value)
    return call._replace(parameters=call.parameters | {name: value})


def _other_value(d: Draft, value: Any) -> Any:
    if isinstance(value, tuple):
        at = d.choose(len(value))
        return replaced(value, at, _other_value(d, value[at]))
    if isinstance(value, np.dtype):
        return d.dtype(kind_of(value))
    if isinstance(value, str):
        return d.one_of([word for group in _WORDS if value in group for word in group if word != value] or [value])
    if isinstance(value, bool):
        return not value
    return value + d.one_of([1, -1]) if isinstance(value, int) else value


def _operand(d: Draft, call: _Call) -> _Call:
    at = d.choose(len(call.operands))
    return call._replace(operands=replaced(call.operands, at, _other_tensor(d, call.operands[at], call.operands[0])))


def _other_tensor(d: Draft, x: Value, beside: Value) -> Value:
    if (array := x.array) is None:
        if declarable(*x.shape) and d.one_in(2):
            return d.input(x.type, d.ranges.get(x.ssa))
        return x.flip(d.choose(x.rank)) if x.rank else x
    if not array.size or kind_of(x.dtype) not in NUMBERS or not np.isfinite(array).all():
        return d.input(x.type) if kind_of(x.dtype) in COMPUTED else x
    form = d.one_of(["shifted", "negated", "unknown", "varied", "taller", "extreme"])
    if form == "extreme":
        options = [0, np.inf] if kind_of(x.dtype) == "f" else dtypes.extremes(x.dtype)
        spoilt = array.copy()
        spoilt.flat[-1] = d.one_of(options)
        return d.graph.constant(spoilt)
    if form == "unknown":
        return d.input(x.type, (array.min().item(), array.max().item()))
    if form == "taller" and beside.rank < MAX_RANK:
        return d.graph.constant(array.reshape([1] * (beside.rank + 1 - x.rank) + [*array.shape]))
    if form == "varied" and beside.rank:
        axis = d.choose(beside.rank)
        length = size if isinstance(size := beside.shape[axis], int) and size else 1
        steps = (np.arange(length) % 2).reshape([-1] + [1] * (beside.rank - 1 - axis))
        with suppress(ValueError):
            return d.graph.constant(array + steps.astype(x.dtype))
    return d.graph.constant(np.negative(array) if form == "negated" else array + np.ones((), x.dtype))


def _open_size(d: Draft, call: _Call) -> _Call:
    at = d.choose(len(call.operands))
    x = call.operands[at]
    if not x.rank or not declarable(*x.shape):
        return call
    shape = replaced(x.shape, d.choose(x.rank), sizes.symbol(d.one_of(SYMBOLS)))
    return call._replace(operands=replaced(call.operands, at, d.input(x.type.with_shape(shape), d.ranges.get(x.ssa))))

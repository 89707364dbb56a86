"""Finds stretches of ops that repeat, each time with other weights and on the result of the time before."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from xdsl.dialects.func import ReturnOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...dialects import nn
from ...tensors import dtypes

Layer = Sequence[Operation]

_PERIODS_TRIED = 3
_ENDS = (ReturnOp, nn.YieldOp)
_INSIDE, _CARRIED, _SHARED, _CONSTANT, _INPUT = range(5)


def equal_layers(ops: Sequence[Operation], fewest_layers: int, fewest_ops: int) -> Iterator[list[Layer]]:
    """Each list has layers that follow one another. `ops` has no constants."""
    if len(ops) < fewest_layers * fewest_ops:
        return
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(_without_operands(op), len(numbers)) for op in ops]
    found = [_longest(ops, kinds, period) for period in _periods(kinds, fewest_ops)]
    layers = max((own for own in found if len(own) >= fewest_layers), key=_ops_saved, default=None)
    if layers is not None:
        yield from equal_layers(ops[: ops.index(layers[0][0])], fewest_layers, fewest_ops)
        yield layers
        yield from equal_layers(ops[ops.index(layers[-1][-1]) + 1 :], fewest_layers, fewest_ops)


def results_of(layer: Layer) -> list[SSAValue]:
    return [result for op in layer for result in op.results]


def _ops_saved(layers: Sequence[Layer]) -> int:
    return sum(map(len, layers[1:]))


def _without_operands(op: Operation) -> Hashable:
    return type(op), len(op.operands), *op.properties.items(), *op.attributes.items(), *op.result_types


def _periods(kinds: Sequence[int], least: int) -> set[int]:
    """The likeliest, from how far apart equal ops are. Short layers are taken several at a time."""
    last, covered = dict[int, int](), Counter[int]()
    for at, kind in enumerate(kinds):
        gap, last[kind] = at - last.get(kind, at), at
        covered[gap] += gap
    return {-(-least // gap) * gap for gap, _ in covered.most_common(_PERIODS_TRIED) if gap}


def _longest_streak(keys: Sequence[Hashable]) -> range:
    """Of equal keys that are true."""
    streaks = [[at for at, _ in streak] for key, streak in groupby(enumerate(keys), lambda pair: pair[1]) if key]
    return max((range(streak[0], streak[-1] + 1) for streak in streaks), key=len, default=range(0))


def _longest(ops: Sequence[Operation], kinds: Sequence[int], period: int) -> list[Layer]:
    streak = _longest_streak([a == b for a, b in zip(kinds, kinds[period:])])
    if len(streak) < period:
        return []
    ops = ops[streak.start : streak.stop + period]
    if (first := _best_cut(ops, period)) is None:
        return []
    layers = [ops[at : at + period] for at in range(first, len(ops) - period + 1, period)]
    links = [_link(*pair) for pair in pairwise(layers)]
    if not (chosen := _longest_streak(links)):
        return []
    link = links[chosen.start]
    assert link is not None
    return layers[chosen.start : chosen.stop + _can_end(layers[chosen.stop], link)]


def _best_cut(ops: Sequence[Operation], period: int) -> int | None:
    """Where layers start so that the fewest values pass between them, and no fusion is lost."""
    place: dict[SSAValue, int] = {result: at for at, op in enumerate(ops) for result in op.results}
    middle, last_use = (len(ops) // period - 1) // 2 * period, dict[SSAValue, int]()
    for at in range(middle, min(middle + period, len(ops) - period)):
        for earlier, value in zip(ops[at].operands, ops[at + period].operands):
            if value is not earlier and value in place:
                last_use[value] = at + period
    crossing = [list[SSAValue]() for _ in range(period)]
    for value, end in last_use.items():
        for at in range(max(place[value], end - period) + 1, end + 1):
            crossing[at % period].append(value)
    fewest = min(map(len, crossing))
    cuts = [at for at, values in enumerate(crossing) if len(values) == fewest and all(map(_is_stored_anyway, values))]
    # The copy of its operand that a product may want is best made where that is computed.
    products = lambda at: sum(isinstance(use.operation, nn.MatmulOp) for x in crossing[at] for use in x.uses)
    return min(cuts, key=lambda at: (products(at), -((len(ops) - at) // period)), default=None)


def _is_stored_anyway(value: SSAValue) -> bool:
    """Like a residual stream, it is no view, and would not be fused into its users."""
    op, users = value.owner, (use.operation for use in value.uses)
    is_computed = isinstance(op, nn.ElementwiseOp | nn.MatmulOp | nn.NormalizeOp) and not isinstance(op, nn.CastOp)
    is_read_whole = any(isinstance(user, nn.MatmulOp | nn.NormalizeOp | nn.ReduceOp) for user in users)
    return is_computed and is_read_whole and dtypes.is_float(nn.type_of(value).dtype)


class _Link(NamedTuple):
    """How a layer stands to the one before. Values are given by their positions among a layer's results."""

    sources: tuple[tuple[int, int], ...]  # of each operand
    returned: frozenset[int]  # what the earlier layer gives to the caller, or as a result of its branch


def _link(earlier: Layer, later: Layer) -> _Link | None:
    before, now = ({value: at for at, value in enumerate(results_of(layer))} for layer in (earlier, later))
    sources = []
    for a, b in (pair for ops in zip(earlier, later) for pair in zip(ops[0].operands, ops[1].operands)):
        if a in before:
            source = (_INSIDE, before[a]) if now.get(b) == before[a] else None
        elif b in before:
            source = (_CARRIED, before[b]) if a.type == b.type and _is_stored_anyway(a) else None
        else:
            source = None if (kind := _from_outside(a, b)) is None else (kind, 0)
        if source is None:
            return None
        sources.append(source)
    inside = {*earlier, *later}
    leaving = [(at, use.operation) for value, at in before.items() for use in value.uses if use.operation not in inside]
    is_closed = all(isinstance(user, _ENDS) for _, user in leaving)
    return _Link(tuple(sources), frozenset(at for at, _ in leaving)) if is_closed else None


def _from_outside(a: SSAValue, b: SSAValue) -> int | None:
    if isinstance(a.owner, nn.ConstantOp) and isinstance(b.owner, nn.ConstantOp):
        is_alike = (a.type == b.type and _are_weights(a) and _are_weights(b)) or a.owner.data == b.owner.data
        return _CONSTANT if is_alike else None
    if isinstance(a, BlockArgument) and isinstance(b, BlockArgument):
        return _INPUT if a.type == b.type else None
    return _SHARED if a is b else None


def _are_weights(constant: SSAValue) -> bool:
    """Lowerings shape their code around the values of scalars and of most integers, so those must be the same."""
    array = nn.constant_array(constant)
    assert array is not None
    are_codes = any(isinstance(use.operation, nn.DequantizeBlocksOp) for use in constant.uses)
    return array.size > 1 and any(array.strides) and (dtypes.is_float(array.dtype) or are_codes)


def _can_end(layer: Layer, link: _Link) -> bool:
    """Whether what follows the layer needs no more of it than of the others."""
    inside, carried = set(layer), {at for kind, at in link.sources if kind == _CARRIED}
    return all(
        at in carried or use.operation in inside or (at in link.returned and isinstance(use.operation, _ENDS))
        for at, value in enumerate(results_of(layer))
        for use in value.uses
    )

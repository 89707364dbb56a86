"""Generators of the ops that have regions, take sequences or find boxes."""

from typing import Any

from xdsl.ir import Block, Region

from ..dialects import nn
from ..dialects.nn import Value
from ..dialects.nn.op import replaced
from ..symbolic import sizes
from ..symbolic.sizes import Expr
from ..tensors.dtypes import BOOL, F32, I32, I64
from .draft import COMPUTED, FLOATS, MAX_RANK, Draft, declarable, volume
from .generators import GENERATORS, SOME_AXES, alike_tensors, generates

MAX_DEPTH = 2


def _derived(d: Draft, x: Value) -> Value:
    """Adds a few ops, and returns the latest value that can replace `x`."""
    d.values.append(x)
    for _ in range(d.between(1, 3) if d.depth <= MAX_DEPTH - d.choose(2) else 0):
        d.step()
    return next((y for y in alike_tensors(d, x) if volume(y.shape) <= d.room), x)


def _companions(d: Draft) -> list[Value]:
    """More values for a region to give. Sequences come only where the graph may have their ops."""
    has_sequences = GENERATORS["nn.sequence_insert"] in d.generators
    count = d.one_of([0, 1, 0, 2])
    return [_sequence(d) if has_sequences and d.one_in(2) else d.tensor(COMPUTED, range(3)) for _ in range(count)]


def _changed(d: Draft, x: Value) -> Value:
    """A companion as a region leaves it."""
    if not d.choose(3):
        return x
    if x.is_tensor:
        return x.flip(0) if x.rank else x
    shape = [size if isinstance(size, int) else d.between(1, 3) for size in x.shape]
    return x.apply(nn.SequenceInsertOp, d.leaf(x.dtype, shape))


@generates(nn.IfOp, nn.YieldOp)
def branch(d: Draft, kind: type) -> list[Value]:
    x, condition = d.tensor(), d.input(nn.TensorType.of(BOOL))

    others, order = _companions(d), d.one_of([1, -1])

    def region() -> list[Value]:
        with d.scope():
            return [_derived(d, x), *(_changed(d, other) for other in others)][::order]

    return nn.build_if(d.graph, condition, region, region)


@generates(nn.LoopOp)
def loop(d: Draft) -> list[Value]:
    x = d.tensor(COMPUTED, range(MAX_RANK))
    exits, stacks, grows = d.one_in(3), d.one_in(3), x.rank > 0 and d.one_in(4)
    trips = d.one_of([2, 1, 3, 0, *(sizes.minimum(size, 3) for size in x.shape)])
    last_trip = d.input(nn.TensorType.of(I64), (0, 3)) if exits else None
    others, order = _companions(d), d.one_of([1, -1])
    # A second state of the same type trades places with the first, and the first may be needed after the loop too.
    swaps, is_kept = d.one_in(5) and not grows, d.one_in(4)
    others = [d.leaf(x.dtype, x.shape), *others] if swaps and declarable(*x.shape) else others

    def body(trip: Expr, state: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        with d.scope():
            own, *rest = state[::order]
            after, rest = _derived(d, own), [_changed(d, other) for other in rest]
            if grows:
                axis = d.choose(after.rank) if d.one_in(3) else 0
                more = [after.slice(axis, 0, sizes.minimum(after.shape[axis], 1))] * d.one_of([1, 1, 2])
                after = d.graph.concat([after, *more][:: d.one_of([1, 1, -1])], axis)
            elif swaps and rest and rest[0].type == after.type:
                after, rest[0] = rest[0], after
            again = None if last_trip is None else d.graph.sizes(trip) < last_trip
            return again, [after, *rest][::order], [own] if stacks and own.shape == x.shape else []

    starts = d.leaf(BOOL, []) if d.one_in(4) else None
    state, stacked = nn.build_loop(d.graph, trips, starts, [x, *others][::order], body)
    return [*([x.flip(0)] if is_kept and x.rank else []), *state, *stacked]


@generates(nn.NmsOp)
def nms(d: Draft) -> Value:
    dtype, (batch, classes), count = d.dtype(FLOATS), d.shape(2, 8), d.size(40)
    boxes = d.input(nn.TensorType.of(dtype, [batch, count, 4]), (0, 5) if d.one_in(2) else (0.0, 5.0))
    scores = d.input(nn.TensorType.of(dtype, [batch, classes, count]), (0, 3) if d.one_in(2) else (0.0, 3.0))
    thresholds = [d.leaf(dtype, [], (0.0, 1.0)) if d.one_in(3) else d.graph.constant(d.one_of([0.5, 0, 0.25]), dtype)]
    thresholds += [d.leaf(dtype, [], (0, 2))] if d.one_in(2) else []
    limit = d.leaf(I64, [], (0, 4)) if d.one_in(2) else d.graph.constant(100, I64)
    return boxes.apply(nn.NmsOp, scores, limit, *thresholds, count=d.graph.fresh_symbol("found"), center=d.one_in(3))


@generates(nn.GreedySelectOp)
def greedy_select(d: Draft) -> Value:
    (batch, groups), count, features = d.shape(2, 8), d.size(20), d.between(1, 3)
    items = d.input(nn.TensorType.of(F32, [batch, count, features]))
    order = d.input(nn.TensorType.of(I32, [batch, groups, count]), (-d.choose(2), count))
    block, reach = Block(arg_types=[nn.TensorType.of(F32)] * 2 * features), d.leaf(F32, [], (0.0, 2.0))
    with d.graph.inside(block):
        candidate, kept = (d.graph.wrap(block.args[first + d.choose(features)]) for first in (0, features))
        d.graph.insert(nn.YieldOp.make([(abs(candidate - kept) < reach).ssa]))
    limit = d.one_of([count, 1, 3, 0])
    kind = nn.TensorType.of(I32, [batch, groups, limit])
    op = nn.GreedySelectOp.make([items.ssa, order.ssa], [kind], [Region(block)], limit=limit)
    return d.graph.wrap(d.graph.insert(op).result)


@generates(nn.UnbindOp)
def unbind(d: Draft) -> list[Value]:
    x = d.tensor(COMPUTED, SOME_AXES)
    axis = d.choose(x.rank)
    listed = volume([x.shape[axis]]) > 5 or x.shape[axis] == 0 or d.one_in(2)
    return d.graph.build_all(nn.UnbindOp, x, axis=axis, as_sequence=listed)


@generates(nn.SequenceEmptyOp)
def sequence_empty(d: Draft) -> Value:
    x = d.tensor()
    return d.graph.build(nn.SequenceEmptyOp, dtype=x.dtype).apply(nn.SequenceInsertOp, x)


@generates(nn.SequenceConstructOp)
def sequence_construct(d: Draft) -> Value:
    x = d.tensor(COMPUTED, range(MAX_RANK))
    if isinstance(unbound := x.ssa.owner, nn.UnbindOp) and d.one_in(2):
        return d.graph.build(nn.SequenceConstructOp, *map(d.graph.wrap, unbound.results[:: d.one_of([1, 1, -1, 2])]))
    other = lambda: d.leaf(x.dtype, d.shape(x.rank, 30)) if d.one_in(3) else d.one_of(alike_tensors(d, x) or [x])
    return x.apply(nn.SequenceConstructOp, *(other() for _ in range(d.choose(3))))


@generates(nn.SequenceSplitOp)
def sequence_split(d: Draft) -> Value:
    x = d.tensor(COMPUTED, range(1, MAX_RANK))
    axis = d.choose(x.rank)
    first = sizes.minimum(x.shape[axis], d.choose(3))
    lengths = [first, (x.shape[axis] - first) // 2]
    return x.apply(nn.SequenceSplitOp, d.graph.sizes([*lengths, x.shape[axis] - sizes.total(lengths)]), axis=axis)


def _sequence(d: Draft, varying: int | None = None) -> Value:
    """Its elements differ in size along one axis at most, if `varying` is given."""

    def suits(s: Value) -> bool:
        shape: Any = s.shape
        even = varying is None or None not in replaced(shape, varying)
        return isinstance(s.type, nn.SequenceType) and even and s.rank < MAX_RANK and volume(shape) <= d.room

    if (found := d.existing(suits)) is not None:
        return found
    shape: list[Any] = d.shape(d.choose(4), 100)
    shape = [size if isinstance(size, int) else 2 for size in shape]
    if shape and d.one_in(2):
        shape[d.choose(len(shape)) if varying is None else 0] = None
    return d.input(nn.SequenceType.of(d.dtype(COMPUTED), shape))


def _position(d: Draft) -> Value:
    return d.leaf(I64, [], (-2, 1) if d.one_in(4) else (-1, 0))


def _symbols_for(d: Draft, shape: Any) -> list[Expr]:
    return [d.graph.fresh_symbol("size") for size in shape if size is None]


@generates(nn.SequenceInsertOp)
def sequence_insert(d: Draft) -> Value:
    sequence = _sequence(d)
    shape = [size if isinstance(size, int) else d.size(8) for size in sequence.shape]
    position = [_position(d)] if d.one_in(2) else []
    return sequence.apply(nn.SequenceInsertOp, d.leaf(sequence.dtype, shape), *position)


@generates(nn.SequenceEraseOp)
def sequence_erase(d: Draft) -> Value:
    return _sequence(d).apply(nn.SequenceEraseOp, _position(d))


@generates(nn.SequenceLengthOp)
def sequence_length(d: Draft) -> Value:
    return _sequence(d).apply(nn.SequenceLengthOp)


@generates(nn.SequenceAtOp)
def sequence_at(d: Draft) -> Value:
    sequence = _sequence(d)
    return sequence.apply(nn.SequenceAtOp, _position(d), defines=_symbols_for(d, sequence.shape))


@generates(nn.SequenceConcatOp)
def sequence_concat(d: Draft) -> Value:
    sequence = _sequence(d, varying=0)
    shape: Any = sequence.shape
    stack = not shape or d.one_in(4 if None in shape else 2)
    axis = 0 if None in shape and not d.one_in(4) else d.choose(sequence.rank + stack)
    defines = _symbols_for(d, nn.SequenceConcatOp.joined_shape(sequence.type, axis, stack))
    return sequence.apply(nn.SequenceConcatOp, axis=axis, stack=stack, defines=defines)

"""Builds `nn.if` and `nn.loop` from Python functions, working out which sizes they must define."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Block, Region

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import BOOL
from ..attributes import ShapedType, TensorType
from ..base import Op, expect, show_type
from .builder import Graph, Value
from .control import IfOp, LoopOp, YieldOp, alike
from .sequences import EmptySequenceType, SequenceType

# Takes the trip's number and the state; gives the condition (None to go on), the next state and the items to stack.
Body = Callable[[Expr, list[Value]], tuple[Value | None, Sequence[Value], Sequence[Value]]]


def _defined_in(block: Block) -> set[str]:
    return {name for op in block.ops if isinstance(op, Op) for name in op.defined_symbols()}


def _joined(graph: Graph, a: ShapedType, b: ShapedType, local: set[str], defines: list[Expr]) -> ShapedType:
    """A type that both fit. A tensor's differing sizes become symbols, which are added to `defines`."""
    if a.dtype == b.dtype and {type(a), type(b)} == {EmptySequenceType, SequenceType}:
        a = b = a if isinstance(a, SequenceType) else b
    expect(alike(a, b), f"a value cannot be both {show_type(a)} and {show_type(b)}")
    shape: list[Any] = []
    for have, other in zip(a.shape, b.shape):
        is_shared = have == other and sizes.symbols_of(have).isdisjoint(local)
        if is_shared or (isinstance(a, TensorType) and have in defines):
            shape.append(have)
        elif isinstance(a, TensorType):
            defines.append(graph.fresh_symbol())
            shape.append(defines[-1])
        else:
            shape.append(None)
    return a.with_shape(shape)


def build_if(
    graph: Graph, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Only the branch that is taken is built, if the condition is constant."""
    condition, location = condition.as_condition(), graph.location
    if condition.array is not None:
        return list(then() if condition.array else otherwise())
    blocks, branches = [Block(), Block()], []
    try:
        for block, build in zip(blocks, (then, otherwise)):
            with graph.inside(block):
                branches.append(build())
                graph.location = location
                graph.insert(YieldOp.make([value.ssa for value in branches[-1]]))
        expect(len(branches[0]) == len(branches[1]), "both branches must give the same number of values")
        local, defines = _defined_in(blocks[0]) | _defined_in(blocks[1]), []
        types = [_joined(graph, a.type, b.type, local, defines) for a, b in zip(*branches)]
    except Exception:
        for block in blocks:  # the caller may go on without them
            block.drop_all_references()
        raise
    op = graph.insert(IfOp.make([condition.ssa], types, [Region(block) for block in blocks], defines=defines))
    return [graph.wrap(result) for result in op.results]


@contextmanager
def _counting(graph: Graph, counter: Expr) -> Iterator[None]:
    graph.counters.append(counter)
    try:
        yield
    finally:
        graph.counters.pop()


def build_loop(
    graph: Graph, trips: Size | None, condition: Value | None, initial: Sequence[Value], body: Body
) -> tuple[list[Value], list[Value]]:
    """The last state, and each item stacked along a new first axis.

    `body` is called again, on more general types, until the sizes of the state settle.
    """
    location, counter, defines = graph.location, graph.fresh_symbol("trip"), []
    first = graph.constant(True, BOOL) if condition is None else condition.as_condition()
    types = [value.type for value in initial]
    while True:
        block = Block(arg_types=types)
        with graph.inside(block), _counting(graph, counter):
            again, state, items = body(counter, [graph.wrap(argument) for argument in block.args])
            expect(len(state) == len(types), f"the body gives {len(state)} values for a state of {len(types)}")
            local = _defined_in(block) | {str(symbol) for symbol in (counter, *defines)}
            settled = [_joined(graph, kind, value.type, local, defines) for kind, value in zip(types, state)]
        graph.location = location
        if settled == types:
            break
        types = settled
        block.drop_all_references()

    initial, state = list(initial), list(state)
    for item in items:
        # A size that the body computes must be the same on every trip, and is 0 if there is none.
        shape = [size if sizes.symbols_of(size).isdisjoint(local) else graph.fresh_symbol() for size in item.shape]
        length = graph.fresh_symbol("length")
        varying = [size for size, own in zip(shape, item.shape) if isinstance(size, Expr) and size != own]
        defines += [length, *varying]
        initial.append(graph.full([0, *(0 if size in varying else size for size in shape)], 0, item.dtype))
        stack = graph.wrap(block.insert_arg(item.type.with_shape([length, *shape]), len(block.args)))
        with graph.inside(block):
            for size, own in zip(shape, item.shape):
                before = sizes.choose(sizes.minimum(length, 1), size, own)
                graph.require(before, own, "a stacked output changes its size from {0} to {1}", equal=True)
            state.append(graph.concat([stack.reshape([length, *item.shape]), item.unsqueeze([0])], 0))
    with graph.inside(block):
        again = graph.constant(True, BOOL) if again is None else again.as_condition()
        graph.insert(YieldOp.make([value.ssa for value in (again, *state)]))

    operands = [value.ssa for value in (first, *initial)]
    op = LoopOp.make(operands, block.arg_types, [Region(block)], counter=counter, trips=trips, defines=defines)
    results = [graph.wrap(result) for result in graph.insert(op).results]
    never_exits = all(flag.array is not None and flag.array for flag in (first, again))
    done = sizes.maximum(trips, 0) if trips is not None and never_exits else counter
    return results[: len(types)], [stack.reshape([done, *stack.shape[1:]]) for stack in results[len(types) :]]

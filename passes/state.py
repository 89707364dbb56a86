"""`state=`: outputs that feed inputs, and stay inside the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ..dialects import nn, program
from ..errors import InputError
from ..symbolic import sizes
from ..symbolic.sizes import Size
from ..tensors.interface import STATE_FORMS, Port
from .interface import substitute_sizes


def keep_state(module: ModuleOp, pairs: Mapping[str, str]) -> None:
    """For a module as it was imported. A state that only grows at its end becomes a cache."""
    main = program.main_function(module)
    end, inputs, outputs = program.returned(main), program.ports(main, "inputs"), program.ports(main, "outputs")
    takes, gives = _values(inputs, main.args), _values(outputs, end.operands)
    old = {_position(inputs, name, "input"): _position(outputs, result, "output") for name, result in pairs.items()}
    own = [[at for at, port in enumerate(side) if port.form in STATE_FORMS] for side in (inputs, outputs)]
    _settle_sizes(main, [takes[at] for at in old])
    takes, gives = _values(inputs, main.args), _values(outputs, end.operands)

    hidden: dict[int, tuple[Port, SSAValue]] = {a: (outputs[b], gives[b]) for a, b in zip(*own)}
    graph, following, known = nn.Graph.before(end), dict[Size, Size](), set(program.input_symbols(main))
    for at, result in old.items():
        _check_pair(graph, inputs[at].name, takes[at], outputs[result].name, gives[result], following)
    for at, result in old.items():
        cache = _as_cache(takes[at], _values(outputs, end.operands)[result], known)
        inputs[at] = replace(inputs[at], form="cache" if cache else "state")
        hidden[at] = replace(outputs[result], form=inputs[at].form), cache or _values(outputs, end.operands)[result]
    gives, gone = _values(outputs, end.operands), {*old.values(), *own[1]}
    kept = [(port, gives.get(at)) for at, port in enumerate(outputs) if at not in gone]
    kept += [hidden[at] for at in sorted(hidden)]
    end.operands = [value for _, value in kept if value is not None]
    program.set_ports(main, "inputs", inputs)
    program.set_ports(main, "outputs", [port for port, _ in kept])
    main.update_function_type()


def _values(ports: Sequence[Port], values: Sequence[SSAValue]) -> dict[int, SSAValue]:
    return dict(zip((at for at, port in enumerate(ports) if port.form != "absent"), values, strict=True))


def _position(ports: Sequence[Port], name: str, side: str) -> int:
    tensors = {port.name: at for at, port in enumerate(ports) if port.form == "tensor"}
    if name not in tensors:
        way_out = f"state is a dict from inputs to outputs, and the {side}s are {', '.join(map(repr, tensors))}"
        raise InputError(f"state names '{name}', which is not an {side} of the model that is a tensor", way_out)
    return tensors[name]


def _equalities(main: FuncOp) -> Iterator[tuple[Size, Size]]:
    for op in main.body.block.ops:
        needs = (
            [op.requirement]
            if isinstance(op, nn.CheckOp)
            else op.open_requirements()
            if isinstance(op, nn.NNOp)
            else ()
        )
        for need in (need for need in needs if need.equal):
            yield from ((need.low, need.high), (need.high, need.low))


def _settle_sizes(main: FuncOp, states: Sequence[SSAValue]) -> None:
    """Exporters leave sizes of a state open that every run requires to be a number, or another input's size."""
    given = sizes.symbols_of([nn.shape_of(argument) for argument in main.args if argument not in states])
    free = sizes.symbols_of([nn.shape_of(state) for state in states]) - given
    is_settled = lambda size: size >= 0 if isinstance(size, int) else sizes.symbol_name(size) in given
    if values := {str(a): b for a, b in _equalities(main) if sizes.symbol_name(a) in free and is_settled(b)}:
        substitute_sizes(main, values)


def _check_pair(
    graph: nn.Graph, name: str, old: SSAValue, output: str, new: SSAValue, following: dict[Size, Size]
) -> None:
    """`following` has what each open size becomes, on which all states must agree."""
    before, after = nn.type_of(old), nn.type_of(new)
    pairs = list(zip(before.shape, after.shape))
    clashes = any(a != b and sizes.is_static((a, b)) for a, b in pairs)
    if (before.dtype, before.rank) != (after.dtype, after.rank) or clashes:
        raise InputError(
            f"the output '{output}' is {after.text()}, so it cannot feed '{name}', which is {before.text()}"
        )
    for a, b in pairs:
        wanted = a if isinstance(a, int) else following.setdefault(a, b)
        graph.require(b, wanted, "a state has a size of {0}, where the next call needs {1}", equal=True)


def _as_cache(old: SSAValue, new: SSAValue, known: set[str]) -> SSAValue | None:
    """Moves the axis that grows to the front, so that the new rows go at the end of the memory."""
    op = new.owner
    if not isinstance(op, nn.ConcatOp | nn.AppendOp) or op.operands[0] is not old or len(op.operands) < 2:
        return None
    if isinstance(op, nn.AppendOp) and op.leads:
        return None
    kind, axis = nn.type_of(new), op.axis
    others = [pair for at, pair in enumerate(zip(nn.shape_of(old), kind.shape)) if at != axis]
    if not old.has_one_use() or not sizes.symbols_of(kind.shape) <= known or any(a != b for a, b in others):
        return None
    graph, order = nn.Graph.before(op), nn.AppendOp.order(kind.rank, axis, leads=True)
    rest = [graph.wrap(operand) for operand in op.operands[1:]]
    rest = [graph.concat(rest, axis)] if isinstance(op, nn.ConcatOp) else rest
    past = Rewriter.replace_value_with_new_type(old, kind.with_shape([nn.shape_of(old)[at] for at in order]))
    cache = graph.wrap(past).apply(nn.AppendOp, *rest, axis=axis, size=kind.shape[axis], leads=True)
    Rewriter.replace_op(op, [], [cache.move_axis(0, axis).ssa])
    return cache.ssa

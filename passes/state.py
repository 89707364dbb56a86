"""`state=`: outputs that feed inputs, and stay inside the model."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ..dialects import nn, program
from ..dialects.attributes import Param
from ..errors import InputError
from ..symbolic import sizes
from ..symbolic.sizes import Expr, Size
from ..tensors.interface import STATE_FORMS, Port
from .interface import substitute_sizes

_NOT_FIRST = "this branch starts the caches afresh, but they have {0} rows: call reset() first"


def keep_state(module: ModuleOp, pairs: Mapping[str, str]) -> None:
    """For a module as it was imported. A state that only grows at its end becomes a cache."""
    main = program.main_function(module)
    end, inputs, outputs = program.returned(main), program.ports(main, "inputs"), program.ports(main, "outputs")
    takes, gives = _values(inputs, main.args), _values(outputs, end.operands)
    old = {_position(inputs, name, "input"): _position(outputs, result, "output") for name, result in pairs.items()}
    own = [[at for at, port in enumerate(side) if port.form in STATE_FORMS] for side in (inputs, outputs)]
    _settle_sizes(main, [takes[at] for at in old])
    takes, gives = _values(inputs, main.args), _values(outputs, end.operands)
    if old and not own[0]:
        _grow_in_both_branches(main, [(takes[at], gives[result]) for at, result in old.items()])
        takes, gives = _values(inputs, main.args), _values(outputs, end.operands)

    hidden: dict[int, tuple[Port, SSAValue]] = {a: (outputs[b], gives[b]) for a, b in zip(*own)}
    graph, following = nn.Graph.before(end), dict[Size, Size]()
    for at, result in old.items():
        _check_pair(graph, inputs[at].name, takes[at], outputs[result].name, gives[result], following)
    for at, result in old.items():
        cache = _as_cache(main, takes[at], _values(outputs, end.operands)[result])
        inputs[at] = replace(inputs[at], form="cache" if cache else "state")
        hidden[at] = replace(outputs[result], form=inputs[at].form), cache or _values(outputs, end.operands)[result]
    gives, gone = _values(outputs, end.operands), {*old.values(), *own[1]}
    kept = [(port, gives.get(at)) for at, port in enumerate(outputs) if at not in gone]
    kept += [hidden[at] for at in sorted(hidden)]
    end.operands = [value for _, value in kept if value is not None]
    program.set_ports(main, "inputs", inputs)
    program.set_ports(main, "outputs", [port for port, _ in kept])
    main.update_function_type()
    _note_overwrites(main, {value: inputs[at].name for at, value in _values(inputs, main.args).items()})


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


def _growth(old: SSAValue, new: SSAValue) -> nn.ConcatOp | nn.AppendOp | None:
    """The op that makes the new state by adding rows at the end of the old one."""
    op = new.owner
    if not isinstance(op, nn.ConcatOp | nn.AppendOp) or op.operands[0] is not old or len(op.operands) < 2:
        return None
    others = [pair for at, pair in enumerate(zip(nn.shape_of(old), nn.shape_of(new))) if at != op.axis]
    return None if getattr(op, "leads", False) or any(a != b for a, b in others) else op


def _in_branches(value: SSAValue) -> list[SSAValue]:
    """What each branch gives for the result of an `nn.if`, or else the value itself."""
    if not isinstance(op := value.owner, nn.IfOp):
        return [value]
    return [nn.yielded(region).operands[op.results.index(value)] for region in op.regions]


def _grow_in_both_branches(main: FuncOp, states: Sequence[tuple[SSAValue, SSAValue]]) -> None:
    """For exports in which a flag chooses between extending every cache and starting them all afresh.

    The fresh branch is for a first call, and extending empty caches gives the same. So a later call that takes it is
    refused: `reset()` does for the caller what it would have done.
    """
    choice = states[0][1].owner
    if not isinstance(choice, nn.IfOp) or any(new.owner is not choice for _, new in states):
        return
    flag, growths = choice.condition, [[_growth(old, x) for x in _in_branches(new)] for old, new in states]
    flag = flag.owner.input if isinstance(flag.owner, nn.ReshapeOp) else flag
    growing = int(growths[0][0] is None)
    end, changes = nn.yielded(choice.regions[1 - growing]), list[tuple[SSAValue, int, int]]()
    for (old, new), ops in zip(states, growths):
        grown, at = ops[growing], choice.results.index(new)
        if flag not in main.args or not isinstance(grown, nn.ConcatOp) or not old.has_one_use():
            return
        rows = nn.shape_of(old)[grown.axis]
        is_alike = nn.shape_of(end.operands[at]) == sizes.substitute(grown.result.type.shape, {str(rows): 0})
        if not is_alike or not sizes.symbol_name(rows) or not _are_known(main, grown.result.type.shape):
            return
        changes.append((old, at, grown.axis))
    start, last = nn.Graph.before(choice.regions[1 - growing].block.first_op or end), nn.Graph.before(end)
    start.location = choice.location
    for old, at, axis in changes:
        start.require(nn.shape_of(old)[axis], 0, _NOT_FIRST, equal=True)
        end.operands[at] = last.concat([last.wrap(old), last.wrap(end.operands[at])], axis).ssa
    sides = [dict(choice.bindings(nn.yielded(region).operand_types)) for region in choice.regions]
    settled = {name: size for name, size in sides[0].items() if size == sides[1][name] and _are_known(main, [size])}
    choice.defines = tuple(symbol for symbol in choice.defines if str(symbol) not in settled)
    substitute_sizes(main, settled)


def _are_known(main: FuncOp, shape: Sequence[Size]) -> bool:
    """Whether the inputs tell these sizes, so that room can be made before the call."""
    return sizes.symbols_of(shape) <= sizes.symbols_of([nn.shape_of(argument) for argument in main.args])


def _as_cache(main: FuncOp, old: SSAValue, new: SSAValue) -> SSAValue | None:
    """Moves the axis that grows to the front, so that the new rows go at the end of the memory."""
    ends, kind = _in_branches(new), nn.type_of(new)
    growths = [op for value in ends if (op := _growth(old, value)) and op.result.type == kind]
    is_only_grown = len(set(growths)) == len(ends) == old.uses.get_length()
    if not is_only_grown or not _are_known(main, kind.shape) or len({op.axis for op in growths}) > 1:
        return None
    axis = growths[0].axis
    order = nn.AppendOp.order(kind.rank, axis, leads=True)
    past = Rewriter.replace_value_with_new_type(old, kind.with_shape([nn.shape_of(old)[at] for at in order]))
    caches = [_appended(past, op) for op in growths]
    if not isinstance(choice := new.owner, nn.IfOp):
        return caches[0]
    for region, cache in zip(choice.regions, caches):
        nn.yielded(region).operands[choice.results.index(new)] = cache
    users, chosen = list(new.uses), Rewriter.replace_value_with_new_type(new, caches[0].type)
    as_written = nn.Graph.before(choice.next_op or choice).wrap(chosen).move_axis(0, axis).ssa
    for use in users:
        use.operation.operands[use.index] = as_written
    return chosen


def _appended(past: SSAValue, op: nn.ConcatOp | nn.AppendOp) -> SSAValue:
    graph, axis = nn.Graph.before(op), op.axis
    rest = [graph.wrap(operand) for operand in op.operands[1:]]
    rest = [graph.concat(rest, axis)] if isinstance(op, nn.ConcatOp) else rest
    cache = graph.wrap(past).apply(nn.AppendOp, *rest, axis=axis, size=op.result.type.shape[axis], leads=True)
    Rewriter.replace_op(op, [], [cache.move_axis(0, axis).ssa])
    return cache.ssa


def _note_overwrites(main: FuncOp, names: Mapping[SSAValue, str]) -> None:
    """Finds the first row that each append with a `start` changes, so that only the rows from there need saving."""
    found, noted = dict[Hashable, tuple[Expr, SSAValue]](), list[tuple[str, str]]()
    for op in [op for op in main.walk() if isinstance(op, nn.AppendOp) and op.leads and op.past in names]:
        if op.start is None:
            continue
        last = sizes.minimum(nn.shape_of(op.past)[0], op.size - nn.shape_of(op.new)[op.axis])
        if (key := (op.parent, op.start, last)) not in found:
            graph = nn.Graph.before(op)
            start, symbol = graph.wrap(op.start), graph.fresh_symbol("overwritten")
            least = start.flatten().reduce("min", [0]).reshape([]).minimum(graph.sizes(last)).maximum(0)
            graph.insert(nn.BindSizeOp.make([least.ssa], symbol=symbol))
            # This changes no result. It makes the append wait for the symbol, and keeps that in use.
            found[key] = symbol, start.maximum(graph.sizes(symbol)).ssa
        symbol, op.operands[2] = found[key]
        noted.append((names[op.past], str(symbol)))
    if noted:
        main.attributes[program.OVERWRITES_KEY] = Param(tuple(noted))

"""A module and inputs on which something goes wrong: how one is found, made small and shown."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..backends.interpreter import Interpreter
from ..dialects import nn, program
from ..dialects.base import mentioned_symbols
from ..errors import LowerdeckError, RunError
from ..passes.rewriting import remove_dead_ops
from ..passes.running import first_defect
from ..runtime.binding import show_type
from ..symbolic import sizes
from ..tensors.interface import STATE_FORMS, Port
from .oracle import CannotJudge, Difference, NothingCompared, first_difference, run_interpreted
from .values import RANGES_KEY, Inputs

Run = Callable[[Inputs], list[Any]]
Subject = Callable[[ModuleOp], Run]  # what is under test: it prepares to run a module, which it leaves unchanged

SHRINK_SECONDS = 20
SHOWN_LINES = 60


@dataclass(frozen=True)
class Counterexample:
    module: ModuleOp
    inputs: Inputs | None  # None if the module could not even be prepared
    problem: Difference | LowerdeckError

    def describe(self, culprit: str, after: ModuleOp | None = None) -> str:
        problem = self.problem
        if isinstance(problem, Difference):
            headline = f"{culprit} changes output {problem.position}: {problem.detail}"
        else:
            headline = problem.message if self.inputs is None else f"after {culprit}, {problem.message}"
        parts = [headline, _section("IR", _text(self.module))]
        parts += [] if after is None else [_section(f"IR after {culprit}", _text(after))]
        parts += [_section(f"input '{name}'", _shown(value)) for name, value in (self.inputs or {}).items()]
        if isinstance(problem, Difference):
            parts += [_section("expected", _shown(problem.want)), _section("got", _shown(problem.got))]
        return "\n".join(parts)


def _section(title: str, text: str) -> str:
    return f"{title}:\n" + "\n".join(f"  {line}" for line in text.splitlines())


def _text(module: ModuleOp) -> str:
    main = program.main_function(module).clone()
    names = [port.name for port in program.ports(main, "inputs")]
    for argument, name in zip(main.args, names) if len(names) == len(main.args) else ():
        argument.name_hint = name if SSAValue.is_valid_name(name) else None
    main.attributes.clear()
    lines = str(main).splitlines()
    left_out = len(lines) - SHOWN_LINES
    return "\n".join(lines if left_out <= 0 else [*lines[:SHOWN_LINES], f"  // and {left_out} more lines"])


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join([f"a sequence of {len(value)}", *map(_shown, value)])
    if value is None:
        return "nothing"
    items = np.asarray(value) if value.size <= 12 else value.reshape(-1)  # nested brackets take many lines
    text = np.array2string(items, threshold=64, edgeitems=8, max_line_width=110, separator=", ")
    return show_type(value.dtype, value.shape) + ("\n" if "\n" in text else " ") + text


def find(subject: Subject, module: ModuleOp, trials: Iterable[Inputs]) -> Counterexample | None:
    """Looks for inputs that give a mismatch. Those on which the interpreter fails are skipped: the op may be dead.

    It raises NothingCompared if that is all of them, and CannotJudge if it finds no mismatch but one that is in doubt.
    """
    try:
        run = subject(module)
    except LowerdeckError as error:
        return Counterexample(module, None, error)
    fault, doubt, compared = None, None, False
    for inputs in trials:
        try:
            want = run_interpreted(module, inputs)
        except RunError as error:
            fault = error
            with suppress(LowerdeckError):
                run(inputs)  # which must still not crash
            continue
        compared = True
        try:
            got = run(inputs)
        except LowerdeckError as error:
            return Counterexample(module, inputs, error)
        try:
            if difference := first_difference(module, inputs, want, got):
                return Counterexample(module, inputs, difference)
        except CannotJudge as error:
            doubt = error
    if doubt:
        raise doubt
    if not compared:
        raise NothingCompared(fault)
    return None


def shrink(subject: Subject, example: Counterexample, seconds: float = SHRINK_SECONDS) -> Counterexample:
    """Reduces a failure by removing outputs and ops and simplifying inputs, while it fails in the same way."""
    deadline = time.monotonic() + seconds

    def failing(subject: Subject, module: ModuleOp, inputs: Inputs | None) -> Counterexample | None:
        try:
            found = find(subject, module, [] if inputs is None else [inputs])
        except NothingCompared:
            return None
        return found if found and type(found.problem) is type(example.problem) else None

    def descend(subject: Subject, simpler: Callable[[Counterexample], Iterator[tuple[ModuleOp, Any]]]) -> None:
        nonlocal example
        candidates = simpler(example)
        while time.monotonic() < deadline and (candidate := next(candidates, None)):
            if found := failing(subject, *candidate):
                example, candidates = found, simpler(found)

    descend(subject, _smaller_modules)
    if example.inputs:
        run = subject(example.module)
        descend(lambda module: run, _simpler_inputs)
    return example


def _simpler_inputs(example: Counterexample) -> Iterator[tuple[ModuleOp, Inputs]]:
    inputs, main = example.inputs or {}, program.main_function(example.module)
    arguments = dict(zip((port.name for port in program.ports(main, "inputs")), main.args))
    if not _has_only_tensors(main):
        return
    for symbol in map(sizes.symbol, program.input_symbols(main)):
        fewer = {
            name: inputs[name][(*(slice(-1 if size == symbol else None) for size in nn.shape_of(argument)), ...)]
            for name, argument in arguments.items()
        }
        if any(fewer[name].shape != inputs[name].shape for name in inputs):
            yield example.module, fewer
    for name, array in inputs.items():
        span = array.size
        while span and array.size <= 16 * span:
            for start in range(0, array.size, span):
                zeroed = array.copy()
                zeroed.reshape(-1)[start : start + span] = 0
                if zeroed.tobytes() != array.tobytes():
                    yield example.module, inputs | {name: zeroed}
            span //= 2


def _has_only_tensors(main: FuncOp) -> bool:
    return all(port.form == "tensor" for port in program.ports(main, "inputs"))


class Recorder(Interpreter):
    """Keeps every value that it computes."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[SSAValue, Any] = {}

    def run_op(self, op: Operation, operands: list[Any]) -> Any:
        results = super().run_op(op, operands)
        self.seen.update(zip(op.results, results))
        return results


def _smaller_modules(example: Counterexample) -> Iterator[tuple[ModuleOp, Inputs | None]]:
    main = program.main_function(example.module)
    outputs, ports = program.returned(main).operands, program.ports(main, "inputs") + program.ports(main, "outputs")
    if any(port.form in (*STATE_FORMS, "absent") for port in ports) or len(ports) != len(main.args) + len(outputs):
        return
    if any(op.dialect_name() in ("loop", "host") for op in main.walk()):
        return  # a value there may be a buffer that is only partly written
    recorder = Recorder()
    if example.inputs is not None:
        run_interpreted(example.module, example.inputs, recorder)
    computed = [x for op in main.body.block.ops if not isinstance(op, nn.ConstantOp) for x in op.results]
    cuttable = [x for x in computed if isinstance(x.type, nn.TensorType) and _can_be_input(x, main)]

    def edits() -> Iterator[tuple[Sequence[SSAValue], Sequence[SSAValue]]]:
        """Yields reductions: the outputs to keep and the values that become inputs. Big cuts come first."""
        yield from (([output], []) for output in outputs if len(outputs) > 1)
        yield from (([*outputs[:i], *outputs[i + 1 :]], []) for i in range(len(outputs)) if len(outputs) > 2)
        for kept in _towards(len(computed)):
            yield [computed[kept - 1]], []
        for cut in _towards(len(cuttable)):
            yield list(outputs), cuttable[: len(cuttable) - cut]
        yield from ((list(outputs), [x]) for x in reversed(cuttable))
        yield list(outputs), []

    size = _size(example.module)
    for results, cuts in edits():
        if not set(results) & set(cuts):
            smaller = _edited(example, results, {x: recorder.seen.get(x) for x in cuts})
            if _size(smaller.module) < size and first_defect(smaller.module) is None:
                yield smaller.module, smaller.inputs


def _towards(count: int) -> list[int]:
    """1, 2, 4, … up to a half, and then ever nearer to `count`."""
    powers = [1 << i for i in range(count.bit_length()) if 1 << i < count]
    return sorted({*powers, *(count - power for power in powers), *range(1, min(count, 8))})


def _can_be_input(value: SSAValue, main: FuncOp) -> bool:
    return all(isinstance(size, int) or str(size) in program.input_symbols(main) for size in nn.shape_of(value))


def _size(module: ModuleOp) -> tuple[int, int, int]:
    main = program.main_function(module)
    return sum(1 for _ in main.walk()), len(program.returned(main).operands), len(main.args)


def _edited(example: Counterexample, results: Sequence[SSAValue], cuts: dict[SSAValue, Any]) -> Counterexample:
    copies: dict[SSAValue, SSAValue] = {}
    module = example.module.clone(copies)
    main = program.main_function(module)
    block, ports, inputs = main.body.block, program.ports(main, "inputs"), dict(example.inputs or {})
    program.returned(main).operands = [copies[value] for value in results]
    for value, array in cuts.items():
        copies[value].replace_all_uses_with(block.insert_arg(value.type, len(block.args)))
        name = next(f"v{i}" for i in range(len(ports) + 1) if all(port.name != f"v{i}" for port in ports))
        ports.append(Port(name))
        inputs[name] = np.array(array)
    remove_dead_ops(module)
    named = {name for op in block.walk() for name in mentioned_symbols(op)}
    for argument in reversed(block.args):
        others = sizes.symbols_of([nn.shape_of(other) for other in block.args if other is not argument])
        if argument.first_use is None and sizes.symbols_of(nn.shape_of(argument)) & named <= others:
            inputs.pop(ports.pop(argument.index).name, None)
            block.erase_arg(argument)
    main.update_function_type()
    main.attributes.pop(RANGES_KEY, None)
    program.set_ports(main, "inputs", ports)
    program.set_ports(main, "outputs", program.numbered_ports("y", results))
    return replace(example, module=module, inputs=None if example.inputs is None else inputs)

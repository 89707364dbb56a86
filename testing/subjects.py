"""The things that can be checked against the interpreter: a list of passes, and a whole compilation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .. import api
from ..dialects.custom import has_own_kernel
from ..errors import LowerdeckError, UnsupportedError
from ..extensions import full_context, registry
from ..machines import target_named
from ..passes.pipeline import After, Step, expanded
from ..passes.running import blamed_on, run_pass
from ..passes.target import SetTarget
from .counterexamples import Counterexample, Run
from .oracle import CannotJudge, first_difference, run_interpreted
from .values import Inputs
from .watching import Wrapped, named_passes

Wrap = Callable[[ModulePass], ModulePass]


def passes_of(rewrite: Any) -> list[Step]:
    """A pass, a pattern, a pipeline as `lowerdeck-opt -p` takes it, or a list of those."""
    return registry().steps(rewrite)


def _run_rewritten(module: ModuleOp, inputs: Inputs) -> list[Any]:
    with blamed_on("interpreting the result"):
        return run_interpreted(module, inputs)


def _wrapped(steps: Sequence[Any], wrap: Wrap) -> list[Any]:
    return [wrap(step) if named_passes([step]) else step for step in steps]


@dataclass
class Rewriting:
    passes: Sequence[Step]
    fired: bool = False  # whether they have changed any module so far

    def wrapped(self, wrap: Wrap) -> "Rewriting":
        return Rewriting(_wrapped(self.passes, wrap))

    def rewritten(self, module: ModuleOp) -> ModuleOp:
        result, context = module.clone(), full_context()
        for step in expanded(result, self.passes):
            run_pass(step, context, result, check=True)
        return result

    def __call__(self, module: ModuleOp) -> Run:
        result = self.rewritten(module)
        self.fired = self.fired or not result.is_structurally_equivalent(module)
        return partial(_run_rewritten, result)

    def explain(self, example: Counterexample) -> str:
        return explain(example, lambda module: expanded(module, self.passes)) or example.describe("the rewrite")


@dataclass
class Compiling:
    target: str
    extra: After = field(default_factory=dict)
    threads: int = 1
    cpu: str = "host"
    steps: Sequence[Step] = ()

    @property
    def passes(self) -> list[Step]:
        return [*self.steps, *(step for steps in self.extra.values() for step in steps)]

    def wrapped(self, wrap: Wrap) -> "Compiling":
        extra = {phase: _wrapped(steps, wrap) for phase, steps in self.extra.items()}
        return replace(self, steps=_wrapped(self.steps, wrap), extra=extra)

    def __call__(self, module: ModuleOp) -> Run:
        """Native code checks no index, so it only gets inputs on which what users' code left is sound."""
        left: list[ModuleOp] = []

        @contextmanager
        def keeping(step: ModulePass, ir: ModuleOp) -> Iterator[None]:
            yield
            left[:] = [ir.clone()] if next(numbers) >= len(named_passes(self.passes)) else []

        numbers = count(1)
        guarded = self.wrapped(lambda step: Wrapped(step, keeping)) if target_named(self.target).compiles() else self
        passes: Any = {None: guarded.steps, **guarded.extra}
        model = api.compile(module, self.target, threads=self.threads, passes=passes, cpu=self.cpu)
        if target_named(self.target).compiles() and any(map(has_own_kernel, module.walk())):
            left.append(Rewriting(["loops"]).rewritten(module))

        def run(inputs: Inputs) -> list[Any]:
            for ir in left:
                with suppress(UnsupportedError):
                    _run_rewritten(ir, inputs)
            model.reset()
            return model.run(inputs)

        return run

    def explain(self, example: Counterexample) -> str:
        steps, last = (
            [SetTarget(self.target, self.cpu, self.threads), *self.steps],
            target_named(self.target).last_phase,
        )
        passes = lambda module: expanded(module, steps, last, self.extra)
        text = explain(example, passes, f"the {self.target} back end") or example.describe("the compilation")
        return f"{text}\ncompiled with cpu={self.cpu!r}, threads={self.threads}"


def explain(
    example: Counterexample, passes: Callable[[ModuleOp], Iterable[ModulePass]], back_end: str | None = None
) -> str | None:
    """Runs the IR after each pass, and blames the first that fails or changes a result.

    Where the IR cannot be interpreted, the blame is shared by the passes since it last could.
    """
    module, context, suspects = example.module.clone(), full_context(), []
    inputs = example.inputs
    want = None if inputs is None else run_interpreted(example.module, inputs)
    for step in passes(module):
        suspects.append(f"'{step.name}'")
        try:
            run_pass(step, context, module, check=True)
        except LowerdeckError as error:
            return Counterexample(example.module, None, error).describe(_named(suspects[-1:]))
        if inputs is None or want is None:
            continue
        try:
            got = _run_rewritten(module, inputs)
        except UnsupportedError:
            continue
        except LowerdeckError as error:
            return Counterexample(example.module, inputs, error).describe(_named(suspects), module)
        with suppress(CannotJudge):
            if difference := first_difference(example.module, inputs, want, got):
                return Counterexample(example.module, inputs, difference).describe(_named(suspects), module)
            suspects = []
    if back_end is None:
        return None
    return example.describe(f"{_named(suspects)} or {back_end}" if suspects else back_end)


def _named(suspects: Sequence[str]) -> str:
    return f"the pass {suspects[0]}" if len(suspects) == 1 else f"one of the passes {', '.join(suspects)}"

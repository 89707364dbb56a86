"""The checks that users call. Each raises AssertionError with a small counterexample."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import hypothesis
from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

from .. import api
from ..errors import InputError
from ..extensions import registry
from ..machines import target_named
from ..passes.interface import signature_of
from ..runtime import binding
from . import strategies
from .counterexamples import Counterexample, NothingCompared, find, shrink
from .subjects import Compiling, Rewriting, passes_of
from .values import Inputs, trial_inputs

TRIALS = 8  # sets of inputs for a given module
TRIALS_PER_GRAPH = 4
SHRINK_STEPS = 400  # how many more graphs Hypothesis may try once one has failed


def assert_equivalent(rewrite: Any, module: Any, inputs: Inputs | Sequence[Inputs] | None = None) -> None:
    """Checks that a pattern, a pass, a list of them or a pipeline's text changes none of the module's results.

    The module, which may be anything that `import_model` takes, is left as it is. Without `inputs`, several sets are
    generated, with NaN and infinities among them.
    """
    _check_module(Rewriting(passes_of(rewrite)), module, inputs)


def check_rewrite(
    rewrite: Any, graphs: st.SearchStrategy[ModuleOp] | None = None, *, examples: int = 200, seed: int = 0
) -> None:
    """`assert_equivalent` on generated graphs. It also fails if the rewrite changed none of them."""
    subject = Rewriting(passes_of(rewrite))
    _check_graphs(subject, strategies.graphs() if graphs is None else graphs, examples, seed)
    if not subject.fired:
        names = ",".join(getattr(step, "name", step) for step in subject.passes)
        raise AssertionError(
            f"'{names}' never fired on {examples} graphs, so nothing was checked\n"
            "  help: generate only the ops that it matches, with graphs(ops=[…]), or raise examples="
        )


def check_pipeline(
    source: Any,
    target: str = "cpu",
    *,
    passes: Any = None,
    inputs: Inputs | Sequence[Inputs] | None = None,
    examples: int = 50,
    seed: int = 0,
) -> None:
    """Compares a compiled model with the interpreter, and names the first pass that changed a result.

    `source` is a model, or a strategy of graphs from which `examples` are drawn. `passes` is as for `compile`.
    """
    target_named(target)
    steps, after = registry().placed(passes)
    subject = Compiling(target, after, steps=steps)
    if not isinstance(source, st.SearchStrategy):
        _check_module(subject, source, inputs)
    elif inputs is None:
        _check_graphs(subject, source, examples, seed)
    else:
        raise InputError("inputs= is for one model: generated graphs get inputs of their own")


def _check_module(subject: Rewriting | Compiling, source: Any, inputs: Inputs | Sequence[Inputs] | None) -> None:
    module = api.import_model(source)
    trials = trial_inputs(module, TRIALS) if inputs is None else [inputs] if isinstance(inputs, Mapping) else inputs
    try:
        example = find(subject, module, [_as_arrays(module, given) for given in trials] if inputs else trials)
    except NothingCompared as nothing:
        cause = f": {nothing.args[0].message}" if nothing.args[0] else ""
        raise InputError(f"the module ran on none of the inputs{cause}", "give valid ones with inputs=") from None
    if example:
        raise AssertionError(subject.explain(shrink(subject, example)))


def _as_arrays(module: ModuleOp, given: Inputs) -> Inputs:
    slots, symbols = [slot for slot in signature_of(module).inputs if slot.form != "state"], {}
    binding.check_names(given, slots)
    return {slot.name: binding.checked(slot, given.get(slot.name), symbols) for slot in slots}


class _Found(Exception):
    pass


class _SmallEnough(BaseException):
    """Stops Hypothesis's shrinking, which has no budget. An `Exception` would count as another failure."""


def _check_graphs(subject: Rewriting | Compiling, graphs: Any, examples: int, seed: int) -> None:
    if not isinstance(graphs, st.SearchStrategy):
        raise InputError(f"expected a strategy of graphs, not {type(graphs).__name__}", "make one with graphs(ops=[…])")
    if not isinstance(examples, int) or examples < 1:
        raise InputError(f"examples must be a positive whole number, not {examples!r}")
    smallest: Counterexample | None = None
    budget = SHRINK_STEPS // (8 if isinstance(subject, Compiling) else 1)

    def examine(module: ModuleOp) -> Counterexample | None:
        with suppress(NothingCompared):
            return find(subject, module, trial_inputs(module, TRIALS_PER_GRAPH, seed))

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),  # pyright: ignore[reportArgumentType]
        verbosity=hypothesis.Verbosity.quiet,
        report_multiple_bugs=False,
    )
    @hypothesis.given(graphs)
    def search(module: ModuleOp) -> None:
        nonlocal smallest, budget
        if smallest and (budget := budget - 1) < 0:
            raise _SmallEnough
        if example := examine(module):
            smallest = example
            raise _Found

    with suppress(_Found, _SmallEnough):
        search()
    if smallest:
        raise AssertionError(subject.explain(shrink(subject, smallest)))

"""The checks that users call. Each raises AssertionError with a small counterexample."""

from collections.abc import Mapping, Sequence
from typing import Any

from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

from .. import api
from ..errors import InputError, LowerdeckError
from ..extensions import registry
from ..machines import target_named
from ..passes.interface import signature_of
from ..runtime import binding
from ..tensors.interface import STATE_FORMS
from . import strategies
from .counterexamples import Counterexample, find, shrink
from .oracle import CannotJudge, NothingCompared
from .report import Report
from .search import Search
from .subjects import Compiling, Rewriting, passes_of
from .values import Inputs, trial_inputs
from .watching import Watch

TRIALS = 8  # sets of inputs for a given module
SHRINK_STEPS = 400  # how many simpler graphs may be tried once one has failed
MOST_UNJUDGED = 0.2  # of the examples that run
MOST_FAULTING = 0.75  # of the graphs that were tested


def assert_equivalent(rewrite: Any, module: Any, inputs: Inputs | Sequence[Inputs] | None = None) -> None:
    """Checks that a pattern, a pass, a list of them or a pipeline's text changes none of the module's results.

    The module, which may be anything that `import_model` takes, is left as it is. Without `inputs`, several sets are
    generated, with NaN and infinities among them.
    """
    _check_module(Rewriting(passes_of(rewrite)), module, inputs, allow_unfired=True)


def check_rewrite(
    rewrite: Any,
    graphs: st.SearchStrategy[ModuleOp] | None = None,
    *,
    examples: int = 200,
    seed: int = 0,
    allow_unfired: bool = False,
) -> Report:
    """`assert_equivalent` on generated graphs, which are steered until the rewrite has changed `examples` of them.

    It also fails if the rewrite never fires, unless `allow_unfired`.
    """
    graphs = strategies.graphs() if graphs is None else graphs
    return _check_graphs(Rewriting(passes_of(rewrite)), graphs, examples, seed, allow_unfired)


def check_pipeline(
    source: Any,
    target: str = "cpu",
    *,
    passes: Any = None,
    inputs: Inputs | Sequence[Inputs] | None = None,
    examples: int = 50,
    seed: int = 0,
    threads: int = 2,
    allow_unfired: bool = False,
) -> Report:
    """Compares a compiled model with the interpreter, and names the first pass that changed a result.

    `source` is a model, or a strategy of graphs from which `examples` are drawn. `passes` is as for `compile`, and it
    is a failure if they never fire, unless `allow_unfired`.
    """
    target_named(target)
    steps, after = registry().placed(passes)
    subject = Compiling(target, after, api.thread_count(threads), steps=steps)
    if not isinstance(source, st.SearchStrategy):
        return _check_module(subject, source, inputs, allow_unfired)
    if inputs is not None:
        raise InputError("inputs= is for one model: generated graphs get inputs of their own")
    return _check_graphs(subject, source, examples, seed, allow_unfired)


def _check_module(
    subject: Rewriting | Compiling, source: Any, inputs: Inputs | Sequence[Inputs] | None, allow_unfired: bool
) -> Report:
    module = api.import_model(source)
    trials = trial_inputs(module, TRIALS) if inputs is None else [inputs] if isinstance(inputs, Mapping) else inputs
    trials = [_as_arrays(module, given) for given in trials] if inputs else trials
    watch, report, fault = Watch(subject.passes), Report(unit="sets of inputs"), None
    try:
        run = subject.wrapped(watch.wrap)(module)
    except LowerdeckError as error:
        raise _failure(subject, Counterexample(module, None, error)) from None
    for trial in trials:
        report.tried += 1
        try:
            if example := find(lambda module: run, module, [trial]):
                raise _failure(subject, example)
            report.compared += 1
        except CannotJudge:
            report.unjudged += 1
        except NothingCompared as nothing:
            report.faulting, fault = report.faulting + 1, nothing.args[0]
    if report.faulting == report.tried:
        cause = f": {fault.message}" if fault else ""
        raise InputError(f"the module ran on none of the inputs{cause}", "give valid ones with inputs=")
    seen = watch.sighting
    report.fired, report.firings = report.tried * seen.fired, seen.firings
    report.matched, report.offered = set(seen.matched), set(seen.offered)
    _require_coverage(report, watch, allow_unfired, "this model", "check a model that has what it matches")
    return report


def _as_arrays(module: ModuleOp, given: Inputs) -> Inputs:
    slots, symbols = [slot for slot in signature_of(module).inputs if slot.form not in STATE_FORMS], {}
    binding.check_names(given, slots)
    return {slot.name: binding.checked(slot, given.get(slot.name), symbols) for slot in slots}


def _check_graphs(subject: Rewriting | Compiling, graphs: Any, examples: int, seed: int, allow_unfired: bool) -> Report:
    if not isinstance(graphs, st.SearchStrategy):
        raise InputError(f"expected a strategy of graphs, not {type(graphs).__name__}", "make one with graphs(ops=[…])")
    if not isinstance(examples, int) or examples < 1:
        raise InputError(f"examples must be a positive whole number, not {examples!r}")
    compiles, recipe = isinstance(subject, Compiling), strategies.recipe_of(graphs)
    watch = Watch(subject.passes, traces=recipe is not None, stops_idle=not (compiles and allow_unfired))
    search = Search(subject.wrapped(watch.wrap), watch, examples, seed, SHRINK_STEPS // (8 if compiles else 1))
    if example := search.drawn(graphs) if recipe is None else search.steered(recipe):
        raise _failure(subject, example)
    report, way_out = search.report, "generate only the ops that it matches, with graphs(ops=[…]), or raise examples="
    _require_coverage(report, watch, allow_unfired, f"{report.tried} graphs", way_out)
    if report.faulting > MOST_FAULTING * (report.faulting + report.compared):
        raise AssertionError(f"too many graphs fault before any pass has run, so little was checked\n{report}")
    return report


def _failure(subject: Rewriting | Compiling, example: Counterexample) -> AssertionError:
    return AssertionError(subject.explain(shrink(subject, example)))


def _require_coverage(report: Report, watch: Watch, allow_unfired: bool, tried: str, way_out: str) -> None:
    report.wanted = {name for names in watch.hints for name in names}
    if not allow_unfired and (unfired := watch.unfired(report.firings)):
        raise AssertionError(
            f"'{','.join(unfired)}' never fired on {tried}, so it was not checked\n{report}\n"
            f"  help: {way_out}; allow_unfired=True accepts this"
        )
    if report.unjudged > MOST_UNJUDGED * (report.unjudged + report.compared):
        raise AssertionError(
            f"too many {report.unit} cannot be judged: results differ, and rounding decides a fault or a size\n"
            f"{report}\n  help: avoid indices, sizes and divisors that come from floats on the edge of a whole number"
        )

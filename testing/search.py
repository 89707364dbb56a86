"""Tries generated graphs until one fails or enough have been compared, and makes the failing one small."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import hypothesis
from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

from .counterexamples import Counterexample, Subject, find
from .oracle import CannotJudge, NothingCompared
from .plans import Plan, Recipe
from .report import Report
from .steering import Steering
from .values import trial_inputs
from .watching import Idle, Sighting, Watch

TRIALS_PER_GRAPH = 4
TRIES_PER_EXAMPLE = 10  # a graph on which nothing fires is never run, so it costs little


class _Found(Exception):
    pass


class _Enough(BaseException):
    """Stops Hypothesis, whose shrinking has no budget. An `Exception` would count as another failure."""


@dataclass
class Search:
    subject: Subject  # with its passes wrapped by the watch
    watch: Watch
    examples: int
    seed: int
    shrink_steps: int
    report: Report = field(default_factory=Report)

    def steered(self, recipe: Recipe) -> Counterexample | None:
        steering = Steering(recipe, self.watch, self.seed)
        while not self._is_done():
            module, plan = recipe.build(steering.propose(), steering.chance.randrange)
            discarded = self.report.faulting + self.report.unjudged
            if example := self._counted(module):
                return self._shrunk(example, plan, recipe)
            if discarded == self.report.faulting + self.report.unjudged:
                steering.learn(plan, self.watch.sighting)
        return None

    def drawn(self, graphs: st.SearchStrategy[ModuleOp]) -> Counterexample | None:
        """For a strategy whose choices only Hypothesis knows."""
        smallest, budget = None, self.shrink_steps

        @hypothesis.seed(self.seed)
        @hypothesis.settings(
            max_examples=self.examples * TRIES_PER_EXAMPLE,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),  # pyright: ignore[reportArgumentType]
            verbosity=hypothesis.Verbosity.quiet,
            report_multiple_bugs=False,
        )
        @hypothesis.given(graphs)
        def examine(module: ModuleOp) -> None:
            nonlocal smallest, budget
            if (budget := budget - 1 if smallest else budget) < 0 or (not smallest and self._is_done()):
                raise _Enough
            attempt: Callable[[ModuleOp], Counterexample | None] = self._uncounted if smallest else self._counted
            if example := attempt(module):
                smallest = example
                raise _Found

        with suppress(_Found, _Enough):
            examine()
        return smallest

    def _is_done(self) -> bool:
        report = self.report
        enough = report.compared + report.faulting + report.unjudged >= self.examples
        return enough or report.tried >= self.examples * TRIES_PER_EXAMPLE

    def _find(self, module: ModuleOp, seed: int) -> Counterexample | None:
        self.watch.sighting = Sighting()
        return find(self.subject, module, trial_inputs(module, TRIALS_PER_GRAPH, seed))

    def _counted(self, module: ModuleOp) -> Counterexample | None:
        report, example = self.report, None
        report.tried += 1
        try:
            example = self._find(module, self.seed + report.tried)
            report.compared += 1
            report.matched.update(self.watch.sighting.matched)
        except Idle:
            pass
        except CannotJudge:
            report.unjudged += 1
        except NothingCompared:
            report.faulting += 1
        report.fired += self.watch.sighting.fired
        report.firings.update(self.watch.sighting.firings)
        report.offered.update(self.watch.sighting.offered)
        return example

    def _uncounted(self, module: ModuleOp) -> Counterexample | None:
        """On inputs like those of the last graph that was counted."""
        with suppress(Idle, NothingCompared):
            return self._find(module, self.seed + self.report.tried)

    def _shrunk(self, example: Counterexample, plan: Plan, recipe: Recipe) -> Counterexample:
        candidates = plan.simpler()
        for _ in range(self.shrink_steps):
            if (candidate := next(candidates, None)) is None:
                break
            module, candidate = recipe.build(candidate, lambda options: 0)
            if candidate.effort() < plan.effort() and (found := self._uncounted(module)):
                example, plan, candidates = found, candidate, candidate.simpler()
        return example

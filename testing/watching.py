"""Watches the passes under test: whether they fire, which ops they change, and how far their code gets."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from ..dialects import nn
from ..passes.pipeline import EndPhase, Step
from ..passes.remarks import Listener, listening
from ..passes.rewriting import PatternPass, matched_types, pattern_name
from ..passes.target import SetTarget
from .facts import Fact, facts_of, pairs_of

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {_PACKAGE, "xdsl", *sys.stdlib_module_names}
_MOST_HINTED = 24  # a class of more ops than this, such as `NNOp`, says nothing of what a pattern wants


@dataclass(frozen=True)
class Wrapped(ModulePass):
    """Runs a pass inside a context, under the pass's own name."""

    step: ModulePass
    around: Callable[[ModulePass, ModuleOp], AbstractContextManager[None]]

    def __post_init__(self) -> None:
        vars(self)["name"] = self.step.name

    def __str__(self) -> str:
        return str(self.step)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with self.around(self.step, op):
            self.step.apply(ctx, op)


def named_passes(steps: Sequence[Step]) -> list[ModulePass]:
    """Without the phases, and the passes that only steer a pipeline."""
    return [step for step in steps if not isinstance(step, str | SetTarget | EndPhase)]


def _patterns(step: ModulePass) -> Sequence[RewritePattern]:
    return step.patterns if isinstance(step, PatternPass) else ()


def _is_users(step: ModulePass) -> bool:
    return not type(step).__module__.startswith((f"{_PACKAGE}.passes.", "xdsl."))


class Idle(BaseException):
    """Ends a compilation in which nothing under test fired. An `Exception` would be blamed on the pass."""


class _State(NamedTuple):
    properties: dict[str, Any]
    attributes: dict[str, Any]
    types: tuple[Any, ...]
    operands: tuple[Any, ...]


def _states(module: ModuleOp) -> dict[Operation, _State]:
    return {
        op: _State(dict(op.properties), dict(op.attributes), tuple(op.result_types), tuple(op.operands))
        for op in module.walk()
    }


@dataclass
class Sighting:
    """What was seen on one graph. The dicts are sets that keep their order."""

    firings: Counter[str] = field(default_factory=Counter)  # by pattern, or by pass if it has none
    matched: dict[Fact, None] = field(default_factory=dict)  # of the ops that were changed or removed
    together: dict[tuple[Fact, Fact], None] = field(default_factory=dict)  # true of one such op
    offered: dict[Fact, None] = field(default_factory=dict)  # of all ops
    reached: dict[tuple[int, int], None] = field(default_factory=dict)  # instructions of the passes' code
    passes_run: int = 0

    @property
    def fired(self) -> bool:
        return self.firings.total() > 0


class Watch:
    """If a pipeline has passes of the user's, those are under test. If not, all that it names are."""

    def __init__(self, steps: Sequence[Step], traces: bool = False, stops_idle: bool = False) -> None:
        named = named_passes(steps)
        self.passes = [step for step in named if _is_users(step)] or named
        self.traces, self.stops_idle = traces, stops_idle
        self.sighting = Sighting()
        self.hints: dict[tuple[str, ...], None] = {}  # the ops that the passes' code names, class by class
        patterns = [pattern for step in self.passes for pattern in _patterns(step)]
        parts = [*map(type, [*self.passes, *patterns]), *(pattern.match_and_rewrite for pattern in patterns)]
        self._modules = {getattr(part, "__module__", "") for part in parts} - {"xdsl.pattern_rewriter", "abc"}
        self._packages = {name.partition(".")[0] for name in self._modules} - _LIBRARIES
        self._tracers: dict[int, tuple[CodeType, Any]] = {}  # by id, as to hash code is slow
        for pattern in patterns:
            self._hint(matched_types(pattern))

    def wrap(self, step: ModulePass) -> ModulePass:
        return Wrapped(step, self._around) if any(step is own for own in self.passes) else step

    def unfired(self, firings: Counter[str]) -> list[str]:
        """Each pass or pattern that the user wrote must fire. Of lowerdeck's and xDSL's, one is enough."""
        if not any(map(_is_users, self.passes)):
            return [] if firings.total() else [step.name for step in self.passes]
        unfired = []
        for step in self.passes:
            names = [pattern_name(type(pattern)) for pattern in _patterns(step)] or [step.name]
            if step.name == ",".join(names):  # as patterns are named that were given one by one
                unfired += [name for name in names if not firings[name]]
            elif not any(firings[name] for name in [step.name, *names]):
                unfired.append(step.name)
        return unfired

    @contextmanager
    def _around(self, step: ModulePass, module: ModuleOp) -> Iterator[None]:
        seen, before = self.sighting, _states(module)
        facts = {op: list(facts_of(op)) for op in before}  # now, since an erased op has no operands
        with listening(Listener()) as heard, self._tracing() if self.traces else nullcontext():
            yield
        after = _states(module)
        firings = Counter({name: count for (_, name), count in heard.firings.items()})
        # A pass of patterns removes dead ops, whatever the patterns do.
        old = [item for item in before.items() if item[0] in after or not _patterns(step)]
        if not firings.total() and ((is_changed := old != list(after.items())) or not firings):
            firings[step.name] = int(is_changed)
        seen.firings.update(firings)
        seen.offered.update(dict.fromkeys(fact for own in facts.values() for fact in own))
        if firings.total():
            changed = [op for op in before if op not in after or before[op][:3] != after[op][:3]]
            changed = changed or [op for op in before if before[op] != after[op]]
            seen.matched.update(dict.fromkeys(fact for op in changed for fact in facts[op]))
            seen.together.update(dict.fromkeys(pair for op in changed for pair in pairs_of(facts[op])))
        seen.passes_run += 1
        if self.stops_idle and seen.passes_run == len(self.passes) and not seen.fired:
            raise Idle

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        """By instruction and not by line, so that each clause of a long condition is a step towards firing."""
        previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless a frame has asked beforehand
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(previous)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if (known := self._tracers.get(id(code))) is None:
            known = self._tracers[id(code)] = code, self._tracer_for(frame)
        if known[1] is not None:
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return known[1]

    def _tracer_for(self, frame: FrameType) -> Any:
        code, scope = frame.f_code, frame.f_globals
        module = str(scope.get("__name__"))
        is_in_a_phase = module.startswith(f"{_PACKAGE}.passes.") and module.count(".") > 2
        if not (is_in_a_phase or module in self._modules or module.partition(".")[0] in self._packages):
            return None
        if hasattr(scope.get(code.co_qualname.partition(".")[0]), "cache_info"):
            return None  # whether it runs depends on earlier tests, and a seed must not
        for name in code.co_names:
            self._hint(scope.get(name, getattr(nn, name, None)))
        for constant in code.co_consts:
            self._hint([kind for kind in nn.OPS if isinstance(constant, str) and kind.name == constant])
        number = id(code)

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            self.sighting.reached[number, frame.f_lasti] = None
            return trace

        return trace

    def _hint(self, named: Any) -> None:
        for item in named if isinstance(named, tuple | list | dict) else getattr(named, "__args__", [named]):
            if isinstance(item, type) and issubclass(item, Operation) and item is not nn.ConstantOp:
                names = tuple(kind.name for kind in nn.OPS if issubclass(kind, item))
                self.hints.update({names: None} if 0 < len(names) <= _MOST_HINTED else {})

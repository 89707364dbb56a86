"""Passes by name: ours, users' and xDSL's, and the text that names a list of them."""

import dataclasses
import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import isabstract
from itertools import groupby
from typing import Any

from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..errors import InputError
from . import groups  # noqa: F401  its passes are in no phase
from .pipeline import PHASES, After, Step, phase_passes, scheduled_targets
from .rewriting import as_passes

Rewrite = ModulePass | RewritePattern


def _descendants(kind: type) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _defined_so_far() -> dict[str, type[ModulePass]]:
    ours = (kind for kind in _descendants(ModulePass) if kind.__module__.startswith(f"{__package__}."))
    return {kind.name: kind for kind in ours if "name" in vars(kind) and not isabstract(kind)}


def _loading_phases() -> Iterator[dict[str, type[ModulePass]]]:
    """Our passes, after each further phase has loaded."""
    yield _defined_so_far()
    for phase in PHASES:
        for kind in scheduled_targets():
            yield {type(step).name: type(step) for step in phase_passes(phase, kind)} | _defined_so_far()


def own_passes() -> dict[str, type[ModulePass]]:
    stock = _xdsl_passes()
    return {name: kind for found in _loading_phases() for name, kind in found.items() if name not in stock}


def _xdsl_passes() -> dict[str, Callable[[], type[ModulePass]]]:
    from xdsl.transforms import get_all_passes

    return get_all_passes()


@dataclass(frozen=True)
class Registry:
    users: Mapping[str, type[Rewrite]] = field(default_factory=dict)

    def find(self, name: str) -> type[Rewrite]:
        if name in self.users:
            return self.users[name]
        if name in _xdsl_passes():
            return _xdsl_passes()[name]()
        for found in _loading_phases():
            if name in found:
                return found[name]
        close = difflib.get_close_matches(name, [*self.users, *PHASES, *own_passes()], 1)
        close = close or difflib.get_close_matches(name, list(_xdsl_passes()), 1)
        way_out = f"did you mean '{close[0]}'? " if close else ""
        raise InputError(f"there is no pass named '{name}'", f"{way_out}`lowerdeck-opt --list-passes` shows them all")

    def parse(self, text: str) -> list[Step]:
        """`a,b{x=1},legalize`. Patterns that stand next to each other become one pass."""
        steps: list[Step] = []
        pending: list[Rewrite] = []
        for spec in _specs(text):
            if spec.name not in PHASES:
                pending.append(_instance(self.find(spec.name), spec))
            elif spec.parameters:
                raise InputError(f"the phase '{spec.name}' takes no options")
            else:
                steps += [*as_passes(pending), spec.name]
                pending = []
        return [*steps, *as_passes(pending)]

    def steps(self, given: object) -> list[Step]:
        """From a pipeline's text, a pass, a pattern, or a list of any of those."""
        items = given if isinstance(given, list | tuple) else [given]
        steps: list[Step] = []
        for is_text, group in groupby(items, lambda item: isinstance(item, str)):
            run: list[Any] = list(group)
            steps += self.parse(",".join(run)) if is_text else as_passes(run)
        return steps

    def placed(self, given: object) -> tuple[list[Step], After]:
        """The argument `passes`: a pipeline, or a dict from phases to the passes that follow them."""
        if given is None or isinstance(given, str | list | tuple):
            return self.steps(() if given is None else given), {}
        if not isinstance(given, Mapping):
            raise InputError(f"passes must be a list, a pipeline's text or a dict, not {type(given).__name__}")
        after = {phase: self._passes(own) for phase, own in given.items() if phase is not None}
        return self.steps(given.get(None, ())), after

    def _passes(self, given: object) -> list[ModulePass]:
        steps = self.steps(given) if isinstance(given, str | list | tuple) else as_passes(given)
        if phases := [step for step in steps if isinstance(step, str)]:
            raise InputError(f"the phase '{phases[0]}' cannot stand among the passes of a dict", "give a list instead")
        return [step for step in steps if not isinstance(step, str)]


def _specs(text: str) -> Sequence[ArgSpec]:
    try:
        return list(parse_pipeline(text.strip()))
    except ArgSpecParseError as error:
        cause = str(error).strip().rpartition("\n")[2].strip()
        raise InputError(
            f"cannot read the pipeline {text!r}: {cause}", "write it as 'a,b{x=1 y=2}', with no space after a comma"
        ) from None


def _instance(kind: type[Rewrite], spec: ArgSpec) -> Rewrite:
    try:
        if issubclass(kind, ModulePass):
            return kind.from_spec(spec)
        options = spec.normalize_parameter_names().parameters
        return kind(**{name: values[0] if len(values) == 1 else values for name, values in options.items()})
    except (TypeError, ValueError) as error:
        way_out = f"its options are {options_of(kind)}" if options_of(kind) else "it has no options"
        raise InputError(f"cannot make the pass '{spec.name}': {error}", way_out) from None


def options_of(kind: type[Rewrite]) -> str:
    """As they are written in a pipeline, with their defaults: `{limit=8 path=<str>}`."""

    def shown(option: dataclasses.Field) -> str:
        if option.default in (dataclasses.MISSING, None):
            return f"{option.name}=<{str(getattr(option.type, '__name__', option.type)).removesuffix(' | None')}>"
        values = option.default if isinstance(option.default, tuple) else (option.default,)
        return str(ArgSpec("", {option.name: values}))[1:-1]

    options = [option for option in dataclasses.fields(kind) if option.init] if dataclasses.is_dataclass(kind) else []
    return f"{{{' '.join(map(shown, options))}}}" if options else ""


def summary_of(kind: type) -> str:
    """The first paragraph of the docstring, unless `dataclass` made that up."""
    text = vars(kind).get("__doc__") or ""
    return "" if text.startswith(f"{kind.__name__}(") else " ".join(text.split("\n\n")[0].split())

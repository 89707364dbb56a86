"""The phases in order, and the passes that take a module from where it is to where it is wanted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import chain

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ..dialects.program import target_of
from ..errors import InputError, ModelError
from ..machines import DEFAULT_TARGET, target_named, target_names
from .custom import ExpandCustomOps
from .interface import NoteSequences
from .needs import is_checking, require
from .target import SetTarget

PHASES = ("import", "legalize", "optimize", "loops", "schedule")
PHASE_KEY = "lowerdeck.phase"

Step = ModulePass | str  # a pass, or the name of a phase
After = Mapping[str, Sequence[ModulePass]]  # passes, by the phase that they follow


def phase_of(module: ModuleOp) -> str:
    """The last phase that the module has been through."""
    done = module.attributes.get(PHASE_KEY, StringAttr("import"))
    if not isinstance(done, StringAttr) or done.data not in PHASES:
        raise ModelError(f"the attribute {PHASE_KEY} must be one of {', '.join(PHASES)}")
    return done.data


def phase_index(phase: str) -> int:
    if phase not in PHASES:
        raise InputError(f"{phase!r} is not a phase", f"choose one of {', '.join(PHASES)}")
    return PHASES.index(phase)


@dataclass(frozen=True)
class EndPhase(ModulePass):
    """Records that a phase is done, so that printed IR goes on from there."""

    name = "end-phase"
    phase: str

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.phase == "schedule" and is_checking():  # a back end comes next, and takes its word
            from .host.outlining import CheckHost
            from .kernels.functions import EXPANDED

            require(op, "the end of the phase 'schedule'", *CheckHost.needs, EXPANDED)
        op.attributes[PHASE_KEY] = StringAttr(max(self.phase, phase_of(op), key=phase_index))


def scheduled_targets() -> list[str]:
    return [name for name in target_names() if target_named(name).last_phase == "schedule"]


def phase_passes(phase: str, kind: str = DEFAULT_TARGET) -> list[ModulePass]:
    """A phase loads when it is first wanted, so the interpreter never pays for the others."""
    if phase == "import":
        return []
    if phase == "schedule":
        if (target := target_named(kind)()).last_phase != phase:
            raise InputError(f"the target '{kind}' has no schedule", f"choose {' or '.join(scheduled_targets())}")
        return [*target.planning_passes(), *target.lowering_passes(), EndPhase(phase)]
    package = import_module(f".{phase}", __package__)
    return [*([ExpandCustomOps(), NoteSequences()] if phase == "legalize" else []), *package.PASSES, EndPhase(phase)]


def _is_a_users(step: Step) -> bool:
    return not isinstance(step, str) and type(step).__module__.partition(".")[0] not in ("lowerdeck", "xdsl")


def expanded(
    module: ModuleOp, steps: Sequence[Step], until: str | None = None, after: After | None = None
) -> Iterator[ModulePass]:
    """What a pipeline means, for every command and function. The caller runs each pass before it takes the next.

    A phase's name stands for the earlier phases that the module has not been through, and then for its own passes. When
    the steps are done, the missing phases follow, as far as `until` or the last key of `after`.

    A phase shares no layers if a user's pass is still to come, since what that did to one node would be done to all.
    """
    waiting, start = dict(after or {}), phase_of(module)
    for phase in (phase for phase in waiting if phase_index(phase) < phase_index(start) and waiting[phase]):
        raise InputError(f"no pass can run after '{phase}': the IR has already been through '{start}'")

    coming = list(steps)

    def with_followers(passes: Iterable[ModulePass]) -> Iterator[ModulePass]:
        for step in passes:
            yield step
            yield from waiting.pop(step.phase, ()) if isinstance(step, EndPhase) else ()

    def is_wanted(step: ModulePass) -> bool:
        return step.name != "share-layers" or not any(map(_is_a_users, chain(coming, *waiting.values())))

    def phases(first: int, last: str) -> Iterator[ModulePass]:
        for phase in PHASES[first : phase_index(last) + 1]:
            yield from with_followers(filter(is_wanted, phase_passes(phase, target_of(module).kind)))

    following = lambda: phase_index(phase_of(module)) + 1
    yield from waiting.pop(start, ())
    while coming:
        step = coming.pop(0)
        yield from (
            phases(min(following(), phase_index(step)), step) if isinstance(step, str) else with_followers([step])
        )
    yield from phases(following(), max([until or start, *waiting], key=phase_index))
    for phase in (phase for phase in waiting if waiting[phase]):
        raise InputError(f"no pass can run after '{phase}', which the pipeline skips")


def spelled_out(passes: Iterator[ModulePass], module: ModuleOp) -> list[ModulePass]:
    """What `expanded` gives for an empty module, on which only the passes that steer it have to run."""
    found = []
    for step in passes:
        found.append(step)
        if isinstance(step, SetTarget | EndPhase):
            step.apply(Context(), module)
    return found


def pipeline(
    target: SetTarget, done: str = "import", until: str = "schedule", extra: After | None = None
) -> list[ModulePass]:
    """The passes for a module that has been through `done`."""
    target.apply(Context(), module := ModuleOp([], {PHASE_KEY: StringAttr(done)}))
    return [target, *spelled_out(expanded(module, (), until, extra), module)]

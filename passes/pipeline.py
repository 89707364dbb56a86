"""The phases in order, and the passes that take a module from where it is to where it is wanted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from ..errors import InputError, ModelError
from ..machines import DEFAULT_TARGET, target_named, target_names
from .custom import ExpandCustomOps
from .interface import NoteSequences
from .target import SetTarget

PHASES = ("import", "legalize", "optimize", "loops", "schedule")
PHASE_KEY = "lowerdeck.phase"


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
        op.attributes[PHASE_KEY] = StringAttr(PHASES[phase_index(self.phase)])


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


def pipeline(
    target: SetTarget,
    done: str = "import",
    until: str = "schedule",
    extra: Mapping[str, Sequence[ModulePass]] | None = None,
) -> list[ModulePass]:
    """The passes for a module that has been through `done`. Those of `extra` follow the phase that is their key."""
    first, last = phase_index(done), phase_index(until)
    if last < first:
        raise InputError(f"the IR has already been through '{done}', so it cannot stop at '{until}'")
    extra = extra or {}
    for phase in extra:
        if extra[phase] and not first <= phase_index(phase) <= last:
            raise InputError(f"no pass can run after '{phase}': this compilation goes from '{done}' to '{until}'")
    steps = [*([target] if last > first or extra.get(done) else []), *extra.get(done, ())]
    for phase in PHASES[first + 1 : last + 1]:
        steps += [*phase_passes(phase, target.kind), *extra.get(phase, ())]
    return steps

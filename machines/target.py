"""A target is one object: a machine's description, its passes, its emitters and its loader."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, Self, TypeVar

from ..errors import InputError
from .description import Machine

DEFAULT_TARGET = "cpu"
ENTRY_POINT_GROUP = "lowerdeck.targets"

MachineT = TypeVar("MachineT", bound=Machine)
Executable = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Target:
    """The fields are the options of the pass `set-target`, which stores them on a module.

    A subclass imports the compiler only inside the methods that need it, so that loading a saved model stays quick.
    Modules and passes are xDSL's `ModuleOp` and `ModulePass`.
    """

    kind: ClassVar[str]  # its name
    last_phase: ClassVar[str] = "schedule"  # how far a module must be lowered for `build`
    takes_cpu: ClassVar[bool] = False  # whether users may name a `cpu`, which also makes it one for C programs
    takes_device: ClassVar[bool] = False  # and a `device` or a `profile`
    copies_weights: ClassVar[bool] = False  # whether what it builds keeps no array of the module
    emitters: ClassVar[Mapping[str, Callable[[Any], str]]] = {}  # from a module to text, for `lowerdeck-opt -t`

    cpu: str = "host"
    threads: int = 1  # how many the schedule plans for; the code is right with any number
    device: str = ""  # as the user named it
    profile: str = ""
    limits: tuple[int, ...] = ()  # what the device reports of itself

    def __post_init__(self) -> None:
        if self.cpu != "host" and not self.takes_cpu:
            raise InputError(f"a CPU can be named only for {_those('takes_cpu')}, not for '{self.kind}'")
        if (self.device or self.profile) and not self.takes_device:
            raise InputError(
                f"a device or its profile can be named only for {_those('takes_device')}, not for '{self.kind}'"
            )

    @classmethod
    def compiles(cls) -> bool:
        """If not, it takes a module as it is, from any phase and for any target."""
        return cls.last_phase != "import"

    @property
    def machine(self) -> Machine:
        return Machine()

    def machine_as(self, kind: type[MachineT], user: str) -> MachineT:
        """For a pass or a back end that suits only this kind of machine."""
        if not isinstance(machine := self.machine, kind):
            suitable = next(name for name in target_names() if isinstance(target_named(name)().machine, kind))
            raise InputError(f"{user} needs the target '{suitable}', not '{self.kind}'", f"add --target {suitable}")
        return machine

    def on_this_machine(self) -> Self:
        """With what only the hardware can tell."""
        return self

    def without_hardware(self) -> Self:
        """For IR that is only printed, where no device or profile is named."""
        return self.on_this_machine()

    def with_most_items(self, count: int) -> Self:
        """For when a kernel has turned out to allow a smaller work-group than its device does."""
        return self

    def require_runnable(self, label: str) -> None:
        """Raises InputError if this machine could not run the code of the IR with this label."""

    def fingerprint(self) -> Hashable:
        """All that the code depends on, apart from the model and the threads. The cache's key includes it."""
        return self.cpu, self.device, self.profile

    def planning_passes(self) -> Sequence[Any]:
        """The start of the phase `schedule`, which makes all the decisions. `choose-schedules` runs these."""
        return ()

    def lowering_passes(self) -> Sequence[Any]:
        """The rest of that phase."""
        return ()

    def prepare(self) -> None:
        """Called before the passes, which use one core. It may start work for `build` on another."""

    def build(self, module: Any, threads: int) -> Executable:
        """A function from the inputs' arrays to the outputs'."""
        return self.load(self.program(module), threads, self.device)

    # A target whose models can be saved has the next three. Any other overrides `build`.

    @classmethod
    def program_type(cls) -> type | None:
        """A dataclass of plain data with `inputs`, `outputs`, `launches` and a method `check`."""
        return None

    def program(self, module: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def load(cls, program: Any, threads: int, device: str) -> Executable:
        """The result keeps the attributes `program` and `threads`."""
        raise NotImplementedError

    @classmethod
    def devices(cls) -> Sequence[Any]:
        """Each has a `number` and a `name`."""
        return ()

    @classmethod
    def peaks(cls, executable: Any) -> Any:
        """Measures the machine's greatest speeds, for `lowerdeck profile`."""
        raise InputError(f"the target '{cls.kind}' cannot be profiled", "choose another --target")


# Those that are given by name load when they are first used.
_TARGETS: dict[str, type[Target] | str] = {
    "cpu": "lowerdeck.targets.cpu:CpuTarget",
    "opencl": "lowerdeck.targets.opencl:OpenCLTarget",
    "cuda": "lowerdeck.targets.cuda:CudaTarget",
    "rocm": "lowerdeck.targets.rocm:RocmTarget",
    "interp": "lowerdeck.targets.interpreter:InterpreterTarget",
}
TargetT = TypeVar("TargetT", bound=type[Target])


def register_target(target: TargetT) -> TargetT:
    """Decorates a subclass of `Target`, whose `kind` then works wherever a target is named."""
    if isinstance(_TARGETS.get(target.kind), str):
        raise InputError(f"the target '{target.kind}' is lowerdeck's own", "give yours another kind")
    _TARGETS[target.kind] = target
    return target


def target_names() -> list[str]:
    """Those of installed packages too."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        _TARGETS.setdefault(entry.name, entry.value)
    return list(_TARGETS)


def target_named(name: object) -> type[Target]:
    if not isinstance(name, str) or (name not in _TARGETS and name not in target_names()):
        raise InputError(f"{name!r} is not a target", f"choose one of {', '.join(target_names())}")
    found = _TARGETS[name]
    return resolve_name(found) if isinstance(found, str) else found


def stored_target(kind: str = DEFAULT_TARGET, cpu: str = "host", threads: int = 1, *on_device: Any) -> Target:
    """From the options of `set-target`, without those that this kind of target has no use for."""
    target = target_named(kind)
    return target(cpu if target.takes_cpu else "host", threads, *(on_device if target.takes_device else ()))


def _those(flag: str) -> str:
    return "the target " + " or ".join(f"'{name}'" for name in target_names() if getattr(target_named(name), flag))

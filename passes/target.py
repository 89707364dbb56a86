"""The target travels with the module, so that printed IR compiles on as it began."""

from dataclasses import astuple, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects.attributes import Param
from ..dialects.program import TARGET_KEY, target_of
from ..machines import DEFAULT_TARGET, Target, stored_target
from .needs import Lack, Need, require


def _lowered_for_a_machine(op: Operation) -> Lack | None:
    is_tiled = op.name == "loop.map" and any(
        inner.name.startswith(("loop.tile", "device.", "simd.store")) for inner in op.walk()
    )
    return Lack("is lowered for the old one", "put it first") if is_tiled or op.name == "host.kernel" else None


_UNSCHEDULED = Need("maps that can still change their target", _lowered_for_a_machine)


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Records the machine that later passes plan for."""

    name = "set-target"
    kind: str = DEFAULT_TARGET
    cpu: str = "host"
    threads: int = 1
    device: str = ""
    profile: str = ""
    limits: tuple[int, ...] = ()

    @classmethod
    def to(cls, target: Target) -> "SetTarget":
        return cls(target.kind, target.cpu, target.threads, target.device, target.profile, target.limits)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fields, old = astuple(self), target_of(op)
        new = stored_target(*fields)
        if TARGET_KEY in op.attributes and (new.kind, new.cpu, new.profile) != (old.kind, old.cpu, old.profile):
            require(op, f"the pass '{self.name}'", _UNSCHEDULED)
        op.attributes[TARGET_KEY] = Param(fields if new.takes_device else fields[:3])

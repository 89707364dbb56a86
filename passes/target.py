"""The target travels with the module, so that printed IR compiles on as it began."""

from dataclasses import astuple, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.attributes import Param
from ..dialects.program import TARGET_KEY
from ..machines import DEFAULT_TARGET, Target, stored_target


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
        fields = astuple(self)
        op.attributes[TARGET_KEY] = Param(fields if stored_target(*fields).takes_device else fields[:3])

"""The target travels with the module, so that printed IR compiles on as it began."""

from dataclasses import astuple, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.attributes import Param
from ..dialects.program import TARGET_KEY, target_of
from ..support.devices import Limits, check_profile
from ..support.errors import InputError
from ..support.targets import KINDS, NAMED_CPUS

__all__ = ["TARGET_KEY", "SetTarget", "target_of"]


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Records the machine that later passes plan for."""

    name = "set-target"
    kind: str = "cpu"
    cpu: str = "host"
    threads: int = 1
    device: str = ""
    profile: str = ""
    limits: tuple[int, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for value, choices in ((self.kind, KINDS), (self.cpu, ("host", *NAMED_CPUS))):
            if value not in choices:
                raise InputError(f"'{value}' is not a known target", f"choose one of {', '.join(choices)}")
        check_profile(self.profile)
        if self.limits and (len(self.limits) != len(Limits._fields) or self.limits[0] < 1 or min(self.limits) < 0):
            raise InputError(f"{self.limits} are not a device's limits", f"give {', '.join(Limits._fields)}")
        fields = astuple(self)
        op.attributes[TARGET_KEY] = Param(fields if self.kind == "opencl" else fields[:3])

"""The target travels with the module, so that printed IR compiles on as it began."""

from dataclasses import astuple, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.attributes import Param
from ..dialects.program import TARGET_KEY, target_of
from ..support.errors import InputError
from ..support.targets import KINDS, NAMED_CPUS, Target

__all__ = ["TARGET_KEY", "SetTarget", "target_of"]


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Records the machine that later passes plan for."""

    name = "set-target"
    kind: str = "cpu"
    cpu: str = "host"
    threads: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for value, choices in ((self.kind, KINDS), (self.cpu, ("host", *NAMED_CPUS))):
            if value not in choices:
                raise InputError(f"'{value}' is not a known target", f"choose one of {', '.join(choices)}")
        op.attributes[TARGET_KEY] = Param(astuple(Target(self.kind, self.cpu, self.threads)))

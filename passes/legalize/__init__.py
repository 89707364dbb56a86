"""The `legalize` phase: ops as files say them become a small core."""

from xdsl.passes import ModulePass

PASSES: tuple[ModulePass, ...] = ()

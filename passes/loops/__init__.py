"""The `loops` phase: tensor ops become index spaces with scalar bodies, which then fuse."""

from xdsl.passes import ModulePass

PASSES: tuple[ModulePass, ...] = ()

"""The `schedule` phase: buffers, tiles, vectors and the memory plan."""

from xdsl.passes import ModulePass

PASSES: tuple[ModulePass, ...] = ()

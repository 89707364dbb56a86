"""The `optimize` phase: folding, simplification, layouts and convolution strategies."""

from xdsl.passes import ModulePass

PASSES: tuple[ModulePass, ...] = ()

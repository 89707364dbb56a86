"""The host program, which all targets share: buffers, launches of kernels, and the arena."""

from .arena import PlanArena
from .buffers import AssignBuffers
from .outlining import CheckHost, OutlineKernels

__all__ = ["AssignBuffers", "CheckHost", "OutlineKernels", "PlanArena"]

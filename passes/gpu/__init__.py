"""The `schedule` phase for GPUs: maps become kernels of work-groups, and `main` becomes the host program."""

from xdsl.passes import ModulePass

from ..buffers import AssignBuffers
from ..outlining import CheckHost, OutlineKernels
from .mapping import MapToDevice

PASSES: tuple[ModulePass, ...] = (MapToDevice(), AssignBuffers(), OutlineKernels(), CheckHost())

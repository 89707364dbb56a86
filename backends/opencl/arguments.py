"""How a kernel takes its sizes: as arguments, or in one buffer where a device might not allow so many."""

from __future__ import annotations

from ...dialects import host
from ...runtime.opencl_program import ARGUMENT_BYTES
from .addressing import Indexer

_GUARANTEED_BYTES = 1024  # of arguments, on any device with OpenCL's full profile


def packs_sizes(kernel: host.KernelOp) -> bool:
    count = len(kernel.body.block.args) + len(kernel.sizes)
    return len(kernel.sizes) > 1 and count * ARGUMENT_BYTES > _GUARANTEED_BYTES


def declare_sizes(kernel: host.KernelOp, indexer: Indexer) -> list[str]:
    """Gives the parameters that follow the buffers, and starts the body by reading any packed sizes."""
    declarations = [f"const long {indexer.declare(str(symbol))}" for symbol in kernel.sizes]
    if not packs_sizes(kernel):
        return declarations
    for at, declaration in enumerate(declarations):
        indexer.writer.line(f"{declaration} = sizes[{at}];")
    return ["global const long *restrict sizes"]

"""What a kernel's code and its launches must agree on. Its arguments are its buffers, and then its sizes as int64."""

from __future__ import annotations

from xdsl.ir import SSAValue

from ...dialects import device, host, loop, nn, simd
from ...errors import NotReady, UnsupportedError
from ...runtime.device_program import ARGUMENT_BYTES
from ..printer import DevicePrinter

_GUARANTEED_BYTES = 1024  # of arguments, on any device with OpenCL's full profile


def items_of(kernel: host.KernelOp) -> device.ItemsOp:
    last = kernel.body.block.last_op
    if not isinstance(last, device.ItemsOp) or len(kernel.axes) > 1:
        way_out = f"run {DevicePrinter.PASSES} before outline-kernels"
        raise NotReady(f"the kernel '{kernel.symbol}' is not scheduled for a device", way_out)
    return last


def packs_sizes(kernel: host.KernelOp) -> bool:
    """Whether it takes its sizes in one buffer, since a device might not allow so many arguments."""
    count = len(kernel.body.block.args) + len(kernel.sizes)
    return len(kernel.sizes) > 1 and count * ARGUMENT_BYTES > _GUARANTEED_BYTES


def is_written(buffer: SSAValue) -> bool:
    return any(isinstance(use.operation, simd.StoreOp) for use in buffer.uses)


def own_elements(kernel: host.KernelOp, op: loop.LocalOp | device.LocalOp) -> int:
    """Of private or local memory. No device has an empty array."""
    if not isinstance(count := nn.type_of(op.result).count, int):
        raise UnsupportedError(
            f"the kernel '{kernel.symbol}' has private memory of open size, which a device cannot provide",
            "fix the sizes with shapes=, or choose the target 'cpu'",
        )
    return max(count, 1)

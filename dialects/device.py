"""Work-groups on a GPU or the like. Nothing here is specific to one API.

The axis of a map, and then of its `host.kernel`, counts work-groups, which cannot see each other. Its body declares
the group's local memory and ends with one `device.items`. The host program is that of the CPU, with every buffer in
the device's memory.

    host.kernel (w0 < 8) <symbol="reverse_0"> {
    ^bb0(%x: !host.buffer<f32>, %y: !host.buffer<f32>):
      %shared = device.local : tensor<64xf32>
      device.items (l0 < 64) {
        %v = simd.load %x[w0 * 64 + l0] : f32
        simd.store %shared[l0], %v
        device.barrier
        %w = simd.load %shared[63 - l0] : f32
        simd.store %y[w0 * 64 + l0], %w
      }
    }
"""

from __future__ import annotations

import math

from xdsl.ir import Dialect
from xdsl.irdl import result_def, traits_def
from xdsl.traits import MemoryWriteEffect, NoTerminator, RecursiveMemoryEffect

from ..symbolic import sizes
from .attributes import TensorType
from .base import Op, OpList, expect, param
from .effects import AllocatesResult
from .host import KernelOp
from .loop import MapOp, NestOp, enclosing

OPS = OpList()
device_op = OPS.define


@device_op
class ItemsOp(NestOp):
    """Runs its body once for each work-item of the group, all at once. With no axis, there is one.

    Between two barriers, no item reads or writes an element that another one writes, unless both write the same value.
    So running the items one after another, each as far as its next barrier, gives the right result.

        device.items (l0 < 64) { … }
    """

    name = "device.items"
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @property
    def count(self) -> int:
        return math.prod(sizes.static(extent for _, extent in self.axes))

    def verify_(self) -> None:
        super().verify_()
        fixed = all(isinstance(extent, int) and extent > 0 for _, extent in self.axes)
        expect(len(self.axes) <= 1 and fixed, "a work-group has a fixed number of items, along one axis")
        expect(isinstance(self.parent_op(), MapOp | KernelOp) and self.next_op is None, "it ends a kernel's body")


@device_op
class LocalOp(Op):
    """Unwritten memory of a fixed size that the items of one work-group share.

    %tile = device.local : tensor<1024xf32>
    """

    name = "device.local"
    result = result_def(TensorType)
    traits = traits_def(AllocatesResult())

    def verify_(self) -> None:
        expect(sizes.is_static(self.result.type.shape), "its size must be fixed")
        expect(isinstance(self.parent_op(), MapOp | KernelOp), "it belongs to the work-group, not to an item")


@device_op
class BarrierOp(Op):
    """Waits for all the items of the group, each of which must come to this very op.

    Afterwards they see what the others wrote to local memory, and with `buffers` what they wrote to any buffer.

        device.barrier <buffers=True>
    """

    name = "device.barrier"
    buffers: bool = param(False)
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        expect(any(isinstance(outer, ItemsOp) for outer in enclosing(self)), "it must be inside device.items")


DIALECT = Dialect("device", [*OPS], [])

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
from xdsl.irdl import operand_def, result_def, traits_def
from xdsl.traits import MemoryWriteEffect, NoTerminator, RecursiveMemoryEffect

from ..machines.matrices import MATRIX_INSTRUCTIONS, MatrixInstruction
from ..symbolic import sizes
from .attributes import TensorType
from .base import Op, OpList, expect, param
from .effects import AllocatesResult
from .host import KernelOp
from .loop import MapOp, NestOp, enclosing
from .simd import TileType, fits, tile_of, tile_type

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


class SubgroupOp(Op):
    """A subgroup is `items` neighbouring items from a multiple of that on. All of them must come to this very op."""

    result = result_def(TileType)
    traits = traits_def(MemoryWriteEffect())  # so that it is neither merged with another nor moved

    @property
    def items(self) -> int:
        raise NotImplementedError

    def verify_(self) -> None:
        group = next((outer for outer in enclosing(self) if isinstance(outer, ItemsOp)), None)
        expect(group and group.count % self.items == 0, f"it must be inside device.items of a multiple of {self.items}")


@device_op
class ShuffleOp(SubgroupOp):
    """The value of the item whose number differs from this one's in the bit `partner`. A few make a reduction.

    %other = device.shuffle %sum <partner=16> : f32
    """

    name = "device.shuffle"
    value = operand_def(TileType)
    partner: int = param()

    @property
    def items(self) -> int:
        return 2 * self.partner

    def verify_(self) -> None:
        expect(type(self.partner) is int and self.partner > 0 and self.partner.bit_count() == 1, "partner is one bit")
        expect(self.value.type == self.result.type and tile_of(self.result)[1] == 1, "it moves a tile of one lane")
        super().verify_()


@device_op
class MatrixOp(SubgroupOp):
    """A subgroup adds the product of two small matrices to a third, each of which is spread over its items' lanes.

    `machines/matrices.py` has the instructions, with the element that each lane of each item holds.

        %sum = device.matrix %a, %b, %acc <instruction="mma.m16n8k16.f16"> : <1x4xf32>
    """

    name = "device.matrix"
    lhs = operand_def(TileType)
    rhs = operand_def(TileType)
    addend = operand_def(TileType)
    instruction: str = param()

    @property
    def described(self) -> MatrixInstruction:
        return MATRIX_INSTRUCTIONS[self.instruction]

    @property
    def items(self) -> int:
        return self.described.items

    def verify_(self) -> None:
        expect(self.instruction in MATRIX_INSTRUCTIONS, f"the instruction is one of {', '.join(MATRIX_INSTRUCTIONS)}")
        one = self.described
        factors = [tile_type(one.factors, (1, layout.elements)) for layout in (one.lhs, one.rhs)]
        total = tile_type(one.sums, (1, one.total.elements))
        is_fitting = all(map(fits, self.operands, [*factors, total])) and self.result.type == total
        expect(is_fitting, "the operands and the result must be one item's share of the instruction's matrices")
        super().verify_()


DIALECT = Dialect("device", [*OPS], [])

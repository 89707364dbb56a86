"""The host program: it allocates, launches kernels and checks, and computes on no tensor.

Here a tensor is a buffer that launches write into. Constants, checks, sizes that come from data and control flow stay
the `nn` ops that they were. A region that yields a buffer hands it on, and `nn.loop` takes over the buffers that it
starts with; it also frees each condition once it has read it, unless that is a constant.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Dialect
from xdsl.irdl import irdl_attr_definition, operand_def, region_def, result_def, traits_def, var_operand_def
from xdsl.traits import IsolatedFromAbove, MemoryReadEffect, MemoryWriteEffect, NoTerminator

from ..symbolic import sizes
from ..symbolic.sizes import Expr, Size
from .attributes import ShapedType, TensorType
from .base import SHORT_TYPES, Axes, Op, OpList, expect, param
from .effects import AllocatesResult, DefinesSymbols, FreesFirstOperand, ReadsFirstOperand
from .program import caches, check_block, returned
from .simd import dtype_of

OPS = OpList()
host_op = OPS.define
ARENA_KEY = "lowerdeck.arena"  # on the module: the bytes that the buffers with an offset need


@irdl_attr_definition
class BufferType(ShapedType):
    """What a kernel knows of a tensor: its element type."""

    name = "host.buffer"


SHORT_TYPES["buffer"] = BufferType


class EffectOp(Op):
    """An op on buffers, whose place in the program matters."""


@host_op
class AllocOp(EffectOp):
    """An unwritten buffer: at `offset` bytes into the arena, or else from the heap until it is freed.

    %y = host.alloc <offset=4096> : tensor<56x56x64xf32>
    """

    name = "host.alloc"
    offset: int | None = param(None)
    result = result_def(TensorType)
    traits = traits_def(AllocatesResult())

    def verify_(self) -> None:
        expect(self.offset is None or sizes.is_static(self.result.type.shape), "the arena holds fixed sizes only")


@host_op
class OutputOp(EffectOp):
    """The buffer that the caller gave for an output of fixed size."""

    name = "host.output"
    position: int = param()
    result = result_def(TensorType)
    traits = traits_def(AllocatesResult())

    def verify_(self) -> None:
        expect(sizes.is_static(self.result.type.shape), "the caller allocates only outputs of fixed size")


@host_op
class FreeOp(EffectOp):
    """Gives a buffer back to the heap."""

    name = "host.free"
    buffer = operand_def(TensorType)
    traits = traits_def(FreesFirstOperand())


@host_op
class GrowOp(EffectOp):
    """Trades a buffer from the heap for a larger one that starts with the same elements, at amortised constant cost."""

    name = "host.grow"
    buffer = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(ReadsFirstOperand(), FreesFirstOperand(), AllocatesResult())


@host_op
class ExtendOp(EffectOp):
    """Sees an argument that is a cache at the size of its result, for which the caller has left room."""

    name = "host.extend"
    buffer = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(ReadsFirstOperand(), AllocatesResult())

    def verify_(self) -> None:
        main = self.parent_op()
        rooms = (
            [(cache, returned(main).operands[at].type) for at, cache in caches(main).items()]
            if isinstance(main, FuncOp)
            else []
        )
        expect((self.buffer, self.result.type) in rooms, "it takes a cache, and gives the type of that cache's result")


@host_op
class SaveOp(EffectOp):
    """Keeps a cache's old rows from `first` on, which are about to be overwritten. A call that fails puts them back."""

    name = "host.save"
    room = operand_def(TensorType)
    first: Size = param()
    traits = traits_def(ReadsFirstOperand(), MemoryWriteEffect())

    @property
    def span(self) -> tuple[Size, Size]:
        """Where the bytes start, and how many there are."""
        kind = self.room.owner.operands[0].type if isinstance(self.room.owner, ExtendOp) else None
        assert isinstance(kind, TensorType)
        row_bytes = sizes.product(kind.shape[1:]) * kind.dtype.itemsize
        first = sizes.clamp(self.first, 0, kind.shape[0])
        return first * row_bytes, (kind.shape[0] - first) * row_bytes

    def verify_(self) -> None:
        expect(isinstance(self.room.owner, ExtendOp), "it takes the result of host.extend")
        expect(isinstance(self.first, int | Expr), "first must be a size")


@host_op
class CopyOp(EffectOp):
    """Copies all of the first buffer to the start of the second."""

    name = "host.copy"
    source = operand_def(TensorType)
    destination = operand_def(TensorType)
    traits = traits_def(ReadsFirstOperand(), MemoryWriteEffect())

    def verify_(self) -> None:
        expect(dtype_of(self.source) == dtype_of(self.destination), "the element types must agree")


@host_op
class KernelOp(Op):
    """A map on its own: the body's arguments are its buffers, and `sizes` are the symbols that it needs.

    host.kernel (w0 < 2) <symbol="conv_3", sizes=[batch]> { ^bb0(%x: !host.buffer<f32>, …): … }
    """

    name = "host.kernel"
    axes: Axes = param(())
    symbol: str = param()
    sizes: tuple[Expr, ...] = param(())
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), IsolatedFromAbove(), DefinesSymbols())

    def local_symbols(self) -> Sequence[str]:
        return [*super().local_symbols(), *map(str, self.sizes)]

    def verify_(self) -> None:
        expect(all(isinstance(kind, BufferType) for kind in self.body.block.arg_types), "the arguments are buffers")
        check_block(self.body.block, set(), set(self.local_symbols()))


@host_op
class LaunchOp(EffectOp):
    """Runs a kernel at every point of its axes, and waits. The other parameters describe it to people and profiles.

    host.launch %x, %w, %y <kernel="conv_3">
    """

    name = "host.launch"
    buffers = var_operand_def(TensorType)
    kernel: str = param()
    strategy: str = param("")
    nodes: tuple[str, ...] = param(())
    operations: Size = param(0)
    traffic: Size = param(0)  # the bytes that it touches, if that may be less than all of its buffers
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    def verify_(self) -> None:
        module = self.get_toplevel_object()
        siblings = module.ops if isinstance(module, ModuleOp) else ()
        kernel = next((op for op in siblings if getattr(op, "symbol", None) == self.kernel), None)
        expect(kernel, f"there is no kernel named '{self.kernel}'")
        assert kernel is not None
        wanted = [dtype_of(argument) for argument in kernel.regions[0].block.args]
        expect([*map(dtype_of, self.buffers)] == wanted, "the buffers must be those that the kernel takes")


DIALECT = Dialect("host", [*OPS], [BufferType])

"""A kernel as the function `void (i64 task, ptr arguments, i64 thread)`.

The arguments are its buffers, its sizes, and then memory of which each thread has a part: one pointer for each local of
open size, and last the scratch for large locals of fixed size.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects import host, loop, simd
from ...dialects.simd import dtype_of, tile_of
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import I32, NAMES, DType
from ..printer import Access, Loop
from ..tiles import Widths
from ..walker import print_kernel
from . import arithmetic
from .memory import VectorMemory
from .printer import LlvmPrinter
from .text import Function, Value

_STACK_BYTES = 8 << 10  # for the locals of one kernel; a caller's thread may have only 128 KB in all
_CACHE_LINE = 64
# Bytes between two threads' scratch. A prefetcher runs many strides past its end, and would take the other's lines.
_SCRATCH_GAP = 256 << 10
_TASK, _THREAD, _ARGUMENTS = Value("i64", 0, "%task"), Value("i64", 0, "%thread"), Value("ptr", 0, "%arguments")


class Kernel:
    """A kernel's op, with what its code and its launches must agree on."""

    def __init__(self, op: host.KernelOp, threads: int) -> None:
        self.op, self.gap = op, _SCRATCH_GAP * (threads > 1)
        self.open_locals: dict[SSAValue, Size] = {}  # those of open size, with their bytes for one thread
        self.scratch_offsets: dict[SSAValue, int] = {}  # of the locals of fixed size that the stack has no room for
        self.scratch_bytes = self._stack_bytes = 0
        self.arithmetic = ""  # the type that it takes dot products of, if any
        self._has_nontemporal_stores = False
        vectors, stored = set[DType](), set[DType]()
        for inner in op.walk():
            if isinstance(inner, simd.StoreOp):
                self._has_nontemporal_stores |= inner.nontemporal
                stored.add(dtype_of(inner.buffer))
                vectors.update([dtype_of(inner.buffer)] if inner.tile[1] > 1 else ())
            elif isinstance(inner, loop.LocalOp):
                self._place(inner)
            else:
                vectors.update([dtype_of(v) for v in inner.results if _is_vector(v)])
                if isinstance(inner, simd.DotOp):
                    self.arithmetic = self.arithmetic or NAMES[inner.parts[1]]
        self.scratch_bytes += self.gap * bool(self.scratch_offsets)
        self.lane_bytes = simd.lane_bytes(vectors, stored)

    def _place(self, op: loop.LocalOp) -> None:
        size = (op.result.type.count * op.result.type.dtype.itemsize // _CACHE_LINE + 2) * _CACHE_LINE
        if not isinstance(size, int):
            self.open_locals[op.result] = size
        elif self._stack_bytes + size <= _STACK_BYTES:
            self._stack_bytes += size
        else:
            self.scratch_offsets[op.result] = self.scratch_bytes
            self.scratch_bytes += size

    def text(self, cpu: Cpu, declarations: dict[str, str], scratch_stride: int, linkage: str) -> str:
        """`scratch_stride` is the bytes from one thread's scratch to the next."""
        print_kernel(_CpuPrinter(self, cpu, code := Function(declarations), scratch_stride))
        if self._has_nontemporal_stores and cpu.is_x86:  # other threads might else see them after the task has ended
            code.do(code.call_text("llvm.x86.sse.sfence", "void", []))
        code.do("ret void")
        return code.text(f"define {linkage} void @{self.op.symbol}({_TASK}, {_ARGUMENTS}, {_THREAD})")


def _is_vector(value: SSAValue) -> bool:
    return isinstance(value.type, simd.TileType) and tile_of(value)[1] > 1


class _CpuPrinter(LlvmPrinter):
    MACHINE, PASSES = "a CPU", "choose-schedules, tile and split-tasks"

    def __init__(self, kernel: Kernel, cpu: Cpu, function: Function, scratch_stride: int) -> None:
        super().__init__(kernel.op, function, Widths(4, cpu.vector_bytes // kernel.lane_bytes, cpu.registers))
        self.layout, self.cpu, self.function, self.scratch_stride = kernel, cpu, function, scratch_stride
        self.buffers: dict[SSAValue, Value] = {}

    def begin(self) -> None:
        code, kernel, variables, slots = self.function, self.kernel, self.variables, itertools.count()
        if len(kernel.axes) > 1:
            raise self.refusal()

        def next_argument(kind: str) -> Value:
            return code.assign(kind, 0, f"load {kind}, {code.advanced(_ARGUMENTS, 'i64', next(slots))}, align 8")

        def own_part(stride: Size) -> Value:
            offset = code.binary("mul", _THREAD, variables.scalar(variables.resolve(stride)))
            return code.advanced(next_argument("ptr"), "i8", offset)

        self.buffers = {buffer: next_argument("ptr") for buffer in kernel.body.block.args}
        for symbol in kernel.sizes:
            variables.define(symbol, next_argument("i64"))
        self.buffers |= {local: own_part(size + self.layout.gap) for local, size in self.layout.open_locals.items()}
        if offsets := self.layout.scratch_offsets:
            scratch = own_part(self.scratch_stride)
            self.buffers |= {local: code.advanced(scratch, "i8", offset) for local, offset in offsets.items()}
        for variable, _ in kernel.axes:
            variables.define(variable, _TASK)

    def local(self, op: loop.LocalOp) -> None:
        if op.result not in self.buffers:
            kind = op.result.type
            self.buffers[op.result] = self.function.alloca(sizes.fixed(kind.count) * kind.dtype.itemsize + _CACHE_LINE)

    def memory(self, access: Access) -> VectorMemory:
        return VectorMemory(access, self.variables, self.widths, self.function, self.cpu, self.buffers[access.buffer])

    def compute(self, function: str, operands: Sequence[Value], source: DType, result: DType) -> Value:
        if function == "mul_high" and self.cpu.is_x86 and result == I32 and operands[0].width > 1:
            return arithmetic.upper_product_on_x86(self.function, *operands)
        return super().compute(function, operands, source, result)

    def counter(self, value: Value, bounds: Loop[Value]) -> Value:
        """LLVM's loop strength reduction takes a third of its time, and pays only in the innermost loop of a reduction.

        Elsewhere the counter is hidden from it. The `add` keeps LLVM from removing the `freeze`.
        """
        is_hot = bounds.is_innermost and bounds.initial
        return value if is_hot else self.function.pinned(self.function.binary("add", value, 0))

    def dot(self, op: simd.DotOp, operands: Sequence[Value]) -> Value:
        if op.parts not in (*self.cpu.dot_products, *self.cpu.small_dot_products * op.small):
            raise self.refusal(op.name)
        return arithmetic.dot(self.function, self.cpu, op.parts, *operands)

    def pack(self, parts: Sequence[Value]) -> Value:
        return arithmetic.pack(self.function, parts)

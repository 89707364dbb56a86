"""A kernel as a function that one work-item runs."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ....dialects import device, host, loop, simd
from ....dialects.simd import dtype_of
from ....errors import NotReady
from ....runtime.gpu_queue import VECTOR_BYTES
from ....tensors import dtypes
from ....tensors.dtypes import DType
from ...device.index_type import index_type
from ...device.interface import is_written, items_of, own_elements, packs_sizes
from ...printer import Access, DevicePrinter
from ...tiles import Widths
from ...walker import print_kernel
from ..printer import LlvmPrinter
from ..text import Function, Value, element_type, pointer_type
from .memory import RunMemory
from .vendor import GLOBAL, LOCAL, Vendor

_OF_FLOATS = """neg abs sign floor ceil round sqrt add sub mul div rem mod min max equal less less_equal select cast
bitcast fma""".split()  # noqa: SIM905


def kernel_text(kernel: host.KernelOp, vendor: Vendor, declarations: dict[str, str]) -> str:
    items, code = items_of(kernel).count, _GpuFunction(declarations, element_type(index_type(kernel)))
    print_kernel(printer := _GpuPrinter(kernel, code, vendor))
    code.do("ret void")
    head = f"define {vendor.CONVENTION} void @{kernel.symbol}({', '.join(printer.parameters)})"
    return "\n".join([*printer.locals, code.text(f"{head} {vendor.group_size(items, bool(printer.locals))}")])


class _GpuFunction(Function):
    def pinned(self, index: Value) -> Value:
        """LLVM must see which of an index's bits are zero, to narrow its arithmetic."""
        return index


class _GpuPrinter(DevicePrinter[Value], LlvmPrinter):
    def __init__(self, kernel: host.KernelOp, function: Function, vendor: Vendor) -> None:
        super().__init__(kernel, function, Widths(2, 16))
        self.function, self.vendor = function, vendor
        self.parameters, self.locals, self.buffers = list[str](), list[str](), dict[SSAValue, Value]()

    def _parameter(self, kind: str, attributes: str = "") -> Value:
        self.parameters.append(f"{kind}{attributes} {(name := f'%argument{len(self.parameters)}')}")
        return Value(kind, 0, name)

    def begin(self) -> None:
        code, kernel, buffer_type = self.function, self.kernel, pointer_type(GLOBAL)
        for buffer in kernel.body.block.args:
            # `noalias` would let LLVM move accesses across a barrier, so only what nothing writes has it.
            promises = f" align {VECTOR_BYTES}" + " noalias readonly" * (not is_written(buffer))
            self.buffers[buffer] = self._parameter(buffer_type, promises)
        packed = self._parameter(buffer_type) if packs_sizes(kernel) else None
        for at, symbol in enumerate(kernel.sizes):
            if packed is None:
                size = self._parameter("i64")
            else:
                size = code.assign("i64", 0, f"load i64, {code.advanced(packed, 'i64', at)}, align 8")
            self.variables.define(symbol, self.resized(size, code.index))
        group, self.item = (code.assign("i32", 0, code.call_text(name, "i32", [])) for name in self.vendor.POSITIONS)
        for variable, _ in kernel.axes:
            self.variables.define(variable, self._as_index(group))

    def _as_index(self, number: Value) -> Value:
        return number if self.function.index == "i32" else self.function.convert("zext", number, "i64")

    def work_item(self) -> Value:
        return self._as_index(self.item)

    def _bytes(self, op: loop.LocalOp | device.LocalOp) -> int:
        return -(-own_elements(self.kernel, op) * dtype_of(op.result).itemsize // VECTOR_BYTES) * VECTOR_BYTES

    def local(self, op: loop.LocalOp) -> None:
        self.buffers[op.result] = self.function.alloca(self._bytes(op), VECTOR_BYTES, self.vendor.PRIVATE)

    def group_local(self, op: device.LocalOp) -> None:
        name = f"@{self.kernel.symbol}_local{len(self.locals)}"
        kind = f"addrspace({LOCAL}) global [{self._bytes(op)} x i8]"
        self.locals.append(f"{name} = internal {kind} undef, align {VECTOR_BYTES}")
        self.buffers[op.result] = Value(pointer_type(LOCAL), 0, name)

    def barrier(self, op: device.BarrierOp) -> None:
        self.vendor.barrier(self.function)

    def memory(self, access: Access) -> RunMemory:
        if access.dtype != dtype_of(access.buffer):
            raise self.refusal(simd.LoadOp.name)
        return RunMemory(access, self.variables, self.widths, self.function, self.buffers[access.buffer])

    def compute(self, function: str, operands: Sequence[Value], source: DType, result: DType) -> Value:
        if dtypes.is_float(source) and function not in _OF_FLOATS:
            message = f"the kernel '{self.kernel.symbol}' has simd.{function}, for which a GPU has no library"
            raise NotReady(message, "run expand-functions")
        return super().compute(function, operands, source, result)

    def shuffle(self, op: device.ShuffleOp, value: Value) -> Value:
        """Registers have 32 bits."""
        if op.items > self.vendor.machine.subgroup:
            raise self.lacking(f"a subgroup of {op.items} items")
        code, move = self.function, lambda word: self.vendor.shuffle(self.function, word, self.item, op.partner)
        if (size := dtype_of(op.result).itemsize) < 4:
            return code.convert("trunc", move(code.convert("zext", value, "i32")), value.element)
        words = code.recast(value, "i32", size // 4)
        moved = code.from_lanes([move(code.lane(words, at)) for at in range(words.width)], words.width)
        return code.recast(moved, value.element, 0)

    def matrix(self, op: device.MatrixOp, operands: Sequence[Value]) -> Value:
        if op.described not in self.vendor.machine.profile.matrices:
            raise self.lacking(op.instruction)
        return self.vendor.matrix(self.function, op.described, operands)

"""A kernel as an OpenCL C function, whose arguments are its buffers and then its sizes, as longs.

Each vector of a register tile is a variable of its own, never an element of an array, so it can stay in registers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import device, host, loop, simd
from ...dialects.base import node_name
from ...dialects.simd import dtype_of, tile_of
from ...machines.gpus import PROFILES
from ...symbolic.sizes import Size
from ...tensors import dtypes
from ...tensors.dtypes import F64, I64, DType
from ..device.index_type import index_type
from ..device.interface import is_written, items_of, own_elements, packs_sizes
from ..printer import Access, DevicePrinter, Loop
from ..tiles import Chunk, Widths, chunks
from ..walker import print_kernel
from . import arithmetic
from .memory import Buffer, VectorMemory
from .source import Helpers, Kind, Value, Writer, literal, stored_type

_SUBGROUP = PROFILES["intel"].lockstep


def emit_kernel(kernel: host.KernelOp, helpers: Helpers) -> str:
    items, printer = items_of(kernel), _OpenCLPrinter(kernel, Writer(helpers, Kind(index_type(kernel))))
    types = (dtype_of(value) for op in kernel.body.walk() for value in (*op.operands, *op.results))
    helpers.uses_doubles |= any(dtype == F64 for dtype in types)
    print_kernel(printer)
    node = re.sub(r"[^A-Za-z0-9_./:;, -]", "_", node_name(kernel))
    head = [
        *([f"// From the node '{node}'."] if node else []),
        f"kernel __attribute__((reqd_work_group_size({items.count}, 1, 1)))",
        *([f"__attribute__((intel_reqd_sub_group_size({_SUBGROUP})))"] if printer.has_shuffles else []),
        f"void {kernel.symbol}(" + ",".join(f"\n        {parameter}" for parameter in printer.parameters) + ") {",
    ]
    return "\n".join([*head, *(f"    {line}" for line in printer.writer.scopes[0].lines), "}"])


class _OpenCLPrinter(DevicePrinter[Value]):
    def __init__(self, kernel: host.KernelOp, writer: Writer) -> None:
        super().__init__(kernel, writer, Widths(2, 16))
        self.writer, self.parameters, self.buffers = writer, list[str](), dict[SSAValue, Buffer]()
        self.has_shuffles = any(isinstance(op, device.ShuffleOp) for op in kernel.walk())

    def begin(self) -> None:
        kernel, writer = self.kernel, self.writer
        for number, buffer in enumerate(kernel.body.block.args):
            name, qualifier = (f"out{number}", "") if is_written(buffer) else (f"in{number}", "const ")
            self.buffers[buffer] = Buffer(name, "global")
            self.parameters.append(f"global {qualifier}{stored_type(dtype_of(buffer))} *restrict {name}")
        if packed := packs_sizes(kernel):
            self.parameters.append("global const long *restrict sizes")
        for number, symbol in enumerate(kernel.sizes):
            name = f"size{number}_{re.sub('[^A-Za-z0-9]', '_', str(symbol))}"  # by itself, it could be a word of C
            self.variables.define(symbol, Value(name, Kind(I64)))
            if packed:
                writer.do(f"const long {name} = sizes[{number}];")
            else:
                self.parameters.append(f"const long {name}")
        for variable, _ in kernel.axes:
            self.variables.define(variable, self._position("group", "get_group_id(0)"))

    def _position(self, name: str, call: str) -> Value:
        self.writer.do(f"const {self.writer.index} {name} = {call};")
        return Value(name, self.writer.index)

    def work_item(self) -> Value:
        """Which items form a subgroup is the driver's choice, so a kernel with shuffles numbers them by that."""
        by_subgroup = f"get_sub_group_id() * {_SUBGROUP} + get_sub_group_local_id()"
        return self._position("item", by_subgroup if self.has_shuffles else "get_local_id(0)")

    def shuffle(self, op: device.ShuffleOp, value: Value) -> Value:
        if op.items > _SUBGROUP:
            raise self.lacking(f"a subgroup of {op.items} items")
        name, moved = self.writer.fresh("other"), f"(int){value.name}" if value.kind.dtype.itemsize < 4 else value.name
        self.writer.do(f"const {value.kind} {name} = intel_sub_group_shuffle_xor({moved}, {op.partner}u);")
        return Value(name, value.kind, self.writer.depth)

    def barrier(self, op: device.BarrierOp) -> None:
        self.writer.do(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * op.buffers});")

    def local(self, op: loop.LocalOp) -> None:
        self.writer.do(f"{self._array(op, 'own', 'private')};")

    def group_local(self, op: device.LocalOp) -> None:
        users = [use.operation for use in op.result.uses]
        tiles = [user.tile for user in users if isinstance(user, simd.StoreOp)]
        _, lanes = simd.widest([*tiles, *(tile_of(value) for user in users for value in user.results)])
        vector_bytes = chunks(lanes, self.widths)[0].width * dtype_of(op.result).itemsize
        aligned = f" __attribute__((aligned({vector_bytes})))" if vector_bytes else ""
        self.writer.do(f"local {self._array(op, 'shared', 'local')}{aligned};")

    def _array(self, op: loop.LocalOp | device.LocalOp, stem: str, space: str) -> str:
        self.buffers[op.result] = Buffer(name := self.writer.fresh(stem), space)
        return f"{stored_type(dtype_of(op.result))} {name}[{own_elements(self.kernel, op)}]"

    def memory(self, access: Access) -> VectorMemory:
        if access.dtype != dtype_of(access.buffer):
            raise self.refusal(simd.LoadOp.name)
        return VectorMemory(access, self.variables, self.widths, self.writer, self.buffers[access.buffer])

    def constant(self, number: Any, dtype: DType) -> Value:
        return Value(literal(number, dtype), Kind(dtype))

    def index(self, size: Size, row: int, chunk: Chunk) -> Value:
        lanes = [chunk.start + min(lane, chunk.count - 1) for lane in range(chunk.width or 1)]
        return self.writer.from_lanes([self.variables.scalar(size, row, lane) for lane in lanes], I64)

    def named(self, index: Value) -> Value:
        return self.writer.pinned(index)

    def clamp(self, integer: Value, last: Value | None, extent: Size) -> Value:
        index = integer.kind.of(self.writer.index.dtype)
        if last is None:
            return self.writer.pure(index, index.converted(integer.name), integer.depth, stem="at")
        wider = integer.kind if integer.kind.dtype == I64 else index
        text = integer.name if wider == integer.kind else wider.converted(integer.name)
        text = f"max(min({text}, ({wider})({last.name})), ({wider})0)"
        text = text if wider == index else index.converted(text)
        return self.writer.pure(index, text, max(integer.depth, last.depth), stem="at")

    def compute(self, function: str, operands: Sequence[Value], source: DType, result: DType) -> Value:
        names, kind = [operand.name for operand in operands], operands[-1].kind
        if function == "select" and operands[0].scalar:
            text = f"{operands[0].scalar} ? {names[1]} : {names[2]}"
        else:
            text = arithmetic.compute(self.writer.helpers, function, names, kind, kind.of(result))
        return self.writer.pure(kind.of(result), text, max(operand.depth for operand in operands))

    def padded(self, vector: Value, count: int, filler: Value) -> Value:
        lanes = [self.writer.lane(vector, lane) if lane < count else filler for lane in range(vector.width)]
        return self.writer.from_lanes(lanes, vector.kind.dtype)

    def reduce(self, kind: str, vector: Value, dtype: DType) -> Value:
        if kind == "add" and dtypes.is_integer(dtype):  # not by halves: Intel's driver then drops lanes from some sums
            lanes = [self.writer.lane(vector, lane) for lane in range(vector.width)] or [vector]
            return reduce(lambda a, b: self.compute(kind, [a, b], dtype, dtype), lanes)
        while vector.width:
            name, half = self.writer.named(vector).name, Kind(dtype, vector.width // 2)
            halves = [Value(f"{name}.{part}", half, vector.depth) for part in ("lo", "hi")]
            lanes = [self.writer.lane(vector, lane) for lane in (0, 1)]
            vector = self.compute(kind, halves if vector.width > 2 else lanes, dtype, dtype)
        return vector

    def loop(self, bounds: Loop[Value], trip: Callable[[Value, Sequence[Value]], Sequence[Value]]) -> list[Value]:
        writer, depth = self.writer, self.writer.depth
        counter = Value(writer.fresh("i"), writer.index, depth + 1)
        carried = [Value(writer.fresh("acc"), value.kind, depth + 1) for value in bounds.initial]
        for variable, value in zip(carried, bounds.initial):
            writer.do(f"{variable.kind} {variable.name} = {value.name};")
        test = f"{counter.name} < {bounds.end.name}" + (f" && {carried[0].name}" if bounds.exits else "")
        step = f"{counter.name}++" if bounds.step == 1 else f"{counter.name} += {bounds.step}"
        with writer.block(f"for ({counter.kind} {counter.name} = {bounds.start.name}; {test}; {step})"):
            updates = [(old, new) for old, new in zip(carried, trip(counter, carried)) if new != old]
            # The updates happen all at once, so a next value that is, or mentions, a carried variable is copied first.
            copied = lambda new: writer.pure(new.kind, new.name, new.depth) if new in carried else writer.named(new)
            for old, new in [(old, copied(new)) for old, new in updates]:
                writer.do(f"{old.name} = {new.name};")
        return [variable._replace(depth=depth) for variable in carried]

    def when(self, low: Value, high: Value, body: Callable[[], object]) -> None:
        with self.writer.block(f"if ({low.name} < {high.name})"):
            body()

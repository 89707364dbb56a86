"""A kernel as an OpenCL C function, whose arguments are its buffers and then its sizes, as longs.

A register tile becomes one variable for each of its rows, or for each 16 lanes of a row.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import device, host, loop, nn, simd
from ...dialects.base import node_name
from ...dialects.simd import LANE, Tile, dtype_of, tile_of
from ...support import dtypes, indices, sizes
from ...support.dtypes import BOOL, I64
from ...support.errors import UnsupportedError
from ...support.sizes import Size
from . import arithmetic
from .addressing import Indexer, index_type
from .arguments import declare_sizes
from .memory import WIDEST, Chunk, Memory, Run, chunks
from .source import Helpers, Kind, Writer, lane_of, literal, stored_type

Place = tuple[int, Chunk]  # a row, and some of its lanes


def items_of(kernel: host.KernelOp) -> device.ItemsOp:
    last = kernel.body.block.last_op
    if not isinstance(last, device.ItemsOp) or len(kernel.axes) > 1:
        raise UnsupportedError(f"the kernel '{kernel.symbol}' is not scheduled for a device")
    return last


def emit_kernel(kernel: host.KernelOp, helpers: Helpers) -> str:
    return _Emitter(kernel, helpers).text()


def _places(tile: Tile) -> list[Place]:
    return [(row, chunk) for row in range(tile[0]) for chunk in chunks(tile[1])]


def _updated_by(op: Operation) -> SSAValue | None:
    """The only value that a loop carries, if the op ends the trip by giving its next value."""
    block, last = op.parent, op.next_op
    if block is None or not isinstance(last, loop.YieldOp) or len(block.args) != 1:
        return None
    is_next = tuple(last.operands) == tuple(op.results) and op.results[0].type == block.args[0].type
    return block.args[0] if is_next else None


class _Emitter:
    def __init__(self, kernel: host.KernelOp, helpers: Helpers) -> None:
        self.kernel, self.helpers, self.writer = kernel, helpers, Writer()
        self.indexer = Indexer(self.writer, helpers, index_type(kernel))
        self.memories: dict[SSAValue, Memory] = {}
        self.values: dict[SSAValue, dict[Place, str]] = {}
        self.looked_up: dict[str, Tile] = {}  # the variables that differ from row to row or from lane to lane
        self.count = 0

    def text(self) -> str:
        kernel, writer, indexer, items = self.kernel, self.writer, self.indexer, items_of(self.kernel)
        types = (dtype_of(value) for op in kernel.body.walk() for value in (*op.operands, *op.results))
        self.helpers.uses_doubles |= any(dtype == dtypes.F64 for dtype in types)
        written = {op.buffer for op in kernel.walk() if isinstance(op, simd.StoreOp)}
        parameters = []
        for number, buffer in enumerate(kernel.body.block.args):
            name, qualifier = (f"out{number}", "") if buffer in written else (f"in{number}", "const ")
            self.memories[buffer] = Memory(name, "global", dtype_of(buffer))
            parameters.append(f"global {qualifier}{stored_type(dtype_of(buffer))} *restrict {name}")
        parameters += declare_sizes(kernel, indexer)
        for axes, function in ((kernel.axes, "get_group_id"), (items.axes, "get_local_id")):
            for variable, _ in axes:
                writer.line(f"const {indexer.kind} {indexer.declare(str(variable))} = {function}(0);")
        self._block(kernel.body.block)
        node = re.sub(r"[^A-Za-z0-9_./:;, -]", "_", node_name(kernel))
        head = [
            *([f"// From the node '{node}'."] if node else []),
            f"kernel __attribute__((reqd_work_group_size({items.count}, 1, 1)))",
            f"void {kernel.symbol}(" + ",".join(f"\n        {parameter}" for parameter in parameters) + ") {",
        ]
        return "\n".join([*head, *(f"    {line}" for line in writer.blocks[0]), "}"])

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self._op(op)

    def _op(self, op: Operation) -> None:
        writer, indexer = self.writer, self.indexer
        match op:
            case simd.ConstantOp():
                self.values[op.result] = {_places((1, 1))[0]: literal(op.value, op.result.type.dtype)}
            case simd.ComputeOp() | simd.FmaOp() if (carried := _updated_by(op)) is not None:
                self.values[op.result] = self.values[carried]
                for (row, chunk), name in self.values[carried].items():
                    writer.line(f"{name} = {self._compute(op, row, chunk)};")
            case simd.ComputeOp() | simd.FmaOp():
                self._assign(op.result, lambda row, chunk: self._compute(op, row, chunk))
            case simd.FoldOp():
                self._assign(op.result, lambda row, _: self._fold(op, row))
            case simd.IndexOp():
                self._assign(op.result, lambda row, chunk: self._index(op.value, row, chunk))
            case simd.LoadOp() if op.result.type.dtype == dtype_of(op.buffer):
                self._assign(op.result, lambda row, chunk: self._run(op, op.count, row, chunk).load())
            case simd.StoreOp():
                for row, chunk in _places(op.tile):
                    run, value = self._run(op, op.count, row, chunk), self._at(op.value, row, chunk)
                    if chunk.width > 1 and not run.is_contiguous:
                        value = self._named(Kind(dtype_of(op.value), chunk.width), value)
                    for line in run.store(value):
                        writer.line(line)
            case loop.LocalOp() | device.LocalOp():
                self._declare_memory(op.result, "local" if isinstance(op, device.LocalOp) else "private")
            case device.ItemsOp():
                self._block(op.body.block)
            case device.BarrierOp():
                writer.line(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * op.buffers});")
            case loop.LetOp():
                self._let(op)
            case loop.DefineOp():
                indexer.define(str(op.symbol), op.value)
            case loop.WhenOp():
                with writer.block(f"if ({indexer.text(op.low)} < {indexer.text(op.high)})"):
                    self._block(op.body.block)
            case loop.ForOp():
                self._for(op)
            case loop.YieldOp():
                pass
            case _:
                raise UnsupportedError(f"{op.name} in the kernel '{self.kernel.symbol}' is not scheduled for a device")

    def _fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def _named(self, kind: Kind, text: str) -> str:
        if re.fullmatch(r"\w+", text):
            return text
        self.writer.line(f"const {kind} {(name := self._fresh())} = {text};")
        return name

    def _assign(self, value: SSAValue, make: Callable[[int, Chunk], str], qualifier: str = "const ") -> None:
        stem, (rows, lanes), names = self._fresh(), tile_of(value), {}
        for row, chunk in _places((rows, lanes)):
            name = stem + f"_{row}" * (rows > 1) + f"_{chunk.start // WIDEST}" * (lanes > WIDEST)
            self.writer.line(f"{qualifier}{Kind(dtype_of(value), chunk.width)} {name} = {make(row, chunk)};")
            names[row, chunk] = name
        self.values[value] = names

    def _at(self, value: SSAValue, row: int, chunk: Chunk) -> str:
        """A piece of the value, broadcast as need be."""
        rows, lanes = tile_of(value)
        if lanes > 1:
            return self.values[value][row if rows > 1 else 0, chunk]
        scalar = self.values[value][row if rows > 1 else 0, Chunk(0, 1, 1)]
        return Kind(dtype_of(value), chunk.width).filled(scalar)

    def _lane(self, value: SSAValue, row: int, lane: int) -> str:
        chunk = chunks(tile_of(value)[1])[lane // WIDEST]
        vector = self._at(value, row, chunk)
        return vector if chunk.width == 1 else lane_of(vector, lane - chunk.start)

    def _compute(self, op: simd.ComputeOp | simd.FmaOp, row: int, chunk: Chunk) -> str:
        operands, kind = [self._at(v, row, chunk) for v in op.operands], Kind(dtype_of(op.operands[-1]), chunk.width)
        function = op.FUNCTION if isinstance(op, simd.ComputeOp) else "fma"
        simd.refuse_narrow(function, kind.dtype, op.result.type.dtype)
        if function == "select" and tile_of(op.operands[0])[1] == 1:
            return f"{self._lane(op.operands[0], row, 0)} ? {operands[1]} : {operands[2]}"
        if function == "fma":
            return arithmetic.multiply_add(self.helpers, operands, kind)
        return arithmetic.compute(self.helpers, function, operands, kind, kind.of(op.result.type.dtype))

    def _fold(self, op: simd.FoldOp, row: int) -> str:
        dtype, scalars = op.result.type.dtype, []
        simd.refuse_narrow(op.kind, dtype, dtype)

        def combine(a: str, b: str, width: int) -> str:
            kind = Kind(dtype, width)
            return self._named(kind, arithmetic.compute(self.helpers, op.kind, [a, b], kind, kind))

        for chunk in chunks(tile_of(op.input)[1]):
            vector, count = self._at(op.input, row, chunk), chunk.count
            while count > 2 and chunk.count == chunk.width:
                vector = combine(f"{vector}.lo", f"{vector}.hi", count := count // 2)
            lanes = [lane_of(vector, lane) for lane in range(count)] if chunk.width > 1 else [vector]
            scalars += [f"({lane} != 0)" for lane in lanes] if dtype == BOOL else lanes
        total = scalars[0]
        for scalar in scalars[1:]:
            total = combine(total, scalar, 1)
        return total

    def _size_at(self, size: Size, row: int, lane: int) -> Size:
        bindings: dict[str, Size] = {"row": row, "lane": lane}
        for name in sizes.symbols_of(size) & self.looked_up.keys():
            rows, lanes = self.looked_up[name]
            bindings[name] = sizes.symbol(f"{name}_{row * (rows > 1)}_{lane * (lanes > 1)}")
        return sizes.substitute(size, bindings)

    def _index(self, size: Size, row: int, chunk: Chunk) -> str:
        lanes = [chunk.start + min(lane, chunk.count - 1) for lane in range(chunk.width)]
        texts = [self.indexer.text(self._size_at(size, row, lane)) for lane in lanes]
        return texts[0] if chunk.width == 1 else f"({Kind(I64, chunk.width)})({', '.join(texts)})"

    def _run(self, op: simd.MemoryOp, count: Size | None, row: int, chunk: Chunk) -> Run:
        gathers = any(self.looked_up.get(name, (1, 1))[1] > 1 for name in sizes.symbols_of(op.offset))
        is_contiguous = not gathers and indices.stride(op.offset, LANE) == 1
        real = chunk.count if count is None else sizes.minimum(count - chunk.start, chunk.count)
        offset = lambda lane: self._size_at(op.offset, row, chunk.start + lane)
        return Run(self.indexer, self.memories[op.buffer], chunk.width, offset, is_contiguous, real)

    def _declare_memory(self, value: SSAValue, space: str) -> None:
        if not sizes.is_static(nn.shape_of(value)):
            raise UnsupportedError(
                f"the kernel '{self.kernel.symbol}' has {space} memory of open size, which a device cannot provide",
                "fix the sizes with shapes=, or choose the target 'cpu'",
            )
        dtype, count = dtype_of(value), max(math.prod(sizes.static(nn.shape_of(value))), 1)
        name = f"{'shared' if space == 'local' else 'own'}{len(self.memories)}"
        self.memories[value] = Memory(name, space, dtype)
        widths = [tile_of(v)[1] for use in value.uses for v in use.operation.results]
        widths += [use.operation.tile[1] for use in value.uses if isinstance(use.operation, simd.StoreOp)]
        widest = chunks(max(widths, default=1))[0].width
        aligned = f" __attribute__((aligned({widest * dtype.itemsize})))" * (space == "local" and widest > 1)
        self.writer.line(f"{'local ' * (space == 'local')}{stored_type(dtype)} {name}[{count}]{aligned};")

    def _let(self, op: loop.LetOp) -> None:
        indexer, (rows, lanes), symbol = self.indexer, tile_of(op.value), str(op.symbol)
        kind = "long" if dtype_of(op.value) == I64 else indexer.kind
        last = indexer.text(op.extent - 1)
        if rows * lanes > 1:
            self.looked_up[symbol] = rows, lanes
        for row, lane in ((row, lane) for row in range(rows) for lane in range(lanes)):
            name = indexer.declare(f"{symbol}_{row}_{lane}" if rows * lanes > 1 else symbol)
            value = f"max(min(({kind}){self._lane(op.value, row, lane)}, ({kind})({last})), ({kind})0)"
            self.writer.line(f"const {indexer.kind} {name} = {value};")

    def _for(self, op: loop.ForOp) -> None:
        writer, indexer, ((variable, extent),), block = self.writer, self.indexer, op.axes, op.body.block
        for result, argument, initial in zip(op.results, block.args, op.initial):
            if initial is _updated_by(op) and initial.has_one_use():  # nested loops share their sum
                self.values[result] = self.values[initial]
            else:
                self._assign(result, lambda *at, initial=initial: self._at(initial, *at), qualifier="")
            self.values[argument] = self.values[result]
        start, end = indexer.text(op.start), indexer.text(extent)
        name = indexer.declare(str(variable), writer.depth + 1)
        goes_on = f" && {self._lane(op.results[0], 0, 0)}" if op.exits else ""
        head = f"for ({indexer.kind} {name} = {start}; {name} < {end}{goes_on}; {name}++)"
        with writer.block(*[f"#pragma unroll {op.unroll}"] * (op.unroll > 1), head):
            self._block(block)
            self._carry(op.results, loop.yielded(op.body), block.args)

    def _carry(self, results: Sequence[SSAValue], values: Sequence[SSAValue], arguments: Sequence[SSAValue]) -> None:
        updates = []
        for result, value in zip(results, values):
            for (row, chunk), name in self.values[result].items():
                if (text := self._at(value, row, chunk)) == name:
                    continue
                if value in arguments:  # another update could change it first
                    text = self._named(Kind(dtype_of(value), chunk.width), f"({text})")
                updates.append(f"{name} = {text};")
        for update in updates:
            self.writer.line(update)

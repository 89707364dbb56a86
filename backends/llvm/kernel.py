"""A kernel as the function `void (i64 task, ptr arguments, i64 thread)`.

The arguments are its buffers, its sizes, and then room in every thread: for each of its locals of open size, and last
for its large locals of fixed size.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import host, loop, simd
from ...dialects.loop import identity
from ...dialects.simd import Tile, dtype_of, tile_of
from ...support import sizes
from ...support.errors import UnsupportedError
from ...support.sizes import Size
from ...support.targets import Cpu
from . import arithmetic
from .addressing import Indexer
from .memory import Place
from .text import Function, Value, constant, element_type, memory_type, sequence
from .tiles import SCALAR, Chunk, Pieces, chunks, places

_DEEPEST_CHAIN = 60  # of pieces that wait for each other, well within Python's limit on recursion
_STACK_BYTES = 8 << 10  # for the locals of one kernel; a caller's thread may have only 128 KB in all


def large_locals(kernel: host.KernelOp) -> tuple[dict[SSAValue, int], int]:
    """The locals of fixed size that stay off the stack, with their offsets in a thread's scratch, and their end."""
    kinds = {op.result: op.result.type for op in kernel.walk() if isinstance(op, loop.LocalOp)}
    offsets, end, stacked = {}, 0, 0
    for local, kind in kinds.items():
        if isinstance(kind.count, int):
            size = (kind.count * kind.dtype.itemsize // 64 + 2) * 64
            if stacked + size <= _STACK_BYTES:
                stacked += size
            else:
                offsets[local], end = end, end + size
    return offsets, end


def open_locals(kernel: host.KernelOp) -> dict[SSAValue, Size]:
    """The locals of open size, with the bytes that each takes for one thread, in whole cache lines."""
    kinds = {op.result: op.result.type for op in kernel.walk() if isinstance(op, loop.LocalOp)}
    needed = {local: kind.count * kind.dtype.itemsize for local, kind in kinds.items()}
    return {local: (size // 64 + 2) * 64 for local, size in needed.items() if not isinstance(size, int)}


def emit_kernel(kernel: host.KernelOp, cpu: Cpu, declarations: dict[str, str], scratch_bytes: int, linkage: str) -> str:
    """`scratch_bytes` is what each thread has for large locals."""
    return _Emitter(kernel, cpu, Function(declarations)).text(scratch_bytes, linkage)


class _Emitter:
    def __init__(self, kernel: host.KernelOp, cpu: Cpu, code: Function) -> None:
        self.kernel, self.cpu, self.code = kernel, cpu, code
        ops = list(kernel.body.walk())
        # For each buffer that is written: how many stores there have been, and the loads that must precede the next.
        self.versions = {op.buffer: 0 for op in ops if isinstance(op, simd.StoreOp)}
        self.waiting: dict[SSAValue, list[tuple[Pieces, object]]] = {}
        wide = [
            dtype_of(v) for op in ops for v in op.results if isinstance(v.type, simd.TileType) and tile_of(v)[1] > 1
        ]
        wide += [dtype_of(op.buffer) for op in ops if isinstance(op, simd.StoreOp) and op.tile[1] > 1]
        self.native = cpu.vector_bytes // simd.lane_bytes(wide, map(dtype_of, self.versions))
        self.buffers: dict[SSAValue, str] = {}
        self.values: dict[SSAValue, Pieces] = {}
        self.chain: dict[SSAValue, int] = {}
        # A variable stands for an expression in symbols that are never redefined, as an unrolled loop would do.
        self.meanings: dict[str, Size] = {}
        self.symbols: dict[str, Pieces] = {}
        self.extents: dict[Size, Size] = {}  # of the symbols that are looked up
        self.indexers: dict[tuple[int, Chunk], Indexer] = {}

    def text(self, scratch_bytes: int, linkage: str) -> str:
        code, kernel = self.code, self.kernel
        argument = lambda at, kind: code.assign(
            f"load {kind}, ptr {code.pure(f'getelementptr i64, ptr %arguments, i64 {at}')}, align 8"
        )
        self.buffers = {buffer: argument(at, "ptr") for at, buffer in enumerate(kernel.body.block.args)}
        for at, symbol in enumerate(kernel.sizes, len(self.buffers)):
            self._define(str(symbol), Value("i64", 0, argument(at, "i64")))
        for at, (local, size) in enumerate(open_locals(kernel).items(), len(self.buffers) + len(kernel.sizes)):
            offset = code.binary("mul", self._scalar(size), Value("i64", 0, "%thread"))
            self.buffers[local] = code.pure(f"getelementptr i8, ptr {argument(at, 'ptr')}, {offset}")
        if offsets := large_locals(kernel)[0]:
            offset = code.binary("mul", Value("i64", 0, "%thread"), scratch_bytes)
            own = code.pure(f"getelementptr i8, ptr {argument(len(self.buffers) + len(kernel.sizes), 'ptr')}, {offset}")
            self.buffers |= {
                local: code.pure(f"getelementptr i8, ptr {own}, i64 {at}") for local, at in offsets.items()
            }
        if len(kernel.axes) > 1:
            raise UnsupportedError(f"the kernel '{kernel.symbol}' is not scheduled for a CPU")
        for variable, _ in kernel.axes:
            self._define(str(variable), Value("i64", 0, "%task"))
        self._block(kernel.body.block)
        code.do("ret void")
        return code.text(f"define {linkage} void @{kernel.symbol}(i64 %task, ptr %arguments, i64 %thread)")

    def _define(self, name: str, value: Value | Pieces) -> Size:
        pieces = value if isinstance(value, Pieces) else Pieces(self.code, (1, 1), lambda row, chunk: value)
        self.symbols[unique := f"_{len(self.symbols)}"] = pieces
        self.meanings[name] = symbol = sizes.symbol(unique)
        return symbol

    def _size(self, size: Size) -> Size:
        return sizes.substitute(size, self.meanings)

    def _indexer(self, row: int = 0, chunk: Chunk = SCALAR) -> Indexer:
        def lookup(name: str) -> Value:
            if name == "lane" and chunk.width:
                return sequence([chunk.start + min(lane, chunk.count - 1) for lane in range(chunk.width)], "i64")
            return (
                constant(row * (name == "row"), "i64")
                if name in ("row", "lane")
                else self.symbols[name].own(row, chunk)
            )

        if (row, chunk) not in self.indexers:
            self.indexers[row, chunk] = Indexer(self.code, lookup)
        return self.indexers[row, chunk]

    def _scalar(self, size: Size) -> Value:
        return self._indexer().value(self._size(size))

    def _block(self, block: Block) -> list[Pieces]:
        for op in block.ops:
            if isinstance(op, loop.YieldOp):
                return [self.values[value] for value in op.operands]
            self._op(op)
        return []

    def _arm(self, block: Block) -> list[Value]:
        self._block(block)
        return []

    def _op(self, op: Operation) -> None:
        code = self.code
        if self.waiting and (op.regions or isinstance(op, simd.StoreOp)):
            self._load_before_stores(op)
        match op:
            case simd.ComputeOp() | simd.AccumulateOp() | simd.FoldOp():
                operands = [self.values[value] for value in op.operands]
                self.values[op.result] = Pieces(code, tile_of(op.result), lambda *at: self._compute(op, operands, *at))
                self.chain[op.result] = length = 1 + max(self.chain.get(value, 0) for value in op.operands)
                if length > _DEEPEST_CHAIN:
                    self._force(op.result)
            case simd.ConstantOp():
                number = constant(op.value, element_type(op.result.type.dtype))
                self.values[op.result] = Pieces(code, (1, 1), lambda row, chunk: number)
            case simd.IndexOp():
                index = self._size(op.value)
                evaluate = lambda row, chunk: code.splat(self._indexer(row, chunk).value(index), chunk.width)
                self.values[op.result] = Pieces(code, tile_of(op.result), evaluate)
            case simd.LoadOp():
                place = self._place(op, tile_of(op.result), op.count)
                place.element = memory_type(op.result.type.dtype)
                place.parts = op.result.type.dtype.itemsize // place.dtype.itemsize
                self.values[op.result] = Pieces(code, place.tile, place.load)
                place.depth, place.version = code.depth, self.versions.get(op.buffer)
                is_constant_byte = (place.element, place.unit, place.version) == ("i8", "i8", None)
                place.is_byte_table = is_constant_byte and self.extents.get(place.offset) == 256
                if op.buffer in self.versions:
                    self.waiting.setdefault(op.buffer, []).append((self.values[op.result], code.scopes[-1]))
            case simd.StoreOp():
                self._place(op, op.tile, op.count).store(self.values[op.value].at, chunks(op.tile[1], self.native))
                self.versions[op.buffer] += 1
            case simd.PrefetchOp():
                hints = [constant(number, "i32") for number in (0, 2, 1)]  # to read, into the second level, as data
                address = Value("ptr", 0, self._place(op, (1, 1), None).pointer(0, 0))
                code.do(code.call_text("llvm.prefetch.p0", "void", [address, *hints]))
            case loop.LocalOp():
                if op.result not in self.buffers:
                    self.buffers[op.result] = code.alloca(
                        sizes.fixed(op.result.type.count) * op.result.type.dtype.itemsize + 64
                    )
            case loop.LetOp():
                self._let(op)
            case loop.DefineOp():
                self._define(str(op.symbol), self._scalar(op.value))
            case loop.WhenOp():
                low, high = self._size(op.low), self._size(op.high)
                if not sizes.at_most(high, low):
                    holds = code.binary("icmp slt", *map(self._indexer().value, (low, high)))
                    code.branch(holds, lambda: self._arm(op.body.block))
            case loop.ForOp():
                self.values.update(zip(op.results, self._for(op)))
            case _:
                raise UnsupportedError(f"{op.name} in the kernel '{self.kernel.symbol}' is not scheduled for a CPU")

    def _load_before_stores(self, op: Operation) -> None:
        for buffer in dict.fromkeys(inner.buffer for inner in op.walk() if isinstance(inner, simd.StoreOp)):
            for pieces, scope in self.waiting.pop(buffer, ()):
                for at in places(pieces.tile, self.native) if any(scope is s for s in self.code.scopes) else ():
                    pieces.own(*at)

    def _force(self, value: SSAValue) -> None:
        self.chain[value] = 0
        for at in places(tile_of(value), self.native):
            self.values[value].own(*at)

    def _compute(self, op: Operation, operands: Sequence[Pieces], row: int, chunk: Chunk) -> Value:
        code, dtype = self.code, dtype_of(op.results[0])
        if isinstance(op, simd.FoldOp):
            return self._fold(op, operands[0], row)
        values = [operand.at(row, chunk) for operand in operands]
        if isinstance(op, simd.COMPUTE["mul_high"]):
            return arithmetic.upper_product(code, self.cpu, dtype, *values)
        if isinstance(op, simd.ComputeOp):
            return arithmetic.compute(code, op.FUNCTION, values, dtype_of(op.operands[-1]), dtype)
        if isinstance(op, simd.DotOp):
            return arithmetic.dot(code, self.cpu, op.parts, *values)
        return code.intrinsic("fmuladd", *values)

    def _fold(self, op: simd.FoldOp, operand: Pieces, row: int) -> Value:
        code, dtype, by_width = self.code, op.result.type.dtype, {}
        combine = lambda a, b: b if a is None else arithmetic.compute(code, op.kind, [a, b], dtype, dtype)
        for chunk in chunks(operand.tile[1], self.native):
            value = operand.at(row, chunk)
            if chunk.count < chunk.width:
                real = sequence([int(lane < chunk.count) for lane in range(chunk.width)], "i1")
                value = code.select(real, value, constant(identity(op.kind, dtype), value.element, value.width))
            by_width[chunk.width] = combine(by_width.get(chunk.width), value)
        folded = [arithmetic.fold(code, op.kind, value, dtype) for value in by_width.values()]
        return folded[0] if len(folded) == 1 else combine(*folded)

    def _place(self, op: simd.MemoryOp, tile: Tile, count: Size | None) -> Place:
        offset, count = self._size(op.offset), None if count is None else self._size(count)
        looked_up = simd.widest(self.symbols[name].tile for name in sizes.symbols_of(offset) if name in self.symbols)
        base, dtype = self.buffers[op.buffer], dtype_of(op.buffer)
        return Place(self.code, self.cpu, self._indexer, base, dtype, offset, tile, count, looked_up)

    def _let(self, op: loop.LetOp) -> None:
        code, source, last = self.code, self.values[op.value], self._scalar(op.extent - 1)

        def clamped(row: int, chunk: Chunk) -> Value:
            value, top = source.at(row, chunk), last
            if value.element == "i32" and sizes.at_most(op.extent, 1 << 31):
                top = code.convert("trunc", last, "i32")
            elif value.element == "i32":
                value = code.convert("sext", value, "i64")
            value = code.intrinsic("smin", value, code.splat(top, chunk.width))
            value = code.intrinsic("smax", value, constant(0, value.element, chunk.width))
            return value if value.element == "i64" else code.convert("sext", value, "i64")

        self.extents[self._define(str(op.symbol), Pieces(code, source.tile, clamped))] = op.extent

    def _for(self, op: loop.ForOp) -> list[Pieces]:
        code, ((variable, extent),), block = self.code, op.axes, op.body.block
        start, end, tiles = self._size(op.start), self._size(extent), [tile_of(result) for result in op.results]

        def trips(first: Size, carried: list[Pieces]) -> list[Pieces]:
            for step in range(op.unroll):
                self.meanings[str(variable)] = first + step
                self.values.update(zip(block.args, carried))
                carried = self._block(block)
                self.chain.update((a, self.chain.get(b, 0)) for a, b in zip(block.args, loop.yielded(op.body)))
                if len(block.args) and not is_whole:
                    flattened(carried)
            return carried

        def flattened(values: Sequence[Pieces]) -> list[Value]:
            return [value.at(*at) for value, tile in zip(values, tiles) for at in places(tile, self.native)]

        def regrouped(values: Sequence[Value]) -> list[Pieces]:
            rest = iter(values)
            tables = [{at: next(rest) for at in places(tile, self.native)} for tile in tiles]
            return [Pieces(code, tile, lambda *at, table=table: table[at]) for tile, table in zip(tiles, tables)]

        initial = [self.values[value] for value in op.initial]
        is_whole = end - start == op.unroll and not op.exits
        if is_whole:
            self.chain.update((a, self.chain.get(b, 0)) for a, b in zip(block.args, op.initial))
            finals = trips(start, initial)
            self.chain.update((a, self.chain.get(b, 0)) for a, b in zip(op.results, block.args))
            return [Pieces(code, tile, value.at) for value, tile in zip(finals, tiles)]
        first, limit, entering = self._indexer().value(start), self._indexer().value(end), flattened(initial)

        def goes_on(counter: Value, values: Sequence[Value]) -> Value:
            inside = code.binary("icmp slt", counter, limit)
            return code.binary("and", inside, values[0]) if op.exits else inside

        def trip(values: list[Value]) -> tuple[Value, list[Value]]:
            following = flattened(trips(self._define(str(variable), values[0]), regrouped(values[1:])))
            counter = code.binary("add nsw", values[0], op.unroll)
            return goes_on(counter, following), [counter, *following]

        certain = isinstance(end - start, int) and sizes.at_most(start + 1, end) and not op.exits
        return regrouped(code.loop(None if certain else goes_on(first, entering), [first, *entering], trip)[1:])

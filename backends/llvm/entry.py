"""The host program as the function `i32 run(context, weights, buffers, sizes)`. The contract: `runtime/native.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import host, loop, nn, program, simd
from ...dialects.base import node_name
from ...dialects.nn.constants import BAD_SIZE, SIZE_LIMIT
from ...runtime.native import FIRST_SIZE, INTERRUPTED, NO_MEMORY, Fault, Launch
from ...support import sizes
from ...support.errors import UnsupportedError
from .addressing import Indexer
from .kernel import large_locals, open_locals
from .text import Function, Value, constant

_ALIGNMENT = 64
_POLL_EVERY = 1024  # trips of a loop, between looks for an interruption
_CONTEXT = "ptr %context"


def _pointer(name: str) -> Value:
    return Value("ptr", 0, name)


def _arithmetic(kernel: host.KernelOp) -> str:
    return next((f"i{8 * op.parts[0].itemsize}" for op in kernel.walk() if isinstance(op, simd.DotOp)), "f32")


class Entry:
    """`text` is the function. The rest is what a caller needs to know of it."""

    def __init__(self, module: ModuleOp, declarations: dict[str, str], name: str, arena_bytes: int) -> None:
        self.code = code = Function(declarations)
        self.kernels = {op.symbol: op for op in module.ops if isinstance(op, host.KernelOp)}
        self.faults: list[Fault] = [Fault("", "the run was interrupted")]
        assert len(self.faults) == INTERRUPTED
        self.launches: list[Launch] = []
        self.weights: list[tuple[int, np.ndarray]] = []  # with their offsets
        self.weight_bytes, self.has_loop = 0, False
        self._offsets: dict[object, int] = {}
        self.main = main = program.main_function(module)
        self.input_symbols = program.input_symbols(main)
        self.symbols: dict[str, Value] = {}
        self._define({name: self._load("i64", "%sizes", at) for at, name in enumerate(self.input_symbols, FIRST_SIZE)})
        self.buffers: dict[SSAValue, Value] = {
            argument: self._load("ptr", "%buffers", at) for at, argument in enumerate(main.args)
        }
        self.arena = code.assign(f"call ptr @begin_run({_CONTEXT})")
        self.scratch = {symbol: list(open_locals(kernel).values()) for symbol, kernel in self.kernels.items()}
        self.scratch_bytes = max((large_locals(kernel)[1] for kernel in self.kernels.values()), default=0)
        self.after_arena = _pointer(code.assign(f"getelementptr i8, ptr {self.arena}, i64 {arena_bytes}"))
        counts = [len(k.sizes) + len(k.body.block.args) + len(self.scratch[k.symbol]) for k in self.kernels.values()]
        self.arguments = code.alloca(8 * max(counts, default=0) + 8)
        self._block(main.body.block)
        self.text = code.text(f"define i32 @{name}({_CONTEXT}, ptr %weights, ptr %buffers, ptr %sizes)")

    def _slot(self, table: str, position: int) -> str:
        return self.code.assign(f"getelementptr i64, ptr {table}, i64 {position}")

    def _load(self, kind: str, table: str, position: int = 0) -> Value:
        return Value(kind, 0, self.code.assign(f"load {kind}, ptr {self._slot(table, position)}, align 1"))

    def _store(self, value: Value, table: str, position: int) -> None:
        self.code.do(f"store {value}, ptr {self._slot(table, position)}, align 8")

    def _define(self, symbols: Mapping[str, Value]) -> None:
        self.symbols |= symbols
        self._size = Indexer(self.code, self.symbols.__getitem__, saturating=True).value
        self._size_as_in_kernels = Indexer(self.code, self.symbols.__getitem__).value

    def _bytes(self, buffer: SSAValue) -> Value:
        """Size by size, since the product's expanded form could overflow where the product does not."""
        kind = nn.type_of(buffer)
        fixed = sizes.product(size for size in kind.shape if isinstance(size, int)) * kind.dtype.itemsize
        total = self._size(fixed)
        for size in (size for size in kind.shape if not isinstance(size, int)):
            total = self.code.intrinsic("smul.fix.sat", total, self._size(size), constant(0, "i32"))
        return total

    def _flag(self, buffer: Value) -> Value:
        return self.code.binary("icmp ne", self._load("i8", buffer.name), 0)

    def _fail_unless(self, holds: Value, status: int, shown: Sequence[Value] = ()) -> None:
        code = self.code
        good, bad = code.label("good"), code.label("fault")
        code.do(f"br {holds}, label %{good}, label %{bad}")
        code.start_block(bad)
        for position, value in enumerate(shown):
            self._store(value, "%sizes", position)
        code.do(f"ret i32 {status}")
        code.start_block(good)

    def _require(self, holds: Value, op: Operation, message: str, shown: Sequence[Value] = ()) -> None:
        self.faults.append(Fault(node_name(op), message))
        self._fail_unless(holds, len(self.faults), shown)

    def _from_heap(self, op: host.AllocOp | host.GrowOp) -> Value:
        old = f"{self.buffers[op.buffer]}, {self._bytes(op.buffer)}, " if isinstance(op, host.GrowOp) else ""
        return self._obtained(op, "grow" if old else "allocate", f"{old}{self._bytes(op.result)}")

    def _obtained(self, op: Operation, function: str, arguments: str) -> Value:
        buffer = _pointer(self.code.assign(f"call ptr @{function}({_CONTEXT}, {arguments})"))
        self._require(self.code.binary("icmp ne", buffer, _pointer("null")), op, NO_MEMORY)
        return buffer

    def _constant(self, op: nn.ConstantOp) -> Value:
        key = op.data.data
        if key not in self._offsets:
            self._offsets[key] = self.weight_bytes
            self.weights.append((self.weight_bytes, op.array))
            self.weight_bytes += -(-op.array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return _pointer(self.code.assign(f"getelementptr i8, ptr %weights, i64 {self._offsets[key]}"))

    def _block(self, block: Block) -> None:
        for op in block.ops:
            if (made := self._op(op)) is not None:
                self.buffers.update(zip(op.results, [made] if isinstance(made, Value) else made, strict=True))

    def _op(self, op: Operation) -> Value | list[Value] | None:
        code, operands = self.code, [self.buffers[operand] for operand in op.operands]
        match op:
            case nn.ConstantOp():
                return self._constant(op)
            case loop.ViewOp():
                return operands[0]
            case host.AllocOp() if op.offset is not None:
                return _pointer(code.assign(f"getelementptr i8, ptr {self.arena}, i64 {op.offset}"))
            case host.AllocOp() | host.GrowOp():
                return self._from_heap(op)
            case host.OutputOp():
                return self._load("ptr", "%buffers", len(self.main.args) + op.position)
            case host.FreeOp():
                code.do(f"call void @release({_CONTEXT}, {operands[0]})")
            case host.CopyOp():
                code.do(
                    f"call void @llvm.memcpy.p0.p0.i64({operands[1]}, {operands[0]}, {self._bytes(op.source)}, i1 0)"
                )
            case host.LaunchOp():
                self._launch(op, operands)
            case nn.CheckOp():
                sides = [self._size(op.low), self._size(op.high)]
                self._require(code.binary("icmp eq" if op.equal else "icmp sle", *sides), op, op.message, sides)
            case nn.AssertOp():
                self._require(self._flag(operands[0]), op, op.message)
            case nn.BindSizeOp():
                self._define({str(op.symbol): (size := self._load("i64", operands[0].name))})
                self._require(code.binary("icmp ule", size, SIZE_LIMIT), op, BAD_SIZE)
            case nn.IfOp():
                arms = [partial(self._region, op, region.block, 0) for region in op.regions]
                return self._adopt(op, op.results, code.branch(self._flag(operands[0]), *arms))
            case nn.LoopOp():
                return self._loop(op)
            case ReturnOp():
                self._return(op)
            case nn.YieldOp():
                pass
            case _:
                raise UnsupportedError(f"{op.name} cannot be part of a host program")
        return None

    def _launch(self, op: host.LaunchOp, buffers: list[Value]) -> None:
        kernel = self.kernels[op.kernel]
        scratch = [self._obtained(op, "allocate_for_each_thread", str(self._size(n))) for n in self.scratch[op.kernel]]
        large = [self.after_arena] if large_locals(kernel)[1] else []
        for position, value in enumerate([*buffers, *map(self._size, kernel.sizes), *scratch, *large]):
            self._store(value, self.arguments, position)
        tasks = self._size_as_in_kernels(sizes.product(extent for _, extent in kernel.axes))
        self.code.do(
            f"call void @launch({_CONTEXT}, ptr @{op.kernel}, ptr {self.arguments}, {tasks}, i64 {len(self.launches)})"
        )
        for buffer in scratch:
            self.code.do(f"call void @release({_CONTEXT}, {buffer})")
        touched = sizes.total(nn.type_of(b).count * nn.type_of(b).dtype.itemsize for b in op.buffers)
        work = str(op.operations), str(touched if op.traffic == 0 else op.traffic)
        self.launches.append(Launch(op.kernel, op.strategy, op.nodes, *work, _arithmetic(kernel)))

    def _state(self, op: nn.ControlOp, values: Sequence[SSAValue]) -> list[Value]:
        """The buffers, and then the sizes that the op defines."""
        found = dict(op.bindings([value.type for value in values]))
        return [*(self.buffers[value] for value in values), *(self._size(found[str(name)]) for name in op.defines)]

    def _adopt(self, op: nn.ControlOp, values: Sequence[SSAValue], state: Sequence[Value]) -> list[Value]:
        self._define(dict(zip(map(str, op.defines), state[len(values) :], strict=True)))
        self.buffers.update(zip(values, state))
        return list(state[: len(values)])

    def _region(self, op: nn.ControlOp, block: Block, skipped: int) -> list[Value]:
        self._block(block)
        assert block.last_op is not None
        return self._state(op, block.last_op.operands[skipped:])

    def _loop(self, op: nn.LoopOp) -> list[Value]:
        code, block, self.has_loop = self.code, op.body.block, True
        limit = None if op.trips is None else self._size(op.trips)

        def goes_on(condition: SSAValue, done: Value) -> Value:
            flag = self._flag(self.buffers[condition])
            while isinstance(condition.owner, loop.ViewOp):
                condition = condition.owner.input
            if not isinstance(condition.owner, nn.ConstantOp):
                code.do(f"call void @release({_CONTEXT}, {self.buffers[condition]})")
            return flag if limit is None else code.binary("and", flag, code.binary("icmp slt", done, limit))

        def poll() -> list[Value]:
            stops = Value("i32", 0, code.assign(f"call i32 @poll_caller({_CONTEXT})"))
            self._fail_unless(code.binary("icmp eq", stops, 0), INTERRUPTED)
            return []

        def trip(values: list[Value]) -> tuple[Value, list[Value]]:
            self._define({str(op.counter): values[0]})
            self._adopt(op, block.args, values[1:])
            state, done = self._region(op, block, 1), code.binary("add", values[0], 1)
            code.branch(code.binary("icmp eq", code.binary("urem", done, _POLL_EVERY), 0), poll)
            return goes_on(nn.yielded(op.body).operands[0], done), [done, *state]

        zero = constant(0, "i64")
        done, *state = code.loop(goes_on(op.condition, zero), [zero, *self._state(op, op.initial)], trip)
        self._define({str(op.counter): done})
        return self._adopt(op, op.results, state)

    def _return(self, op: ReturnOp) -> None:
        at = FIRST_SIZE + len(self.input_symbols)
        for position, value in enumerate(op.operands, len(self.main.args)):
            if not sizes.is_static(shape := nn.shape_of(value)):
                self._store(self.buffers[value], "%buffers", position)
                for size in shape:
                    self._store(self._size(size), "%sizes", at)
                    at += 1
        self.code.do(f"call void @end_run({_CONTEXT})")
        self.code.do("ret i32 0")

"""The host program as the function `i32 run(context, weights, buffers, sizes)`. docs/ldk-format.md specifies it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import host, loop, nn, program
from ...dialects.attributes import Array
from ...dialects.base import node_name
from ...dialects.nn.constants import BAD_SIZE, SIZE_LIMIT
from ...errors import UnsupportedError
from ...runtime.native import FIRST_SIZE, INTERRUPTED, NO_MEMORY, Fault, Launch
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ..indexing import Indexer
from .kernel import Kernel
from .text import Function, Value, constant

_ALIGNMENT = 64
_POLL_EVERY = 1024  # trips of a loop, between checks for an interruption
_HUGE = 1 << 62  # stands for any size that int64 cannot hold
_CONTEXT, _WEIGHTS, _BUFFERS, _SIZES = (
    Value("ptr", 0, f"%{name}") for name in ("context", "weights", "buffers", "sizes")
)


class _SaturatingIndexer(Indexer[Value]):
    """A size too large for int64 stays too large instead of wrapping around, so that checks and allocations fail."""

    def __init__(self, function: Function, symbols: Mapping[str, Value]) -> None:
        super().__init__(function, symbols.__getitem__)
        self.function = function

    def value(self, size: Size) -> Value:
        wrapped, code = super().value(size), self.function
        if not _may_overflow(size):
            return wrapped
        # Wrapping arithmetic is exact whenever the result fits, however large its terms. Floats tell whether it does.
        estimate = constant(0, "double")
        for atoms, coefficient in sizes.terms_of(size).items():
            term = constant(coefficient, "double")
            for atom in atoms:
                term = code.binary("fmul", term, code.convert("sitofp", self.atom(atom), "double"))
            estimate = code.binary("fadd", estimate, term)
        limit = code.select(code.binary("fcmp olt", estimate, 0), self.value(-_HUGE), self.value(_HUGE))
        return code.select(code.binary("fcmp olt", code.intrinsic("fabs", estimate), _HUGE), wrapped, limit)


def _may_overflow(size: Size) -> bool:
    """A symbol is below 2⁴⁸, so a sum of a few small multiples of symbols is safe."""
    if not isinstance(size, Expr):
        return False
    is_small = lambda atoms, coefficient: len(atoms) < 2 and abs(coefficient) <= (1 << 10 if atoms else 1 << 58)
    return (size.has_compounds and size.atom is None) or not all(is_small(*term) for term in size.terms.items())


class Entry:
    """`text` is the function. The rest is what a caller needs to know of it."""

    def __init__(self, module: ModuleOp, declarations: dict[str, str], name: str, arena_bytes: int) -> None:
        self.code = code = Function(declarations)
        threads = program.target_of(module).threads
        self.kernels = {op.symbol: Kernel(op, threads) for op in module.ops if isinstance(op, host.KernelOp)}
        self.faults: list[Fault] = [Fault("", "the run was interrupted")]
        assert len(self.faults) == INTERRUPTED
        self.launches: list[Launch] = []
        self.weights: list[tuple[int, Array]] = []  # with their offsets
        self.weight_bytes, self.has_loop = 0, False
        self._offsets: dict[object, int] = {}
        self.main = main = program.main_function(module)
        self.input_symbols = program.input_symbols(main)
        self.symbols: dict[str, Value] = {}
        self._define({name: self._load("i64", _SIZES, at) for at, name in enumerate(self.input_symbols, FIRST_SIZE)})
        self.buffers: dict[SSAValue, Value] = {
            argument: self._load("ptr", _BUFFERS, at) for at, argument in enumerate(main.args)
        }
        self.arena = code.assign("ptr", 0, f"call ptr @begin_run({_CONTEXT})")
        self.has_caches = bool(program.caches(main))
        if self.has_caches:
            code.do(f"call void @clear_journal({_CONTEXT})")
        self.scratch = self._at(self.arena, "i8", arena_bytes)
        self.scratch_bytes = max((kernel.scratch_bytes for kernel in self.kernels.values()), default=0)
        counts = [len(k.op.sizes) + len(k.op.body.block.args) + len(k.open_locals) for k in self.kernels.values()]
        self.arguments = code.alloca(8 * max(counts, default=0) + 8)
        self._block(main.body.block)
        self.text = code.text(f"define i32 @{name}({_CONTEXT}, {_WEIGHTS}, {_BUFFERS}, {_SIZES})")

    def _at(self, base: Value, element: str, position: int) -> Value:
        """Not shared or hoisted: an address is cheaper to compute again than to keep across calls."""
        return self.code.assign("ptr", 0, f"getelementptr {element}, {base}, i64 {position}")

    def _load(self, kind: str, table: Value, position: int = 0) -> Value:
        return self.code.assign(kind, 0, f"load {kind}, {self._at(table, 'i64', position)}, align 1")

    def _store(self, value: Value, table: Value, position: int) -> None:
        self.code.do(f"store {value}, {self._at(table, 'i64', position)}, align 8")

    def _define(self, symbols: Mapping[str, Value]) -> None:
        """With new indexers, since the old ones remember the old values."""
        self.symbols |= symbols
        self._size = _SaturatingIndexer(self.code, self.symbols).value
        self._size_as_in_kernels = Indexer(self.code, self.symbols.__getitem__).value

    def _bytes(self, buffer: SSAValue) -> Value:
        """Multiplies one size at a time: the expanded polynomial could overflow where the product does not."""
        kind = nn.type_of(buffer)
        fixed = sizes.product(size for size in kind.shape if isinstance(size, int)) * kind.dtype.itemsize
        total = self._size(fixed)
        for size in (size for size in kind.shape if not isinstance(size, int)):
            total = self.code.intrinsic("smul.fix.sat", total, self._size(size), constant(0, "i32"))
        return total

    def _flag(self, buffer: Value) -> Value:
        return self.code.binary("icmp ne", self._load("i8", buffer), 0)

    def _fail_unless(self, holds: Value, status: int, shown: Sequence[Value] = ()) -> None:
        code = self.code
        good, bad = code.fresh("good"), code.fresh("fault")
        code.do(f"br {holds}, label %{good}, label %{bad}")
        code.start_block(bad)
        for position, value in enumerate(shown):
            self._store(value, _SIZES, position)
        code.do(f"ret i32 {status}")
        code.start_block(good)

    def _require(self, holds: Value, op: Operation, message: str, shown: Sequence[Value] = ()) -> None:
        self.faults.append(Fault(node_name(op), message))
        self._fail_unless(holds, len(self.faults), shown)

    def _from_heap(self, op: host.AllocOp | host.GrowOp) -> Value:
        old = f"{self.buffers[op.buffer]}, {self._bytes(op.buffer)}, " if isinstance(op, host.GrowOp) else ""
        return self._obtained(op, "grow" if old else "allocate", f"{old}{self._bytes(op.result)}")

    def _obtained(self, op: Operation, function: str, arguments: str) -> Value:
        buffer = self.code.assign("ptr", 0, f"call ptr @{function}({_CONTEXT}, {arguments})")
        self._require(self.code.binary("icmp ne", buffer, Value("ptr", 0, "null")), op, NO_MEMORY)
        return buffer

    def _constant(self, op: nn.ConstantOp) -> Value:
        key = op.data.data
        if key not in self._offsets:
            self._offsets[key] = self.weight_bytes
            self.weights.append((self.weight_bytes, key))
            self.weight_bytes += -(-math.prod(key.shape) * key.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return self._at(_WEIGHTS, "i8", self._offsets[key])

    def _block(self, block: Block) -> None:
        for op in block.ops:
            if (made := self._op(op)) is not None:
                self.buffers.update(zip(op.results, [made] if isinstance(made, Value) else made, strict=True))

    def _op(self, op: Operation) -> Value | list[Value] | None:
        code, operands = self.code, [self.buffers[operand] for operand in op.operands]
        match op:
            case nn.ConstantOp():
                return self._constant(op)
            case loop.ViewOp() | host.ExtendOp():
                return operands[0]
            case host.AllocOp() if op.offset is not None:
                return self._at(self.arena, "i8", op.offset)
            case host.AllocOp() | host.GrowOp():
                return self._from_heap(op)
            case host.OutputOp():
                return self._load("ptr", _BUFFERS, len(self.main.args) + op.position)
            case host.FreeOp():
                code.do(f"call void @release({_CONTEXT}, {operands[0]})")
            case host.SaveOp():
                self._obtained(op, "save", ", ".join(map(str, [operands[0], *map(self._size, op.span)])))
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
                self._define({str(op.symbol): (size := self._load("i64", operands[0]))})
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
        needed = [f"{self._size(size + kernel.gap)}, i64 {kernel.gap}" for size in kernel.open_locals.values()]
        temporary = [self._obtained(op, "allocate_for_each_thread", size) for size in needed]
        scratch = [self.scratch] if kernel.scratch_bytes else []
        for position, value in enumerate([*buffers, *map(self._size, kernel.op.sizes), *temporary, *scratch]):
            self._store(value, self.arguments, position)
        tasks = self._size_as_in_kernels(sizes.product(extent for _, extent in kernel.op.axes))
        self.code.do(
            f"call void @launch({_CONTEXT}, ptr @{op.kernel}, {self.arguments}, {tasks}, i64 {len(self.launches)})"
        )
        for buffer in temporary:
            self.code.do(f"call void @release({_CONTEXT}, {buffer})")
        touched = sizes.total(nn.type_of(b).count * nn.type_of(b).dtype.itemsize for b in op.buffers)
        work = str(op.operations), str(touched if op.traffic == 0 else op.traffic)
        self.launches.append(Launch(op.kernel, op.strategy, op.nodes, *work, kernel.arithmetic or "f32"))

    def _state(self, op: nn.ControlOp, values: Sequence[SSAValue]) -> list[Value]:
        """What a branch or a trip passes on: the buffers, and then the sizes that the op defines."""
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
            condition = loop.source_of(condition)
            if not isinstance(condition.owner, nn.ConstantOp):
                code.do(f"call void @release({_CONTEXT}, {self.buffers[condition]})")
            return flag if limit is None else code.binary("and", flag, code.binary("icmp slt", done, limit))

        def poll() -> list[Value]:
            stops = code.assign("i32", 0, f"call i32 @poll_caller({_CONTEXT})")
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
                self._store(self.buffers[value], _BUFFERS, position)
                for size in shape:
                    self._store(self._size(size), _SIZES, at)
                    at += 1
        self.code.do(f"call void @end_run({_CONTEXT})")
        self.code.do("ret i32 0")

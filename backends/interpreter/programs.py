"""The ops of `main` once it is lowered: maps and what joins them, and then the host program."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import host, loop, nn, program
from ...dialects.attributes import Param
from ...errors import ModelError
from ...symbolic import sizes
from .arithmetic import Blur
from .graphs import GraphInterpreter
from .memory import Buffer, Memory, Violation, differ
from .work_groups import WorkGroupRun


def _unsound(subject: str, violation: Violation) -> ModelError:
    return ModelError(f"the IR is unsound: {subject} {violation}")


class Interpreter(GraphInterpreter):
    """A tensor is an array, or a `Buffer` if an op below `nn` made it."""

    blur: Blur | None = None

    def run_main(self, module: ModuleOp, arguments: Sequence[Any]) -> list[Any]:
        self.kernels = {op.symbol: op for op in module.ops if isinstance(op, host.KernelOp)}
        planned, main = module.attributes.get(host.ARENA_KEY), program.main_function(module)
        self.arena_bytes = planned.data if isinstance(planned, Param) else 0
        self.owns_buffers = any(isinstance(op, host.EffectOp) for op in main.walk())
        self.caches = program.caches(main)
        self.heap: set[Memory] = set()
        self.arena: dict[Memory, range] = {}
        self.outputs: dict[int, Buffer] = {}
        results = super().run_main(module, arguments)
        try:
            if self.owns_buffers:
                self._check_return(program.returned(main).operands, results)
            return [_array(value) for value in results]
        except Violation as violation:
            raise _unsound("func.return", violation) from None

    def _check_return(self, declared: Sequence[SSAValue], results: Sequence[Any]) -> None:
        memories = [Buffer.of(value).memory for value in results]
        for position, (value, memory) in enumerate(zip(declared, memories)):
            given = self.outputs.get(position)
            is_callers = sizes.is_static(nn.shape_of(value)) and position not in self.caches
            if is_callers and (given is None or given.memory is not memory):
                raise Violation(f"leaves output {position} somewhere other than in the caller's buffer")
        if leaked := self.heap.difference(memories):
            raise Violation(f"is reached with buffers that nothing frees ({len(leaked)})")

    def run_op(self, op: Operation, operands: list[Any]) -> Sequence[Any]:
        try:
            if isinstance(op, host.EffectOp | loop.MapOp | loop.ViewOp | loop.JoinOp):
                return self._run_lowered(op, [Buffer.of(value) for value in operands])
            if isinstance(op, loop.LayersOp):
                return self._run_layers(op, operands)
            handed_on = len(operands) if isinstance(op, nn.LoopOp) else 0
            return super().run_op(op, [*operands[:handed_on], *map(_array, operands[handed_on:])])
        except Violation as violation:
            subject = f"the kernel '{op.kernel}'" if isinstance(op, host.LaunchOp) else op.name
            raise _unsound(
                f"{subject} of node '{node}'" if (node := self.node_of(op)) else subject, violation
            ) from None

    def _run_layers(self, op: loop.LayersOp, operands: list[Any]) -> list[Any]:
        state, own = operands[: op.carried], []
        for layer in range(op.count):
            self.names = op.names_in(layer)
            ends = self.run_block(op.body.block, state + operands[op.carried + layer :: op.count])
            state = ends[: op.carried]
            own.append(ends[op.carried :])
        self.names = {}
        return [*state, *(value for column in zip(*own) for value in column)]

    def goes_on(self, condition: SSAValue, value: Any) -> bool:
        flag = bool(_array(value))
        if self.owns_buffers and not isinstance(loop.source_of(condition).owner, nn.ConstantOp):
            self._free(Buffer.of(value))
        return flag

    def _new(self, result: SSAValue) -> Buffer:
        return Buffer.unwritten(nn.type_of(result).dtype, self.size(nn.shape_of(result)))

    def _run_lowered(self, op: Operation, operands: list[Buffer]) -> list[Buffer]:
        match op:
            case loop.ViewOp():
                if math.prod(shape := self.size(op.result.type.shape)) != operands[0].size:
                    raise Violation(f"sees {operands[0].size} elements as {list(shape)}")
                return [Buffer(operands[0].memory, shape)]
            case loop.JoinOp():
                return [self._join(op, operands)]
            case loop.MapOp():
                return self._map(op, operands)
            case host.AllocOp():
                return [self._allocate(op.result, op.offset)]
            case host.GrowOp():
                (grown := self._allocate(op.result, None)).copy_from(operands[0])
                self._free(operands[0])
                return [grown]
            case host.ExtendOp():
                (extended := self._new(op.result)).copy_from(operands[0])
                return [extended]
            case host.SaveOp():
                pass  # the extension above is a copy, so the caller's rows stay as they were
            case host.OutputOp():
                self.outputs[op.position] = self._new(op.result)
                return [self.outputs[op.position]]
            case host.FreeOp():
                self._free(operands[0])
            case host.CopyOp():
                operands[1].copy_from(operands[0])
            case host.LaunchOp():
                kernel = self.kernels[op.kernel]
                symbols = {str(symbol): self.size(symbol) for symbol in kernel.sizes}
                buffers = dict[SSAValue, Buffer](zip(kernel.body.block.args, operands, strict=True))
                WorkGroupRun(kernel, buffers, self.blur).run(kernel.axes, kernel.body.block, symbols)
        return []

    def _map(self, op: loop.MapOp, operands: list[Buffer]) -> list[Buffer]:
        results = [self._new(result) for result in op.results]
        if operands:
            results[0].copy_from(operands[0])
        buffers = {value: Buffer.of(self.values[value]) for value in loop.captured(op)}
        buffers |= dict(zip(op.body.block.args, results))
        WorkGroupRun(op, buffers, self.blur).run(op.axes, op.body.block, self.symbols)
        for result in results:
            result.memory.is_writable = False
            result.memory.marks.clear()
        return results

    def _join(self, op: loop.JoinOp, parts: list[Buffer]) -> Buffer:
        whole = self._new(op.result)
        for memory in (part.memory for part in parts):
            assert memory.written is not None and whole.memory.written is not None
            if (clash := memory.written & whole.memory.written & differ(memory.data, whole.memory.data)).any():
                raise Violation(f"has parts that write different values to element {np.argmax(clash)}")
            np.copyto(whole.memory.data, memory.data, where=memory.written)
            whole.memory.written |= memory.written
        whole.memory.is_writable = False
        return whole

    def _allocate(self, result: SSAValue, offset: int | None) -> Buffer:
        buffer = self._new(result)
        if offset is None:
            self.heap.add(buffer.memory)
            return buffer
        span = range(offset, offset + buffer.memory.data.nbytes)
        if span.start < 0 or span.stop > self.arena_bytes:
            raise Violation(f"takes the bytes from {span.start} to {span.stop} of an arena of {self.arena_bytes}")
        for memory, other in list(self.arena.items()):
            if max(span.start, other.start) < min(span.stop, other.stop):
                memory.fate = "a later one overlaps in the arena"
                del self.arena[memory]
        if span:
            self.arena[buffer.memory] = span
        return buffer

    def _free(self, buffer: Buffer) -> None:
        buffer.memory.require_alive()
        if buffer.memory not in self.heap:
            raise Violation("frees a buffer that did not come from the heap")
        self.heap.remove(buffer.memory)
        buffer.memory.fate = "has been freed"


def _array(value: Any) -> Any:
    return value.array() if isinstance(value, Buffer) else value

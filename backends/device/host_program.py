"""The host function as the records of `runtime/device_program.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import device, host, loop, nn, program
from ...dialects.base import node_name
from ...dialects.nn.constants import BAD_SIZE, SIZE_LIMIT
from ...errors import UnsupportedError
from ...runtime import device_program as plan
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...system.memory import ALIGNMENT, aligned_bytes
from ...tensors import dtypes
from .interface import items_of, packs_sizes

ProgramT = TypeVar("ProgramT", bound=plan.DeviceProgram)


def _plain(size: Size) -> plan.Size:
    return size if isinstance(size, int) else str(size)


def _bytes(buffer: SSAValue) -> Size:
    return nn.type_of(buffer).count * nn.type_of(buffer).dtype.itemsize


def _source(value: SSAValue) -> SSAValue:
    return _source(value.owner.operands[0]) if isinstance(value.owner, loop.ViewOp | host.ExtendOp) else value


def _kernel(kernel: host.KernelOp) -> plan.Kernel:
    local_bytes = sum(sizes.static(_bytes(op.result) for op in kernel.body.ops if isinstance(op, device.LocalOp)))
    groups, symbols = sizes.product(extent for _, extent in kernel.axes), tuple(map(str, kernel.sizes))
    return plan.Kernel(kernel.symbol, _plain(groups), items_of(kernel).count, local_bytes, symbols, packs_sizes(kernel))


def _arithmetic(kernel: host.KernelOp) -> str:
    factors = (op.described.factors for op in kernel.walk() if isinstance(op, device.MatrixOp))
    return dtypes.NAMES[next(factors, dtypes.F32)]


class HostProgram:
    def __init__(self, module: ModuleOp) -> None:
        main = program.main_function(module)
        self.kernels = tuple(_kernel(op) for op in module.ops if isinstance(op, host.KernelOp))
        self.arithmetic = {op.symbol: _arithmetic(op) for op in module.ops if isinstance(op, host.KernelOp)}
        self.numbers: dict[object, int] = {}
        self.arrays: dict[int, np.ndarray] = {}
        self.launches: list[plan.Launch] = []
        self.inputs = tuple(map(self._operand, main.args))
        self.states = tuple(plan.State(a, b, port.form == "cache") for a, b, port in program.states(main))
        self.steps = self._block(main.body.block)
        self.outputs = tuple(map(self._operand, program.returned(main).operands))

    def with_code(self, kind: type[ProgramT], **code: Any) -> ProgramT:
        constants, end = list[plan.Constant](), 0
        for number, array in self.arrays.items():
            constants.append(plan.Constant(number, end, array.nbytes))
            end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        weights = aligned_bytes(end)
        for constant, array in zip(constants, self.arrays.values()):
            weights[constant.offset :][: array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
        return kind(
            **code,
            kernels=self.kernels,
            weights=weights,
            buffers=len(self.numbers),
            constants=tuple(constants),
            inputs=self.inputs,
            outputs=self.outputs,
            launches=tuple(self.launches),
            steps=self.steps,
            states=self.states,
        )

    def _number(self, value: SSAValue) -> int:
        """Of its buffer. A view has that of its source, and equal constants share one."""
        owner = (value := _source(value)).owner
        if not isinstance(owner, nn.ConstantOp):
            return self.numbers.setdefault(value, len(self.numbers))
        number = self.numbers.setdefault(owner.data.data, len(self.numbers))
        self.arrays[number] = owner.array
        return number

    def _operand(self, value: SSAValue) -> plan.Operand:
        return plan.Operand(nn.type_of(value).dtype, tuple(map(_plain, nn.shape_of(value))), self._number(value))

    def _flag(self, value: SSAValue) -> plan.Flag:
        known = nn.constant_array(_source(value))
        return self._number(value) if known is None else bool(known.item())

    def _block(self, block: Block) -> tuple[plan.Step, ...]:
        return tuple(step for op in block.ops if (step := self._step(op)) is not None)

    def _step(self, op: Operation) -> plan.Step | None:
        number, node, size = self._number, node_name(op), lambda buffer: _plain(_bytes(buffer))
        match op:
            case nn.ConstantOp() | loop.ViewOp() | host.ExtendOp() | nn.YieldOp() | ReturnOp():
                return None
            case host.AllocOp() | host.OutputOp():
                return plan.Allocate(number(op.result), size(op.result), node)
            case host.GrowOp():
                return plan.Grow(number(op.result), size(op.result), number(op.buffer), size(op.buffer), node)
            case host.FreeOp():
                return plan.Free(number(op.buffer))
            case host.CopyOp():
                return plan.Copy(number(op.source), number(op.destination), size(op.source))
            case host.SaveOp():
                start, count = map(_plain, op.span)
                return plan.Save(number(op.room), start, count, node)
            case host.LaunchOp():
                touched = op.traffic if op.traffic != 0 else sizes.total(map(_bytes, op.buffers))
                work = str(op.operations), str(touched), self.arithmetic[op.kernel]
                self.launches.append(plan.Launch(op.kernel, op.strategy, op.nodes, *work))
                return plan.Enqueue(len(self.launches) - 1, tuple(map(number, op.buffers)))
            case nn.CheckOp():
                return plan.Check(_plain(op.low), _plain(op.high), op.equal, node, op.message)
            case nn.AssertOp():
                return plan.Assert(self._flag(op.condition), node, op.message)
            case nn.BindSizeOp():
                return plan.Bind(str(op.symbol), number(op.operands[0]), SIZE_LIMIT, node, BAD_SIZE)
            case nn.IfOp():
                then, otherwise = (
                    (*self._block(region.block), self._hand(op, nn.yielded(region).operands, op.results))
                    for region in op.regions
                )
                return plan.If(self._flag(op.condition), then, otherwise)
            case nn.LoopOp():
                return self._loop(op)
        raise UnsupportedError(f"{op.name} cannot be part of a host program")

    def _hand(self, op: nn.ControlOp, values: Sequence[SSAValue], targets: Sequence[SSAValue]) -> plan.Hand:
        found = {name: _plain(size) for name, size in op.bindings([value.type for value in values])}
        moves = ((self._number(value), self._number(target)) for value, target in zip(values, targets, strict=True))
        return plan.Hand(tuple(moves), tuple(found.items()))

    def _loop(self, op: nn.LoopOp) -> plan.Loop:
        block, (again, *state) = op.body.block, nn.yielded(op.body).operands
        return plan.Loop(
            counter=str(op.counter),
            trips=None if op.trips is None else _plain(op.trips),
            flag=self._flag(op.condition),
            enter=self._hand(op, op.initial, block.args),
            body=self._block(block),
            again=self._flag(again),
            repeat=self._hand(op, state, block.args),
            leave=self._hand(op, block.args, op.results),
        )

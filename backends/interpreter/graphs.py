"""Runs `nn` IR with numpy. It is the definition that every other target is tested against."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import nn, program
from ...dialects.attributes import ShapedType
from ...dialects.base import node_name
from ...dialects.nn.constants import BAD_SIZE, SIZE_LIMIT
from ...dialects.nn.detection import greedy_select
from ...dialects.nn.folding import run_op
from ...dialects.nn.op import Fault
from ...errors import UnsupportedError, node_fault
from ...symbolic import sizes


class GraphInterpreter:
    def __init__(self) -> None:
        self.values: dict[SSAValue, Any] = {}
        self.symbols: dict[str, int] = {}
        self.names: dict[str, str] = {}  # of the nodes in the layer that is running, by those in the first layer

    def node_of(self, op: Operation) -> str:
        return self.names.get(name := node_name(op), name)

    def run_main(self, module: ModuleOp, arguments: Sequence[Any]) -> list[Any]:
        main = program.main_function(module)
        self.symbols = dict.fromkeys(program.input_symbols(main), 0)  # an empty sequence has no sizes to bind
        self.bind(main.args, arguments, program.input_symbols(main))
        return self.run_block(main.body.block, arguments)

    def size(self, value: Any) -> Any:
        return sizes.substitute(value, self.symbols)

    def bind(self, declared: Sequence[SSAValue], values: Sequence[Any], names: Sequence[str]) -> None:
        """Gives the named symbols the sizes that the values have in their places."""
        for ssa, value in zip(declared, values, strict=True):
            if isinstance(ssa.type, ShapedType):
                for array in value[:1] if isinstance(value, list) else [value]:
                    self.symbols |= {str(a): b for a, b in zip(ssa.type.shape, array.shape) if str(a) in names}

    def run_block(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        self.values.update(zip(block.args, arguments, strict=True))
        *body, terminator = block.ops
        last_use = {operand: op for op in block.ops for inner in op.walk() for operand in inner.operands}
        for op in body:
            try:
                results = self.run_op(op, [self.values[operand] for operand in op.operands])
            except Fault as fault:
                raise node_fault(self.node_of(op), str(fault)) from None
            except (MemoryError, ValueError) as error:
                if isinstance(error, ValueError) and not re.search("too (large|big)", str(error)):
                    raise  # that is how numpy says that a size overflows; anything else is a bug
                raise node_fault(self.node_of(op), "there is not enough memory") from None
            self.values.update(zip(op.results, results, strict=True))
            for operand in op.operands:
                if last_use[operand] is op and isinstance(operand.owner, Operation) and operand.owner.parent is block:
                    self.values.pop(operand, None)
        return [self.values[operand] for operand in terminator.operands]

    def check(self, need: nn.Requirement) -> None:
        settled = nn.Requirement(self.size(need.low), self.size(need.high), need.message, need.equal)
        if settled.fails:
            raise Fault(settled.explain())

    def run_op(self, op: Operation, operands: list[Any]) -> Sequence[Any]:
        if isinstance(op, nn.NNOp | nn.GreedySelectOp):
            for need in op.open_requirements():
                self.check(need)
        match op:
            case nn.ConstantOp():
                return [op.array]
            case nn.SequenceConcatOp() if not operands[0]:
                self.symbols |= dict.fromkeys(op.defined_symbols(), 0)
                return [np.zeros(self.size(op.result.type.shape), op.result.type.dtype)]
            case nn.NNOp():
                results = run_op(op, operands, {name: self.size(value) for name, value in op.parameters.items()})
                self.bind(op.results, results, op.defined_symbols())
                return results
            case nn.BindSizeOp():
                if not 0 <= operands[0] <= SIZE_LIMIT:
                    raise Fault(BAD_SIZE)
                self.symbols[str(op.symbol)] = int(operands[0])
            case nn.CheckOp():
                self.check(op.requirement)
            case nn.AssertOp():
                if not operands[0].all():
                    raise Fault(op.message)
            case nn.IfOp():
                results = self.run_block((op.then_region if operands[0] else op.else_region).block)
                self.bind(op.results, results, op.defined_symbols())
                return results
            case nn.LoopOp():
                return self.run_loop(op, operands[0], operands[1:])
            case nn.GreedySelectOp():
                return [self.run_greedy_select(op, *operands)]
            case _:
                raise UnsupportedError(f"the interpreter cannot run {op.name}")
        return []

    def goes_on(self, condition: SSAValue, value: Any) -> bool:
        return bool(value)

    def run_loop(self, op: nn.LoopOp, again: Any, state: list[Any]) -> list[Any]:
        done, trips = 0, self.size(op.trips)
        while True:
            self.bind(op.results, state, op.defined_symbols())
            self.symbols[str(op.counter)] = done
            condition = nn.yielded(op.body).operands[0] if done else op.condition
            if not self.goes_on(condition, again) or (trips is not None and done >= trips):
                return state
            again, *state = self.run_block(op.body.block, state)
            done += 1

    def run_greedy_select(self, op: nn.GreedySelectOp, items: np.ndarray, order: np.ndarray) -> np.ndarray:
        limit = self.size(op.limit)
        result = np.full((*order.shape[:2], limit), -1, np.int32)
        for batch, group in np.ndindex(order.shape[:2]):

            def clashes(candidate: int, kept: list[int], batch: int = batch) -> np.ndarray:
                # Element-wise ops broadcast, so one run of the region tests all the kept items.
                features = [*items[batch, candidate, :, None], *items[batch, kept].T]
                return self.run_block(op.clash.block, features)[0]

            kept = greedy_select(np.minimum(order[batch, group], items.shape[1] - 1), limit, clashes)
            result[batch, group, : len(kept)] = kept
        return result

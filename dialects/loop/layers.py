"""Equal layers that are written once, and the weights that differ between them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.irdl import region_def, traits_def, var_operand_def, var_result_def
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import MemoryWriteEffect

from .. import nn
from ..attributes import Array, TensorType
from ..base import Op, expect, node_location, node_name, param
from ..nn.constants import drop_if_unused
from ..quick_operation import ops_in
from .ops import MapOp, loop_op


@loop_op
class LayersOp(Op):
    """Runs its body `count` times. The first `carried` values that a layer yields are the next one's first arguments.

    Each further argument has `count` operands, one for each layer, and each further value has `count` results. The body
    names the nodes of the first layer, and `nodes` has each layer's names for those.

        %y = loop.layers %x, %w0, %w1, %w2 <count=3> : tensor<8x64xf32> {
        ^bb0(%in: !nn.tensor<8x64xf32>, %w: !nn.tensor<64x64xf32>):
          %out = nn.matmul %in, %w : tensor<8x64xf32>
          nn.yield %out
        }
    """

    name = "loop.layers"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    count: int = param()
    carried: int = param(1)
    nodes: tuple[tuple[str, ...], ...] = param(())
    body = region_def("single_block")
    traits = traits_def(MemoryWriteEffect())  # an assertion in it may stop the run

    def verify_(self) -> None:
        count, carried = self.count, self.carried
        expect(type(count) is type(carried) is int and count > 0 <= carried, "count and carried must be counts")
        arguments, ends = self.body.block.arg_types, nn.yielded(self.body).operand_types
        spread = lambda types: [*types[:carried], *(kind for kind in types[carried:] for _ in range(count))]
        is_carried = len(arguments) >= carried and [*arguments[:carried]] == [*ends[:carried]]
        expect(is_carried, "a layer must yield what the next one takes")
        expect([*self.operand_types] == spread(arguments), "an argument that is not carried has an operand per layer")
        expect([*self.result_types] == spread(ends), "a value that is not carried has a result per layer")
        expect(not any(isinstance(op, Op) and op.defined_symbols() for op in self.body.ops), "a layer defines no size")
        expect(not layers_in(self), "layers do not nest")
        is_named = len(self.nodes) == count and len({len(names) for names in self.nodes}) == 1
        expect(not self.nodes or is_named, "each layer must name as many nodes")

    def span(self, position: int) -> slice:
        """Where the operands of an argument lie, or the results of a yielded value, if that is not carried."""
        first = self.carried + (position - self.carried) * self.count
        return slice(first, first + self.count)

    def names_in(self, layer: int) -> dict[str, str]:
        """What this layer calls each node that the body names."""
        return dict(zip(self.nodes[0], self.nodes[layer])) if self.nodes else {}

    def add_argument(self, values: Sequence[SSAValue]) -> BlockArgument:
        self.operands = [*self.operands, *values]
        return self.body.block.insert_arg(values[0].type, len(self.body.block.args))

    def drop_unused_arguments(self) -> None:
        """And the constants that only those needed."""
        block, kept, dropped = self.body.block, list(self.operands), list[SSAValue]()
        for argument in [x for x in reversed(block.args[self.carried :]) if x.first_use is None]:
            dropped += kept[span := self.span(argument.index)]
            del kept[span]
            block.erase_arg(argument)
        if dropped:
            self.operands = kept
        for value in dropped:
            drop_if_unused(value)

    def unroll(self) -> None:
        """Replaces the op with a copy of its body for each layer."""
        (*ops, end), carried, here = ops_in(self.body.block), self.carried, InsertPoint.before(self)
        for constant in [op for op in ops if isinstance(op, nn.ConstantOp)]:
            constant.detach()
            Rewriter.insert_op(constant, here)
        operands, ops = list(self.operands), [op for op in ops if not isinstance(op, nn.ConstantOp)]
        state, results = operands[:carried], list[SSAValue](self.results)
        for layer in range(self.count):
            values = dict[SSAValue, SSAValue](
                zip(self.body.block.args, state + operands[carried + layer :: self.count])
            )
            copies = [op.clone(values) for op in ops]
            _rename(copies, self.names_in(layer))
            Rewriter.insert_op(copies, here)
            ends = [values.get(value, value) for value in end.operands]
            state, results[carried + layer :: self.count] = ends[:carried], ends[carried:]
        Rewriter.replace_op(self, [], [*state, *results[carried:]])


def _rename(ops: Sequence[Operation], names: dict[str, str]) -> None:
    for op in (inner for outer in ops for inner in outer.walk()):
        if (name := node_name(op)) in names:
            op.location = node_location(names[name])
        if own := getattr(op, "nodes", ()):
            op.nodes = tuple(filter(None, (names.get(name, name) for name in own)))  # pyright: ignore[reportAttributeAccessIssue]


def layers_in(root: Operation) -> list[LayersOp]:
    inner = [op for region in root.regions for block in region.blocks for op in ops_in(block) if op.regions]
    nested = lambda op: [op] if isinstance(op, LayersOp) else [] if isinstance(op, MapOp) else layers_in(op)
    return [layers for op in inner for layers in nested(op)]


def _layers_around(op: Operation | None) -> LayersOp | None:
    while op is not None and not isinstance(op, LayersOp):
        op = op.parent_op()
    return op


def weights_of(value: SSAValue) -> list[Array]:
    """The array of a constant, or each layer's for an argument that stands for constants. Else none."""
    if isinstance(owner := value.owner, nn.ConstantOp):
        return [owner.data.data]
    if not isinstance(owner, Block) or not isinstance(op := owner.parent_op(), LayersOp):
        return []
    assert isinstance(value, BlockArgument)
    makers = [x.owner for x in op.operands[op.span(value.index)]] if value.index >= op.carried else []
    found = [maker.data.data for maker in makers if isinstance(maker, nn.ConstantOp)]
    return found if len(found) == len(makers) else []


def arrays_of(value: SSAValue) -> list[np.ndarray]:
    return [held.array for held in weights_of(value)]


def is_constant(value: SSAValue) -> bool:
    return bool(weights_of(value))


def add_weights(user: Operation, arrays: Sequence[np.ndarray | Array]) -> SSAValue:
    """A constant before the op, or from several arrays an argument of the layers that the op is in."""
    layers = _layers_around(user) if len(arrays) > 1 else None
    constants = [nn.ConstantOp(array) for array in arrays]
    for constant in constants:
        constant.location = user.location
    Rewriter.insert_op(constants, InsertPoint.before(layers or user))
    return layers.add_argument([constant.result for constant in constants]) if layers else constants[0].result

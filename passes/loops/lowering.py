"""The table of lowerings from `nn` to maps, and what they build with."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import loop, nn, program
from ...dialects.attributes import Array, ShapedType
from ...dialects.base import Op, node_name
from ...dialects.custom import CustomOp, has_own_kernel
from ...dialects.loop import MapBuilder, Scalar
from ...dialects.nn.constants import release_weights
from ...dialects.program import target_of
from ...dialects.quick_operation import ops_in
from ...errors import UnsupportedError
from ...machines import Machine
from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors.dtypes import DType
from ..legalize.core import CORE_FORMS
from ..needs import is_checking, needs
from ..rewriting import remove_dead_ops
from .checks import spell_out_checks

T = TypeVar("T")
OpT = TypeVar("OpT", bound=Operation)
Rule = Callable[[Any, "LoopBuilder"], SSAValue | Sequence[SSAValue] | None]
_RULES: dict[type, Rule] = {}


def lowering(*kinds: type[Operation]) -> Callable[[Rule], Rule]:
    """Registers a function that takes an op and a `LoopBuilder`, and returns the op's results, or None to leave it."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


class LoopBuilder:
    """Builds the maps that replace an op. They go before it, and take its location."""

    def __init__(self, op: Operation, machine: Machine, made: dict[Hashable, Any] | None = None) -> None:
        self.op, self.machine, self._made = op, machine, {} if made is None else made
        self.strategy = ""
        self.fused: Sequence[Operation] = [op]  # those whose work the new maps do
        self.results: Sequence[SSAValue] = ()  # of the last map

    def insert(self, op: OpT) -> OpT:
        assert self.op.parent is not None
        op.location = self.op.location
        self.op.parent.insert_op_before(op, self.op)
        return op

    def once(self, producer: Operation, make: Callable[[LoopBuilder], T], key: Hashable = None) -> T:
        """What `make` builds in the place of an operand's producer, which all of its users can share."""
        if (producer, key) not in self._made:
            self._made[producer, key] = make(LoopBuilder(producer, self.machine, self._made))
        return self._made[producer, key]

    def once_after(self, value: SSAValue, make: Callable[[LoopBuilder], T], key: Hashable) -> T:
        """The same for what is computed from the value. An argument's users each build their own."""
        following = value.owner.next_op if isinstance(value.owner, Operation) else None
        if following is None or following.parent is not self.op.parent:
            return make(LoopBuilder(self.op, self.machine, self._made))
        if (value, key) not in self._made:
            (there := LoopBuilder(following, self.machine, self._made)).fused = self.fused
            self._made[value, key] = make(there)
        return self._made[value, key]

    def noted(self, key: Hashable) -> list[Any]:
        """A list that the lowerings of all ops share. Later ops are lowered first."""
        return self._made.setdefault(key, [])

    def constant(self, array: np.ndarray | Array) -> SSAValue:
        return self.weights([array])

    def weights(self, arrays: Sequence[np.ndarray | Array]) -> SSAValue:
        """A constant with an array for each layer that shares the op, as `loop.arrays_of` gives them."""
        return loop.add_weights(self.op, arrays)

    def view(self, tensor: SSAValue, shape: Sequence[Size]) -> SSAValue:
        kind = nn.type_of(tensor).with_shape(shape)
        source = tensor.owner.input if isinstance(tensor.owner, loop.ViewOp) else tensor
        return source if source.type == kind else self.insert(loop.ViewOp.make([source], [kind])).result

    @contextmanager
    def map(self, extents: Sequence[Size], *types: ShapedType, initial: SSAValue | None = None) -> Iterator[MapBuilder]:
        yield (body := MapBuilder(extents, types))
        nodes = tuple(filter(None, dict.fromkeys(map(node_name, self.fused))))
        self.results = self.insert(body.finish(initial, strategy=self.strategy, nodes=nodes)).results

    def tabulate(self, kind: ShapedType, element: Callable[[MapBuilder, list[Size]], Scalar]) -> SSAValue:
        """The tensor that has `element(body, index)` at each index."""
        with self.map(kind.shape, kind) as body:
            body.write(body.outputs[0], body.point, element(body, body.point))
        return self.results[0]

    def join(self, parts: Sequence[SSAValue]) -> SSAValue:
        return self.insert(loop.JoinOp.make(parts, [parts[0].type])).result


def broadcast_index(index: Sequence[Size], shape: Shape) -> list[Size]:
    """Where a tensor of this shape is read when it broadcasts to the space of the index."""
    return [0 if size == 1 else item for item, size in zip(index[len(index) - len(shape) :], shape)]


def spread_pitch(builder: LoopBuilder, length: Size, dtype: DType) -> Size:
    """Rows that each take an odd number of cache lines spread over all the sets of a cache."""
    line = builder.machine.line_bytes // dtype.itemsize
    return (sizes.ceildiv(length, line) // 2 * 2 + 1) * line if line else length


def read_broadcast(body: loop.Body, tensor: SSAValue, index: Sequence[Size]) -> Scalar:
    return body.read(tensor, broadcast_index(index, nn.shape_of(tensor)))


@lowering(CustomOp)
def own_kernel(op: CustomOp, builder: LoopBuilder) -> Sequence[SSAValue] | None:
    from .authoring import kernel_of

    return kernel_of(op) if has_own_kernel(op) else None


@needs(CORE_FORMS)
class LowerToLoops(ModulePass):
    """Replaces each `nn` op that computes on tensors with one or more maps."""

    name = "lower-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_function(op)
        _refuse_variable_names(main)
        if is_checking():  # a pipeline may have left out `spell-out-checks`, and a map keeps no trace of what it needs
            spell_out_checks(op)
        _lower_block(main.body.block, target_of(op).machine, {})
        remove_dead_ops(op)
        for layers in loop.layers_in(main):
            layers.drop_unused_arguments()


def _refuse_variable_names(main: FuncOp) -> None:
    """The importers never choose such a name for a size, but IR that was written by hand may."""
    defined = [
        name for op in main.walk() if isinstance(op, Op) and not loop.map_of(op) for name in op.defined_symbols()
    ]
    for name in (*program.input_symbols(main), *defined):
        if re.fullmatch(r"[a-z]\d+|_.*|row|lane", name):
            raise UnsupportedError(f"the size '{name}' is named like an index of a kernel", f"call it 'size_{name}'")


def _rule_for(kind: type) -> Rule | None:
    return next(filter(None, map(_RULES.get, kind.__mro__)), None)


def _lower_block(block: Block, machine: Machine, shared: dict[Hashable, Any]) -> None:
    # Users come first, so that a lowering sees its operands' producers as the `nn` ops that they are.
    for op in reversed(ops_in(block)):
        if isinstance(op, nn.ControlOp):
            for region in op.regions:
                _lower_block(region.block, machine, shared)
        elif isinstance(op, loop.LayersOp):
            _lower_block(op.body.block, machine, shared)
        elif isinstance(op, nn.NNOp | nn.ConstantOp) and all(result.first_use is None for result in op.results):
            block.erase_op(op)
            release_weights(op)
        elif (rule := _rule_for(type(op))) is not None and (
            made := rule(op, LoopBuilder(op, machine, shared))
        ) is not None:
            for old, new in zip(op.results, [made] if isinstance(made, SSAValue) else made, strict=True):
                old.replace_all_uses_with(new)
            block.erase_op(op)
    for op in block.ops:
        if isinstance(op, loop.MapOp):
            _read_through_views(op)


def _read_through_views(kernel: loop.MapOp) -> None:
    for op in kernel.walk():
        while isinstance(op, loop.ReadOp) and isinstance(view := op.tensor.owner, loop.ViewOp):
            op.shape = op.seen_shape if len(op.index) != 1 else None
            op.operands[0] = view.input

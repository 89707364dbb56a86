"""Replaces each sequence by the tensors that hold it, through ops, branches, loops and the model's interface."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import nn, program
from ...dialects.attributes import ShapedType
from ...dialects.nn.sequences import AnySequence
from ...dialects.quick_operation import walk
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import I64
from ..rewriting import remove_dead_ops
from .common import define
from .sequence_forms import Packed, Stacked, checked_place

Form = Stacked | Packed


def _is_sequence(value: SSAValue) -> bool:
    return isinstance(value.type, AnySequence)


def _is_uniform(kind: ShapedType) -> bool:
    return None not in kind.shape


def _form(tensors: Sequence[nn.Value]) -> Form:
    return Stacked(*tensors) if len(tensors) == 1 else Packed(*tensors)


class _Conversion:
    """Converts the ops of `main` in order. The old ops and arguments are erased at the end, once unused."""

    def __init__(self, main: FuncOp) -> None:
        self.main = main
        self.symbols = program.all_symbols(main)
        self.held: dict[SSAValue, list[SSAValue]] = {}
        self.old_ops: list[Operation] = []
        self.old_arguments: list[BlockArgument] = []

    def run(self) -> None:
        for side in ("inputs", "outputs"):  # done first, while the types still show which are sequences
            program.set_ports(self.main, side, program.ports(self.main, side))
        body, ops = self.main.body.block, list(self.main.body.block.ops)
        self.move_to(ops[0])
        self.unpack_inputs(body)
        for op in ops[:-1]:
            self.convert(op)
        self.move_to(end := program.returned(self.main))
        held = [
            self.form(value).packed().tensors if _is_sequence(value) else [self.graph.wrap(value)]
            for value in end.operands
        ]
        end.operands = [tensor.ssa for tensors in held for tensor in tensors]
        for op in self.old_ops:
            op.operands = []
        for op in self.old_ops:
            op.detach()
            op.erase()
        for argument in self.old_arguments:
            argument.block.erase_arg(argument)
        self.main.update_function_type()

    def move_to(self, op: Operation) -> None:
        self.graph = nn.Graph(Builder(InsertPoint.before(op)), self.symbols)
        self.graph.location = op.location

    def form(self, sequence: SSAValue) -> Form:
        return _form([self.graph.wrap(tensor) for tensor in self.held[sequence]])

    def hold(self, sequence: SSAValue, form: Form) -> None:
        self.held[sequence] = [tensor.ssa for tensor in form.tensors]

    def holding_types(self, kind: ShapedType, packed: bool, symbols: list[Expr]) -> list[nn.TensorType]:
        """The types of the tensors that hold any sequence of this type. Their open sizes are added to `symbols`."""
        symbols.append(length := self.graph.fresh_symbol("length"))
        if not packed:
            return [nn.TensorType.of(kind.dtype, [length, *kind.shape])]
        symbols.append(count := self.graph.fresh_symbol("elements"))
        return [nn.TensorType.of(kind.dtype, [count]), nn.TensorType.of(I64, [length, 1 + kind.rank])]

    def expand_argument(self, argument: BlockArgument, types: Sequence[Attribute]) -> Form:
        block, after = argument.block, argument.index + 1
        self.old_arguments.append(argument)
        return _form([self.graph.wrap(block.insert_arg(kind, after + i)) for i, kind in enumerate(types)])

    def unpack_inputs(self, body: Block) -> None:
        defined = sizes.symbols_of([nn.shape_of(value) for value in body.args if not _is_sequence(value)])
        inputs = [(value, nn.type_of(value)) for value in body.args if _is_sequence(value)]
        packs = [self.expand_argument(value, self.holding_types(kind, True, [])) for value, kind in inputs]
        # A size that only the elements of sequences have is read from their tables.
        found: dict[Size, nn.Value] = {}
        for (_, kind), pack in zip(inputs, packs):
            for axis, size in enumerate(kind.shape):
                if isinstance(size, Expr) and str(size) not in defined:
                    found[size] = pack.packed().largest_along(axis).maximum(found.get(size, 0))
        for symbol, size in found.items():
            define(self.graph, symbol, size)
        for (value, kind), pack in zip(inputs, packs):
            self.hold(value, pack.packed().stacked(kind.shape) if _is_uniform(kind) else pack)

    def empty(self, kind: ShapedType) -> Stacked:
        return Stacked(self.graph.full([0, *(0 if size is None else size for size in kind.shape)], 0, kind.dtype))

    def form_as(self, value: SSAValue, kind: ShapedType) -> Form:
        """Converts the sequence to the representation (stacked or packed) of the given type."""
        form = self.empty(kind) if isinstance(value.type, nn.EmptySequenceType) else self.form(value)
        return form if _is_uniform(kind) else form.packed()

    def tensors_of(self, values: Sequence[SSAValue], types: Sequence[ShapedType]) -> list[SSAValue]:
        flat: list[SSAValue] = []
        for value, kind in zip(values, types, strict=True):
            flat += [tensor.ssa for tensor in self.form_as(value, kind).tensors] if _is_sequence(value) else [value]
        return flat

    def convert(self, op: Operation) -> None:
        if isinstance(op, nn.ControlOp):
            self.convert_control(op)
        elif isinstance(op, nn.SequenceOp | nn.UnbindOp) and any(map(_is_sequence, (*op.operands, *op.results))):
            self.move_to(op)
            self.replace(op, [self.lowered(op)])

    def replace(self, op: Operation, results: Sequence[Form | nn.Value]) -> None:
        for old, new in zip(op.results, results, strict=True):
            if isinstance(new, nn.Value):
                old.replace_all_uses_with(new.reshape(nn.shape_of(old)).ssa)
            else:
                self.hold(old, new)
        self.old_ops.append(op)

    def lowered(self, op: nn.SequenceOp | nn.UnbindOp) -> Form | nn.Value:
        graph, kind = self.graph, nn.type_of(op.results[0])
        match op:
            case nn.UnbindOp():
                return Stacked(graph.wrap(op.input).move_axis(op.axis, 0))
            case nn.SequenceEmptyOp():
                return self.empty(kind)
            case nn.SequenceConstructOp():
                elements = [graph.wrap(element) for element in op.elements]
                return Stacked(graph.stack(elements, 0)) if _is_uniform(kind) else Packed.of(elements)
            case nn.SequenceSplitOp():
                return Packed.split(graph.wrap(op.input), graph.wrap(op.lengths), op.axis)
            case nn.SequenceInsertOp():
                form = self.form_as(op.sequence, kind)
                place = checked_place(graph.wrap(op.position), form.length, 1) if op.position else form.length
                return form.inserted(0 if place is None else place, graph.wrap(op.element))
            case nn.SequenceEraseOp():
                form = self.form(op.sequence)
                place = checked_place(graph.wrap(op.position), form.length)
                return form if place is None else form.erased(place)
            case nn.SequenceLengthOp():
                return graph.sizes(self.form(op.sequence).length)
            case nn.SequenceAtOp():
                return self.form(op.sequence).at(graph.wrap(op.position), op)
        assert isinstance(op, nn.SequenceConcatOp)
        return self.form(op.sequence).concatenated(op)

    def convert_control(self, op: nn.ControlOp) -> None:
        declared, defines = [nn.type_of(result) for result in op.results], list(op.defines)
        expanded = [
            self.holding_types(kind, not _is_uniform(kind), defines) if isinstance(kind, AnySequence) else [kind]
            for kind in declared
        ]
        leading = int(isinstance(op, nn.LoopOp))  # a loop yields its condition first
        for region in op.regions:
            for argument, types in zip(region.block.args, expanded):
                if _is_sequence(argument):
                    self.hold(argument, self.expand_argument(argument, types))
            for inner in list(region.block.ops):
                self.convert(inner)
            self.move_to(end := nn.yielded(region))
            end.operands = [*end.operands[:leading], *self.tensors_of(end.operands[leading:], declared)]
        if not any(map(_is_sequence, op.results)):
            return
        self.move_to(op)
        operands = [op.operands[0], *self.tensors_of(op.operands[1:], declared if leading else [])]
        regions = [op.detach_region(region) for region in op.regions]
        types = [kind for group in expanded for kind in group]
        new = self.graph.insert(type(op).make(operands, types, regions, **op.parameters | {"defines": defines}))
        results = map(self.graph.wrap, new.results)
        groups = [[next(results) for _ in group] for group in expanded]
        self.replace(op, [_form(group) if _is_sequence(old) else group[0] for old, group in zip(op.results, groups)])


class LegalizeSequences(ModulePass):
    """Holds each sequence in one stacked tensor, or in a flat tensor and a table of shapes."""

    name = "legalize-sequences"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_function(op)
        results = (value for inner in walk(main) for value in inner.results)
        if any(map(_is_sequence, (*main.args, *results))):
            _Conversion(main).run()
            remove_dead_ops(op)

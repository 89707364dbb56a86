"""The main function: the table from the ops between maps to their writers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import arith, cf, func, scf, tensor
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import loop, nn, program, simd
from ...dialects.base import node_name
from ...dialects.nn.constants import BAD_SIZE, SIZE_LIMIT
from ...errors import node_fault
from ...symbolic import sizes
from ...symbolic.sizes import Expr
from ...tensors import dtypes
from ...tensors.dtypes import I64
from .arithmetic import Arithmetic
from .builder import INDEX, Builder, Tensor, scalar_type, tensor_type
from .nests import Nest, while_loop
from .scalars import too_low
from .structured import Structured, filled, is_structured
from .text import remove_unused, text_of


def _type_of(value: SSAValue) -> Any:
    return tensor_type(scalar_type(nn.type_of(value).dtype), nn.shape_of(value))


def _join_of(part: SSAValue) -> loop.JoinOp | None:
    return next((use.operation for use in part.uses if isinstance(use.operation, loop.JoinOp)), None)


class Function:
    def __init__(self, block: Block) -> None:
        self.builder = Builder(block)
        self.tensors: dict[SSAValue, Tensor] = {}  # for a join, what its parts have written so far
        self.backgrounds: set[Operation] = set()  # the maps that a fill has stood in for

    def held(self, value: SSAValue) -> Tensor:
        return self.tensors[value]

    def whole(self, value: SSAValue, like: SSAValue | None = None) -> SSAValue:
        """In its own shape, and the type of `like`."""
        shaped = self.builder.shaped(self.tensors[value], nn.shape_of(value))
        return self.builder.typed(shaped.ssa, _type_of(like or value))

    def scalar(self, value: SSAValue) -> SSAValue:
        if (known := nn.constant_array(value)) is not None:
            return self.builder.constant(known, known.dtype)
        return self.builder.add(tensor.ExtractOp(self.whole(value), [], self.tensors[value].element))

    def take(self, values: Sequence[SSAValue], made: Sequence[SSAValue], symbols: Sequence[Expr]) -> None:
        """The symbols are sizes of these values. Where one comes twice, the two must agree."""
        builder, bound = self.builder, set[Expr]()
        for value, ssa in zip(values, made, strict=True):
            self.tensors[value], ssa.name_hint = Tensor(ssa, nn.shape_of(value)), value.name_hint
            for axis, size in enumerate(nn.shape_of(value)):
                if isinstance(size, Expr) and size in symbols:
                    measured = builder.add(tensor.DimOp(ssa, builder.index(axis)))
                    if size in bound:
                        agrees = builder.add(arith.CmpiOp(measured, builder.known[size], "eq"))
                        builder.block.add_op(cf.AssertOp(agrees, f"the axes of size '{size}' must agree"))
                    else:
                        builder.known[size], measured.name_hint = measured, str(size)
                    bound.add(size)

    def block(self, block: Block) -> Sequence[SSAValue]:
        """The values that it ends with."""
        *body, end = block.ops
        for op in body:
            if type(op) not in _WRITERS:
                raise too_low(op)
            _WRITERS[type(op)](self, op)
        return end.operands

    def require(self, op: Operation, holds: SSAValue, cause: str) -> None:
        self.builder.block.add_op(cf.AssertOp(holds, node_fault(node_name(op), cause).message))

    def constant(self, op: nn.ConstantOp) -> None:
        self.tensors[op.result] = made = self.builder.dense(op.array)
        made.ssa.name_hint = op.result.name_hint

    def view(self, op: loop.ViewOp) -> None:
        self.tensors[op.result] = self.tensors[op.input]

    def check(self, op: nn.CheckOp) -> None:
        low, high = self.builder.index(op.low), self.builder.index(op.high)
        self.require(
            op, self.builder.add(arith.CmpiOp(low, high, "eq" if op.equal else "sle")), op.requirement.explain()
        )

    def assertion(self, op: nn.AssertOp) -> None:
        self.require(op, self.scalar(op.condition), op.message)

    def bind_size(self, op: nn.BindSizeOp) -> None:
        value = self.scalar(op.value)
        self.require(op, Arithmetic(self.builder, dtypes.unsigned_like(I64))("less_equal", value, SIZE_LIMIT), BAD_SIZE)
        self.builder.known[op.symbol] = self.builder.add(arith.IndexCastOp(value, INDEX))

    def branches(self, op: nn.IfOp) -> None:
        condition, blocks = self.scalar(op.condition), [Block(), Block()]
        for block, region in zip(blocks, op.regions):
            with self.builder.inside(block):
                block.add_op(scf.YieldOp(*map(self.whole, self.block(region.block), op.results)))
        self.builder.block.add_op(made := scf.IfOp(condition, [*map(_type_of, op.results)], blocks[:1], blocks[1:]))
        self.take(op.results, made.results, op.defines)

    def repetition(self, op: nn.LoopOp) -> None:
        def trip(counter: SSAValue, _: SSAValue, *state: SSAValue) -> list[SSAValue]:
            self.builder.known[op.counter] = counter
            self.take(op.body.block.args, state, op.defines)
            again, *following = self.block(op.body.block)
            return [self.scalar(again), *map(self.whole, following, op.results)]

        initial = [*map(self.whole, op.initial, op.results)]
        counter, _, *state = while_loop(self.builder, self.scalar(op.condition), 0, op.trips, initial, trip)
        self.builder.known[op.counter] = counter
        self.take(op.results, state, op.defines)

    def background(self, join: loop.JoinOp) -> SSAValue | None:
        """The one value that a part writes, as a border does. The other parts can overwrite a fill with it."""
        for kernel in (part.owner for part in join.parts):
            assert isinstance(kernel, loop.MapOp)
            values = {op.value for op in kernel.walk() if isinstance(op, loop.WriteOp)}
            if len(values) != 1 or len(kernel.results) != 1 or kernel.operands or not kernel.results[0].has_one_use():
                continue
            source = values.pop().owner
            if isinstance(source, simd.ConstantOp):
                self.backgrounds.add(kernel)
                return self.builder.constant(source.value, source.result.type.dtype)
            if isinstance(source, loop.ReadOp) and source.tensor in self.tensors and not nn.shape_of(source.tensor):
                self.backgrounds.add(kernel)
                return self.scalar(source.tensor)
        return None

    def destination(self, op: loop.MapOp, result: SSAValue) -> Tensor:
        builder, kind, join = self.builder, nn.type_of(result), _join_of(result)
        if op.initial is not None and result is op.results[0]:
            if join is not None and join.result in self.tensors:
                raise too_low(join)
            old, count = self.tensors[op.initial], nn.type_of(op.initial).count
            if count == kind.count:
                return old
            grown = builder.empty(old.element, [kind.count])
            return builder.placed(builder.shaped(old, [count]), grown, [0], [1]) if count != 0 else grown
        if join is not None and join.result in self.tensors:
            return self.tensors[join.result]
        empty, fill = builder.empty(scalar_type(kind.dtype), kind.shape), join and self.background(join)
        return empty if fill is None else filled(builder, empty, fill)

    def kernel(self, op: loop.MapOp) -> None:
        builder = self.builder
        # Results that are parts of one join are one tensor.
        targets, first = {}, dict[SSAValue | loop.JoinOp, SSAValue]()
        for own, result in zip(op.body.block.args, op.results):
            targets[result] = target = first.setdefault(_join_of(result) or result, own)
            if target is not own:
                own.replace_all_uses_with(target)
        written: dict[SSAValue, Tensor] = {
            own: self.destination(op, result)
            for own, result in zip(op.body.block.args, op.results)
            if targets[result] is own
        }
        if op in self.backgrounds or op.trips == 0:
            pass
        elif is_structured(op):
            Structured(builder, op, self.held, written).run()
        else:
            self.nest(op, written)
        for result, own in targets.items():
            self.tensors[result] = made = written[own]
            made.ssa.name_hint = made.ssa.name_hint or result.name_hint
            if join := _join_of(result):
                self.tensors[join.result] = made

    def nest(self, op: loop.MapOp, written: dict[SSAValue, Tensor]) -> None:
        builder, accesses = self.builder, [inner for inner in op.walk() if isinstance(inner, loop.AccessOp)]
        for local in (inner.result for inner in op.walk() if isinstance(inner, loop.LocalOp)):
            written[local] = builder.empty(scalar_type(local.type.dtype), local.type.shape)
        for target, held in written.items():
            shapes = {access.seen_shape for access in accesses if access.tensor is target} or {held.shape}
            written[target] = builder.shaped(held, shapes.pop() if len(shapes) == 1 else [nn.type_of(target).count])
        reads = [access for access in accesses if access.tensor not in written]
        Nest(builder, {x: builder.shaped(self.tensors[x.tensor], x.seen_shape) for x in reads}, written).run(op)


_WRITERS: dict[type, Callable[[Function, Any], None]] = {
    nn.ConstantOp: Function.constant,
    nn.CheckOp: Function.check,
    nn.AssertOp: Function.assertion,
    nn.BindSizeOp: Function.bind_size,
    nn.IfOp: Function.branches,
    nn.LoopOp: Function.repetition,
    loop.MapOp: Function.kernel,
    loop.ViewOp: Function.view,
    loop.JoinOp: lambda function, op: None,  # its parts have built it
}


def _described(main: func.FuncOp, side: str, values: Sequence[SSAValue]) -> Any:
    """The model's own name and element type for each argument or result, since a signless integer says neither."""
    names = program.value_names(main, side)
    rows = (
        {"lowerdeck.name": name, "lowerdeck.type": dtypes.NAMES[nn.type_of(x).dtype]} for name, x in zip(names, values)
    )
    return ArrayAttr([DictionaryAttr({key: StringAttr(text) for key, text in row.items()}) for row in rows])


def upstream_text(module: ModuleOp) -> str:
    main = program.main_function(module)
    function = Function(block := Block(arg_types=[*map(_type_of, main.args)]))
    function.take(main.args, block.args, [sizes.symbol(name) for name in program.input_symbols(main)])
    results = function.block(main.body.block)
    block.add_op(func.ReturnOp(*map(function.whole, results)))
    remove_unused(block)
    names = {"arg_attrs": _described(main, "inputs", main.args), "res_attrs": _described(main, "outputs", results)}
    return text_of(
        ModuleOp([func.FuncOp("main", (block.arg_types, [*map(_type_of, results)]), Region(block), **names)])
    )

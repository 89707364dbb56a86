"""Any map as `scf` loops, which hand the tensors that it writes from trip to trip."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects import arith, scf, tensor
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import loop
from ...dialects.base import Axes
from ...dialects.simd import dtype_of
from ...symbolic.sizes import Size
from ...tensors.dtypes import BOOL, I64
from .arithmetic import Arithmetic
from .builder import INDEX, Builder, Tensor, scalar_type
from .scalars import Scalars, is_scalar, too_low

Step = Callable[[list[SSAValue]], Sequence[SSAValue]]  # from the values that a loop carries to the next ones


def while_loop(
    builder: Builder,
    going: SSAValue,
    start: Size,
    end: Size | None,
    state: list[SSAValue],
    trip: Callable[..., Sequence[SSAValue]],
) -> Sequence[SSAValue]:
    """The last counter, condition and state. `trip` takes those three, and gives the next condition and state."""
    initial = [going, builder.index(start), *state]
    before, after = (Block(arg_types=[value.type for value in initial]) for _ in range(2))
    with builder.inside(before):
        going = before.args[0]
        if end is not None:
            is_inside = builder.add(arith.CmpiOp(before.args[1], builder.index(end), "slt"))
            going = builder.add(arith.AndIOp(going, is_inside))
        before.add_op(scf.ConditionOp(going, *before.args))
    with builder.inside(after):
        going, *state = trip(after.args[1], after.args[0], *after.args[2:])
        after.add_op(scf.YieldOp(going, builder.add(arith.AddiOp(after.args[1], builder.index(1))), *state))
    builder.add(op := scf.WhileOp(initial, before.arg_types, Region(before), Region(after)))
    return [op.results[1], op.results[0], *op.results[2:]]


class Nest(Scalars):
    def __init__(self, builder: Builder, inputs: Mapping[Operation, Tensor], written: dict[SSAValue, Tensor]) -> None:
        """`inputs` has the tensor of each read from outside the map."""
        super().__init__(builder)
        self.inputs, self.written = inputs, written

    def run(self, kernel: loop.MapOp) -> None:
        self.loops(kernel, kernel.axes, [], lambda _: self.block(kernel.body.block))

    def changed_by(self, op: Operation) -> list[SSAValue]:
        return list(dict.fromkeys(inner.tensor for inner in op.walk() if isinstance(inner, loop.WriteOp)))

    def current(self, targets: Sequence[SSAValue]) -> list[SSAValue]:
        return [self.written[target].ssa for target in targets]

    def take(self, targets: Sequence[SSAValue], values: Sequence[SSAValue]) -> list[SSAValue]:
        """The last of the values are these tensors now. It gives the others."""
        own = len(values) - len(targets)
        for target, value in zip(targets, values[own:]):
            self.written[target] = self.written[target]._replace(ssa=value)
        return list(values[:own])

    def loops(
        self, op: Operation, axes: Axes, carried: Sequence[SSAValue], step: Step, start: Size = 0
    ) -> Sequence[SSAValue]:
        if not axes:
            return step(list(carried))
        builder, targets, (variable, extent) = self.builder, self.changed_by(op), axes[0]
        initial = [*carried, *self.current(targets)]
        bounds = builder.index(start), builder.index(extent), builder.index(1)
        with builder.inside(body := Block(arg_types=[INDEX, *(value.type for value in initial)])):
            builder.known[variable], body.args[0].name_hint = body.args[0], str(variable)
            results = self.loops(op, axes[1:], self.take(targets, body.args[1:]), step)
            body.add_op(scf.YieldOp(*results, *self.current(targets)))
        builder.block.add_op(made := scf.ForOp(*bounds, initial, body))
        return self.take(targets, made.results)

    def block(self, block: Block, arguments: Sequence[SSAValue] = ()) -> list[SSAValue]:
        self.values.update(zip(block.args, arguments))
        for op in block.ops:
            if isinstance(op, loop.YieldOp):
                return [self.values[value] for value in op.operands]
            self.write(op)
        return []

    def write(self, op: Operation) -> None:
        builder = self.builder
        match op:
            case loop.ReadOp() if is_scalar(op):
                self.read(op, self.written[op.tensor] if op.tensor in self.written else self.inputs[op])
            case loop.WriteOp():
                held = self.written[op.tensor]
                changed = builder.add(tensor.InsertOp(self.values[op.value], held.ssa, self.position(op, held)))
                self.take([op.tensor], [changed])
            case loop.LocalOp():
                pass  # the points run in turn, so they share one
            case loop.EachOp():
                self.loops(op, op.axes, [], lambda _: self.block(op.body.block))
            case loop.WhenOp():
                holds = builder.add(arith.CmpiOp(builder.index(op.low), builder.index(op.high), "slt"))
                self.when(op, holds)
            case loop.ReductionOp():
                self.values[op.result] = self.reduction(op)
            case loop.AttendOp():
                self.values[op.result] = self.attention(op)
            case loop.ForOp():
                self.values.update(zip(op.results, self.in_order(op)))
            case _ if is_scalar(op):
                super().write(op)
            case _:
                raise too_low(op)

    def when(self, op: loop.WhenOp, holds: SSAValue) -> None:
        targets = self.changed_by(op)
        unchanged = self.current(targets)
        with self.builder.inside(then := Block()):
            self.block(op.body.block)
            then.add_op(scf.YieldOp(*self.current(targets)))
        made = scf.IfOp(holds, [value.type for value in unchanged], [then], [Block([scf.YieldOp(*unchanged)])])
        self.builder.block.add_op(made)
        self.take(targets, made.results)

    def reduction(self, op: loop.ReductionOp) -> SSAValue:
        def step(totals: list[SSAValue]) -> list[SSAValue]:
            self.block(op.body.block)
            return [self.combined(op, totals[0])]

        dtype, given = dtype_of(op.result), [self.values[value] for value in op.operands]
        return self.loops(op, op.axes, given or [self.builder.constant(loop.identity(op.kind, dtype), dtype)], step)[0]

    def attention(self, op: loop.AttendOp) -> SSAValue:
        """One loop finds the greatest score, and another sums the weights and the weighted values."""
        builder, ((variable, _),), dtype = self.builder, op.axes, dtype_of(op.result)
        of, whole, flags = (Arithmetic(builder, kind) for kind in (dtype, I64, BOOL))

        def terms() -> tuple[SSAValue, list[SSAValue]]:
            seen = flags.lifted(True)
            if op.bounds:
                key = builder.add(arith.IndexCastOp(builder.index(variable), scalar_type(I64)))
                first, end = (self.values[bound] for bound in op.bounds)
                seen = flags("and", whole("less_equal", first, key), whole("less", key, end))
            return seen, self.block(op.body.block)

        def find_peak(peaks: list[SSAValue]) -> list[SSAValue]:
            seen, (score, _) = terms()
            return [of.select(seen, of("max", peaks[0], score), peaks[0])]

        def add_up(sums: list[SSAValue]) -> list[SSAValue]:
            seen, (score, value) = terms()
            weight = of("exp", of("sub", score, peak))
            if op.nan_is_zero:
                weight = of.select(of("less", of("abs", peak), math.inf), weight, 0)
            return [of.select(seen, of("add", old, x), old) for old, x in zip(sums, (weight, of("mul", weight, value)))]

        (peak,) = self.loops(op, op.axes, [of.lifted(loop.identity("max", dtype))], find_peak)
        total, weighted = self.loops(op, op.axes, [of.lifted(0)] * 2, add_up)
        return of.select(of("equal", total, 0), weighted, of("div", weighted, total))

    def in_order(self, op: loop.ForOp) -> Sequence[SSAValue]:
        initial, targets = [self.values[value] for value in op.initial], self.changed_by(op)
        if not op.exits:
            return self.loops(op, op.axes, initial, lambda carried: self.block(op.body.block, carried), op.start)
        ((variable, extent),) = op.axes

        def trip(counter: SSAValue, *state: SSAValue) -> list[SSAValue]:
            self.builder.known[variable] = counter
            return [*self.block(op.body.block, self.take(targets, state)), *self.current(targets)]

        state = [*initial[1:], *self.current(targets)]
        return self.take(targets, while_loop(self.builder, initial[0], op.start, extent, state, trip)[1:])

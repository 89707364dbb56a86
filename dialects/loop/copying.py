"""Re-emits a body under other indices, which is how maps are fused, reshaped and tiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ...errors import UnsupportedError
from ...symbolic import sizes
from ...symbolic.sizes import Size
from .. import simd
from ..quick_operation import ops_in
from . import ops
from .builder import Body, Scalar
from .contraction import ContractOp


@cache
def _copying_method(op_name: str) -> str:
    dialect, _, name = op_name.partition(".")
    return f"copy_{name}" if dialect in ("loop", "simd") else ""


class Copier:
    """`bindings` gives the old variables in terms of the new. Subclasses change how one kind of op is copied."""

    def __init__(
        self, body: Body, bindings: Mapping[str, Size], tensors: Mapping[SSAValue, SSAValue] | None = None
    ) -> None:
        self.body, self.bindings, self.tensors = body, dict(bindings), dict(tensors or {})
        self.values: dict[SSAValue, Scalar] = {}

    def size(self, size: Size) -> Size:
        return self.body.ranges.simplify(sizes.substitute(size, self.bindings))

    def tensor(self, tensor: SSAValue) -> SSAValue:
        return self.tensors.get(tensor, tensor)

    def bind(self, op: ops.NestOp, index: Sequence[Size]) -> None:
        self.bindings.update(zip((str(variable) for variable, _ in op.axes), index, strict=True))

    def extents(self, op: ops.NestOp) -> list[Size]:
        return [self.size(extent) for _, extent in op.axes]

    def copy_block(self, block: Block) -> list[Scalar]:
        """Returns what the block yields."""
        for op in ops_in(block):
            if isinstance(op, ops.YieldOp):
                return [self.values[value] for value in op.operands]
            self.copy(op)
        return []

    def copy(self, op: Operation) -> None:
        values = self.values
        if isinstance(op, simd.ComputeOp):
            values[op.result] = self.copy_compute(op, [values[value] for value in op.operands])
        elif (method := getattr(self, _copying_method(op.name), None)) is None:
            raise UnsupportedError(f"{op.name} cannot stand in the body of a map that is yet to be scheduled")
        elif made := method(op):
            values.update(zip(op.results, [made] if isinstance(made, Scalar) else made))

    def copy_compute(self, op: simd.ComputeOp, operands: list[Scalar]) -> Scalar:
        return self.body.pure(type(op), operands, op.result.type.dtype)

    def copy_fma(self, op: simd.FmaOp) -> Scalar:
        return self.values[op.lhs].fma(self.values[op.rhs], self.values[op.addend])

    def copy_dot(self, op: simd.DotOp) -> Scalar:
        return self.body.pure(simd.DotOp, [self.values[x] for x in op.operands], op.result.type.dtype, **op.parameters)

    def copy_pack(self, op: simd.PackOp) -> Scalar:
        return self.body.pure(simd.PackOp, [self.values[x] for x in op.operands], op.result.type.dtype)

    def copy_constant(self, op: simd.ConstantOp) -> Scalar:
        return self.body.pure(simd.ConstantOp, (), op.result.type.dtype, (1, 1), value=op.value)

    def copy_index(self, op: simd.IndexOp) -> Scalar:
        return self.body.index(self.size(op.value))

    def copy_let(self, op: ops.LetOp) -> None:
        self.bindings[str(op.symbol)] = self.body.let(self.values[op.value], self.size(op.extent))

    def copy_define(self, op: ops.DefineOp) -> None:
        self.bindings[str(op.symbol)] = self.size(op.value)

    def copy_local(self, op: ops.LocalOp) -> None:
        self.tensors[op.result] = self.body.local(op.result.type.dtype, op.result.type.shape)

    def copy_read(self, op: ops.ReadOp) -> Scalar:
        if op.is_word:
            return self.body.read_word(self.tensor(op.tensor), self.size(op.offset), op.result.type.dtype)
        return self.body.read(self.tensor(op.tensor), [self.size(item) for item in op.index], op.shape)

    def copy_write(self, op: ops.WriteOp) -> None:
        self.body.write(self.tensor(op.tensor), [self.size(i) for i in op.index], self.values[op.value], op.shape)

    def copy_reduce(self, op: ops.ReduceOp) -> Scalar:
        def term(*index: Size) -> Scalar:
            self.bind(op, index)
            return self.copy_block(op.body.block)[0]

        return self.body.reduce(op.kind, self.extents(op), term)

    def copy_contract(self, op: ContractOp) -> Scalar:
        def factors(*index: Size) -> list[Scalar]:
            self.bind(op, index)
            return self.copy_block(op.body.block)

        return self.body.contract(
            op.result.type.dtype, self.extents(op), factors, op.offset, self.initial_of(op), op.dot, op.form, op.small
        )

    def initial_of(self, op: ContractOp) -> Scalar | None:
        return None if op.initial is None else self.values[op.initial]

    def copy_attend(self, op: ops.AttendOp) -> Scalar:
        def terms(index: Size) -> list[Scalar]:
            self.bind(op, [index])
            return self.copy_block(op.body.block)

        return self.body.attend(self.extents(op)[0], terms, op.nan_is_zero, [self.values[x] for x in op.bounds])

    def copy_each(self, op: ops.EachOp) -> None:
        with self.body.each(self.extents(op)) as index:
            self.bind(op, index)
            self.copy_block(op.body.block)

    def copy_when(self, op: ops.WhenOp) -> None:
        with self.body.when(self.size(op.low), self.size(op.high)):
            self.copy_block(op.body.block)

    def copy_for(self, op: ops.ForOp, **options: Any) -> list[Scalar]:
        def trip(counter: Size, *carried: Scalar) -> list[Scalar]:
            self.bind(op, [counter])
            self.values.update(zip(op.body.block.args, carried))
            return self.copy_block(op.body.block)

        initial = [self.values[value] for value in op.initial]
        options |= {"start": self.size(op.start), "exits": op.exits, "unroll": op.unroll}
        return self.body.loop(self.extents(op)[0], trip, initial, **options)

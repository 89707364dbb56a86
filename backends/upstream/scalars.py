"""The ops of a map's body that hold no loop. They are the same in a `linalg.generic` as in `scf` loops."""

from collections.abc import Sequence

from xdsl.dialects import arith, tensor
from xdsl.ir import Operation, SSAValue

from ...dialects import loop, simd
from ...dialects.exported import refusal
from ...dialects.simd import dtype_of
from ...symbolic import indices
from ...symbolic.sizes import Size
from ...tensors.dtypes import I64
from .arithmetic import Arithmetic, compute
from .builder import INDEX, Builder, Tensor, scalar_type

FORM = "upstream MLIR"


def is_scalar(op: Operation) -> bool:
    kinds = (simd.ComputeOp, simd.ConstantOp, simd.IndexOp, simd.FmaOp, loop.NamingOp, loop.ReadOp)
    return isinstance(op, kinds) and not (isinstance(op, loop.ReadOp) and op.is_word)


def too_low(op: Operation) -> Exception:
    kernel = loop.map_of(op) or op
    return refusal(kernel, FORM, f"{op.name} is made for one machine", "start from IR that stops before 'loops'")


class Scalars:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[SSAValue, SSAValue] = {}

    def position(self, op: loop.AccessOp, held: Tensor) -> list[SSAValue]:
        """`held` has the shape in which the op sees its tensor, or is flat."""
        index: Sequence[Size] = op.index if held.shape == op.seen_shape else [indices.flatten(op.index, op.seen_shape)]
        return [self.builder.index(item) for item in index]

    def read(self, op: loop.ReadOp, held: Tensor) -> None:
        self.values[op.result] = self.builder.add(tensor.ExtractOp(held.ssa, self.position(op, held), held.element))

    def write(self, op: Operation) -> None:
        builder, operands = self.builder, [self.values[value] for value in op.operands]
        match op:
            case simd.ConstantOp():
                self.values[op.result] = builder.constant(op.value, dtype_of(op.result))
            case simd.IndexOp():
                self.values[op.result] = builder.add(arith.IndexCastOp(builder.index(op.value), scalar_type(I64)))
            case simd.ComputeOp():
                types = dtype_of(op.operands[-1]), dtype_of(op.result)
                self.values[op.result] = compute(builder, op.FUNCTION, *types, *operands)
            case simd.FmaOp():
                of = Arithmetic(builder, dtype_of(op.result))
                self.values[op.result] = of("add", of("mul", *operands[:2]), operands[2])
            case loop.DefineOp():
                builder.known[op.symbol] = builder.index(op.value)
            case loop.LetOp():
                found = builder.add(arith.IndexCastOp(operands[0], INDEX))
                found = builder.add(arith.MinSIOp(found, builder.index(op.extent - 1)))
                builder.known[op.symbol] = builder.add(arith.MaxSIOp(found, builder.index(0)))
            case _:
                raise too_low(op)

    def combined(self, op: loop.ReductionOp, total: SSAValue) -> SSAValue:
        """The total with the term that the op's body has yielded."""
        dtype, terms = dtype_of(op.result), loop.yielded(op.body)
        of = Arithmetic(self.builder, dtype)
        if not isinstance(op, loop.ContractOp):
            return of(op.kind, total, self.values[terms[0]])
        if op.dot is not None:
            raise too_low(op)
        if op.form == loop.PAIRED:
            a0, b0, a1, b1, a2, b2 = (self.values[x] for x in terms)
            return of("add", total, of("add", of("mul", of("add", a0, b1), of("add", a1, b0)), of("mul", a2, b2)))
        lhs, rhs = (Arithmetic(self.builder, dtype_of(x)).cast(self.values[x], dtype) for x in terms)
        return of("add", total, of("mul", lhs, of("add", rhs, op.offset) if op.offset else rhs))

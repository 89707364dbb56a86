"""Brings IR of version 1 up to date. It had no `loop.contract`, and wrote a contraction as a sum of products."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ..dialects import loop, simd
from ..dialects.loop.contraction import roles, symbols_by_side
from ..tensors import dtypes


def upgrade_from_version_1(module: ModuleOp) -> None:
    for kernel in list(loop.all_maps(module)):
        sources: dict[str, Operation] = {str(op.symbol): op for op in kernel.walk() if isinstance(op, loop.NamingOp)}
        for op in list(kernel.body.block.ops):
            if isinstance(op, loop.ReduceOp) and op.kind == "add":
                _make_contraction(op, kernel, sources)


def _make_contraction(op: loop.ReduceOp, kernel: loop.MapOp, sources: dict[str, Operation]) -> None:
    end, dtype, offset = op.body.block.last_op, op.result.type.dtype, 0
    product = end.operands[0].owner if end and end.operands else None
    if end is None or not isinstance(product, simd.COMPUTE["mul"]):
        return
    lhs, rhs = product.operands
    terms = rhs.owner.operands if isinstance(rhs.owner, simd.COMPUTE["add"]) and dtypes.is_integer(dtype) else None
    if terms and isinstance(constant := terms[1].owner, simd.ConstantOp):
        rhs, offset = terms[0], int(constant.value)
    if lhs is rhs or any(isinstance(inner, loop.WriteOp) for inner in op.walk()):
        return
    end.operands = factors = [_as_stored(lhs), _as_stored(rhs)]
    loop.drop_unused_values(op.body.block)
    named = roles([axis for axis, _ in kernel.axes], *symbols_by_side(factors, sources))
    regions = [op.detach_region(op.body)]
    Rewriter.replace_op(op, loop.ContractOp.make((), op.result_types, regions, axes=op.axes, offset=offset, **named))


def _as_stored(factor: SSAValue) -> SSAValue:
    return factor.owner.operands[0] if isinstance(factor.owner, simd.COMPUTE["cast"]) else factor

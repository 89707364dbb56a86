"""Integer products whose factors fit in bytes, as `MatMulInteger` and `ConvInteger` take them."""

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...tensors.dtypes import I32, I64, U8
from ..optimize.rules import Rule, operands_of, scalar
from ..rewriting import sole_user
from ..value_ranges import range_of


def _as_bytes(x: Value) -> tuple[Value, Value] | None:
    """Unsigned bytes and their zero point. Some runtimes saturate a product of an unsigned and a signed byte."""
    low, high = range_of(x.ssa) or (0, 256)
    zero = max(-low, 0)
    if max(high, 0) + zero > 255:
        return None
    if (terms := operands_of(x, nn.SubOp)) and scalar(terms[1]) == zero and terms[0].shape == x.shape:
        return terms[0].cast(U8), x.graph.constant(zero, U8)
    return (x.cast(I32) + zero if zero else x).cast(U8), x.graph.constant(zero, U8)


def byte_factors(op: nn.MatmulOp | nn.FilterOp, x: Value, weights: Value) -> list[Value] | None:
    """The two factors, and then their zero points."""
    if op.result.type.dtype != I32 or 0 in x.shape or 0 in weights.shape:
        return None
    left, right = _as_bytes(x), _as_bytes(weights)
    return None if left is None or right is None else [left[0], right[0], left[1], right[1]]


def _is_scaled_by_row(op: nn.MatmulOp) -> bool:
    cast = sole_user(op.result, nn.CastOp)
    scaling = cast and sole_user(cast.result, nn.MulOp)
    scales = [x for x in scaling.operands if isinstance(x.owner, nn.MulOp)] if scaling else []
    return any(size != 1 for scale in scales for size in nn.shape_of(scale)[:-1])


class RaiseIntegerMatmul(Rule):
    """matmul(cast(a) - za, cast(b) - zb) → MatMulInteger(a, b, za, zb)"""

    op_types = nn.MatmulOp

    def rewrite(self, op: nn.MatmulOp, a: Value, b: Value) -> Value | None:
        factors = byte_factors(op, a, b)
        if factors is None:
            return None
        sums = node("MatMulInteger", kind := op.result.type, *factors)
        if not _is_scaled_by_row(op):
            return sums
        # ONNX Runtime would fuse that into an operator which takes each row's scale for a column's.
        return node("Cast", kind, node("Cast", kind.with_dtype(I64), sums, to=I64), to=I32)

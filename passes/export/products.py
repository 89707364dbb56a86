"""Integer products whose factors fit in bytes, as `MatMulInteger` and `ConvInteger` take them."""

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...tensors.dtypes import I32, U8
from ..optimize.rules import Rule, operands_of, scalar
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


class RaiseIntegerMatmul(Rule):
    """matmul(cast(a) - za, cast(b) - zb) → MatMulInteger(a, b, za, zb)"""

    op_types = nn.MatmulOp

    def rewrite(self, op: nn.MatmulOp, a: Value, b: Value) -> Value | None:
        factors = byte_factors(op, a, b)
        return None if factors is None else node("MatMulInteger", op.result.type, *factors)

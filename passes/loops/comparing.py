"""How sorts compare two keys, and greedy passes two items, however they are lowered."""

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.loop import Body, Scalar
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, U8
from .elements import apply_elementwise


def sortable(key: Scalar, descending: bool) -> Scalar:
    """An unsigned integer that orders as the key does."""
    unsigned = dtypes.unsigned_like(key.dtype)
    sign, ones = 1 << 8 * unsigned.itemsize - 1, dtypes.extremes(unsigned)[1]
    if dtypes.is_float(key.dtype):
        bits = (key + 0.0).bitcast(unsigned)  # adding zero makes the two zeros one
        ordered = key.is_nan().select(ones, (bits < sign).select(bits | sign, ~bits))
    else:
        ordered = key.cast(U8) if key.dtype == BOOL else key.bitcast(unsigned) ^ (sign * dtypes.is_signed(key.dtype))
    return ~ordered if descending else ordered


def clashes(body: Body, op: nn.GreedySelectOp, features: list[Scalar]) -> Scalar:
    values: dict[SSAValue, Scalar] = dict(zip(op.clash.block.args, features))

    def value_of(value: SSAValue) -> Scalar:
        return values[value] if value in values else body.read(value, [])

    for inner in op.clash.ops:
        if isinstance(inner, nn.ElementwiseOp):
            values[inner.result] = apply_elementwise(body, inner, [value_of(value) for value in inner.operands])
    return value_of(nn.yielded(op.clash).operands[0])

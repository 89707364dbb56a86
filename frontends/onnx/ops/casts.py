"""Conversions between element types."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....tensors import dtypes
from ....tensors.dtypes import F16, F32, F64, I32, I64, U8, U32, DType
from ..float16 import rounded_to
from ..float_sizes import truncated_sizes
from ..node import Node
from ..registry import converter
from ..tensors import element_type

_EXPONENT_ONLY = np.dtype(ml_dtypes.float8_e8m0fnu)


@converter("Cast", since=1, limits="no strings")
def cast_to_named_type(graph: Graph, node: Node) -> Value:
    return _cast(node, element_type(TensorProto.DataType.Value(node.string("to"))))


@converter("Cast", since=6, limits="no strings")
def cast(graph: Graph, node: Node) -> Value:
    return _cast(node, node.dtype("to"))


@converter("CastLike", limits="no strings")
def cast_like(graph: Graph, node: Node) -> Value:
    return _cast(node, node.input(1).dtype)


@converter("BitCast")
def bit_cast(graph: Graph, node: Node) -> Value:
    x, to = node.input(0), node.dtype("to")
    if to == dtypes.BOOL:
        return x.bitcast(U8).cast(to)
    return (x.cast(U8) if x.dtype == dtypes.BOOL else x).bitcast(to)


def _cast(node: Node, to: DType) -> Value:
    x, saturate = node.input(0), node.flag("saturate", True)
    rounding = node.choice("round_mode", "up", "down", "nearest")
    if to == F16 and not node.in_standard_body:
        return rounded_to(x, to)
    if x.dtype == to:
        return x
    if to in (I32, I64) and x.dtype in (F32, F64) and (found := truncated_sizes(x)) is not None:
        return found.cast(to)
    if to not in dtypes.STORAGE_ONLY:
        return x.cast(to)
    if dtypes.is_integer(to):
        whole, (low, high) = x.cast(I32), dtypes.extremes(to)
        if dtypes.is_float(x.dtype):  # out of range is undefined, and ONNX's own tests expect 0
            whole = x.graph.select((whole >= low) & (whole <= high), whole, 0)
        return whole.cast(to)
    x = x if x.dtype == F64 else x.cast(F32)
    if to == _EXPONENT_ONLY:
        return _to_exponent(x.cast(F32), rounding, saturate).bitcast(to)
    if saturate and dtypes.NAMES[to].startswith("f8"):
        largest = float(ml_dtypes.finfo(to).max)
        clipped = x.clip(-largest, largest)
        keeps_infinity = node.opset < 24 and dtypes.NAMES[to].endswith("FNUZ")  # which then becomes NaN
        x = x.graph.select(abs(x).equal(np.inf), x, clipped) if keeps_infinity else clipped
    return x.cast(to)


def _to_exponent(x: Value, rounding: str, saturate: bool) -> Value:
    """The biased exponent of the power of two that `x` rounds to. 255 is NaN."""
    bits = x.apply(nn.AbsOp).bitcast(U32)
    smallest = 1 << 22  # 2^-127, which float32 holds as a subnormal
    exponent = (bits + {"down": 0, "nearest": 1 << 22, "up": (1 << 23) - 1}[rounding]) >> 23
    last_to_smallest = {"down": 2 * smallest - 1, "nearest": smallest * 3 // 2 - 1, "up": smallest}[rounding]
    exponent = x.graph.select(bits <= last_to_smallest, 0, exponent)
    exponent = exponent.minimum(254) if saturate else x.graph.select(bits < smallest, 255, exponent.minimum(255))
    return x.graph.select(x.equal(x), exponent, 255).cast(U8)

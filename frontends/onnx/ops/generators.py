"""Operators that make a tensor from attributes and sizes."""

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....tensors import dtypes
from ....tensors.dtypes import F32, F64, I32, I64
from ...compositions import range_length
from ..node import Node
from ..registry import converter


@converter("Constant", limits="no strings")
def constant(graph: Graph, node: Node) -> Value:
    if node.has("value"):
        return graph.constant(node.tensor("value"))
    if node.has("sparse_value"):
        return graph.constant(node.sparse_tensor("sparse_value"))
    readers = {
        "value_int": node.integer,
        "value_ints": node.integers,
        "value_float": node.real,
        "value_floats": node.reals,
    }
    for name, read in readers.items():
        if node.has(name):
            return graph.constant(read(name), I64 if "int" in name else F32)
    if node.has("value_string") or node.has("value_strings"):
        raise node.unsupported("tensors of type string are not supported")
    raise node.invalid("it has no value")


@converter("ConstantOfShape")
def constant_of_shape(graph: Graph, node: Node) -> Value:
    value = node.tensor("value", np.zeros(1, F32))
    node.expect(value.size == 1, "its value must have one element")
    return graph.constant(value.reshape(())).broadcast(node.sizes_input(0))


@converter("Shape")
def shape(graph: Graph, node: Node) -> Value:
    return graph.sizes(node.input(0).shape[node.integer("start", 0) : node.integer("end", None)])


@converter("Size")
def size(graph: Graph, node: Node) -> Value:
    return graph.sizes(node.input(0).count)


def _mantissa_and_exponent(x: Value) -> tuple[Value, Value]:
    """Splits a float32's magnitude into its mantissa and its biased exponent, as int64."""
    bits = abs(x).bitcast(I32).cast(I64)
    exponent = (bits >> 23).maximum(1)
    return bits - ((exponent - 1) << 23), exponent


def _steps_to_cover(span: Value, delta: Value) -> Value:
    """`ceil(span / delta)`, or 0. A float32 quotient can round down to a whole number and lose the last step, and some
    devices have no float64, so the mantissas are divided as integers.
    """
    select, rounded = span.graph.select, (span / delta).apply(nn.CeilOp).cast(I64).maximum(0)
    if span.dtype == F64:
        return rounded
    (dividend, upper), (divisor, lower) = _mantissa_and_exponent(span), _mantissa_and_exponent(delta)
    exact = select(upper < lower, 1, ((dividend << (upper - lower).clip(0, 39)) - 1) / divisor.maximum(1) + 1)
    advances = select(delta < 0, span < 0, span > 0) & (abs(delta) < np.inf)
    return select(advances & (rounded < 1 << 38), exact, rounded)


@converter("Range")
def arithmetic_range(graph: Graph, node: Node) -> Value:
    dtype = node.input(0).dtype
    working = I64 if dtypes.is_integer(dtype) else F64 if F64 in (node.dtype("stash_type", F32), dtype) else F32
    node.ignore("stash_type")
    start, limit, delta = (node.input(position).reshape([]).cast(working) for position in range(3))
    graph.require_all(~delta.equal(0), "the step of a range cannot be zero")
    if working == I64:
        count = range_length(start, limit, delta)
    else:
        count = graph.bind_size(_steps_to_cover(limit - start, delta), "length")
    result = graph.iota(count).cast(working)
    result = result if delta.array is not None and delta.array == 1 else result * delta
    return (result if start.array is not None and start.array == 0 else result + start).cast(dtype)


def _diagonals(graph: Graph, node: Node, x: Value) -> Value:
    """For each element of the last two axes, how far it lies above the main diagonal."""
    node.expect(x.rank >= 2, "its input needs two axes")
    return graph.iota(x.shape[-1], 1, 2) - graph.iota(x.shape[-2], 0, 2)


@converter("EyeLike")
def eye_like(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    node.expect(x.rank == 2, "its input must be a matrix")
    return _diagonals(graph, node, x).equal(node.integer("k", 0)).cast(node.dtype("dtype", x.dtype))


@converter("Trilu")
def triangle(graph: Graph, node: Node) -> Value:
    x, k = node.input(0), node.optional_input(1)
    above, first = _diagonals(graph, node, x), 0 if k is None else k.reshape([])
    return graph.select(above >= first if node.flag("upper", True) else above <= first, x, 0)


@converter("OneHot")
def one_hot(graph: Graph, node: Node) -> Value:
    indices, values = node.input(0).cast(I64), node.input(2)
    depth = graph.bind_size(node.input(1).cast(I64), "depth")
    graph.require(values.count, 2, "there must be an off value and an on value, not {0} values", equal=True)
    axis = indices.axis(node.integer("axis", -1), extra=1)
    indices = graph.select(indices < 0, indices + depth, indices).unsqueeze([axis])
    return graph.select(graph.iota(depth, axis, indices.rank).equal(indices), values.element(1), values.element(0))

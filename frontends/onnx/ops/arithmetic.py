"""Element-wise arithmetic, comparisons and logic."""

from functools import reduce

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....tensors import dtypes
from ....tensors.dtypes import F32, F64, I64
from ..node import Node
from ..registry import converter

_UNARY = {
    "Abs": nn.AbsOp,
    "Acos": nn.AcosOp,
    "Acosh": nn.AcoshOp,
    "Asin": nn.AsinOp,
    "Asinh": nn.AsinhOp,
    "Atan": nn.AtanOp,
    "Atanh": nn.AtanhOp,
    "BitwiseNot": nn.NotOp,
    "Cos": nn.CosOp,
    "Cosh": nn.CoshOp,
    "Exp": nn.ExpOp,
    "Expm1": nn.Expm1Op,
    "Log": nn.LogOp,
    "Log1p": nn.Log1pOp,
    "Neg": nn.NegOp,
    "Not": nn.NotOp,
    "Sigmoid": nn.SigmoidOp,
    "Sign": nn.SignOp,
    "Sin": nn.SinOp,
    "Sinh": nn.SinhOp,
    "Sqrt": nn.SqrtOp,
    "Tan": nn.TanOp,
    "Tanh": nn.TanhOp,
}
_ROUNDING = {"Ceil": nn.CeilOp, "Floor": nn.FloorOp, "Round": nn.RoundOp}
_BINARY = {
    "Add": nn.AddOp,
    "And": nn.AndOp,
    "BitwiseAnd": nn.AndOp,
    "BitwiseOr": nn.OrOp,
    "BitwiseXor": nn.XorOp,
    "Div": nn.DivOp,
    "Equal": nn.EqualOp,
    "Less": nn.LessOp,
    "LessOrEqual": nn.LessEqualOp,
    "Mul": nn.MulOp,
    "Or": nn.OrOp,
    "Sub": nn.SubOp,
    "Xor": nn.XorOp,
}
_MIRRORED = {"Greater": nn.LessOp, "GreaterOrEqual": nn.LessEqualOp}
_EXTREMA = {"Max": nn.MaxOp, "Min": nn.MinOp}


@converter(*_UNARY)
def unary(graph: Graph, node: Node) -> Value:
    return node.input(0).apply(_UNARY[node.op_type])


@converter(*_ROUNDING)
def rounding(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return x if dtypes.is_integer(x.dtype) else x.apply(_ROUNDING[node.op_type])


@converter("Erf")
def erf(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return (x if dtypes.is_float(x.dtype) else x.cast(F32)).apply(nn.ErfOp).cast(x.dtype)


@converter("Reciprocal")
def reciprocal(graph: Graph, node: Node) -> Value:
    return 1 / node.input(0)


def _operands(node: Node) -> tuple[Value, Value]:
    """The two operands. Before opset 7, `axis` says where the second lines up with the first for broadcasting."""
    a, b = node.input(0), node.input(1)
    if node.opset < 7:
        broadcasts, axis = node.flag("broadcast"), node.integer("axis", None)
        if broadcasts and axis is not None and b.rank:
            b = b.reshape([*b.shape, *[1] * (a.rank - a.axis(axis) - b.rank)])
    return a, b


@converter(*_BINARY)
def binary(graph: Graph, node: Node) -> Value:
    return graph.elementwise(_BINARY[node.op_type], *_operands(node))


@converter(*_MIRRORED)
def mirrored_comparison(graph: Graph, node: Node) -> Value:
    return graph.elementwise(_MIRRORED[node.op_type], *reversed(_operands(node)))


@converter(*_EXTREMA)
def extremum(graph: Graph, node: Node) -> Value:
    return reduce(lambda a, b: graph.elementwise(_EXTREMA[node.op_type], a, b), node.inputs(1), node.input(0))


@converter("Sum", "Mean")
def sum_or_mean(graph: Graph, node: Node) -> Value:
    first, others = node.input(0), node.inputs(1)
    if node.op_type == "Sum" and len(others) < 2:  # there is no partial sum to round
        return sum(others, first)
    total = sum((x.widened() for x in others), first.widened())
    return (total / node.input_count if node.op_type == "Mean" else total).cast(first.dtype)


@converter("Mod")
def modulo(graph: Graph, node: Node) -> Value:
    return graph.elementwise(nn.RemOp if node.flag("fmod") else nn.ModOp, node.input(0), node.input(1))


@converter("Pow")
def power(graph: Graph, node: Node) -> Value:
    base, exponent = _operands(node)
    if exponent.array is not None and exponent.count == 1 and (times := float(exponent.array.item())) in (2, 3):
        x = base.widened().with_rank(max(base.rank, exponent.rank))
        return (x * x if times == 2 else x * x * x).cast(base.dtype)
    if base.dtype == exponent.dtype:
        return base**exponent
    if dtypes.is_float(base.dtype):
        common = F64 if exponent.dtype == F64 else base.widened().dtype
    else:
        common = F64 if dtypes.is_float(exponent.dtype) else I64
    result = base.cast(common) ** exponent.cast(common)
    if dtypes.is_float(base.dtype) and _may_lose_parity(exponent):
        is_negative = (base.cast(common) < 0) | (1 / base.cast(common) < 0)  # `1 / base` detects -0
        result = graph.select(is_negative & (exponent & 1).equal(1), -abs(result), result)
    return result.cast(base.dtype)


def _may_lose_parity(exponent: Value) -> bool:
    """Whether a cast to float32 could make an odd exponent even, as happens beyond 2²⁴."""
    if not dtypes.is_integer(exponent.dtype) or exponent.dtype.itemsize < 4:
        return False
    return exponent.array is None or bool((np.abs(exponent.array.astype(F64)) > 2**24).any())


@converter("BitShift")
def bit_shift(graph: Graph, node: Node) -> Value:
    node.expect(node.has("direction"), "its attribute 'direction' is missing")
    x, count = node.input(0), node.input(1)
    return x << count if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> count


@converter("Where")
def where(graph: Graph, node: Node) -> Value:
    return graph.select(node.input(0), node.input(1), node.input(2))


@converter("IsNaN")
def is_nan(graph: Graph, node: Node) -> Value:
    x = node.input(0).widened()
    return ~x.equal(x)


@converter("IsInf")
def is_infinite(graph: Graph, node: Node) -> Value:
    x = node.input(0).widened()
    positive, negative = node.flag("detect_positive", True), node.flag("detect_negative", True)
    if positive != negative:
        return x.equal(np.inf if positive else -np.inf)
    return abs(x).equal(np.inf) if positive else graph.full(x.shape, False, dtypes.BOOL)


@converter("Clip", since=1)
def clip_with_attributes(graph: Graph, node: Node) -> Value:
    largest = float(np.finfo(F32).max)
    return node.input(0).clip(node.real("min", -largest), node.real("max", largest))


@converter("Clip", since=11)
def clip(graph: Graph, node: Node) -> Value:
    x, low, high = node.input(0), node.optional_input(1), node.optional_input(2)
    x = x if low is None else x.maximum(low.reshape([]))
    return x if high is None else x.minimum(high.reshape([]))

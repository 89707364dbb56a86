"""Element-wise arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import split_scale
from ....tensors import dtypes
from ....tensors.dtypes import F64, I8, I16, I32, I64
from ...compositions import floor_divide
from .. import fixed_point as fx
from ..node import Node, Operand
from ..registry import converter, moves_data
from ..results import activated, fused_bounds, ratio, requantized, saturated
from .spectra import complex_cast, complex_product

_UNARY = {
    "NEG": nn.NegOp,
    "SIGN": nn.SignOp,
    "FLOOR": nn.FloorOp,
    "CEIL": nn.CeilOp,
    "ROUND": nn.RoundOp,
    "SIN": nn.SinOp,
    "COS": nn.CosOp,
    "LOGICAL_NOT": nn.NotOp,
}
_BINARY = {
    "POW": nn.PowOp,
    "ATAN2": nn.Atan2Op,
    "FLOOR_MOD": nn.ModOp,
    "LOGICAL_AND": nn.AndOp,
    "LOGICAL_OR": nn.OrOp,
    "BITWISE_XOR": nn.XorOp,
    "STABLEHLO_AND": nn.AndOp,
    "STABLEHLO_OR": nn.OrOp,
    "STABLEHLO_SHIFT_LEFT": nn.ShlOp,
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQUAL": lambda a, b: a.equal(b),
    "NOT_EQUAL": lambda a, b: ~a.equal(b),
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}


@converter(*_UNARY)
def unary(graph: Graph, node: Node) -> Value:
    return node.input(0).apply(_UNARY[node.op_type])


@converter(*_BINARY)
def binary(graph: Graph, node: Node) -> Value:
    return graph.elementwise(_BINARY[node.op_type], node.input(0), node.input(1))


@converter("RIGHT_SHIFT")
def right_shift(graph: Graph, node: Node) -> Value:
    """The count is clamped, so the top bit of an unsigned number is never shifted out."""
    x = node.integer_input(0)
    return x >> node.integer_input(1).clip(0, 8 * x.dtype.itemsize - 1)


@converter("MAXIMUM", "MINIMUM", quantized=True)
def extremum(graph: Graph, node: Node) -> Value:
    return graph.elementwise(nn.MaxOp if node.op_type == "MAXIMUM" else nn.MinOp, node.input(0), node.input(1))


@converter("SQUARE")
def square(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return x * x


@converter("ADD_N")
def add_n(graph: Graph, node: Node) -> Value:
    return functools.reduce(operator.add, node.inputs())


@converter("FLOOR_DIV")
def floor_div(graph: Graph, node: Node) -> Value:
    a, b = node.input(0), node.input(1)
    return (a / b).apply(nn.FloorOp) if dtypes.is_float(a.dtype) else floor_divide(a, b)


def _aligned(x: Operand, headroom: int, scale: Any) -> Value:
    """`(x - zero_point) << headroom`, times the scale with fixed point's two roundings, all in 32 bits."""
    multiplier, shift = (int(part) for part in split_scale(scale))
    steps = x.centered()
    if shift > 0 or (8 * x.value.dtype.itemsize + 1) + (31 - headroom) > 32:
        return fx.multiply(steps.cast(I64) << headroom, multiplier, shift).cast(I32)
    if multiplier == 1 << 30 and -shift < headroom:
        return steps << (headroom - 1 + shift)
    # The product has too many bits, so the multiplier is split at the place where the product is rounded.
    upper, lower = divmod(multiplier, 1 << (31 - headroom))
    return fx.rounding_shift(steps * upper + ((steps * lower + (1 << (30 - headroom))) >> (31 - headroom)), -shift)


def _on_common_scale(a: Operand, b: Operand, headroom: int) -> tuple[Value, Value, Any]:
    twice = 2 * F64.type(max(a.scale, b.scale))
    return _aligned(a, headroom, a.scale / twice), _aligned(b, headroom, b.scale / twice), twice / 2**headroom


@converter("ADD", "SUB", quantized=True)
def add_or_sub(graph: Graph, node: Node) -> Value:
    a, b, result = node.operand(0), node.operand(1), node.output_tensor()
    combine = operator.add if node.op_type == "ADD" else operator.sub
    by_shifts = node.flag("pot_scale_int16")
    if not result.is_quantized:
        return activated(node, combine(a.value, b.value))
    node.expect(a.dtype == b.dtype == result.dtype, "its inputs and its output must have one type")
    powers = [math.log2(tensor.scale) for tensor in (a, b, result)]
    if by_shifts and a.dtype == I16 and all(abs(power - round(power)) < 1e-3 for power in powers):
        shifts = [round(powers[2]) - round(power) for power in powers[:2]]
        if min(shifts) == 0 and max(shifts) < 31:
            terms = [fx.rounding_shift(x.centered(), shift) for x, shift in zip((a, b), shifts)]
            return saturated(combine(*terms), result, fused_bounds(node))
    x, y, scale = _on_common_scale(a, b, 15 if a.dtype == I16 else 20)
    return requantized(combine(x, y), scale / result.scale, result, fused_bounds(node))


@converter("SQUARED_DIFFERENCE", quantized=True, limits="quantised: int8")
def squared_difference(graph: Graph, node: Node) -> Value:
    a, b, result = node.operand(0), node.operand(1), node.output_tensor()
    if not result.is_quantized:
        difference = a.value - b.value
        return difference * difference
    if not a.dtype == b.dtype == I8:
        raise node.unsupported(f"it is quantised to {a.dtype}, not to int8")
    x, y, scale = _on_common_scale(a, b, 7)
    difference = x - y
    return requantized(difference * difference, scale * scale / result.scale, result)


@converter("MUL", quantized=True, complex=True)
def mul(graph: Graph, node: Node) -> Value:
    a, b, result = node.operand(0), node.operand(1), node.output_tensor()
    if result.is_complex:
        return complex_product(a.value, b.value)
    if not result.is_quantized:
        return activated(node, a.value * b.value)
    if a.dtype != result.dtype:
        raise node.unsupported(f"it multiplies {a.dtype} into {result.dtype}")
    scale = ratio(a.scale, b.scale, over=result.scale)
    return requantized(a.centered() * b.centered(), scale, result, fused_bounds(node))


@converter("DIV", quantized=True)
def div(graph: Graph, node: Node) -> Value:
    a, b, result = node.operand(0), node.operand(1), node.output_tensor()
    if not result.is_quantized:
        return activated(node, a.value / b.value)
    x, y = a.centered().cast(I64), b.centered().cast(I64)
    graph.require_all(~y.equal(0), "a quantised tensor is divided by zero")
    x = graph.select(y < 0, -x, x)
    inverse, power = fx.reciprocal(abs(y).maximum(1))
    headroom = 31 - fx.floor_log2((x ^ (x >> 63)) * 2 + 1)
    multiplier, shift = split_scale(ratio(a.scale, over=F64.type(b.scale) * result.scale))
    steps = fx.multiply(fx.high_mul(x << headroom, inverse), multiplier, shift - power - headroom)
    return saturated(steps, result, fused_bounds(node))


@converter(*_COMPARISONS, quantized=True)
def compare(graph: Graph, node: Node) -> Value:
    """Quantised numbers are compared as multiples of 1/256, except that int16 ones are compared by all their bits."""
    a, b = node.operand(0), node.operand(1)
    if not a.is_quantized:
        x, y = a.value, b.value
    elif a.dtype == I16:
        x, y, _ = _on_common_scale(a, b, 15)
    else:
        x, y = _aligned(a, 8, a.scale), _aligned(b, 8, b.scale)
    return _COMPARISONS[node.op_type](x, y)


@moves_data("SELECT", "SELECT_V2")
def select(graph: Graph, node: Node) -> Value:
    """For SELECT, a vector chooses along the first axis."""
    condition, a, b = node.input(0), node.input(1), node.input(2)
    if node.op_type == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = condition.unsqueeze(range(1, a.rank))
    return graph.select(condition, a, b)


@converter("CAST", quantized=True, complex=True)
def cast(graph: Graph, node: Node) -> Value:
    node.ignore("in_data_type", "out_data_type")
    if node.input_tensor(0).is_complex or node.output_tensor().is_complex:
        return complex_cast(node)
    return node.input(0).cast(node.output_dtype())


@converter("BITCAST", quantized=True)
def bitcast(graph: Graph, node: Node) -> Value:
    """A narrower type adds a last axis of little-endian pieces, and a wider one takes it away."""
    x, to = node.input(0), node.output_dtype()
    have, want = dtypes.unsigned_like(x.dtype), dtypes.unsigned_like(to)
    if have == want:
        return x.bitcast(to)
    narrow, wide = sorted((have, want), key=lambda dtype: dtype.itemsize)
    places = graph.constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), wide)
    if want == narrow:
        return (x.bitcast(have).unsqueeze([-1]) >> places).cast(want).bitcast(to)
    graph.require(x.shape[x.axis(-1)], places.count, "the last axis has {0} pieces, not {1}", equal=True)
    return (x.bitcast(have).cast(want) << places).reduce("add", [-1], keep=False).bitcast(to)

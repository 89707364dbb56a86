"""Operators that combine or order the elements along axes."""

from __future__ import annotations

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import split_scale
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import BOOL, I32, I64
from ...compositions import along_rows, cumulative, sorted_positions, step_of
from .. import fixed_point as fx
from ..node import Node, Operand
from ..registry import converter
from ..results import on_scale_of, ratio, requantized, rescaled, saturated

_EXTREMA = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


def _reduced(node: Node) -> tuple[Operand, list[int], bool]:
    """The input, the axes and `keep_dims`. An axis may be listed twice, and a scalar accepts any axes."""
    x = node.operand(0)
    axes = sorted({x.value.axis(axis) for axis in node.constant_integers(1)}) if x.value.rank else []
    return x, axes, node.flag("keep_dims")


@converter(*_EXTREMA, quantized=True)
def extremum(graph: Graph, node: Node) -> Value:
    x, axes, keep = _reduced(node)
    return on_scale_of(x.holding(x.value.reduce(_EXTREMA[node.op_type], axes, keep)), node.output_tensor())


@converter("REDUCE_PROD", quantized=True)
def product(graph: Graph, node: Node) -> Value:
    """Quantised factors are multiplied in order, and each step applies an equal share of the rescaling."""
    (x, axes, keep), y = _reduced(node), node.output_tensor()
    if not x.is_quantized:
        return x.value.reduce("mul", axes, keep)
    shape, others = x.value.shape, [axis for axis in range(x.value.rank) if axis not in axes]
    count = node.fixed(sizes.product(shape[axis] for axis in axes), "the number of its factors")
    node.expect(count, "a quantised product needs at least one factor")
    factors = x.centered().cast(I64).transpose(axes + others).reshape([count, *(shape[axis] for axis in others)])
    first, rest = factors.take(0, 0), factors.slice(0, 1, count - 1)
    share = ratio(x.scale, over=float(y.scale) ** (1 / count))

    def trip(counter: sizes.Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        return None, [rescaled(state[0] * step_of(rest, counter), share).cast(I64)], []

    (last,), _ = nn.build_loop(graph, count - 1, None, [first], trip)
    result = requantized(last, share, y)
    return result.unsqueeze(axes) if keep else result


@converter("SUM", quantized=True)
def total(graph: Graph, node: Node) -> Value:
    (x, axes, keep), y = _reduced(node), node.output_tensor()
    if not x.is_quantized:
        return x.value.reduce("add", axes, keep)
    return requantized(x.centered().reduce("add", axes, keep), ratio(x.scale, over=y.scale), y)


@converter("MEAN", quantized=True)
def mean(graph: Graph, node: Node) -> Value:
    (x, axes, keep), y = _reduced(node), node.output_tensor()
    if dtypes.is_float(x.value.dtype):
        return x.value.mean(axes, keep)
    count = graph.sizes(sizes.maximum(sizes.product(x.value.shape[axis] for axis in axes), 1))
    if not x.is_quantized:
        return (x.value.cast(I64).reduce("add", axes, keep) / count).cast(x.dtype)
    # The division is folded into the multiplier, which first grows by as many bits as the count has.
    multiplier, shift = (int(part) for part in split_scale(ratio(x.scale, over=y.scale)))
    grown = fx.floor_log2(count).minimum(min(32, 31 + shift))
    sums = x.centered().reduce("add", axes, keep).cast(I64)
    return saturated(fx.multiply(sums, (multiplier << grown) / count, shift - grown), y)


@converter("ARG_MAX", "ARG_MIN", quantized=True)
def arg_extremum(graph: Graph, node: Node) -> Value:
    node.ignore("output_type")
    x = node.input(0)
    x = x.cast(I32) if x.dtype == BOOL else x
    axis = x.axis(node.constant_integer(1))
    return x.apply(nn.ArgReduceOp, kind=node.op_type[4:].lower(), axis=axis).squeeze([axis]).cast(node.output_dtype())


@converter("CUMSUM")
def cumsum(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return cumulative(x, "add", x.axis(node.constant_integer(1)), node.flag("exclusive"), node.flag("reverse"))


@converter("TOPK_V2", quantized=True)
def top_k(graph: Graph, node: Node) -> list[Value]:
    x = node.input(0)
    positions = sorted_positions(x, node.size_input(1), descending=True)
    return [along_rows(x, positions), positions.cast(node.output_dtype(1))]

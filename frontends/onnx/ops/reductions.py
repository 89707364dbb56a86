"""Operators that combine the elements along axes."""

from collections.abc import Callable

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....tensors import dtypes
from ....tensors.dtypes import F64
from ...compositions import cumulative
from ..node import Node
from ..registry import converter


def _as_float(x: Value) -> Value:
    return x if dtypes.is_float(x.dtype) else x.cast(F64)


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    top = x.reduce("max", axes)
    top = x.graph.select(abs(top) < np.inf, top, 0)
    return (x - top).apply(nn.ExpOp).reduce("add", axes).apply(nn.LogOp) + top


_REDUCTIONS: dict[str, Callable[[Value, list[int]], Value]] = {
    "ReduceL1": lambda x, axes: abs(x).reduce("add", axes),
    "ReduceL2": lambda x, axes: (_as_float(x) * _as_float(x)).reduce("add", axes).apply(nn.SqrtOp),
    "ReduceLogSum": lambda x, axes: _as_float(x).reduce("add", axes).apply(nn.LogOp),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(_as_float(x), axes),
    "ReduceMax": lambda x, axes: x.reduce("max", axes),
    "ReduceMean": Value.mean,
    "ReduceMin": lambda x, axes: x.reduce("min", axes),
    "ReduceProd": lambda x, axes: x.reduce("mul", axes),
    "ReduceSum": lambda x, axes: x.reduce("add", axes),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce("add", axes),
}


@converter(*_REDUCTIONS)
def reduction(graph: Graph, node: Node) -> Value:
    x, keep = node.input(0), node.flag("keepdims", True)
    if node.opset < (13 if node.op_type == "ReduceSum" else 18):
        axes = node.integers("axes", []) or list(range(x.rank))
    else:
        fallback = [] if node.flag("noop_with_empty_axes") else list(range(x.rank))
        given = node.optional_input(1)
        axes = fallback if given is None or given.count == 0 else node.constant_integers(1)
    result = _REDUCTIONS[node.op_type](x.widened(), axes).cast(x.dtype)
    return result if keep else result.squeeze(axes)


@converter("ArgMax", "ArgMin")
def arg_reduction(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    axis = x.axis(node.integer("axis", 0))
    found = x.apply(nn.ArgReduceOp, kind=node.op_type[3:].lower(), axis=axis, last=node.flag("select_last_index"))
    return found if node.flag("keepdims", True) else found.squeeze([axis])


@converter("CumSum", "CumProd")
def running_total(graph: Graph, node: Node) -> Value:
    x, axes, kind = node.input(0), node.constant_integers(1), "add" if node.op_type == "CumSum" else "mul"
    node.expect(len(axes) == 1, "it takes one axis")
    return cumulative(x, kind, x.axis(axes[0]), node.flag("exclusive"), node.flag("reverse"))

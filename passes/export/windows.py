"""Convolutions and pools as channels-first nodes between transposes, or tap by tap where ONNX has no such node."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...dialects.nn.windows import spans
from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors import dtypes
from ...tensors.dtypes import F32, I8, I64, U8
from ..legalize.autopad import pads_of
from ..legalize.common import widen
from ..legalize.conv_transpose import ConvolveEachPhase
from ..legalize.pools import ReduceGlobalPool, SumAveragePool, SumLpPool
from ..optimize.rules import scalar
from ..rewriting import replace, sole_user
from .products import byte_factors

Windowed = nn.ConvOp | nn.PoolOp
Pairs = Sequence[tuple[Size, Size]]


def _channels_first(kind: str, result: Operation, x: Value, *others: Value, shape: Shape = (), **how: Any) -> Value:
    """The node takes and gives channels-first tensors, but `x`, `shape` and what is returned are channels-last."""
    old = nn.type_of(result.results[0])
    batch, *spatial, channels = shape or old.shape
    dtype = old.dtype if kind == "ConvInteger" else x.dtype
    y = node(kind, nn.TensorType.of(dtype, [batch, channels, *spatial]), x.move_axis(-1, 1), *others, **how)
    y.ssa.name_hint = result.results[0].name_hint
    return y.move_axis(1, -1)


def _flat(pads: Pairs) -> list[Size]:
    return [pair[side] for side in (0, 1) for pair in pads]


def _window(op: Windowed) -> tuple[int, ...]:
    return (op.window or ()) if isinstance(op, nn.PoolOp) else sizes.static(nn.shape_of(op.weights)[:-2])


def _covering_pads(op: Windowed) -> Pairs:
    """Those with which exactly the result's windows fit, without `ceil_mode`. The op's own, if they will do."""
    spatial, counts = nn.shape_of(op.input)[1:-1], op.result.type.shape[1:-1]
    pads = []
    for (before, after), size, count, stride, span in zip(
        pads_of(op), spatial, counts, op.strides, spans(_window(op), op.dilations)
    ):
        fits = lambda pad: sizes.maximum((size + before + pad - span) // stride + 1, 0) == count  # noqa: B023
        least = (count - 1) * stride + span - size - before
        pads.append((before, next(filter(fits, [sizes.maximum(after, 0), after]), least)))
    return pads


def _own_pads(op: Windowed) -> dict[str, Any] | None:
    """The attribute that says the op's padding, if there is one."""
    window, pads = _window(op), _covering_pads(op)
    limits = window * 2 if isinstance(op, nn.PoolOp) else [math.inf] * 2 * len(window)
    if all(isinstance(pad, int) and 0 <= pad < limit for pad, limit in zip(_flat(pads), limits)):
        return {"pads": _flat(pads)}
    is_dense = set(op.dilations) == {1} and all(size >= stride for size, stride in zip(window, op.strides))
    return {"auto_pad": op.pads.upper()} if isinstance(op.pads, str) and is_dense else None


def _geometry(op: Windowed, x: Value, fill: Any) -> tuple[Value, dict[str, Any]]:
    how: dict[str, Any] = {"kernel_shape": _window(op), "strides": op.strides}
    how |= {} if set(op.dilations) == {1} else {"dilations": op.dilations}
    if (pads := _own_pads(op)) is not None:
        return x, how | pads
    return x.pad([(0, 0), *_covering_pads(op), (0, 0)], fill), how


def _taps(op: Windowed, x: Value, fill: Any) -> Iterator[tuple[tuple[int, ...], Value]]:
    """For each position in the window, the element that every window has there."""
    padded = x.pad([(0, 0), *_covering_pads(op), (0, 0)], fill)
    shape = [x.shape[0], *op.result.type.shape[1:-1], x.shape[-1]]
    for tap in itertools.product(*map(range, _window(op))):
        starts = [0, *(k * gap for k, gap in zip(tap, op.dilations)), 0]
        yield tap, padded.apply(nn.SliceOp, starts=starts, steps=[1, *op.strides, 1], shape=shape)


def _convolved_by_taps(op: nn.ConvOp, x: Value, weights: Value) -> Value:
    kind, (*window, inputs, outputs) = op.result.type, weights.shape
    x, weights = (value.cast(kind.dtype) for value in (x, weights))
    weights = weights.reshape([math.prod(window), inputs, op.groups, outputs // op.groups])
    rows = sizes.product(kind.shape[:-1])

    def term(number: int, seen: Value) -> Value:
        own = weights.take(0, number)
        if inputs == 1:
            return seen.reshape([rows, op.groups, 1]) * own
        return (seen.reshape([rows, op.groups, inputs]).move_axis(1, 0) @ own.move_axis(1, 0)).move_axis(0, 1)

    return reduce(Value.__add__, (term(at, seen) for at, (_, seen) in enumerate(_taps(op, x, 0)))).reshape(kind.shape)


def _with_bias(op: nn.FilterOp) -> nn.AddOp | None:
    """The addition of a vector that is the op's only user."""
    add, kind = sole_user(op.result, nn.AddOp), op.result.type
    if add is None or add.parent is not op.parent or add.result.type != kind or add.lhs is not op.result:
        return None
    shape = nn.shape_of(add.rhs)
    is_vector = shape[-1:] == kind.shape[-1:] and all(size == 1 for size in shape[:-1])
    return add if is_vector and add.rhs is not op.result and kind.dtype in (F32, dtypes.F64) else None


def _convolved(op: nn.ConvOp, last: Operation, x: Value, weights: Value, bias: list[Value]) -> Value:
    kind, zeros = "Conv", []
    if 0 in x.shape or 0 in weights.shape or dtypes.is_integer(x.dtype):
        if 0 in x.shape or (factors := byte_factors(op, x, weights)) is None:
            return reduce(Value.__add__, bias, _convolved_by_taps(op, x, weights))
        kind, (x, weights, *zeros) = "ConvInteger", factors
    x, how = _geometry(op, x, zeros[0] if zeros else 0)
    stored = weights.transpose([-1, -2, *range(x.rank - 2)])
    return _channels_first(kind, last, x, stored, *bias, *zeros, group=op.groups, **how)


def _spread(op: nn.ConvTransposeOp, last: Operation, x: Value, weights: Value, bias: list[Value]) -> Value:
    *window, inputs, outputs = weights.shape
    rank, pads = len(window), pads_of(op)
    grouped = weights.reshape([*window, inputs, op.groups, outputs // op.groups])
    stored = grouped.transpose([rank + 1, rank, rank + 2, *range(rank)])
    stored = stored.reshape([op.groups * inputs, outputs // op.groups, *window])
    how: Any = {"kernel_shape": window, "strides": op.strides, "dilations": op.dilations, "group": op.groups}
    if sizes.is_static(pads) and all(
        sizes.at_most(0, before) and sizes.at_most(1 - stride, after)
        for (before, after), stride in zip(pads, op.strides)
    ):
        how["pads"] = [sizes.maximum(pad, 0) for pad in _flat(pads)]
        how["output_padding"] = [sizes.maximum(-after, 0) for _, after in pads]
        return _channels_first("ConvTranspose", last, x, stored, *bias, **how)
    full = [(n - 1) * step + span for n, step, span in zip(x.shape[1:], op.strides, spans(tuple(window), op.dilations))]
    y = _channels_first("ConvTranspose", op, x, stored, shape=(x.shape[0], *full, outputs), **how)
    cuts = [(-before, want - have + before) for (before, _), want, have in zip(pads, op.result.type.shape[1:], full)]
    return reduce(Value.__add__, bias, y.pad([(0, 0), *cuts, (0, 0)]))


def _is_empty(op: nn.FilterOp | nn.PoolOp, rewriter: PatternRewriter) -> bool:
    """Replaces an op that gives no element, which runtimes refuse."""
    if is_empty := 0 in (kind := op.result.type).shape:
        replace(op, rewriter, nn.Graph.before(op, rewriter).full(kind.shape, 0, kind.dtype))
    return is_empty


class RaiseFilter(RewritePattern):
    """conv(x, w) + b → transpose(Conv(transpose(x), transpose(w), b)), and so for a transposed convolution"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.FilterOp, rewriter: PatternRewriter) -> None:
        dtype, is_hollow = op.result.type.dtype, any(0 in nn.shape_of(x) for x in op.operands)
        if _is_empty(op, rewriter):
            return
        if isinstance(op, nn.ConvTransposeOp) and (is_hollow or dtypes.is_integer(dtype)):
            return ConvolveEachPhase().match_and_rewrite(op, rewriter)
        add = _with_bias(op)
        graph = nn.Graph.before(last := add or op, rewriter)
        graph.location = op.location
        x, weights = (widen(graph.wrap(operand)) for operand in op.operands)
        bias = [graph.wrap(add.rhs).flatten()] if add else []
        build: Any = _convolved if isinstance(op, nn.ConvOp) else _spread
        replace(last, rewriter, build(op, last, x, weights, bias).cast(dtype))
        if add:
            rewriter.erase(op)


def _pooled_by_taps(op: nn.PoolOp, x: Value) -> Value:
    graph, spatial, lowest = x.graph, x.shape[1:-1], dtypes.extremes(nn.type_of(op.input).dtype)[0]
    if op.kind != "max_index" and _window(op) == spatial and set(_flat(_covering_pads(op))) == {0}:
        return x.reduce("add" if op.kind == "sum" else "max", range(1, x.rank - 1))
    seen = [tap for _, tap in _taps(op, x, 0 if op.kind == "sum" else lowest)]
    best = reduce(Value.__add__ if op.kind == "sum" else Value.maximum, seen)
    if op.kind != "max_index":
        return best
    places = graph.iota(sizes.product(spatial)).reshape([1, *spatial, 1])
    found = graph.constant(-1, I64)
    for value, (_, place) in reversed([*zip(seen, _taps(op, places, -1))]):
        found = graph.select((value.equal(best) | ~value.equal(value)) & (place >= 0), place, found)
    return found


@dataclass
class RaisePool(RewritePattern):
    """pool(x) → transpose(MaxPool(transpose(x))), and so for averages. A sum is an average times its count."""

    opset: int

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.PoolOp, rewriter: PatternRewriter) -> None:
        if op.window is None:
            return ReduceGlobalPool().match_and_rewrite(op, rewriter)
        if _is_empty(op, rewriter):
            return
        if op.kind == "lp":
            return SumLpPool().match_and_rewrite(op, rewriter)
        image, dtype = nn.type_of(op.input), op.result.type.dtype
        can_average = dtypes.is_float(image.dtype) and (self.opset >= 19 or set(op.dilations) == {1})
        has_node = (dtypes.is_float(image.dtype) or image.dtype in (I8, U8)) if op.kind == "max" else can_average
        has_node = has_node and op.kind != "max_index" and 0 not in image.shape
        if op.kind == "average" and not (has_node and self.pads_as_it_counts(op)):
            return SumAveragePool().match_and_rewrite(op, rewriter)
        taps, divide = math.prod(op.window), sole_user(op.result, nn.DivOp)
        graph = nn.Graph.before(op, rewriter)
        x = widen(graph.wrap(op.input))
        if not has_node:
            return replace(op, rewriter, _pooled_by_taps(op, x).cast(dtype))
        x, how = _geometry(op, x, dtypes.extremes(x.dtype)[0] if op.kind == "max" else 0)
        if op.kind == "max":
            return replace(op, rewriter, _channels_first("MaxPool", op, x, **how).cast(dtype))
        y = _channels_first(
            "AveragePool", op, x, count_include_pad=int(op.count_include_pad or op.kind == "sum"), **how
        )
        is_mean = divide and divide.result.type == op.result.type and scalar(graph.wrap(divide.rhs)) == taps
        if op.kind == "sum" and divide and is_mean:
            replace(divide, rewriter, y.cast(dtype))
            return rewriter.erase(op)
        replace(op, rewriter, (y * taps if op.kind == "sum" else y).cast(dtype))

    @staticmethod
    def pads_as_it_counts(op: nn.PoolOp) -> bool:
        """Whether `AveragePool` would divide each window by the same number."""
        if (pads := _own_pads(op)) is None or (set(op.dilations) != {1} and any(pads.get("pads", ()))):
            return False
        return not op.count_include_pad or "auto_pad" in pads or pads["pads"] == _flat(pads_of(op))

"""The ops for quantisation, detection and language models."""

import math

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...dialects.nn.blocks import MOST_STEPS
from ...dialects.nn.op import replaced
from ...symbolic.sizes import Expr
from ...tensors import dtypes
from ...tensors.dtypes import F32, I32, I64, U8
from .writers import carrier, is_empty, writes


@writes(nn.QuantizeOp, nn.DequantizeOp)
def linear_quantization(op: nn.QuantizationOp, opset: int, x: Value, *factors: Value) -> Value:
    """Those that `passes/export` has left, whose scales and zero points vary along one axis at most."""
    kind = "QuantizeLinear" if isinstance(op, nn.QuantizeOp) else "DequantizeLinear"
    axes = [x.rank - own.rank + axis for own in factors for axis, size in enumerate(own.shape) if size != 1]
    if not axes:
        return node(kind, op.result.type, x, *(own.reshape([]) for own in factors))
    return node(
        kind, op.result.type, x, *(own.flatten().broadcast([x.shape[axes[0]]]) for own in factors), axis=axes[0]
    )


@writes(nn.DequantizeBlocksOp)
def dequantize_blocks(op: nn.DequantizeBlocksOp, opset: int, codes: Value, scales: Value, *zeros: Value) -> Value:
    graph, kind, top = codes.graph, op.result.type, 2**op.bits
    zero = zeros[0] if zeros else graph.constant(top // 2, F32)
    if opset >= 21 and codes.array is not None and zero.array is not None and np.isin(zero.array, range(top)).all():
        stored = U8 if op.bits == 8 else dtypes.BY_NAME["ui4"]
        numbers = (codes.array[..., None] >> np.arange(0, 8, op.bits, dtype=U8)) & (top - 1)
        numbers = graph.constant(numbers.reshape(len(numbers), -1).astype(stored))
        zero = graph.constant(zero.array.astype(U8).astype(stored)).broadcast(scales.shape)
        return node("DequantizeLinear", kind, numbers, scales, zero, axis=1, block_size=op.block)
    # A node hides the codes from constant folding, which would store each as a float.
    wide = node("Cast", codes.type.with_dtype(I32), codes, to=I32).unsqueeze([2])
    numbers = (wide / (1 << np.arange(0, 8, op.bits)) % top).reshape([*scales.shape, op.block]).cast(F32)
    return (numbers - zero.unsqueeze([-1])) * scales.unsqueeze([2])


@writes(nn.RoundBlocksOp)
def round_blocks(op: nn.RoundBlocksOp, opset: int, x: Value) -> Value:
    blocks = x.reshape([x.count // op.block, op.block])
    scale = abs(blocks).reduce("max", [1]) / MOST_STEPS
    return (blocks / scale.maximum(np.finfo(F32).smallest_normal)).apply(nn.RoundOp) * (scale + (scale - scale))


@writes(nn.AttentionOp)
def attention(op: nn.AttentionOp, opset: int, *operands: Value) -> Value:
    dtype, (first, end) = op.result.type.dtype, (bound.unsqueeze([1, 3]) for bound in operands[3:5])
    q, k, v, *bias = (x.cast(carrier(dtype)) for x in (*operands[:3], *operands[5:]))
    graph, (batch, heads, queries, _), (_, shared, count, _) = q.graph, q.shape, k.shape
    # The heads that share keys become more rows of queries, so that the keys need no copy.
    grouped = lambda x: x.reshape([batch, shared, heads // shared * queries, x.shape[3]])
    apart = lambda x: x.reshape([batch, heads, queries, x.shape[3]])
    scores = apart(grouped(q).apply(nn.MatmulOp, k.move_axis(2, 3)))
    scores = (scores / op.cap).apply(nn.TanhOp) * op.cap if op.cap else scores
    scores = scores.apply(nn.AddOp, *bias) if bias else scores
    seen = (graph.iota(count) >= first) & (graph.iota(count) < end)
    weights = graph.select(seen, graph.select(seen, scores, -math.inf).apply(nn.SoftmaxOp, axis=3), 0)
    return apart(grouped(weights).apply(nn.MatmulOp, v)).move_axis(1, 2).cast(dtype)


@writes(nn.AppendOp)
def append(op: nn.AppendOp, opset: int, past: Value, *others: Value) -> Value:
    graph, axis = past.graph, 0 if op.leads else op.axis
    new, *start = (x.transpose(op.order(past.rank, op.axis, op.leads)) for x in others)
    if not start:
        return graph.concat([past, new], axis)
    kept, added, kind = past.shape[axis], new.shape[axis], op.result.type
    rows = graph.concat([past, new, graph.full(replaced(new.shape, axis, 1), 0, new.dtype)], axis)
    first, row = start[0].minimum(kept).minimum(op.size - added).maximum(0), graph.iota(op.size, axis, past.rank)
    places = graph.select(row < first, row, (row - first).minimum(added) + kept).broadcast(kind.shape)
    wide = carrier(kind.dtype) if kind.dtype in dtypes.STORAGE_ONLY else kind.dtype
    return node("GatherElements", kind.with_dtype(wide), rows.cast(wide), places, axis=axis).cast(kind.dtype)


@writes(nn.NmsOp)
def nms(op: nn.NmsOp, opset: int, boxes: Value, scores: Value, *limits: Value) -> Value:
    inputs = (boxes, scores, *(limit.reshape([1]) for limit in limits))
    return node("NonMaxSuppression", op.result.type, *inputs, defines=[op.count], center_point_box=int(op.center))


def _clashes(op: nn.GreedySelectOp, features: list[Value]) -> Value:
    """The op's region, on whole tensors."""
    graph, values = features[0].graph, dict[SSAValue, Value](zip(op.clash.block.args, features))
    known = lambda value: values[value] if value in values else graph.wrap(value)
    for inner in op.clash.ops:
        if isinstance(inner, nn.ConstantOp):
            values[inner.result] = graph.constant(inner.array)
        elif isinstance(inner, nn.ElementwiseOp):
            values[inner.result] = graph.build(type(inner), *map(known, inner.operands), **inner.parameters)
    return known(nn.yielded(op.clash).operands[0])


@writes(nn.GreedySelectOp)
def greedy_select(op: nn.GreedySelectOp, opset: int, items: Value, order: Value) -> Value:
    """Each trip keeps the first candidate that is left in every row, and strikes out those that clash with it."""
    graph, (batch, _, length) = items.graph, order.shape
    nothing = graph.full(op.result.type.shape, -1, I32)
    if is_empty(order.type) or is_empty(nothing.type):
        return nothing
    order = order.minimum(items.shape[1] - 1)
    candidates = items.gather(graph.iota(batch, 0, 3), order, clamp=True)
    features = [candidates.take(3, at) for at in range(len(op.clash.block.args) // 2)]
    is_any = lambda flags: flags.cast(I64).reduce("add", range(3)) > 0

    def keep_one(trip: Expr, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        left, kept = state
        first = left.apply(nn.ArgReduceOp, kind="max", axis=2)
        picked = lambda x: node("GatherElements", x.type.with_shape(first.shape), x, first, axis=2)
        kept = graph.select(graph.iota(op.limit).equal(trip) & picked(left), picked(order), kept)
        clashes = _clashes(op, [*features, *(picked(x.cast(carrier(x.dtype))).cast(x.dtype) for x in features)])
        left = left & ~clashes & (graph.iota(length) > first)
        return is_any(left), [left, kept], []

    listed = (order < 0).cast(I32).apply(nn.ScanOp, kind="add", axis=2).equal(0)
    return nn.build_loop(graph, op.limit, is_any(listed), [listed, nothing], keep_one)[0][1]

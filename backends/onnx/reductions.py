"""The ops that combine or order the elements along axes."""

from ...dialects import nn
from ...dialects.exported import node, nodes
from ...dialects.loop import identity
from ...dialects.nn import Value
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, F32, I32, I64, U64
from .writers import carrier, computed_in, is_empty, ordered_type, wrapping_type, writes

_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def reduced(kind: str, opset: int, op: nn.ReduceOp, x: Value) -> Value:
    result = op.result.type.with_dtype(x.dtype)
    if opset < 18 and kind != "ReduceSum":
        return node(kind, result, x, axes=op.axes)
    return node(kind, result, x, x.graph.sizes(op.axes))


def _wrapping_total(op: nn.ReduceOp, opset: int, x: Value) -> Value:
    """ONNX Runtime reduces integers in float64. Where that could round, the total is the last of a running one."""
    count = sizes.product(x.shape[axis] for axis in op.axes)
    if op.kind == "add" and x.dtype.itemsize < 8 and sizes.at_most(count, 2 ** (53 - 8 * x.dtype.itemsize)):
        return reduced("ReduceSum", opset, op, x.cast(I64)).cast(x.dtype)
    others = [axis for axis in range(x.rank) if axis not in op.axes]
    rows = x.transpose([*others, *op.axes]).reshape([op.result.type.count, count])
    rows = rows if isinstance(count, int) else rows.pad([(0, 0), (1, 0)], identity(op.kind, x.dtype))
    return rows.apply(nn.ScanOp, kind=op.kind, axis=1).slice(1, rows.shape[1] - 1, 1)


def _sortable(x: Value) -> Value:
    """In a type that runtimes can order. For uint64, adding 2^63 takes it to int64 in the same order."""
    return x.cast(I64) + -(2**63) if x.dtype == U64 else x.cast(carrier(x.dtype))


@writes(nn.ReduceOp)
def reduction(op: nn.ReduceOp, opset: int, x: Value) -> Value:
    if not op.axes or is_empty(x.type):
        return x.graph.full(op.result.type.shape, identity(op.kind, x.dtype), x.dtype) if op.axes else x
    if dtypes.is_integer(x.dtype) and op.kind in ("add", "mul"):
        return _wrapping_total(op, opset, x)
    if wrapping_type(x.dtype) is None:
        return reduced(_REDUCTIONS[op.kind], opset, op, x)
    if dtypes.is_float(x.dtype):
        return computed_in(op, carrier(x.dtype), [x])
    best = _sortable(x).reduce(op.kind, op.axes)
    if x.dtype == U64:
        return (best + -(2**63)).cast(U64)
    is_filled = all(isinstance(x.shape[axis], int) for axis in op.axes)
    return (best if is_filled else best.clip(*dtypes.extremes(x.dtype))).cast(x.dtype)


@writes(nn.ArgReduceOp)
def arg_reduce(op: nn.ArgReduceOp, opset: int, x: Value) -> Value:
    return node(f"Arg{op.kind.title()}", op.result.type, _sortable(x), axis=op.axis, select_last_index=int(op.last))


@writes(nn.ScanOp)
def scan(op: nn.ScanOp, opset: int, x: Value) -> Value:
    if wide := wrapping_type(x.dtype):
        return computed_in(op, wide, [x])
    if op.kind == "add" or opset >= 26:
        return node("CumSum" if op.kind == "add" else "CumProd", x.type, x, x.graph.sizes(op.axis))
    rows = x.move_axis(op.axis, 0)

    def step(trip: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        product = state[0] * rows.take(0, trip)
        return None, [product], [product]

    _, (products,) = nn.build_loop(x.graph, rows.shape[0], None, [x.graph.full(rows.shape[1:], 1, x.dtype)], step)
    return products.move_axis(0, op.axis)


@writes(nn.SoftmaxOp)
def softmax(op: nn.SoftmaxOp, opset: int, x: Value) -> Value:
    if wide := ordered_type(x.dtype):
        return computed_in(op, wide, [x])
    return node("LogSoftmax" if op.log else "Softmax", x.type, x, axis=op.axis)


def normalized(op: nn.NormalizeOp, opset: int, x: Value, *factors: Value) -> Value | None:
    """One node, if there is one for these axes. `factors` are a scale and a bias for them."""
    start = x.rank - len(op.axes)
    is_trailing = op.axes and op.axes[0] == start and sizes.is_static(x.shape[start:])
    if not is_trailing or x.dtype != F32 or opset < (17 if op.center else 23):
        return None
    factors = factors or (x.graph.full(x.shape[start:], 1, F32),)
    kind = "LayerNormalization" if op.center else "RMSNormalization"
    return node(kind, x.type, x, *factors, axis=start, epsilon=float(op.epsilon))


@writes(nn.NormalizeOp)
def normalize(op: nn.NormalizeOp, opset: int, x: Value) -> Value:
    if wide := ordered_type(x.dtype):
        return computed_in(op, wide, [x])
    if (whole := normalized(op, opset, x)) is not None:
        return whole
    x = x - x.mean(op.axes) if op.center else x
    return x / ((x * x).mean(op.axes) + op.epsilon).apply(nn.SqrtOp)


@writes(nn.MatmulOp)
def matmul(op: nn.MatmulOp, opset: int, a: Value, b: Value) -> Value:
    kind = op.result.type
    if is_empty(a.type):
        return a.graph.full(kind.shape, 0, kind.dtype)
    wide = wrapping_type(kind.dtype) or kind.dtype
    return node("MatMul", kind.with_dtype(wide), a.cast(wide), b.cast(wide)).cast(kind.dtype)


def _top(keys: Value, count: Size, descending: bool) -> list[Value]:
    """`TopK` is stable: of equal keys, the earlier comes first."""
    kind = keys.type.with_shape([*keys.shape[:-1], count])
    return nodes("TopK", [kind, kind.with_dtype(I64)], keys, keys.graph.sizes([count]), largest=int(descending))


@writes(nn.SortOp)
def sort(op: nn.SortOp, opset: int, keys: Value, keep: Value) -> Value:
    graph, keys = keys.graph, _sortable(keys)
    if keep.array is not None and keep.array.all():
        return _top(keys, op.count, op.descending)[1].cast(I32)
    order = _top(graph.select(keep, keys, 0), keys.shape[-1], op.descending)[1]
    flags = node("GatherElements", order.type.with_dtype(I32), keep.cast(I32).broadcast(keys.shape), order, axis=-1)
    kept, places = _top(flags, op.count, descending=True)
    return graph.select(kept.cast(BOOL), node("GatherElements", places.type, order, places, axis=-1), -1).cast(I32)

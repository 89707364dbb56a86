"""The ops that move elements."""

from collections.abc import Sequence

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import BF16, I8, I64, STORAGE_ONLY, U8
from .writers import carrier, computed_in, is_empty, ordered_type, wrapping_type, writes


@writes(nn.ReshapeOp, nn.TransposeOp, nn.BroadcastOp, nn.SliceOp, nn.GatherOp, nn.ConcatOp)
def in_a_whole_type(op: nn.NNOp, opset: int, *operands: Value) -> Value | None:
    """Few operators move the types of less than a byte, or floats of one."""
    dtype = operands[0].dtype
    if dtype not in STORAGE_ONLY and (dtype != BF16 or not isinstance(op, nn.BroadcastOp)):
        return None
    return computed_in(op, carrier(dtype), operands, None if isinstance(op, nn.ConcatOp) else 1)


@writes(nn.IotaOp)
def iota(op: nn.IotaOp, opset: int) -> Value:
    graph = nn.Graph.before(op)
    return node("Range", op.result.type, *map(graph.sizes, (0, op.count, 1)))


@writes(nn.ReshapeOp)
def reshape(op: nn.ReshapeOp, opset: int, x: Value) -> Value:
    """A 0 copies a size and a -1 takes what is left, which both spare the nodes that would compute it."""
    open_axes = [axis for axis, size in enumerate(op.shape) if not isinstance(size, int)]
    copies = all(x.shape[axis : axis + 1] == (op.shape[axis],) for axis in open_axes)
    if not copies and len(open_axes) > 1:
        return node("Reshape", op.result.type, x, x.graph.sizes(op.shape), allowzero=1)
    shape = [size if isinstance(size, int) else 0 if copies else -1 for size in op.shape]
    return node("Reshape", op.result.type, x, x.graph.sizes(shape))


@writes(nn.TransposeOp)
def transpose(op: nn.TransposeOp, opset: int, x: Value) -> Value:
    return node("Transpose", op.result.type, x, perm=op.perm) if op.perm else x


@writes(nn.BroadcastOp)
def broadcast(op: nn.BroadcastOp, opset: int, x: Value) -> Value:
    own = (None,) * (len(op.shape) - x.rank) + x.shape
    shape = [1 if have == want else want for have, want in zip(own, op.shape)]
    return node("Expand", op.result.type, x, x.graph.sizes(shape))


@writes(nn.ConcatOp)
def concat(op: nn.ConcatOp, opset: int, *pieces: Value) -> Value:
    return node("Concat", op.result.type, *(x for x in pieces if not is_empty(x.type)), axis=op.axis)


@writes(nn.SliceOp)
def strided_slice(op: nn.SliceOp, opset: int, x: Value) -> Value:
    cuts: list[tuple[Size, ...]] = []
    for axis, (start, step, count, size) in enumerate(zip(op.starts, op.steps, op.shape, x.shape)):
        if not isinstance(step, int) or not step:
            x = x.gather(x.graph.iota(count) * step + start, axis=axis)
        elif step < 0:  # counted from the end, where an end before the first element is not -1
            first = start * sizes.minimum(count, 1) - size
            cuts.append((first, first + count * step, axis, step))
        elif (start, step, count) != (0, 1, size):
            cuts.append((start, start + count * step, axis, step))
    return node("Slice", op.result.type, x, *map(x.graph.sizes, zip(*cuts))) if cuts else x


def _repeated(positions: Value, size: Size, mode: str) -> Value:
    if mode == "edge":
        return positions.clip(0, size - 1)
    if mode == "wrap":
        return positions % sizes.maximum(size, 1)
    period = sizes.maximum(2 * size - 2 * (mode == "reflect"), 1)
    turned = positions % period
    return turned.minimum(period - (mode == "symmetric") - turned)


@writes(nn.PadOp)
def pad(op: nn.PadOp, opset: int, x: Value, value: Value) -> Value:
    graph, shape = x.graph, op.result.type.shape
    if is_empty(x.type) or not x.rank:
        return value.broadcast(shape) if x.rank else x
    if x.dtype not in (I8, U8) and (wide := wrapping_type(x.dtype)):
        return computed_in(op, wide, [x, value])
    grown = [(sizes.maximum(before, 0), sizes.maximum(after, 0)) for before, after in op.pads]
    is_short = all(sizes.at_most(n + 1, size) or n == 0 for pair, size in zip(grown, x.shape) for n in pair)
    if op.mode != "constant" and not (op.mode in ("edge", "reflect") and is_short):
        for axis, (pair, count, size) in enumerate(zip(op.pads, shape, x.shape)):
            if pair != (0, 0):
                x = x.gather(_repeated(graph.iota(count) - pair[0], size, op.mode), axis=axis)
        return x
    kind = x.type.with_shape(size + before + after for size, (before, after) in zip(x.shape, grown))
    widths = graph.sizes([pair[side] for side in (0, 1) for pair in grown])
    x = node("Pad", kind, x, widths, *[value] * (op.mode == "constant"), mode=op.mode)
    starts = [low - before for (low, _), (before, _) in zip(grown, op.pads)]
    return x.apply(nn.SliceOp, starts=starts, steps=[1] * x.rank, shape=shape)


def _coordinates(indices: Sequence[Value]) -> Value:
    shape = nn.common_shape(*(index.shape for index in indices))
    return indices[0].graph.stack([index.cast(I64).broadcast(shape) for index in indices], -1)


def _to_front(x: Value, axis: int, count: int) -> Value:
    """Moves `count` axes from `axis` to the front."""
    return x.transpose([*range(axis, axis + count), *range(axis), *range(axis + count, x.rank)])


@writes(nn.GatherOp)
def gather(op: nn.GatherOp, opset: int, x: Value, *indices: Value) -> Value:
    kind = op.result.type
    if op.clamp:
        indices = tuple(index.cast(I64).clip(0, size - 1) for index, size in zip(indices, x.shape[op.axis :]))
    if len(indices) == 1:
        return node("Gather", kind, x, *indices, axis=op.axis)
    places = _coordinates(indices)
    source = _to_front(x, op.axis, len(indices))
    picked = node("GatherND", kind.with_shape(places.shape[:-1] + source.shape[len(indices) :]), source, places)
    return _to_front(picked, places.rank - 1, op.axis)


@writes(nn.ScatterOp)
def scatter(op: nn.ScatterOp, opset: int, x: Value, updates: Value, *indices: Value) -> Value:
    if is_empty(updates.type):
        return x
    if wide := (ordered_type if op.combine in ("min", "max") else wrapping_type)(x.dtype):
        return computed_in(op, wide, [x, updates, *indices], 2)
    places, target = _coordinates(indices), _to_front(x, op.axis, len(indices))
    how = {} if op.combine == "set" else {"reduction": op.combine}
    done = node("ScatterND", target.type, target, places, _to_front(updates, op.axis, places.rank - 1), **how)
    return _to_front(done, len(indices), op.axis)

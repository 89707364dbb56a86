"""Simplifications of the ops that move elements: chains become one op, and one that moves nothing goes."""

from collections.abc import Sequence

import numpy as np

from ...dialects import nn
from ...dialects.nn import Value, shape_of
from ...dialects.nn.op import replaced
from ...symbolic import sizes
from ...symbolic.sizes import Shape
from ...tensors import dtypes
from ..rewriting import producer
from .rules import Rule, compact, may_be_rewritten, never_crops, operands_of, scalar


def transposed(x: Value, perm: Sequence[int]) -> Value:
    """A transpose, or a reshape where only axes of size 1 move."""
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return x.reshape(x.shape[axis] for axis in perm) if moved == sorted(moved) else x.transpose(perm)


def sliced(x: Value, starts: Sequence[sizes.Size], steps: Sequence[sizes.Size], shape: Shape) -> Value:
    whole = all(start == 0 and (step == 1 or size == 1) for start, step, size in zip(starts, steps, shape))
    return x if whole and shape == x.shape else x.apply(nn.SliceOp, starts=starts, steps=steps, shape=shape)


def _summed(first: Sequence[Shape], second: Sequence[Shape]) -> list[Shape]:
    return [(a + c, b + d) for (a, b), (c, d) in zip(first, second)]


class MergeReshapes(Rule):
    """reshape(reshape(x)) → reshape(x), or x if the shape is its own"""

    op_types = nn.ReshapeOp

    def rewrite(self, op: nn.ReshapeOp, x: Value) -> Value | None:
        return x if x.shape == op.shape else next(iter(operands_of(x, nn.ReshapeOp)), None)


class MergeTransposes(Rule):
    """transpose(transpose(x, p), q) → transpose(x, [p[i] for i in q]), or a reshape if no element moves"""

    op_types = nn.TransposeOp

    def rewrite(self, op: nn.TransposeOp, x: Value) -> Value | None:
        if inner := producer(x.ssa, nn.TransposeOp):
            return transposed(x.graph.wrap(inner.input), [inner.perm[axis] for axis in op.perm])
        moved = [axis for axis in op.perm if x.shape[axis] != 1]
        return x if moved == sorted(moved) else None


class MergeBroadcasts(Rule):
    """broadcast(broadcast(x)) → broadcast(x), or a reshape if nothing is repeated"""

    op_types = nn.BroadcastOp

    def rewrite(self, op: nn.BroadcastOp, x: Value) -> Value | None:
        if (1,) * (len(op.shape) - x.rank) + x.shape == op.shape:
            return x
        return next((source.broadcast(op.shape) for source in operands_of(x, nn.BroadcastOp)), None)


class MergeSlices(Rule):
    """slice(slice(x)) → slice(x), or x if all of it is taken"""

    op_types = nn.SliceOp

    def rewrite(self, op: nn.SliceOp, x: Value) -> Value | None:
        if inner := producer(x.ssa, nn.SliceOp):
            starts = [first + start * step for first, start, step in zip(inner.starts, op.starts, inner.steps)]
            steps = [a * b for a, b in zip(inner.steps, op.steps)]
            return sliced(x.graph.wrap(inner.input), starts, steps, op.shape)
        return x if sliced(x, op.starts, op.steps, op.shape) is x else None


class SliceOnePiece(Rule):
    """slice(concat(a, b)) → slice(b), where it takes nothing from the other pieces"""

    op_types = nn.SliceOp

    def rewrite(self, op: nn.SliceOp, x: Value) -> Value | None:
        if not (concat := producer(x.ssa, nn.ConcatOp)):
            return None
        axis, first = concat.axis, op.starts[concat.axis]
        for piece in concat.inputs:
            length = shape_of(piece)[axis]
            if not sizes.at_most(length, first):
                ends = (first, first + (op.shape[axis] - 1) * op.steps[axis])
                if not all(sizes.at_most(0, end) and sizes.at_most(end + 1, length) for end in ends):
                    return None
                return sliced(x.graph.wrap(piece), replaced(op.starts, axis, first), op.steps, op.shape)
            first -= length
        return None


class FlattenConcat(Rule):
    """concat(concat(a, b), empty, c) → concat(a, b, c)"""

    op_types = nn.ConcatOp

    def rewrite(self, op: nn.ConcatOp, *pieces: Value) -> Value | None:
        if self.is_nested(op):
            return None  # the outermost one takes in the whole chain at once
        flat, waiting = [], list(reversed(pieces))
        while waiting:
            piece = waiting.pop()
            if (inner := producer(piece.ssa, nn.ConcatOp)) and inner.axis == op.axis and self.is_nested(inner):
                waiting += reversed(operands_of(piece, nn.ConcatOp))
            elif piece.shape[op.axis] != 0:
                flat.append(piece)
        changed = len(pieces) == 1 or [piece.ssa for piece in flat] != list(op.inputs)
        return pieces[0].graph.concat(flat or pieces[:1], op.axis) if changed else None

    @staticmethod
    def is_nested(op: nn.ConcatOp) -> bool:
        user = op.result.get_user_of_unique_use()
        return isinstance(user, nn.ConcatOp) and user.axis == op.axis and user.parent is op.parent


class RejoinSlices(Rule):
    """concat(x[:3], x[3:5]) → x[:5]"""

    op_types = nn.ConcatOp

    def rewrite(self, op: nn.ConcatOp, *pieces: Value) -> Value | None:
        if not (first := producer(pieces[0].ssa, nn.SliceOp)):
            return None
        starts = first.starts
        for piece in pieces:
            cut = producer(piece.ssa, nn.SliceOp)
            if not cut or (cut.input, cut.starts, cut.steps) != (first.input, starts, first.steps):
                return None
            starts = replaced(starts, op.axis, starts[op.axis] + cut.shape[op.axis] * cut.steps[op.axis])
        return sliced(pieces[0].graph.wrap(first.input), first.starts, first.steps, shape_of(op.result))


class MergePads(Rule):
    """pad(pad(x, v), v) → pad(x, v), and a pad that only crops is a slice"""

    op_types = nn.PadOp

    def rewrite(self, op: nn.PadOp, x: Value, value: Value) -> Value | None:
        if all(sizes.at_most(count, 0) for pair in op.pads for count in pair):
            return sliced(x, [-before for before, _ in op.pads], [1] * x.rank, shape_of(op.result))
        inner = producer(x.ssa, nn.PadOp)
        if not inner or not inner.mode == op.mode == "constant" or not never_crops(inner.pads + op.pads):
            return None
        if inner.value is not op.value:
            return None
        return x.graph.wrap(inner.input).pad(_summed(inner.pads, op.pads), value)


class FoldPadIntoWindow(Rule):
    """conv(pad(x, 0)) → conv(x) with more padding, and so for a pool whose own padding has the same value"""

    op_types = (nn.ConvOp, nn.PoolOp)

    def rewrite(self, op: nn.ConvOp | nn.PoolOp, x: Value, *weights: Value) -> Value | None:
        pad = producer(x.ssa, nn.PadOp)
        if not pad or pad.mode != "constant" or isinstance(op.pads, str) or not pad.pads[0] == pad.pads[-1] == (0, 0):
            return None
        if isinstance(op, nn.PoolOp) and (op.kind not in ("max", "sum") or op.window is None or op.ceil_mode):
            return None
        source, value = operands_of(x, nn.PadOp)
        own = dtypes.extremes(x.dtype)[0] if isinstance(op, nn.PoolOp) and op.kind == "max" else 0
        if scalar(value) != own or not never_crops(pad.pads):
            return None
        return source.apply(type(op), *weights, **op.parameters | {"pads": _summed(pad.pads[1:-1], op.pads)})


class GatherByStride(Rule):
    """x[[1, 3, 5]] → a slice, and x[[0, 0, 1, 1]] (a nearest-neighbour resize) → a broadcast"""

    op_types = nn.GatherOp

    def rewrite(self, op: nn.GatherOp, x: Value, index: Value, *more: Value) -> Value | None:
        length = x.shape[op.axis]
        if more:
            return None
        if isinstance(index.ssa.owner, nn.IotaOp) and sizes.at_most(index.shape[0], length):
            return x.slice(op.axis, 0, index.shape[0])
        if index.array is None or not index.array.size:
            return None
        positions = index.array.reshape(-1).astype(np.int64)
        if isinstance(length, int):
            positions = np.clip(positions, 0, length - 1) if op.clamp else positions + length * (positions < 0)
        if positions.min() < 0 or not sizes.at_most(int(positions.max()) + 1, length):
            return None
        repeats = int(np.argmax(positions != positions[0])) or len(positions)
        distinct = positions[::repeats]
        step = int(distinct[1] - distinct[0]) if len(distinct) > 1 else 1
        if not np.array_equal(positions, np.repeat(distinct[0] + step * np.arange(len(distinct)), repeats)):
            return None
        taken = x.slice(op.axis, int(distinct[0]), len(distinct), step)
        if repeats == 1:
            return taken
        return taken.unsqueeze([op.axis + 1]).broadcast(replaced(taken.shape, op.axis, len(distinct), repeats))


class IndexWholeRows(Rule):
    """x[broadcast(i), iota] → x[i], where PyTorch's gather or scatter repeats each index along a row"""

    op_types = (nn.GatherOp, nn.ScatterOp)

    def rewrite(self, op: nn.GatherOp | nn.ScatterOp, x: Value, *operands: Value) -> Value | None:
        updates, (*indices, last) = operands[: -len(op.indices)], operands[-len(op.indices) :]
        if not indices or not _counts_along_a_row(last, x.shape[op.axis + len(indices)]):
            return None
        if not all(map(_is_level_along_rows, indices)):
            return None
        rank = max(index.rank for index in (*indices, last))
        return x.apply(type(op), *updates, *(_first_column(index, rank) for index in indices), **op.parameters)


def _before(x: Value, kind: type[nn.NNOp]) -> Value:
    """The input of such an op if one made `x`, and else `x`."""
    return next(iter(operands_of(x, kind)), x)


def _counts_along_a_row(index: Value, length: sizes.Size) -> bool:
    if not sizes.at_most(1, length) or index.shape[-1:] != (length,) or index.count != length:
        return False
    if index.array is not None:
        return np.array_equal(index.array.reshape(-1), np.arange(index.array.size))
    return isinstance(_before(index, nn.ReshapeOp).ssa.owner, nn.IotaOp)


def _is_level_along_rows(index: Value) -> bool:
    if index.array is not None:
        return bool(((rows := np.atleast_1d(compact(index.array))) == rows[..., :1]).all())
    return _before(index, nn.BroadcastOp).shape[-1:] in ((), (1,))


def _first_column(index: Value, rank: int) -> Value:
    shape = ((1,) * rank + index.shape)[-rank:-1]
    if index.array is not None:
        return index.graph.constant(np.atleast_1d(index.array)[..., 0]).reshape(shape)
    return _before(index, nn.BroadcastOp).broadcast([*shape, 1]).reshape(shape)


class DropTrivialReduction(Rule):
    """A reduction along axes of size 1 is its input, and a pool with a window of one element is a slice."""

    op_types = (nn.ReduceOp, nn.PoolOp)

    def rewrite(self, op: nn.ReduceOp | nn.PoolOp, x: Value) -> Value | None:
        if isinstance(op, nn.ReduceOp):
            return x if all(x.shape[axis] == 1 for axis in op.axes) else None
        if op.kind not in ("max", "sum") or set(op.window or ()) != {1} or set(op.pads) != {(0, 0)}:
            return None
        return sliced(x, [0] * x.rank, [1, *op.strides, 1], shape_of(op.result))


class FlattenInStoredOrder(Rule):
    """flatten(transpose(x)) @ w → flatten(x) @ w with its rows reordered, as before a classifier"""

    op_types = nn.MatmulOp
    LIMIT = 1 << 22  # beyond it, copying the weights costs more than many runs of the transpose

    def rewrite(self, op: nn.MatmulOp, rows: Value, weights: Value) -> Value | None:
        flatten = producer(rows.ssa, nn.ReshapeOp)
        transpose = flatten and producer(flatten.input, nn.TransposeOp)
        if not transpose or (array := weights.array) is None or array.ndim != 2:
            return None
        if not 0 < array.size <= self.LIMIT or not may_be_rewritten(weights):
            return None
        perm, shape = transpose.perm, shape_of(transpose.result)
        for kept in range(len(perm)):
            if sizes.product(shape[kept:]) == len(array) and perm[:kept] == tuple(range(kept)):
                stored = weights.reshape([*shape[kept:], array.shape[1]])
                stored = stored.transpose([*np.argsort(perm[kept:]), len(perm) - kept]).reshape(array.shape)
                return rows.graph.wrap(transpose.input).reshape(rows.shape).apply(nn.MatmulOp, stored, **op.parameters)
        return None


RULES = (
    MergeReshapes(),
    MergeTransposes(),
    MergeBroadcasts(),
    MergeSlices(),
    SliceOnePiece(),
    FlattenConcat(),
    RejoinSlices(),
    MergePads(),
    FoldPadIntoWindow(),
    GatherByStride(),
    IndexWholeRows(),
    DropTrivialReduction(),
    FlattenInStoredOrder(),
)

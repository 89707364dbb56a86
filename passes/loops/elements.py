"""Lowerings in which each element of the result is a formula in a few elements of the operands."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn, simd
from ...dialects.loop import Body, Scalar
from ...dialects.nn.op import replaced
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors import dtypes
from ..optimize.narrow_weights import stored
from .blocks import panels_of
from .inner_products import tied_lookup
from .lowering import LoopBuilder, broadcast_index, lowering, read_broadcast

_MULTIPLIED_POWERS = 4
_SHORTEST_COPIED_ROW = 16
_LONGEST_FORMULA = 12  # ops that one lowering takes in; `fuse-producers` decides on longer chains


def apply_elementwise(body: Body, op: nn.ElementwiseOp, operands: Sequence[Scalar]) -> Scalar:
    if isinstance(op, nn.PowOp):
        return _power(body, operands[0], operands[1], nn.constant_array(op.rhs))
    if isinstance(op, nn.CastOp):
        return operands[0].cast(op.to)
    return body.compute(op.name.removeprefix("nn."), *operands, to=op.parameters.get("to"))


def _power(body: Body, base: Scalar, exponent: Scalar, known: np.ndarray | None) -> Scalar:
    if known is not None and known.size == 1 and known.item() in range(1, _MULTIPLIED_POWERS + 1):
        result = base
        for _ in range(int(known.item()) - 1):
            result = result * base
        return result
    if dtypes.is_float(base.dtype):
        return body.compute("pow", base, exponent)

    def step(bit: Size, result: Scalar, square: Scalar) -> list[Scalar]:
        return [((exponent >> bit) & 1).equals(1).select(result * square, result), square * square]

    result = body.loop(8 * base.dtype.itemsize, step, [body.constant(1, base.dtype), base])[0]
    vanishes = (exponent < 0) & ~base.apply("abs").equals(1)
    return vanishes.select(0, result)


def is_formula(op: Any) -> bool:
    return isinstance(op, nn.ElementwiseOp) and op.name.startswith("nn.") and op.name[3:] in simd.COMPUTE


@lowering(nn.ElementwiseOp)
def elementwise(op: nn.ElementwiseOp, builder: LoopBuilder) -> SSAValue | None:
    """Takes in the element-wise ops that only it uses. Maps of their own would be built only to be inlined."""
    if not is_formula(op):
        return None
    taken: list[nn.ElementwiseOp] = []
    budget = _LONGEST_FORMULA

    def element(own: nn.ElementwiseOp, body: Body, index: list[Size]) -> Scalar:
        nonlocal budget
        operands = []
        for x in own.operands:
            is_private = x.has_one_use() and x.owner.parent is op.parent and nn.shape_of(x) == op.result.type.shape
            if is_private and budget and is_formula(x.owner) and not isinstance(x.owner, nn.PowOp):
                budget -= 1
                operands.append(element(cast(nn.ElementwiseOp, x.owner), body, index))
            else:
                operands.append(read_broadcast(body, x, index))
        taken.append(own)
        return apply_elementwise(body, own, operands)

    builder.fused = taken
    return builder.tabulate(op.result.type, partial(element, op))


@lowering(nn.IotaOp)
def iota(op: nn.IotaOp, builder: LoopBuilder) -> SSAValue:
    return builder.tabulate(op.result.type, lambda body, i: body.index(i[0]))


@lowering(nn.SizesOp)
def size_table(op: nn.SizesOp, builder: LoopBuilder) -> SSAValue:
    if len(op.values) == 1:
        return builder.tabulate(op.result.type, lambda body, i: body.index(op.values[0]).cast(op.dtype))
    with builder.map([], op.result.type) as body:
        for position, value in enumerate(op.values):
            body.write(body.outputs[0], [position], body.index(value).cast(op.dtype))
    return builder.results[0]


@lowering(nn.ReshapeOp)
def reshape(op: nn.ReshapeOp, builder: LoopBuilder) -> SSAValue:
    return builder.view(op.input, op.shape)


def read_through(body: Body, tensor: SSAValue, index: Sequence[Size]) -> Scalar:
    """Reads what the tensor was moved, widened or scaled from, which spares a copy of a whole cache."""
    match op := tensor.owner:
        case nn.TransposeOp():
            return read_through(body, op.input, [index[at] for at in np.argsort(op.perm)])
        case nn.SliceOp():
            return read_through(body, op.input, [a + b * c for a, b, c in zip(op.starts, index, op.steps)])
        case nn.BroadcastOp():
            return read_through(body, op.input, stretched_index(index, op))
        case nn.ReshapeOp() if isinstance(op.input.owner, nn.MovementOp | nn.CastOp | nn.MulOp):
            return read_through(body, op.input, body.ranges.regroup(index, op.shape, nn.shape_of(op.input)))
        case nn.CastOp() if nn.type_of(op.input).dtype.itemsize < op.result.type.dtype.itemsize:
            return read_through(body, op.input, index).cast(op.to)
        case nn.MulOp() if nn.type_of(op.rhs).count == 1 and op.lhs.type == op.result.type:
            return read_through(body, op.lhs, index) * read_broadcast(body, op.rhs, index)
        case _:
            return body.read(tensor, index)


@lowering(nn.TransposeOp)
def transpose(op: nn.TransposeOp, builder: LoopBuilder) -> SSAValue:
    return builder.tabulate(op.result.type, lambda body, i: body.read(op.input, [i[at] for at in np.argsort(op.perm)]))


def stretched_index(index: Sequence[Size], op: nn.BroadcastOp) -> list[Size]:
    """In the op's input, where an open size may turn out to be 1."""
    shape = nn.shape_of(op.input)
    axes = zip(broadcast_index(index, shape), shape, op.shape[len(op.shape) - len(shape) :])
    return [i if have == want else i * sizes.is_less(1, have) for i, have, want in axes]


@lowering(nn.BroadcastOp)
def broadcast(op: nn.BroadcastOp, builder: LoopBuilder) -> SSAValue:
    return builder.tabulate(op.result.type, lambda body, i: body.read(op.input, stretched_index(i, op)))


@lowering(nn.SliceOp)
def strided_slice(op: nn.SliceOp, builder: LoopBuilder) -> SSAValue:
    return builder.tabulate(
        op.result.type, lambda body, i: body.read(op.input, [a + b * c for a, b, c in zip(op.starts, i, op.steps)])
    )


def _repeated(body: Body, position: Size, size: Size, mode: str) -> Size:
    if body.ranges.within(position, size):
        return position
    if mode == "edge":
        return sizes.maximum(sizes.minimum(position, size - 1), 0)
    if mode == "wrap":
        return position % size
    period = 2 * size - (2 if mode == "reflect" else 0)
    turned = position % period
    return sizes.minimum(turned, sizes.maximum(period - turned - (mode == "symmetric"), 0))


@lowering(nn.PadOp)
def pad(op: nn.PadOp, builder: LoopBuilder) -> SSAValue:
    if op.mode != "constant":

        def element(body: Body, index: list[Size]) -> Scalar:
            axes = zip(index, nn.shape_of(op.input), op.pads)
            return body.read(op.input, [_repeated(body, i - p[0], n, op.mode) for i, n, p in axes])

        (before, after), length = op.pads[-1], nn.shape_of(op.input)[-1]
        grows_rows = isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0 and before + after
        if not grows_rows or sizes.at_most(length, _SHORTEST_COPIED_ROW - 1) or not builder.machine.word_lanes:
            return builder.tabulate(op.result.type, element)
        with builder.map(op.result.type.shape[:-1], op.result.type) as body:  # most of a row is then a plain copy
            for start, count in ((0, before), (before, length), (before + length, after)):
                with body.each([count]) as (at,):
                    place = [*body.point, start + at]
                    body.write(body.outputs[0], place, element(body, place))
        return builder.results[0]
    grown, starts = padded(builder, op.input, op.pads, op.value)
    if grown.type == op.result.type and all(start == 0 for start in starts):
        return grown
    return builder.tabulate(op.result.type, lambda body, i: body.read(grown, [a + b for a, b in zip(starts, i)]))


def padded(
    builder: LoopBuilder, x: SSAValue, pads: Sequence[tuple[Size, Size]], fill: Any
) -> tuple[SSAValue, list[Size]]:
    """`x` in a border of `fill`, a number or a scalar tensor, and where the padded tensor starts in that.

    Nothing is cropped, so the start is not 0 where a pad is negative. The copy fuses into the producer of `x`, so
    padding costs only the border, and no kernel that reads it has to test an index.
    """
    inner, widths = nn.shape_of(x), [(sizes.maximum(a, 0), sizes.maximum(b, 0)) for a, b in pads]
    starts = [low - before for (low, _), (before, _) in zip(widths, pads)]
    if all(pair == (0, 0) for pair in widths):
        return x, starts
    kind = nn.type_of(x).with_shape(size + a + b for size, (a, b) in zip(inner, widths))
    strategy, builder.strategy = builder.strategy, ""
    with builder.map(inner, kind) as body:
        body.write(body.outputs[0], [i + a for i, (a, _) in zip(body.point, widths)], body.read(x, body.point))
    middle = builder.results[0]
    last = max(axis for axis, pair in enumerate(widths) if pair != (0, 0))
    run, (before, after) = sizes.product(kind.shape[last + 1 :]), widths[last]
    rows = (*kind.shape[:last], kind.shape[last] * run)
    builder.strategy = "border"
    with builder.map(kind.shape[:last], kind) as body:
        value = body.read(fill, []) if isinstance(fill, SSAValue) else body.constant(fill, kind.dtype)

        def fill_run(start: Size, count: Size) -> None:
            if count != 0:
                with body.each([count * run]) as (j,):
                    body.write(body.outputs[0], [*body.point, start * run + j], value, rows)

        margin: Size = 0  # negative in a row that is all border
        for i, size, (a, b) in zip(body.point, inner, widths):
            for distance in ([i - a] if a != 0 else []) + ([a + size - 1 - i] if b != 0 else []):
                margin = sizes.minimum(margin, distance)
        with body.when(margin, 0):
            fill_run(0, kind.shape[last])
        with body.when(-1, margin):
            fill_run(0, before)
            fill_run(before + inner[last], after)
    builder.strategy = strategy
    return builder.join([builder.results[0], middle]), starts


def _pieces(op: nn.ConcatOp) -> list[SSAValue]:
    """With those of inner concatenations, which would otherwise be copied twice."""
    pieces: list[SSAValue] = []
    for piece in op.inputs:
        nested = isinstance(inner := piece.owner, nn.ConcatOp) and inner.axis == op.axis and piece.has_one_use()
        pieces += _pieces(piece.owner) if nested else [piece]  # pyright: ignore[reportArgumentType]
    return pieces


@lowering(nn.ConcatOp)
def concat(op: nn.ConcatOp, builder: LoopBuilder) -> SSAValue:
    kind, pieces, parts, start = op.result.type, _pieces(op), [], 0
    # The state of a loop that grows at its end is extended in place, so that appending costs only what is appended.
    state = pieces[0].owner
    appends = state is op.parent and isinstance(op.parent_op(), nn.LoopOp) and len(pieces) == 2
    appends = appends and all(size == 1 for size in kind.shape[: op.axis])
    for piece in pieces:
        shape = nn.shape_of(piece)
        if not appends or piece is not pieces[0] or start != 0:
            with builder.map(shape, kind, initial=pieces[0] if appends else None) as body:
                moved = replaced(body.point, op.axis, body.point[op.axis] + start)
                body.write(body.outputs[0], moved, body.read(piece, body.point))
            parts.append(builder.results[0])
        start += shape[op.axis]
    return parts[-1] if appends and parts else builder.join(parts) if parts else pieces[0]


def looked_up(body: Body, index: Scalar, size: Size, wraps: bool) -> Size:
    if wraps:
        index = index.cast(dtypes.I64) if not isinstance(size, int) or size >= 1 << 31 else index
        index = (index < 0).select(index + size, index)
    return body.let(index, size)


def may_be_negative(index: SSAValue) -> bool:
    known = nn.constant_array(index)
    return not isinstance(index.owner, nn.IotaOp) and (known is None or bool((known < 0).any()))


@lowering(nn.GatherOp)
def gather(op: nn.GatherOp, builder: LoopBuilder) -> SSAValue:
    shape, panels = nn.shape_of(op.input), panels_of(op.input, builder)
    end = op.result.type.rank - (len(shape) - op.axis - len(op.indices))

    def found(body: Body, i: list[Size]) -> list[Size]:
        return [
            looked_up(body, read_broadcast(body, index, i), size, not op.clamp and may_be_negative(index))
            for index, size in zip(op.indices, shape[op.axis :])
        ]

    def element(body: Body, i: list[Size]) -> Scalar:
        place = [*i[: op.axis], *found(body, i[op.axis : end]), *i[end:]]
        return panels.element(body, *place) if panels else body.read(stored(op.input), place).cast(op.result.type.dtype)

    return tied_lookup(op, builder, lambda body, i: found(body, i)[0]) or builder.tabulate(op.result.type, element)

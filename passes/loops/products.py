"""Lowerings of matrix products, convolutions and pools."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ...dialects import loop, nn
from ...dialects.loop import Body, Scalar, identity
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ...tensors import dtypes
from ..optimize.conv_strategies import WINOGRAD_DOT, WINOGRAD_TILED
from ..optimize.narrow_weights import stored
from . import winograd
from .attention import attention
from .blocks import block_product
from .byte_depthwise import depthwise_by_dots
from .elements import padded
from .halves import halved, paired_product
from .inner_products import inner_product, paired_weights
from .integers import Factors, factors
from .long_sums import Block, blocked_sum, product_blocks
from .lowering import LoopBuilder, broadcast_index, lowering, read_broadcast, spread_pitch
from .reductions import position_of
from .windows import Windows

_SMALL_MATRIX = 1 << 15  # elements, which stay in the cache however they lie
_FEW_ROWS = 96  # of a product; these would not repay a copy of its other operand


def _is_worth_aligning(op: nn.MatmulOp, builder: LoopBuilder) -> bool:
    """An open number of rows may be 1, unless the operand grows with it."""
    rows, (terms, columns) = op.result.type.shape[-2], nn.shape_of(op.rhs)[-2:]
    is_computed = not loop.is_constant(stored(op.rhs)) and dtypes.is_float(op.result.type.dtype)
    is_small = sizes.at_most(columns, 16) or sizes.at_most(terms * columns, _SMALL_MATRIX)
    is_reused = rows > _FEW_ROWS if isinstance(rows, int) else rows in (terms, columns)
    return builder.machine.line_bytes > 0 and is_computed and is_reused and not is_small


def _with_aligned_rows(builder: LoopBuilder, x: SSAValue) -> SSAValue:
    kind = nn.type_of(x)
    pitch = spread_pitch(builder, kind.shape[-1], kind.dtype)
    with builder.map(kind.shape, kind.with_shape([*kind.shape[:-1], pitch])) as body:
        body.write(body.outputs[0], body.point, body.read(x, body.point))
    return builder.results[0]


@lowering(nn.MatmulOp)
def matmul(op: nn.MatmulOp, builder: LoopBuilder) -> SSAValue:
    if (fused := attention(op, builder) or block_product(op, builder) or paired_product(op, builder)) is not None:
        return fused
    if weights := paired_weights(op):
        term = lambda body, row, index: body.read(op.lhs, [*row, *index])
        return inner_product(builder, op.result.type, weights, nn.shape_of(op.lhs)[-1:], term)
    kind, operands = op.result.type, halved(op, builder) or factors(builder, op.lhs, op.rhs, op.accumulator, True)
    a = operands.x
    if missing := -nn.shape_of(op.rhs)[-2] % operands.group:
        a = padded(builder, a, [*[(0, 0)] * (len(nn.shape_of(a)) - 1), (0, missing)], 0)[0]
        operands = operands.extended(builder, -2, sizes.fixed(missing))
    if _is_worth_aligning(op, builder):
        operands = replace(operands, weights=_with_aligned_rows(builder, op.rhs))
    b, correction = operands.weights, operands.correction((-2,))
    corrections = None if correction is None else builder.constant(correction)
    column_sums = None if operands.row_zero is None else builder.constant(operands.sums((-2,)))
    builder.strategy = "matmul"

    def block_sum(body: Body, index: Sequence[Size], block: Block) -> Scalar:
        *batch, m, n = index
        left, right = (broadcast_index(batch, nn.shape_of(x)[:-2]) for x in (a, b))
        pair = lambda k: (body.read(a, [*left, m, block.start + k]), body.read(b, [*right, block.start + k, n]))
        return body.contract(kind.dtype, [block.terms], pair, operands.offset)

    whole_sum = blocked_sum(builder, kind, product_blocks(op, builder, b), block_sum)

    def element(body: Body, index: list[Size]) -> Scalar:
        total, right, n = whole_sum(body, index), broadcast_index(index[:-2], nn.shape_of(b)[:-2]), index[-1]
        total = total if corrections is None else total + body.read(corrections, [*right, n])
        if operands.row_zero is None or column_sums is None:
            return total
        zero = read_broadcast(body, operands.row_zero, index).cast(kind.dtype)
        return total - zero * body.read(column_sums, [*right, n])

    return builder.tabulate(kind, element)


@lowering(nn.ConvOp)
def conv(op: nn.ConvOp, builder: LoopBuilder) -> SSAValue:
    builder.strategy = op.strategy or "direct"
    if op.strategy in WINOGRAD_TILED:
        return winograd.convolve(op, builder)
    if weights := paired_weights(op):
        image = Windows(builder, op, op.input, (terms := nn.shape_of(op.weights)[:-1])[:-1], 0)
        term = lambda body, row, index: image.read(body, row[0], row[1:], index[:-1], index[-1])
        return inner_product(builder, op.result.type, weights, terms, term)
    if (stacked := depthwise_by_dots(op, builder)) is not None:
        return stacked
    if op.strategy == WINOGRAD_DOT:
        builder.strategy = "matmul" if set(nn.shape_of(op.weights)[:-2]) <= {1} else "direct"
    kind, (*window, inputs, outputs) = op.result.type, nn.shape_of(op.weights)
    operands = Factors(op.input, op.weights)
    if op.groups == 1:
        operands = halved(op, builder) or factors(builder, op.input, op.weights, op.accumulator)
    extra_channels = 0
    # The terms that lie side by side must fill whole dot products: zero weights make up the rest. For floats
    # those must meet padding, since zero would not cancel an infinite neighbour.
    adjacent = window[-1] if op.dilations[-1] == 1 and not dtypes.is_float(kind.dtype) else 1
    if (adjacent * inputs) % operands.group:
        assert isinstance(inputs, int) and isinstance(adjacent, int)
        wider = next(extra for extra in range(4) if not (adjacent + extra) * inputs % operands.group)
        if adjacent > 1 and wider * inputs <= -inputs % operands.group * adjacent:
            operands = operands.extended(builder, -3, wider)
        else:
            operands = operands.extended(builder, -2, extra_channels := -inputs % operands.group)
        *window, inputs, _ = nn.shape_of(operands.weights)
    windows = Windows(builder, op, operands.x, window, operands.zero, extra_channels)
    correction = operands.correction(tuple(range(kind.rank - 1)))
    corrections = None if correction is None else builder.constant(correction)
    with builder.map([*kind.shape[:-1], op.groups, outputs // op.groups], kind) as body:
        batch, *point, group, member = body.point
        output = group * (outputs // op.groups) + member

        def pair(*k: Size) -> tuple[Scalar, Scalar]:
            seen = windows.read(body, batch, point, k[:-1], group * inputs + k[-1])
            return seen, body.read(operands.weights, [*k, output])

        total = body.contract(kind.dtype, [*window, inputs], pair, operands.offset)
        total = total if corrections is None else total + body.read(corrections, [output])
        body.write(body.outputs[0], [batch, *point, output], total)
    return builder.results[0]


@lowering(nn.PoolOp)
def pool(op: nn.PoolOp, builder: LoopBuilder) -> SSAValue:
    window, image, how = op.window or (), nn.type_of(op.input), "add" if op.kind == "sum" else "max"
    windows = Windows(builder, op, op.input, window, identity(how, image.dtype))

    def element(body: Body, index: list[Size]) -> Scalar:
        batch, *point, channel = index
        value = lambda *tap: windows.read(body, batch, point, tap, channel)
        best = body.reduce(how, window, value)
        if op.kind != "max_index":
            return best
        nowhere = identity("min", dtypes.I64)

        def place(*tap: Size) -> Scalar:
            inside = [p - pair[0] for p, pair in zip(windows.positions(point, tap), op.pads)]  # pyright: ignore
            flat = body.index(indices.flatten(inside, image.shape[1:-1]))
            for position, size in zip(inside, image.shape[1:]):
                flat = ((body.index(position) >= 0) & (body.index(position) < size)).select(flat, nowhere)
            return position_of(value(*tap), best, flat, "min")

        first = body.reduce("min", window, place)
        return first.equals(nowhere).select(-1, first)

    return builder.tabulate(op.result.type, element)

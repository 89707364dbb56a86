"""Turns float ops between dequantisations and quantisations into integer ones.

Each pattern moves `nn.dequantize` one op further down, until it meets an `nn.quantize` or an op that needs floats.
"""

from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.quantization import centered, dequantized
from ...symbolic import sizes
from ...tensors import dtypes
from ...tensors.dtypes import F32, I32, I64, DType
from ..rewriting import PatternPass, producer, replace
from ..value_ranges import depth_of

MAX_DEPTH = (2**31 - 1) // (255 * 255)  # the longest sum of 8-bit products that cannot overflow int32


class _Parts(NamedTuple):
    stored: nn.Value
    scale: nn.Value
    zero_point: nn.Value

    def varies_along(self) -> set[int]:
        """The axes, counted from the end, on which the parameters are not one number."""
        shapes = self.scale.shape, self.zero_point.shape
        return {axis - len(shape) for shape in shapes for axis, size in enumerate(shape) if size != 1}

    @property
    def keeps_order(self) -> bool:
        """Whether the scale is positive, and too small to make anything infinite."""
        return self.scale.array is not None and bool(((self.scale.array > 0) & (self.scale.array < 2.0**90)).all())

    @property
    def is_sum(self) -> bool:
        zero_point = self.zero_point.array
        return self.stored.dtype == I32 and self.keeps_order and zero_point is not None and not zero_point.any()


def _parts(op: Operation, rewriter: PatternRewriter, value: SSAValue) -> _Parts | None:
    source = producer(value, nn.DequantizeOp)
    if source is None or source.result.type != nn.type_of(source.input).with_dtype(F32):
        return None
    if any(source.open_requirements()):  # moving or merging the op would drop its run-time checks
        return None
    return _Parts(*map(nn.Graph.before(op, rewriter).wrap, source.operands))


def _same(a: nn.Value, b: nn.Value) -> bool:
    if a.array is None or b.array is None or a.dtype != b.dtype:
        return a.ssa is b.ssa
    return bool((a.array == b.array).all())


def _picks_elements(op: nn.PoolOp) -> bool:
    """Whether each result is an element of the input. A window of nothing but padding is not."""
    if op.kind != "max" or op.window is None or set(op.dilations) != {1}:
        return False
    pairs = () if isinstance(op.pads, str) else op.pads
    fits = all(sizes.at_most(pad + 1, size) for pair, size in zip(pairs, op.window) for pad in pair)
    return fits and all(sizes.at_most(1, size) for size in nn.shape_of(op.input)[1:-1])


class TransposeBeforeDequantize(RewritePattern):
    """transpose(dequantize(q, s, z)) → dequantize(transpose(q), transpose(s), transpose(z))"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.TransposeOp, rewriter: PatternRewriter) -> None:
        if parts := _parts(op, rewriter, op.input):
            moved = [x.with_rank(len(op.perm)).transpose(op.perm) if x.rank else x for x in parts]
            replace(op, rewriter, dequantized(*moved))


class PickBeforeDequantize(RewritePattern):
    """pick(dequantize(q, s, z)) → dequantize(pick(q), s, z), for a reshape, slice, gather or max pool and one scale"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: nn.ReshapeOp | nn.SliceOp | nn.GatherOp | nn.PoolOp, rewriter: PatternRewriter
    ) -> None:
        if (parts := _parts(op, rewriter, op.input)) is None or parts.varies_along():
            return
        if isinstance(op, nn.PoolOp) and not (_picks_elements(op) and parts.keeps_order):
            return
        picked = parts.stored.apply(type(op), *map(parts.stored.graph.wrap, op.operands[1:]), **op.parameters)
        replace(op, rewriter, dequantized(picked, parts.scale.reshape([]), parts.zero_point.reshape([])))


class MultiplyIntegers(RewritePattern):
    """conv(dequantize(x, s, z), dequantize(w, t, u)) → dequantize(conv(x - z, w - u), s * t, 0), and so for matmul"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ConvOp | nn.ConvTransposeOp | nn.MatmulOp, rewriter: PatternRewriter) -> None:
        a, b = (_parts(op, rewriter, operand) for operand in op.operands)
        if a is None or b is None or a.stored.dtype.itemsize > 1 or b.stored.dtype.itemsize > 1:
            return
        if any(parts.scale.array is not None and not np.isfinite(parts.scale.array).all() for parts in (a, b)):
            return  # infinite terms of both signs give NaN, which one infinite factor would not
        if isinstance(op, nn.MatmulOp):
            factors_out = -1 not in a.varies_along() and -2 not in b.varies_along()
        else:
            factors_out = not a.varies_along() and b.varies_along() <= {-1}
        if factors_out and sizes.at_most(depth_of(op), MAX_DEPTH):
            x, weights = (centered(parts.stored, parts.zero_point) for parts in (a, b))
            sums = x.apply(type(op), weights, **op.parameters | {"accumulator": I32})
            replace(op, rewriter, dequantized(sums, a.scale * b.scale, x.graph.constant(0, I32)))


class AddIntegerBias(RewritePattern):
    """dequantize(product, s, 0) + dequantize(bias, s, 0) → dequantize(product + bias, s, 0)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.AddOp, rewriter: PatternRewriter) -> None:
        a, b = (_parts(op, rewriter, operand) for operand in op.operands)
        if a is None or b is None or not (a.is_sum and b.is_sum) or not _same(a.scale, b.scale):
            return
        sums, bias = (b, a) if a.stored.array is not None else (a, b)
        if bias.stored.array is not None and _cannot_overflow(sums.stored, bias.stored.array):
            replace(op, rewriter, dequantized(sums.stored.apply(nn.AddOp, bias.stored), sums.scale, sums.zero_point))


def _peak(array: np.ndarray) -> int:
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))


def _cannot_overflow(sums: nn.Value, bias: np.ndarray) -> bool:
    """Quantisers give a channel with next to no weights a bias that nearly fills int32, so each is bounded alone."""
    if (largest := _largest_sum(sums)) + _peak(bias) < 2**31:
        return True
    op = sums.ssa.owner
    if largest >= 2**31 or not isinstance(op, nn.ConvOp | nn.MatmulOp):
        return False
    if (weights := nn.constant_array(op.operands[1])) is None or weights.shape[-1] != nn.shape_of(op.result)[-1]:
        return False
    by_channel = 255 * np.abs(weights).sum(tuple(range(weights.ndim - 1)), I64)
    return bool((by_channel + np.abs(bias.astype(I64)) < 2**31).all())


def _largest_sum(sums: nn.Value) -> int:
    """A bound on the value's magnitude. It is tight only for the products that `MultiplyIntegers` makes."""
    op = sums.ssa.owner
    while isinstance(op, nn.MovementOp):
        op = op.input.owner
    if not isinstance(op, nn.FilterOp | nn.MatmulOp) or not all(map(_is_centered_byte, op.operands)):
        return 2**31
    depth = depth_of(op)
    return depth * 255 * 255 if isinstance(depth, int) else 2**31


def _is_centered_byte(value: SSAValue) -> bool:
    if (array := nn.constant_array(value)) is not None:
        return _peak(array) <= 255
    if subtraction := producer(value, nn.SubOp):
        byte, zero_point = _byte_behind(subtraction.lhs), nn.constant_array(subtraction.rhs)
        return byte is not None and zero_point is not None and np.array_equal(zero_point.astype(byte), zero_point)
    return _byte_behind(value) is not None


def _byte_behind(value: SSAValue) -> DType | None:
    """The type of the integer of at most 8 bits that was cast to this signed one."""
    if not (cast := producer(value, nn.CastOp)) or not dtypes.is_signed(cast.to):
        return None
    source = nn.type_of(cast.input).dtype
    return source if dtypes.is_integer(source) and source.itemsize == 1 else None


class RectifyIntegers(RewritePattern):
    """max(dequantize(sum, s, 0), 0) → dequantize(max(sum, 0), s, 0)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.MaxOp, rewriter: PatternRewriter) -> None:
        parts, floor = _parts(op, rewriter, op.lhs), nn.constant_array(op.rhs)
        if parts and parts.is_sum and floor is not None and floor.shape == () and floor == 0:
            replace(op, rewriter, dequantized(parts.stored.maximum(0), parts.scale, parts.zero_point))


class QuantizeBeforeConcat(RewritePattern):
    """quantize(concat(dequantize(q), …), s, z) → concat(quantize(dequantize(q), s, z), …), for one scale"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.QuantizeOp, rewriter: PatternRewriter) -> None:
        joined = producer(op.input, nn.ConcatOp)
        if joined is None or not op.input.has_one_use() or nn.shape_of(op.scale) or nn.shape_of(op.zero_point):
            return
        if all(producer(piece, nn.DequantizeOp) for piece in joined.inputs):
            graph = nn.Graph.before(op, rewriter)
            parameters = graph.wrap(op.scale), graph.wrap(op.zero_point)
            pieces = [graph.wrap(piece).apply(nn.QuantizeOp, *parameters, **op.parameters) for piece in joined.inputs]
            replace(op, rewriter, graph.concat(pieces, joined.axis))


class JoinPair(RewritePattern):
    """quantize(dequantize(q, s, z), s, z) → q, and quantize(dequantize(sum, s, 0), t, z) → requantize(sum, s / t, z)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.QuantizeOp, rewriter: PatternRewriter) -> None:
        if (parts := _parts(op, rewriter, op.input)) is None or not parts.keeps_order:
            return
        if any(op.open_requirements()):
            return
        stored, (scale, zero_point) = parts.stored, map(parts.stored.graph.wrap, op.operands[1:])
        if parts.is_sum:
            requantized = stored.apply(nn.RequantizeOp, parts.scale / scale, zero_point, rounding=op.rounding)
            replace(op, rewriter, requantized)
            return
        exact = stored.dtype.itemsize <= 2 and stored.type == op.result.type
        if exact and _same(scale, parts.scale) and _same(zero_point, parts.zero_point):
            replace(op, rewriter, stored)


class FoldQuantizationPairs(PatternPass):
    """Runs convolutions and matmuls of dequantised 8-bit tensors in integers, and joins the pairs that then meet."""

    name = "fold-quantization-pairs"
    patterns = (
        TransposeBeforeDequantize(),
        PickBeforeDequantize(),
        MultiplyIntegers(),
        AddIntegerBias(),
        RectifyIntegers(),
        QuantizeBeforeConcat(),
        JoinPair(),
    )

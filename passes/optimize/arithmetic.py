"""Simplifications of element-wise ops. None changes a NaN, an infinity or an integer."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from ...dialects import nn
from ...dialects.nn import Value, shape_of
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, DType
from .rules import CONTRACTIONS, WIDE_FLOATS, Rule, compact, either_way, never_crops, operands_of, scalar

COMMUTATIVE = (nn.AddOp, nn.MulOp, nn.MinOp, nn.MaxOp, nn.AndOp, nn.OrOp, nn.XorOp)


def _stretched(value: Value, op: nn.ElementwiseOp) -> Value:
    return value.broadcast(shape_of(op.result))


def _all_ones(dtype: DType) -> int:
    return -1 if dtypes.is_signed(dtype) else int(dtypes.extremes(dtype)[1])


class DropNeutralOperand(Rule):
    """x * 1 → x, max(x, -inf) → x, x | 0 → x and the like"""

    op_types = nn.BinaryOp

    def rewrite(self, op: nn.BinaryOp, a: Value, b: Value) -> Value | None:
        for x, other in [(a, b), (b, a)] if isinstance(op, COMMUTATIVE) else [(a, b)]:
            if (number := scalar(other)) is not None and self.is_neutral(op, x, number):
                return _stretched(x, op)
        if a.ssa is b.ssa and isinstance(op, nn.MinOp | nn.MaxOp | nn.AndOp | nn.OrOp):
            return a
        return None

    @staticmethod
    def is_neutral(op: nn.BinaryOp, x: Value, number: float) -> bool:
        match op:
            case nn.AddOp() | nn.SubOp() if number == 0 and dtypes.is_float(x.dtype):
                # x + 0.0 turns -0.0 into 0.0. It can go where that cannot show, or the zero's sign is unspecified.
                keeps_sign = (math.copysign(1, number) < 0) == isinstance(op, nn.AddOp)
                unseen = all(isinstance(use.operation, nn.SoftmaxOp) for use in op.result.uses)
                return keeps_sign or unseen or isinstance(x.ssa.owner, (*CONTRACTIONS, nn.NormalizeOp))
            case nn.AddOp() | nn.SubOp() | nn.OrOp() | nn.XorOp() | nn.ShlOp() | nn.ShrOp():
                return number == 0
            case nn.MulOp() | nn.DivOp() | nn.PowOp():
                return number == 1
            case nn.AndOp():
                return number == _all_ones(x.dtype)
            case nn.MaxOp() | nn.MinOp():
                return number == dtypes.extremes(x.dtype)[isinstance(op, nn.MinOp)]
        return False


class AbsorbOperand(Rule):
    """x & 0 → 0, x | true → true, and for integers x * 0 → 0"""

    op_types = (nn.AndOp, nn.OrOp, nn.MulOp)

    def rewrite(self, op: nn.BinaryOp, a: Value, b: Value) -> Value | None:
        if dtypes.is_float(a.dtype):
            return None
        absorbing = _all_ones(a.dtype) if isinstance(op, nn.OrOp) else 0
        return next((_stretched(x, op) for x in (a, b) if scalar(x) == absorbing), None)


class CombineConstants(Rule):
    """max(max(x, a), b) → max(x, max(a, b)), and so for the other ops that are associative without rounding"""

    op_types = COMMUTATIVE
    fed_by = COMMUTATIVE

    def rewrite(self, op: nn.BinaryOp, a: Value, b: Value) -> Value | None:
        inner, outer = (a, b) if b.array is not None else (b, a)
        rounds = dtypes.is_float(a.dtype) and isinstance(op, nn.AddOp | nn.MulOp)
        if rounds or outer.array is None or not inner.ssa.has_one_use():
            return None
        for x, first in either_way(inner, type(op)):
            if first.array is not None and x.array is None:
                size = np.broadcast(first.array, outer.array).size
                if size <= max(first.array.size, outer.array.size):
                    return x.apply(type(op), first.apply(type(op), outer))
        return None


class CancelInvolution(Rule):
    """-(-x) → x, not(not(x)) → x"""

    op_types = (nn.NegOp, nn.NotOp)

    def rewrite(self, op: nn.UnaryOp, x: Value) -> Value | None:
        return next(iter(operands_of(x, type(op))), None)


class DecideSelect(Rule):
    """select(true, a, b) → a, select(c, a, a) → a, select(not c, a, b) → select(c, b, a)"""

    op_types = nn.SelectOp

    def rewrite(self, op: nn.SelectOp, condition: Value, a: Value, b: Value) -> Value | None:
        if (known := scalar(condition)) is not None or a.ssa is b.ssa:
            return _stretched(a if known else b, op)
        return next((plain.apply(nn.SelectOp, b, a) for plain in operands_of(condition, nn.NotOp)), None)


class ExpandSmallPower(Rule):
    """pow(x, 3) → x * x * x, and so for 2, 4 and -1"""

    op_types = nn.PowOp

    def rewrite(self, op: nn.PowOp, x: Value, exponent: Value) -> Value | None:
        power = scalar(exponent)
        if x.dtype.itemsize < 4 and dtypes.is_float(x.dtype):
            return None  # each product would round to half precision
        if power == -1 and dtypes.is_float(x.dtype):
            return 1 / x
        if power not in (2, 3, 4):
            return None
        square = x * x
        return square if power == 2 else square * (x if power == 3 else square)


class MultiplyByExactReciprocal(Rule):
    """x / 8.0 → x * 0.125. Any other divisor stays, since a rounded reciprocal can move a result across a tie."""

    op_types = nn.DivOp

    def rewrite(self, op: nn.DivOp, x: Value, divisor: Value) -> Value | None:
        number = scalar(divisor)
        if x.dtype not in WIDE_FLOATS or number is None:
            return None
        fraction, exponent = math.frexp(number)
        return x * (1 / number) if abs(fraction) == 0.5 and abs(exponent) < 100 else None


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if narrow == BOOL or wide == BOOL:
        return narrow == BOOL
    if dtypes.is_float(narrow):
        return dtypes.is_float(wide) and wide.itemsize > narrow.itemsize
    low, high = dtypes.extremes(narrow)
    if dtypes.is_float(wide):
        return max(-low, high) <= 2 ** (ml_dtypes.finfo(wide).nmant + 1)
    return dtypes.extremes(wide)[0] <= low and high <= dtypes.extremes(wide)[1]


class MergeCasts(Rule):
    """cast(cast(x, wider), to) → cast(x, to), where the first cast loses nothing"""

    op_types = nn.CastOp

    def rewrite(self, op: nn.CastOp, x: Value) -> Value | None:
        if x.dtype == op.to:
            return x
        for source in operands_of(x, nn.CastOp):
            involved = {source.dtype, x.dtype, op.to}
            if involved & dtypes.STORAGE_ONLY or not _holds_every_value(x.dtype, source.dtype):
                return None
            # A cast to an integer saturates from a float, but wraps around from another integer.
            saturates = dtypes.is_integer(source.dtype) and dtypes.is_float(x.dtype) and dtypes.is_integer(op.to)
            if source.dtype == op.to or not (saturates or involved & dtypes.HALVES):
                return source.cast(op.to)
        return None


class MergeBitcasts(Rule):
    """bitcast(bitcast(x, other), to) → bitcast(x, to)"""

    op_types = nn.BitcastOp

    def rewrite(self, op: nn.BitcastOp, x: Value) -> Value | None:
        return x if x.dtype == op.to else next((y.bitcast(op.to) for y in operands_of(x, nn.BitcastOp)), None)


class SinkBroadcast(Rule):
    """f(broadcast(x), y) → broadcast(f(x, y)). A constant that repeats itself counts as a broadcast."""

    op_types = nn.ElementwiseOp
    fed_by = (nn.BroadcastOp, nn.ConstantOp)

    def rewrite(self, op: nn.ElementwiseOp, *operands: Value) -> Value | None:
        shape = shape_of(op.result)
        # An integer division only faults if it has an element to compute.
        if 0 in shape or (isinstance(op, nn.DividingOp) and dtypes.is_integer(operands[0].dtype)):
            return None
        smaller = [self.unstretched(operand) for operand in operands]
        if all(new is old for new, old in zip(smaller, operands)):
            return None
        return smaller[0].apply(type(op), *smaller[1:], **op.parameters).broadcast(shape)

    @staticmethod
    def unstretched(value: Value) -> Value:
        if (array := value.array) is not None and (small := compact(array)).size < array.size:
            return value.graph.constant(small)
        for x in operands_of(value, nn.BroadcastOp):
            if all(have in (1, want) for have, want in zip(x.shape[::-1], value.shape[::-1])):
                return x
        return value


class SinkReshape(Rule):
    """f(reshape(x), c) → reshape(f(x, c)), which puts `f` next to the op that computes `x`"""

    op_types = nn.ElementwiseOp
    fed_by = nn.ReshapeOp

    def rewrite(self, op: nn.ElementwiseOp, *operands: Value) -> Value | None:
        shape = shape_of(op.result)
        sources = [x for operand in operands if operand.shape == shape for x in operands_of(operand, nn.ReshapeOp)]
        if not sources or sources[0].count != op.result.type.count:
            return None
        moved: list[Any] = [self.before_reshape(operand, shape, sources[0]) for operand in operands]
        if any(operand is None for operand in moved):
            return None
        return moved[0].apply(type(op), *moved[1:], **op.parameters)

    @staticmethod
    def before_reshape(value: Value, shape: tuple, source: Value) -> Value | None:
        for x in operands_of(value, nn.ReshapeOp):
            if (value.shape, x.shape) == (shape, source.shape):
                return x
        if value.array is None:
            return None
        varying = next((value.shape[axis:] for axis, size in enumerate(value.shape) if size != 1), ())
        if not varying or shape[-len(varying) :] == source.shape[-len(varying) :]:
            return value.reshape(varying)
        return None


class SinkPad(Rule):
    """f(pad(x, v), c) → pad(f(x, c), f(v, c)), which brings a quantised or a float16 pad to its convolution"""

    op_types = nn.ElementwiseOp
    fed_by = nn.PadOp

    def rewrite(self, op: nn.ElementwiseOp, *operands: Value) -> Value | None:
        padded = next((x for x in operands if isinstance(x.ssa.owner, nn.PadOp)), None)
        if padded is None or not padded.ssa.has_one_use() or padded.shape != shape_of(op.result):
            return None
        pad: Any = padded.ssa.owner
        x, fill = operands_of(padded, nn.PadOp)
        if pad.mode != "constant" or any(scalar(y) is None for y in (fill, *operands) if y is not padded):
            return None
        if not never_crops(pad.pads):
            return None  # the op might fail on elements that the pad crops away

        def applied(value: Value) -> Value:
            moved = [value if y is padded else y.reshape([]) for y in operands]
            return moved[0].apply(type(op), *moved[1:], **op.parameters)

        new_fill = applied(fill)
        return None if new_fill.array is None else applied(x).pad(pad.pads, new_fill)


RULES = (
    DropNeutralOperand(),
    AbsorbOperand(),
    CombineConstants(),
    CancelInvolution(),
    DecideSelect(),
    ExpandSmallPower(),
    MultiplyByExactReciprocal(),
    MergeCasts(),
    MergeBitcasts(),
    SinkBroadcast(),
    SinkReshape(),
    SinkPad(),
)

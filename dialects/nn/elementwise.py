"""Ops that compute each element from the same element of their operands, which broadcast as in numpy.

Floating point follows IEEE 754, and integers wrap around.

    %z = nn.add %x, %y : tensor<2x3xf32>
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from xdsl.irdl import operand_def, result_def
from xdsl.utils.exceptions import VerifyException

from ...tensors import dtypes
from ...tensors.dtypes import BOOL, DType
from ..attributes import TensorType
from ..base import expect, param
from .op import Fault, NNOp, Requirement, broadcast_requirements, broadcast_shape, nn_op, same_dtype, widened

FLOATS, NUMBERS, INTEGERS, BITS, ANY = "f", "fi", "i", "ib", "fib"
DIVISION_BY_ZERO = "an integer is divided by zero"


class ElementwiseOp(NNOp):
    result = result_def(TensorType)
    ACCEPTS: ClassVar[str] = ANY  # floats, integers, booleans
    FUNCTION: ClassVar[Callable[..., Any]]

    @classmethod
    def result_dtype(cls, *types: TensorType, **parameters: Any) -> DType:
        dtype = same_dtype(*types)
        kind = "b" if dtype == BOOL else "f" if dtypes.is_float(dtype) else "i"
        if kind not in cls.ACCEPTS:
            raise VerifyException(f"{cls.name} does not take {dtype}")
        return dtype

    @classmethod
    def infer_type(cls, *types: TensorType, **parameters: Any) -> TensorType:
        return TensorType.of(cls.result_dtype(*types, **parameters), broadcast_shape(*(kind.shape for kind in types)))

    @staticmethod
    def requirements(*types: TensorType, **parameters: Any) -> Iterator[Requirement]:
        return broadcast_requirements(*(kind.shape for kind in types))

    @classmethod
    def evaluate(cls, *arrays: np.ndarray) -> np.ndarray:
        return np.asarray(cls.FUNCTION(*map(widened, arrays)))


class UnaryOp(ElementwiseOp):
    input = operand_def(TensorType)
    ACCEPTS: ClassVar[str] = FLOATS


class BinaryOp(ElementwiseOp):
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    ACCEPTS: ClassVar[str] = NUMBERS


class DividingOp(BinaryOp):
    """For integers, a zero divisor is a fault."""

    @classmethod
    def evaluate(cls, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if dtypes.is_integer(b.dtype) and np.broadcast(a, b).size and not b.all():
            raise Fault(DIVISION_BY_ZERO)
        return super().evaluate(a, b)


class CompareOp(BinaryOp):
    ACCEPTS: ClassVar[str] = ANY

    @classmethod
    def result_dtype(cls, *types: TensorType) -> DType:
        same_dtype(*types)
        return BOOL


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if dtypes.is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _upper_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    exact = object if a.itemsize == 8 else np.int64 if dtypes.is_signed(a.dtype) else np.uint64
    return np.asarray((a.astype(exact) * b.astype(exact)) >> 8 * a.itemsize, a.dtype)


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if dtypes.is_float(a.dtype):
        return np.power(a, b)
    return np.where(b < 0, np.where(np.abs(a) == 1, np.power(a, b & 1), 0), np.power(a, np.maximum(b, 0)))


@nn_op
class NegOp(UnaryOp):
    """-x."""

    name = "nn.neg"
    ACCEPTS: ClassVar[str] = NUMBERS
    FUNCTION = staticmethod(np.negative)


@nn_op
class AbsOp(UnaryOp):
    """The magnitude."""

    name = "nn.abs"
    ACCEPTS: ClassVar[str] = NUMBERS
    FUNCTION = staticmethod(np.abs)


@nn_op
class SignOp(UnaryOp):
    """-1, 0 or 1. NaN stays NaN."""

    name = "nn.sign"
    ACCEPTS: ClassVar[str] = NUMBERS
    FUNCTION = staticmethod(np.sign)


@nn_op
class FloorOp(UnaryOp):
    """Rounds down."""

    name = "nn.floor"
    FUNCTION = staticmethod(np.floor)


@nn_op
class CeilOp(UnaryOp):
    """Rounds up."""

    name = "nn.ceil"
    FUNCTION = staticmethod(np.ceil)


@nn_op
class RoundOp(UnaryOp):
    """Rounds to the nearest integer, halves to even."""

    name = "nn.round"
    FUNCTION = staticmethod(np.rint)


@nn_op
class SqrtOp(UnaryOp):
    """The square root."""

    name = "nn.sqrt"
    FUNCTION = staticmethod(np.sqrt)


@nn_op
class NotOp(UnaryOp):
    """Flips every bit, or a boolean."""

    name = "nn.not"
    ACCEPTS: ClassVar[str] = BITS
    FUNCTION = staticmethod(np.invert)


@nn_op
class AddOp(BinaryOp):
    """a + b."""

    name = "nn.add"
    FUNCTION = staticmethod(np.add)


@nn_op
class SubOp(BinaryOp):
    """a - b."""

    name = "nn.sub"
    FUNCTION = staticmethod(np.subtract)


@nn_op
class MulOp(BinaryOp):
    """a * b."""

    name = "nn.mul"
    FUNCTION = staticmethod(np.multiply)


@nn_op
class MulHighOp(BinaryOp):
    """The upper half of the product of two integers, which has twice their bits."""

    name = "nn.mul_high"
    ACCEPTS: ClassVar[str] = INTEGERS
    FUNCTION = staticmethod(_upper_product)


@nn_op
class DivOp(DividingOp):
    """a / b. Integers round toward zero."""

    name = "nn.div"
    FUNCTION = staticmethod(_divide)


@nn_op
class RemOp(DividingOp):
    """The remainder with the sign of the dividend."""

    name = "nn.rem"
    FUNCTION = staticmethod(np.fmod)


@nn_op
class ModOp(DividingOp):
    """The remainder with the sign of the divisor."""

    name = "nn.mod"
    FUNCTION = staticmethod(np.mod)


@nn_op
class PowOp(BinaryOp):
    """a to the power b. For integers, a negative power rounds toward zero, and gives 0 for 0."""

    name = "nn.pow"
    FUNCTION = staticmethod(_power)


@nn_op
class Atan2Op(BinaryOp):
    """The angle of the point (b, a)."""

    name = "nn.atan2"
    ACCEPTS: ClassVar[str] = FLOATS
    FUNCTION = staticmethod(np.arctan2)


@nn_op
class MinOp(BinaryOp):
    """The smaller one, or NaN if either is NaN."""

    name = "nn.min"
    ACCEPTS: ClassVar[str] = ANY
    FUNCTION = staticmethod(np.minimum)


@nn_op
class MaxOp(BinaryOp):
    """The larger one, or NaN if either is NaN."""

    name = "nn.max"
    ACCEPTS: ClassVar[str] = ANY
    FUNCTION = staticmethod(np.maximum)


@nn_op
class AndOp(BinaryOp):
    """Bitwise or logical and."""

    name = "nn.and"
    ACCEPTS: ClassVar[str] = BITS
    FUNCTION = staticmethod(np.bitwise_and)


@nn_op
class OrOp(BinaryOp):
    """Bitwise or logical or."""

    name = "nn.or"
    ACCEPTS: ClassVar[str] = BITS
    FUNCTION = staticmethod(np.bitwise_or)


@nn_op
class XorOp(BinaryOp):
    """Bitwise or logical exclusive or."""

    name = "nn.xor"
    ACCEPTS: ClassVar[str] = BITS
    FUNCTION = staticmethod(np.bitwise_xor)


@nn_op
class ShlOp(BinaryOp):
    """Shifts left. A count that is negative or past the width shifts everything out."""

    name = "nn.shl"
    ACCEPTS: ClassVar[str] = INTEGERS
    FUNCTION = staticmethod(np.left_shift)


@nn_op
class ShrOp(BinaryOp):
    """Shifts right, keeping the sign of a signed type. Counts are as for `nn.shl`."""

    name = "nn.shr"
    ACCEPTS: ClassVar[str] = INTEGERS
    FUNCTION = staticmethod(np.right_shift)


@nn_op
class EqualOp(CompareOp):
    """a == b."""

    name = "nn.equal"
    FUNCTION = staticmethod(np.equal)


@nn_op
class LessOp(CompareOp):
    """a < b."""

    name = "nn.less"
    FUNCTION = staticmethod(np.less)


@nn_op
class LessEqualOp(CompareOp):
    """a <= b."""

    name = "nn.less_equal"
    FUNCTION = staticmethod(np.less_equal)


@nn_op
class SelectOp(ElementwiseOp):
    """The second operand where the condition is true, else the third."""

    name = "nn.select"
    condition = operand_def(TensorType)
    if_true = operand_def(TensorType)
    if_false = operand_def(TensorType)

    @classmethod
    def result_dtype(cls, condition: TensorType, a: TensorType, b: TensorType) -> DType:
        expect(condition.dtype == BOOL, f"the condition must be boolean, not {condition.dtype}")
        return same_dtype(a, b)

    @staticmethod
    def evaluate(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition, a, b)


@nn_op
class CastOp(ElementwiseOp):
    """Converts to another element type.

    Floats round to the nearest. A float becomes an integer by rounding toward zero and saturating, with 0 for NaN. An
    integer wraps around. Anything but zero is true.

        %y = nn.cast %x <to=dtype("i32")> : tensor<4xi32>
    """

    name = "nn.cast"
    input = operand_def(TensorType)
    to: DType = param()

    @classmethod
    def result_dtype(cls, x: TensorType, *, to: DType) -> DType:
        if to not in dtypes.NAMES:
            raise VerifyException(f"{to} is not an element type")
        return to

    @staticmethod
    def evaluate(x: np.ndarray, *, to: DType) -> np.ndarray:
        if x.dtype in dtypes.STORAGE_ONLY or x.dtype in dtypes.HALVES:
            x = x.astype(np.float32 if dtypes.is_float(x.dtype) else np.int8)
        if dtypes.is_float(x.dtype) and dtypes.is_integer(to):
            low, high = (np.array(limit, to if to.kind in "iu" else np.int8) for limit in dtypes.extremes(to))
            inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(low.dtype)
            x = np.where(x >= float(high), high, np.where(x <= float(low), low, inside))
        return x.astype(to)


@nn_op
class BitcastOp(ElementwiseOp):
    """Reads the same bits as another type of the same width.

    %bits = nn.bitcast %x <to=dtype("ui32")> : tensor<4xui32>
    """

    name = "nn.bitcast"
    input = operand_def(TensorType)
    to: DType = param()

    @classmethod
    def result_dtype(cls, x: TensorType, *, to: DType) -> DType:
        expect(to.itemsize == x.dtype.itemsize and BOOL not in (to, x.dtype), f"{x.dtype} cannot be read as {to}")
        return to

    @staticmethod
    def evaluate(x: np.ndarray, *, to: DType) -> np.ndarray:
        return x.view(to)

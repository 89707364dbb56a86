"""Ops with no tensor to read, and the ops that pass between tensors and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import operand_def, prop_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryWriteEffect, Pure

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Shape, Size
from ...tensors.dtypes import BOOL, I64
from ..attributes import Array, ArrayData, TensorType
from ..base import Op, expect, param
from ..effects import DefinesSymbols
from .op import NNOp, Requirement, nn_op


@nn_op
class ConstantOp(Op):
    """An array that is known when compiling. A large one prints as a reference to the weights file.

    %c = nn.constant <2xf32 = [0.5, 2.0]>
    """

    name = "nn.constant"
    data = prop_def(ArrayData)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def __init__(self, array: np.ndarray | np.generic | Array) -> None:
        held = array if isinstance(array, Array) else Array(np.asarray(array))
        kind = TensorType.of(held.dtype, held.shape)
        self.assemble((), (kind,), {"data": ArrayData(held)})

    @property
    def array(self) -> np.ndarray:
        return self.properties["data"].data.array  # pyright: ignore[reportAttributeAccessIssue]

    def verify_(self) -> None:
        expect(self.result.type.data == (self.data.data.dtype, self.data.data.shape), "the type must be the array's")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" <{self.data.text()}>")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(ArrayData.parse_parameter(parser))


@nn_op
class SizesOp(NNOp):
    """A small tensor of size expressions: what shape arithmetic folds into.

    %s = nn.sizes <values=[batch, h * w], shape=[2], dtype=dtype("i64")> : tensor<2xi64>
    """

    name = "nn.sizes"
    values: tuple[Size, ...] = param()
    shape: tuple[int, ...] = param()
    dtype: np.dtype = param(I64)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(*, values: Sequence[Size], shape: Shape, dtype: np.dtype) -> TensorType:
        expect(len(values) == sizes.product(shape), "there must be one value for each element")
        expect(dtype.kind in "ib", "sizes are signed integers or booleans")
        return TensorType.of(dtype, shape)

    @staticmethod
    def evaluate(*, values: Sequence[int], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.array(values, I64).astype(dtype).reshape(shape)


@nn_op
class IotaOp(NNOp):
    """0, 1, …, count - 1.

    %i = nn.iota <count=n> : tensor<{n}xi64>
    """

    name = "nn.iota"
    count: Size = param()
    result = result_def(TensorType)

    @staticmethod
    def infer_type(*, count: Size) -> TensorType:
        return TensorType.of(I64, [count])

    @staticmethod
    def requirements(*, count: Size) -> Iterator[Requirement]:
        yield Requirement(0, count, "a size cannot be negative, but is {1}")

    @staticmethod
    def evaluate(*, count: int) -> np.ndarray:
        return np.arange(count, dtype=I64)


SIZE_LIMIT = 1 << 48
BAD_SIZE = "a size that the model computes must be between 0 and 2^48"


@nn_op
class BindSizeOp(Op):
    """Defines a symbol as the value of an int64 scalar. It is a fault if that is negative or above 2^48.

    nn.bind_size %count <symbol=n>
    """

    name = "nn.bind_size"
    value = operand_def(TensorType)
    symbol: Expr = param()
    traits = traits_def(DefinesSymbols(), MemoryWriteEffect())  # it may stop the run

    def defined_symbols(self) -> Sequence[str]:
        return [str(self.symbol)]

    def verify_(self) -> None:
        expect(self.value.type == TensorType.of(I64), "a size must be an int64 scalar")
        expect(sizes.symbol_name(self.symbol), "the symbol must be a bare name")


@nn_op
class CheckOp(Op):
    """Stops the run unless `low <= high` (or `low == high`). In the message, `{0}` and `{1}` are the two values.

    nn.check <low=k, high=n, message="k is {0}, but there are only {1} elements">
    """

    name = "nn.check"
    low: Size = param()
    high: Size = param()
    message: str = param()
    equal: bool = param(False)
    traits = traits_def(MemoryWriteEffect())

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.low, self.high, self.message, self.equal)

    def verify_(self) -> None:
        expect(all(isinstance(side, int | Expr) for side in (self.low, self.high)), "both sides must be sizes")
        expect(isinstance(self.message, str), "the message must be a string")


def check_op(need: Requirement) -> CheckOp:
    return CheckOp.make(low=need.low, high=need.high, message=need.message, equal=need.equal)


@nn_op
class AssertOp(Op):
    """Stops the run unless every element is true.

    nn.assert %valid <message="a class is out of range">
    """

    name = "nn.assert"
    condition = operand_def(TensorType)
    message: str = param()
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        expect(SSAValue.get(self.condition, type=TensorType).type.dtype == BOOL, "the condition must be boolean")
        expect(isinstance(self.message, str), "the message must be a string")


def constant_array(value: SSAValue) -> np.ndarray | None:
    """The value's array, if it is a constant."""
    return value.owner.array if isinstance(value.owner, ConstantOp) else None


def release_weights(op: Operation) -> None:
    """For an op that is done with. IR is full of cycles, so its array would else wait for the garbage collector."""
    if isinstance(op, ConstantOp):
        op.properties.clear()


def drop_if_unused(value: SSAValue) -> None:
    """Takes a constant that nothing reads any more out of its block."""
    if isinstance(constant := value.owner, ConstantOp) and value.first_use is None and constant.parent:
        constant.detach()
        release_weights(constant)

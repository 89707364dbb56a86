"""The base of the `nn` ops: each has a shape rule, run-time requirements and a meaning in numpy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors import dtypes
from ...tensors.dtypes import DType
from .. import syntax
from ..attributes import Param, ShapedType, TensorType
from ..base import Op, OpList, expect, show_type

Tensor = SSAValue[TensorType]
COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
OPS = OpList()
nn_op = OPS.define


class Fault(Exception):
    """Raised by `evaluate` for data that the op has no answer for, such as an index out of range."""


@dataclass(frozen=True)
class Requirement:
    """`low <= high`, or `low == high`. What cannot be proved when compiling is checked at run time."""

    low: Size
    high: Size
    message: str  # `{0}` and `{1}` stand for the two values
    equal: bool = False

    @property
    def holds(self) -> bool:
        return self.low == self.high if self.equal else sizes.at_most(self.low, self.high)

    @property
    def fails(self) -> bool:
        if self.low == self.high:
            return False
        return sizes.at_most(self.high + 1, self.low) or (self.equal and sizes.at_most(self.low + 1, self.high))

    def explain(self) -> str:
        return self.message.replace("{0}", str(self.low)).replace("{1}", str(self.high))


def same_size(a: Size, b: Size, what: str) -> Requirement:
    return Requirement(a, b, f"{what} must agree, but are {{0}} and {{1}}", equal=True)


class NNOp(Op):
    """An op that is built from its operands and parameters alone: `TransposeOp(x, perm=[1, 0])`.

    `infer_type` and `requirements` take the operands' types and `evaluate` their arrays, by position. All three take
    the parameters by keyword; for `evaluate`, open sizes have their values.
    """

    traits = traits_def(Pure())
    MOVES_DATA: ClassVar[bool] = False  # it only rearranges its first operand, so it works on symbolic elements too

    def __init__(self, *operands: SSAValue, **parameters: Any) -> None:
        properties = self.properties = self.DEFAULTS.copy()
        for name, value in parameters.items():
            properties[name] = Param(syntax.normalized(value))
        if unknown := properties.keys() ^ self.PARAMETER_NAMES:
            raise TypeError(f"{self.name} takes the parameters {list(self.PARAMETER_NAMES)}: check {sorted(unknown)}")
        self.assemble(operands, self._checked_types([operand.type for operand in operands]), properties)
        if self.HAS_ATTRIBUTES:
            self.__post_init__()

    @staticmethod
    def infer_type(*types: Any, **parameters: Any) -> Attribute | Sequence[Attribute]:
        raise NotImplementedError

    @staticmethod
    def requirements(*types: Any, **parameters: Any) -> Iterable[Requirement]:
        return ()

    @staticmethod
    def evaluate(*arrays: Any, **parameters: Any) -> Any:
        """One array for one result, else a tuple of them. A sequence is a list."""
        raise NotImplementedError

    def open_requirements(self) -> Iterator[Requirement]:
        """Those that only a run can settle."""
        return (need for need in self.requirements(*self.operand_types, **self.parameters) if not need.holds)

    def _checked_types(self, operand_types: Sequence[Attribute]) -> Sequence[Attribute]:
        parameters = self.parameters
        types = self.infer_type(*operand_types, **parameters)
        for need in self.requirements(*operand_types, **parameters):
            if need.fails:
                raise VerifyException(need.explain())
        return [types] if isinstance(types, Attribute) else types

    def verify_(self) -> None:
        try:
            types = self._checked_types(self.operand_types)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise VerifyException(f"{self.name} has a malformed operand or parameter ({error})") from error
        if tuple(types) != tuple(self.result_types):
            raise VerifyException(f"it must give {', '.join(map(show_type, types))}")


def type_of(value: SSAValue) -> ShapedType:
    assert isinstance(value.type, ShapedType)
    return value.type


def shape_of(value: SSAValue) -> Shape:
    return type_of(value).shape


def same_dtype(*types: TensorType) -> dtypes.DType:
    for other in types[1:]:
        if other.dtype != types[0].dtype:  # not `expect`, since numpy is slow to name a type
            raise VerifyException(f"element types must agree, but are {types[0].dtype} and {other.dtype}")
    return types[0].dtype


def check_axis(axis: int, rank: int) -> None:
    expect(isinstance(axis, int) and 0 <= axis < rank, f"axis {axis} is not an axis of a tensor of rank {rank}")


def one_of(value: Any, *choices: Any) -> None:
    expect(value in choices, f"{value!r} is not one of {list(choices)}")


def replaced(items: Sequence[Any], position: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:position], *new, *items[position + 1 :])


def aligned(shapes: Sequence[Shape]) -> list[list[Size]]:
    """For each axis of the broadcast result, the operands' sizes other than 1."""
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return [[size for size in column if size != 1] for column in zip(*padded)]


def simplest(candidates: Sequence[Size]) -> Size:
    """Of sizes that must be equal, the one to carry on with."""
    return min(candidates, key=lambda size: (not isinstance(size, int), len(str(size))), default=1)


def broadcast_shape(*shapes: Shape) -> Shape:
    """As in numpy, except that only a literal 1 stretches."""
    return tuple(_shared_shape(shapes) or [simplest(column) for column in aligned(shapes)])


def _shared_shape(shapes: Sequence[Shape]) -> Shape | None:
    """The usual case, in which the operands are scalars or have one shape."""
    others = set(shapes) - {()}
    return others.pop() if len(others) == 1 else None


def broadcast_requirements(*shapes: Shape) -> Iterator[Requirement]:
    for column in () if _shared_shape(shapes) else aligned(shapes):
        for size in column[1:]:
            yield same_size(column[0], size, "the sizes of operands that broadcast")


def widened(array: np.ndarray) -> np.ndarray:
    """Narrow floats compute in float32."""
    return array.astype(np.float32) if dtypes.is_float(array.dtype) and array.dtype.itemsize < 4 else array


def in_precision(kind: type[NNOp], dtype: DType) -> dict[str, DType]:
    """The parameters with which a product in float32 remembers that the model's own type was this one."""
    return {"precision": dtype} if dtype == dtypes.F16 and "precision" in kind.PARAMETER_NAMES else {}

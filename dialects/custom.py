"""Ops that users define. Each says how it is made of `nn` ops or of maps, so no pass has to know it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from xdsl.ir import Operation, SSAValue

from ..errors import InputError
from ..tensors.dtypes import STORAGE_ONLY
from . import DIALECTS
from .base import op_definition
from .nn import NNOp, TensorType, Value, type_of


class CustomOp(NNOp):
    """An `NNOp` with one lowering or two. Each method takes the operands by position and the parameters by keyword."""

    @staticmethod
    def expand(*operands: Any, **parameters: Any) -> Value | Sequence[Value]:
        raise NotImplementedError

    @staticmethod
    def build_kernel(loops: Any, /, *operands: Any, **parameters: Any) -> SSAValue | Sequence[SSAValue]:
        raise NotImplementedError

    @staticmethod
    def kernel_applies(*types: Any, **parameters: Any) -> bool:
        return True


def defines(kind: type[CustomOp], method: str) -> bool:
    return getattr(kind, method, None) not in (None, getattr(CustomOp, method))


def has_own_kernel(op: Operation) -> bool:
    """Whether it is a user's op that stays as it is until `lower-to-loops`."""
    if not isinstance(op, CustomOp) or not defines(type(op), "build_kernel"):
        return False
    values = (*op.operands, *op.results)
    if not all(isinstance(value.type, TensorType) for value in values):
        return False
    # A kernel can only move these types, while `legalize` spells out an expansion's arithmetic on them.
    if defines(type(op), "expand") and any(type_of(value).dtype in STORAGE_ONLY for value in values):
        return False
    return bool(op.kernel_applies(*op.operand_types, **op.parameters))


CustomOpT = TypeVar("CustomOpT", bound=CustomOp)
CUSTOM_OPS: dict[str, type[CustomOp]] = {}


def custom_op(cls: type[CustomOpT]) -> type[CustomOpT]:
    """Defines an op, and makes it known to the parser. A later definition replaces one with the same name."""
    dialect, _, rest = getattr(cls, "name", "").partition(".")
    if not rest or dialect in DIALECTS:
        raise InputError(f"the op {cls.__name__} needs a name in a dialect of your own", 'write name = "my.op"')
    for method in ("infer_type", "evaluate", "build_kernel" if defines(cls, "build_kernel") else "expand"):
        if not defines(cls, method):
            way_out = "a CustomOp needs infer_type, evaluate, and expand or build_kernel"
            raise InputError(f"the op {cls.name} has no {method}", way_out)
    CUSTOM_OPS[cls.name] = defined = op_definition(cls)
    return defined

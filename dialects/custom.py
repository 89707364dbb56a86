"""Ops that users define. Each says how it is made of `nn` ops, so no later phase has to know it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ..errors import InputError
from . import DIALECTS
from .base import op_definition
from .nn import NNOp, Value


class CustomOp(NNOp):
    """An `NNOp` with a lowering: `expand` takes the operands by position and the parameters by keyword."""

    @staticmethod
    def expand(*operands: Any, **parameters: Any) -> Value | Sequence[Value]:
        raise NotImplementedError


CustomOpT = TypeVar("CustomOpT", bound=CustomOp)
CUSTOM_OPS: dict[str, type[CustomOp]] = {}


def custom_op(cls: type[CustomOpT]) -> type[CustomOpT]:
    """Defines an op, and makes it known to the parser. A later definition replaces one with the same name."""
    dialect, _, rest = getattr(cls, "name", "").partition(".")
    if not rest or dialect in DIALECTS:
        raise InputError(f"the op {cls.__name__} needs a name in a dialect of your own", 'write name = "my.op"')
    for method in ("infer_type", "evaluate", "expand"):
        if getattr(cls, method, None) in (None, getattr(CustomOp, method)):
            raise InputError(f"the op {cls.name} has no {method}", "a CustomOp needs infer_type, evaluate and expand")
    CUSTOM_OPS[cls.name] = defined = op_definition(cls)
    return defined

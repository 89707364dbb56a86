"""`precision="bf16"`: marks the products whose factors a target may round."""

from xdsl.dialects.builtin import ModuleOp

from ..dialects import nn
from ..errors import InputError
from ..tensors.dtypes import BF16, F32
from .pipeline import phase_index, phase_of


def allow_bfloat16(module: ModuleOp, label: str) -> None:
    if phase_index(phase_of(module)) >= phase_index("loops"):
        raise InputError(f"{label} is lowered to loops already", "give the precision before that")
    for op in module.walk():
        if isinstance(op, nn.MatmulOp | nn.FilterOp) and nn.type_of(op.results[0]).dtype == F32:
            op.precision = op.precision or BF16

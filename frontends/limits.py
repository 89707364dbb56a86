"""Bounds on the tensors of any model, far above what real ones need. docs/limits.md explains them."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects.attributes import TensorType
from ..dialects.base import node_name
from ..dialects.quick_operation import walk
from ..errors import ModelError, UnsupportedError
from ..tensors.dtypes import DType

RANK = 32
TENSOR_BYTES = 1 << 38  # of one tensor whose shape is fixed


def check_shape(shape: Sequence[Any], dtype: DType, what: str, most_bytes: int = TENSOR_BYTES) -> None:
    """Refuses a tensor that passes the limits on rank or bytes. A dynamic size counts as 1."""
    fixed = [size for size in shape if isinstance(size, int)]
    if len(shape) > RANK:
        raise UnsupportedError(f"{what} has rank {len(shape)}, and the limit is {RANK}")
    if min(fixed, default=0) < 0:
        raise ModelError(f"{what} has a negative size: {list(shape)}")
    if math.prod(size or 1 for size in fixed) * dtype.itemsize > most_bytes:
        raise UnsupportedError(f"{what} has the shape {list(shape)}, past the limit of {most_bytes >> 30} GiB")


def check_tensors(module: ModuleOp, label: str) -> None:
    for op in walk(module):
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        for value in (*op.results, *arguments):
            if isinstance(value.type, TensorType):
                owner = f"node '{node_name(op)}'" if node_name(op) else op.name
                check_shape(value.type.shape, value.type.dtype, f"{label}: a tensor of {owner}")

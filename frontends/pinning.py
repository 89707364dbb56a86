"""The arrays that a caller gives as `constants=`, in the model's own types."""

import numpy as np

from ..errors import InputError
from ..tensors import dtypes
from ..tensors.dtypes import DType


def pinned_array(name: str, array: np.ndarray, dtype: DType) -> np.ndarray:
    """Casts a caller's constant to the input's type. Floats may be rounded, but integers must keep their value."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        # Both comparisons are needed: casting back may wrap around, and mixed types are compared in float64.
        if dtypes.is_float(dtype) or ((result == array) & (result.astype(array.dtype) == array)).all():
            return result
    raise InputError(f"the constant '{name}' must be {dtype}, which cannot hold these {array.dtype} values")

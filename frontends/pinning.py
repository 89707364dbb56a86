"""The arrays that a caller gives as `constants=`, in the model's own types."""

import numpy as np

from ..support import dtypes
from ..support.dtypes import DType
from ..support.errors import InputError


def pinned_array(name: str, array: np.ndarray, dtype: DType) -> np.ndarray:
    """Python's numbers have no width of their own, so floats may be rounded. Integers must keep their value."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        # Each comparison misses a case: the way back wraps around, and mixed types meet in float64.
        if dtypes.is_float(dtype) or ((result == array) & (result.astype(array.dtype) == array)).all():
            return result
    raise InputError(f"the constant '{name}' must be {dtype}, which cannot hold these {array.dtype} values")

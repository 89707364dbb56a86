# pyright: reportMissingImports=false
"""Tensors as arrays and back, with no copy."""

import ml_dtypes
import numpy as np
import torch


def as_array(value: "torch.Tensor | int") -> np.ndarray:
    if isinstance(value, int):
        return np.array(value, np.int64)
    tensor = value.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:  # which numpy's DLPack lacks
        return np.from_dlpack(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
    return np.from_dlpack(tensor)


def as_tensor(array: np.ndarray) -> "torch.Tensor":
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)

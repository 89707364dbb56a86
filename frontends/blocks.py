"""Weights that a file stores as small integers, with a scale for each block along their rows."""

import ml_dtypes
import numpy as np

from ..dialects import nn
from ..dialects.nn import Graph, Value
from ..tensors.dtypes import F32, U8


def dequantized_rows(
    graph: Graph, numbers: np.ndarray, scales: np.ndarray, zero_points: np.ndarray | None, block: int
) -> Value | None:
    """As float32, from codes that stay narrow. None unless the blocks fill the rows and whole words."""
    limits = ml_dtypes.iinfo(numbers.dtype)
    bits, (rows, columns) = limits.bits, numbers.shape
    if bits not in (2, 4, 8) or block * bits % 32 or columns % block or scales.shape != (rows, columns // block):
        return None
    codes = (numbers.view(U8) & (2**bits - 1)) ^ -limits.min  # counted from the least number
    packed = np.zeros((rows, columns * bits // 8), U8)
    for part in range(8 // bits):
        packed |= codes[:, part :: 8 // bits] << part * bits
    zeros = (0 if zero_points is None else zero_points.astype(F32)) - np.full(scales.shape, limits.min, F32)
    factors = [scales.astype(F32), *[zeros] * bool((zeros != 2 ** (bits - 1)).any())]
    return graph.build(nn.DequantizeBlocksOp, *map(graph.constant, (packed, *factors)), bits=bits, block=block)

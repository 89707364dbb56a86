"""Writes a model's weights into one block of memory, on all cores."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...dialects.attributes import Array
from ...system.collector import LARGE_WEIGHTS, before_copying_weights
from ...system.memory import aligned_bytes, file_behind
from ...system.threads import thread_count

_MOST_THREADS = 8  # more would only wait for memory


def joined_weights(arrays: Sequence[tuple[int, Array]], size: int) -> np.ndarray:
    """`arrays` has each with its offset in the `size` bytes."""
    is_mapped = any(file_behind(array.source) is not None for _, array in arrays)
    before_copying_weights(0 if is_mapped else size)
    weights = aligned_bytes(size)

    def write(offset: int, array: Array) -> None:
        count = math.prod(array.shape) * array.dtype.itemsize
        array.write_to(weights[offset : offset + count].view(array.dtype).reshape(array.shape))
        if (file := file_behind(array.source)) is not None:
            file.drop_pages()

    largest_first = sorted(arrays, key=lambda pair: -math.prod(pair[1].shape))
    if size < LARGE_WEIGHTS:
        for pair in largest_first:
            write(*pair)
        return weights
    with ThreadPoolExecutor(min(thread_count(None), _MOST_THREADS)) as pool:
        list(pool.map(write, *zip(*largest_first)))
    return weights

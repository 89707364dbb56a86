"""Writes a model's weights into one block of memory, on all cores."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress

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

    waiting = sorted(arrays, key=lambda pair: math.prod(pair[1].shape))
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while pair := next(largest_first, None):
                write(*pair)
        except BaseException as error:
            failures.append(error)

    largest_first, helpers = reversed(waiting), list[threading.Thread]()
    for _ in range(min(thread_count(None), _MOST_THREADS) - 1 if size >= LARGE_WEIGHTS else 0):
        with suppress(RuntimeError):  # where no thread can be started, this one does all the work
            (helper := threading.Thread(target=work, name="lowerdeck weights")).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return weights

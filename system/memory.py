"""Memory that vector code reads, and files that are mapped into it."""

import ctypes
import math
import mmap
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, Self

import numpy as np

ALIGNMENT = 64
WORTH_ALIGNING = 1 << 17  # bytes, whose stores save more than the half microsecond that it takes


def aligned_bytes(count: int) -> np.ndarray:
    room = np.zeros(count + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:count]


def maker_of(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
    """A function that allocates such an array. A large one is aligned, so that no vector is stored across two lines."""
    if (count := math.prod(shape) * dtype.itemsize) < WORTH_ALIGNING:
        return partial(np.empty, shape, dtype)

    def make() -> np.ndarray:
        room = np.empty(count + ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, room, -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % ALIGNMENT)

    return make


class MappedFile(mmap.mmap):
    """It is only read, so its pages can leave the process at any time, and come back when they are touched."""

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        return cls(file.fileno(), 0, access=mmap.ACCESS_READ)

    def drop_pages(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)


def file_behind(array: np.ndarray) -> MappedFile | None:
    owner: Any = array
    while owner is not None and not isinstance(owner, MappedFile):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owner

"""Memory that vector code reads, and files that are mapped into it."""

import mmap
from typing import Any, BinaryIO, Self

import numpy as np

ALIGNMENT = 64


def aligned_bytes(count: int) -> np.ndarray:
    room = np.zeros(count + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:count]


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

"""Memory that vector code reads."""

import numpy as np

ALIGNMENT = 64


def aligned_bytes(count: int) -> np.ndarray:
    room = np.zeros(count + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:count]

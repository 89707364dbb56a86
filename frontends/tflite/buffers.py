"""From a buffer's bytes to an array: packed integers and sparse storage. What does not fit raises ValueError."""

import math
from collections.abc import Sequence

import numpy as np

# One level of a sparse tensor: the size of a dense one, or the segments and indices of a compressed one.
Level = int | tuple[np.ndarray, np.ndarray]


def elements(raw: np.ndarray, dtype: np.dtype, bits: int | None, shape: Sequence[int] | None = None) -> np.ndarray:
    """The buffer as an array, without a copy if it is aligned. Integers of `bits` bits are packed lowest first."""
    width = bits or 8 * dtype.itemsize
    count = 8 * raw.size // width if shape is None else math.prod(shape)
    if min(shape or [0]) < 0 or -(-count * width // 8) != raw.size:
        raise ValueError(f"{raw.size} bytes for {count} elements of {width} bits")
    if bits:
        raw = ((raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).view(dtype) >> (8 - bits)).ravel()
    array = raw != 0 if dtype == np.bool_ else np.require(raw.view(dtype), requirements="A")
    return array if shape is None else array[:count].reshape(shape)


def densified(
    values: np.ndarray, shape: Sequence[int], order: Sequence[int], block_map: Sequence[int], levels: Sequence[Level]
) -> np.ndarray:
    """Level `i` walks axis `order[i]`. Axes past the tensor's own run within blocks of the axes in `block_map`."""
    rank = len(shape)
    if sorted(order) != list(range(rank + len(block_map))) or len(levels) != len(order):
        raise ValueError("its sparse levels do not name each axis once")
    count, coordinates = 1, {}
    for axis, level in zip(order, levels):
        if isinstance(level, int):
            if not 0 <= count * level <= math.prod(shape):
                raise ValueError("a sparse level is larger than the tensor")
            children, own = level, np.tile(np.arange(level), count)
        else:
            children, own = np.diff(level[0]), level[1]
            if len(children) != count or children.sum() != len(own) or (children < 0).any():
                raise ValueError("its sparse segments do not match their indices")
        coordinates = {outer: np.repeat(column, children) for outer, column in coordinates.items()} | {axis: own}
        count = len(own)
    for inner, axis in enumerate(block_map, rank):
        block = levels[order.index(inner)]
        if not isinstance(block, int) or not 0 <= axis < rank:
            raise ValueError("a block must be dense, and on one of the axes")
        coordinates[axis] = coordinates[axis] * block + coordinates[inner]
    if len(values) < count:
        raise ValueError(f"{len(values)} values for {count} positions")
    dense = np.zeros(shape, values.dtype)
    dense.flat[np.ravel_multi_index([coordinates[axis] for axis in range(rank)], shape)] = values[:count]
    return dense

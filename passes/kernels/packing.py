"""Lays weights out in the order in which a kernel reads them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.ir import Block, SSAValue

from ...dialects import loop
from ...dialects.attributes import Array, Derived, Scaled
from ...dialects.nn.constants import drop_if_unused
from ...symbolic import indices, sizes
from ...symbolic.sizes import Expr, Size

_SMALLEST_BLOCK = 1 << 10  # elements; fewer are not worth a copy of their own
_COLUMNS_AT_ONCE = 64
_LARGEST_GATHER = 1 << 18  # elements at a time, so that their offsets never take more memory than the weights


class Packed(Array):
    """The element of `source` at `offset` for every point of the axes, or any element where that is outside it.

    The elements are gathered only when they are asked for, which lets a back end write them straight to their place.
    Zeros fill each axis up to its entry in `padded`, and then the whole is reshaped to `shape`.
    """

    def __init__(
        self,
        source: np.ndarray | Derived,
        offset: Size,
        axes: Sequence[tuple[Expr, int]],
        padded: Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        self._source, self._offset, self._axes = source, offset, tuple(axes)
        self._extents = tuple(extent for _, extent in axes)
        self._padded = tuple(padded or self._extents)
        self.dtype, self.shape = source.dtype, tuple(shape or self._padded)

    @cached_property
    def array(self) -> np.ndarray:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.write_to(result := np.zeros(self.shape, self.dtype))
        return result

    def __eq__(self, other: object) -> bool:
        """Layers that share their weights are told without packing those."""
        return (isinstance(other, Packed) and self._recipe() == other._recipe()) or super().__eq__(other)

    __hash__ = Array.__hash__

    def _recipe(self) -> tuple[object, ...]:
        source = id(self._source) if isinstance(self._source, Derived) else self._source.__array_interface__
        return source, self.dtype, self._offset, self._axes, self._padded, self.shape

    @property
    def source(self) -> np.ndarray:
        return self._source.source if isinstance(self._source, Derived) else self._source

    def elements(self, step: int) -> np.ndarray:
        point = np.unravel_index(np.arange(0, math.prod(self._padded), step), self._padded or (1,))
        offsets = indices.evaluate(self._offset, {str(name): at for (name, _), at in zip(self._axes, point)})
        offsets = np.broadcast_to(np.clip(offsets, 0, math.prod(self._source.shape) - 1), point[0].shape)
        found = self._source.at(offsets) if isinstance(self._source, Derived) else self._source.flat[offsets]
        for positions, extent in zip(point, self._extents):
            found[positions >= extent] = 0
        return found

    def write_to(self, zeros: np.ndarray) -> None:
        result = zeros.reshape(self._padded)[tuple(map(slice, self._extents))]
        if isinstance(self._source, Scaled) and (factors := self._factors(self._source)):
            self._copy(self._source.origin, result)
            for factor in factors:
                result *= factor
        else:
            self._copy(self._source.make() if isinstance(self._source, Derived) else self._source, result)

    def _factors(self, matrix: Scaled) -> list[np.ndarray] | None:
        """Those of the rows and of the columns, if each is small. Scaling in place then saves a copy of the matrix."""
        row, column = indices.Ranges(self._axes).divmod(self._offset, matrix.shape[1])
        if sizes.symbols_of(row) & sizes.symbols_of(column):
            return None
        grid = self._grid(self._extents)
        places = (indices.evaluate(index, grid) for index in (row, column))
        return [factors.take(at, mode="clip") for factors, at in zip((matrix.rows, matrix.columns), places)]

    def _grid(self, extents: Sequence[int]) -> dict[str, np.ndarray]:
        return {str(name): at for (name, _), at in zip(self._axes, np.indices(extents, sparse=True))}

    def _copy(self, source: np.ndarray, result: np.ndarray) -> None:
        flat, offset = self._in_memory(source)
        steps = [indices.stride(offset, variable) for variable, _ in self._axes]
        even = {at: step for at, step in enumerate(steps) if isinstance(step, int) and step >= 0}
        uneven = [at for at in range(len(steps)) if at not in even]
        outer = [1 if at in even else extent for at, extent in enumerate(self._extents)]
        block = [self._extents[at] for at in even]
        if not uneven or math.prod(block) >= _SMALLEST_BLOCK:
            starts = indices.evaluate(offset, self._grid(outer))
            starts = np.broadcast_to(starts, outer).reshape([self._extents[at] for at in uneven])
            last = sum(step * (extent - 1) for step, extent in zip(even.values(), block))
            if starts.min() >= 0 and starts.max() + last < flat.size:
                blocks, strides = result.transpose([*uneven, *even]), [step * flat.itemsize for step in even.values()]
                for at, start in np.ndenumerate(starts):
                    blocks[at] = as_strided(flat[start:], block, strides)
                return
        self._gather(source, result)

    def _in_memory(self, source: np.ndarray) -> tuple[np.ndarray, Size]:
        """The source as a flat array, with the offset in that. A transposed matrix needs no copy."""
        matrix = source.squeeze()
        if matrix.ndim == 2 and 0 < matrix.strides[0] < matrix.strides[1]:
            (rows, columns), ranges = matrix.shape, indices.Ranges(self._axes)
            row, column = ranges.divmod(self._offset, columns)
            if ranges.within(row, rows) and not any(a.kind in ("//", "%") for a in ranges.compound_atoms(row + column)):
                return np.ascontiguousarray(matrix.T).reshape(-1), column * rows + row
        return _flat(source), self._offset

    def _gather(self, source: np.ndarray, result: np.ndarray) -> None:
        flat, (first, count), grid = _flat(source), self._axes[0], self._grid(self._extents)
        piece = max(1, count * _LARGEST_GATHER // result.size)
        for begin in range(0, count, piece):
            offsets = indices.evaluate(self._offset, grid | {str(first): grid[str(first)][begin : begin + piece]})
            result[begin : begin + piece] = flat.take(offsets, mode="clip")


def _flat(array: np.ndarray) -> np.ndarray:
    """A transposed array is copied a few columns at a time, so that those stay in the cache."""
    if array.flags.c_contiguous or array.strides[-1] == array.itemsize:
        return np.ascontiguousarray(array).reshape(-1)
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _COLUMNS_AT_ONCE):
        result[..., start : start + _COLUMNS_AT_ONCE] = array[..., start : start + _COLUMNS_AT_ONCE]
    return result.reshape(-1)


def is_worth_packing(array: np.ndarray | Derived, count: int) -> bool:
    """Whether `count` packed elements repeat or pad the array little enough."""
    return (size := math.prod(array.shape)) > 0 and 0 < count <= 4 * size + 4096


def redirect(read: loop.ReadOp, tensor: SSAValue, offset: Size) -> None:
    read.operands[0], read.index, read.shape = tensor, (offset,), None


def release_unused(tensors: Iterable[SSAValue]) -> None:
    """Drops the constants that nothing reads any more."""
    for tensor in tensors:
        if isinstance(tensor.owner, Block) and isinstance(layers := tensor.owner.parent_op(), loop.LayersOp):
            layers.drop_unused_arguments()
        else:
            drop_if_unused(tensor)

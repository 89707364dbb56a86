"""Ops whose positions come from data.

A negative index counts from the end, and one that is still out of range is a fault. With `clamp`, an index is instead
limited to the axis, as it stands.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from xdsl.irdl import operand_def, result_def, var_operand_def

from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors.dtypes import BOOL, I32, I64
from ..attributes import TensorType
from ..base import expect, param
from .op import (
    COMBINE,
    Fault,
    NNOp,
    Requirement,
    broadcast_requirements,
    broadcast_shape,
    check_axis,
    nn_op,
    one_of,
    replaced,
    same_dtype,
    same_size,
    widened,
)

OUT_OF_RANGE = "an index is out of range"


def _picked_shape(x: TensorType, indices: Sequence[TensorType], axis: int) -> Shape:
    expect(indices, "there must be an index tensor")
    check_axis(axis, x.rank)
    check_axis(axis + len(indices) - 1, x.rank)
    expect(all(index.dtype in (I32, I64) for index in indices), "indices must be int32 or int64")
    return (*x.shape[:axis], *broadcast_shape(*(index.shape for index in indices)), *x.shape[axis + len(indices) :])


def _index_requirements(x: TensorType, indices: Sequence[TensorType], axis: int) -> Iterator[Requirement]:
    shapes = [index.shape for index in indices]
    yield from broadcast_requirements(*shapes)
    for size in x.shape[axis : axis + len(indices)]:
        if not sizes.at_most(1, size):
            yield Requirement(sizes.minimum(sizes.product(broadcast_shape(*shapes)), 1), size, OUT_OF_RANGE)


def _key(x: np.ndarray, indices: Sequence[np.ndarray], axis: int, clamp: bool) -> tuple:
    checked = []
    for index, size in zip(np.broadcast_arrays(*indices), x.shape[axis:]):
        if not clamp and ((index < -size) | (index >= size)).any():
            raise Fault(OUT_OF_RANGE)
        checked.append(np.clip(index, 0, size - 1) if clamp else index)
    return (*[slice(None)] * axis, *checked, ...)


@nn_op
class GatherOp(NNOp):
    """numpy's `x[:, i, j]`: the index tensors broadcast together and address the axes from `axis` on.

    %rows = nn.gather %table, %ids <axis=0> : tensor<{n}x384xf32>
    """

    name = "nn.gather"
    input = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis: int = param()
    clamp: bool = param(False)
    result = result_def(TensorType)
    MOVES_DATA: ClassVar[bool] = True

    @staticmethod
    def infer_type(x: TensorType, *indices: TensorType, axis: int, clamp: bool) -> TensorType:
        return x.with_shape(_picked_shape(x, indices, axis))

    @staticmethod
    def requirements(x: TensorType, *indices: TensorType, axis: int, clamp: bool) -> Iterator[Requirement]:
        return _index_requirements(x, indices, axis)

    @staticmethod
    def evaluate(x: np.ndarray, *indices: np.ndarray, axis: int, clamp: bool) -> np.ndarray:
        return x[_key(x, indices, axis, clamp)]


@nn_op
class ScatterOp(NNOp):
    """A copy of the input with `x[:, i, j] = updates`, where the updates have the shape that `nn.gather` would give.

    Updates apply in row-major order, and `combine` ("set", "add", "mul", "min" or "max") joins each to what is there.

        %y = nn.scatter %x, %updates, %i <axis=0, combine="add"> : tensor<8x4xf32>
    """

    name = "nn.scatter"
    input = operand_def(TensorType)
    updates = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis: int = param()
    combine: str = param("set")
    result = result_def(TensorType)

    @staticmethod
    def infer_type(x: TensorType, updates: TensorType, *indices: TensorType, axis: int, combine: str) -> TensorType:
        one_of(combine, "set", *COMBINE)
        same_dtype(x, updates)
        expect(len(_picked_shape(x, indices, axis)) == updates.rank, "the updates' rank does not fit the indices")
        return x

    @staticmethod
    def requirements(
        x: TensorType, updates: TensorType, *indices: TensorType, axis: int, combine: str
    ) -> Iterator[Requirement]:
        yield from _index_requirements(x, indices, axis)
        for have, want in zip(updates.shape, _picked_shape(x, indices, axis)):
            yield same_size(have, want, "the sizes of the updates and of what they replace")

    @staticmethod
    def evaluate(x: np.ndarray, updates: np.ndarray, *indices: np.ndarray, axis: int, combine: str) -> np.ndarray:
        key = _key(x, indices, axis, clamp=False)
        if combine == "set":
            result = x.copy()
            result[key] = updates
        else:
            result = widened(x).copy()
            COMBINE[combine].at(result, key, widened(updates))
        return result


@nn_op
class SortOp(NNOp):
    """The int32 positions of the first `count` elements of each row, in sorted order.

    The sort is stable in both directions, NaN is the largest value and the two zeros are equal. Only elements where
    `keep` is true take part (it broadcasts to the keys), and where they run out the result is -1.

        %order = nn.sort %scores, %keep <count=10, descending=True> : tensor<3x10xi32>
    """

    name = "nn.sort"
    keys = operand_def(TensorType)
    keep = operand_def(TensorType)
    count: Size = param()
    descending: bool = param(False)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(keys: TensorType, keep: TensorType, *, count: Size, descending: bool) -> TensorType:
        expect(keys.rank >= max(1, keep.rank) and keep.dtype == BOOL, "it takes rows of keys, and booleans for them")
        return TensorType.of(I32, [*keys.shape[:-1], count])

    @staticmethod
    def requirements(keys: TensorType, keep: TensorType, *, count: Size, descending: bool) -> Iterator[Requirement]:
        for have, want in zip(keep.shape[::-1], keys.shape[::-1]):
            if have != 1:
                yield same_size(have, want, "the sizes of the keys and of their mask")
        yield Requirement(0, count, "{1} elements cannot be selected")
        yield Requirement(count, keys.shape[-1], "{0} elements cannot be selected from {1}")
        yield Requirement(keys.shape[-1], 2**31 - 1, "a row of {0} elements is too long to sort")

    @staticmethod
    def evaluate(keys: np.ndarray, keep: np.ndarray, *, count: int, descending: bool) -> np.ndarray:
        keep = np.broadcast_to(keep, keys.shape)
        ranks = np.unique(widened(keys), return_inverse=True)[1].reshape(keys.shape)
        order = np.lexsort((-ranks if descending else ranks, ~keep), axis=-1)
        return np.where(np.take_along_axis(keep, order, -1), order, -1)[..., :count]


@nn_op
class ArgReduceOp(NNOp):
    """The position of the first (or last) "max" or "min" along an axis, which stays with size 1. NaN wins.

    %best = nn.arg_reduce %x <kind="max", axis=1> : tensor<4x1xi64>
    """

    name = "nn.arg_reduce"
    input = operand_def(TensorType)
    kind: str = param()
    axis: int = param()
    last: bool = param(False)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(x: TensorType, *, kind: str, axis: int, last: bool) -> TensorType:
        one_of(kind, "max", "min")
        check_axis(axis, x.rank)
        return TensorType.of(I64, replaced(x.shape, axis, 1))

    @staticmethod
    def requirements(x: TensorType, *, kind: str, axis: int, last: bool) -> Iterator[Requirement]:
        rows = sizes.product(replaced(x.shape, axis))
        yield Requirement(sizes.minimum(rows, 1), x.shape[axis], f"an empty axis has no {kind}imum")

    @staticmethod
    def evaluate(x: np.ndarray, *, kind: str, axis: int, last: bool) -> np.ndarray:
        if not x.size:
            return np.zeros(replaced(x.shape, axis, 1), I64)
        found = (np.argmax if kind == "max" else np.argmin)(widened(np.flip(x, axis) if last else x), axis)
        return np.expand_dims(x.shape[axis] - 1 - found if last else found, axis)

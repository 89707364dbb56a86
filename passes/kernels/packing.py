"""Lays weights out in the order in which a kernel reads them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop, nn
from ...symbolic import indices, sizes
from ...symbolic.sizes import Expr, Size


def packed(array: np.ndarray, offset: Size, axes: Sequence[tuple[Expr, int]]) -> np.ndarray:
    """The element at `offset` for every point of the axes. Where that is outside the array, it is any element."""
    flat, shape = np.ascontiguousarray(array).reshape(-1), [extent for _, extent in axes]
    steps = [indices.stride(offset, variable) for variable, _ in axes]
    start = sizes.substitute(offset, {str(variable): 0 for variable, _ in axes})
    if all(isinstance(step, int) and step >= 0 for step in steps):
        known = [step for step in steps if isinstance(step, int)]
        if start + sum(step * (extent - 1) for step, extent in zip(known, shape)) < flat.size:
            strides = [step * flat.itemsize for step in known]
            return np.lib.stride_tricks.as_strided(flat[start:], shape, strides).copy()
    grid = {str(variable): points for (variable, _), points in zip(axes, np.indices(shape, sparse=True))}
    result, (first, _) = np.empty(shape, array.dtype), axes[0]
    # A piece at a time, so that the offsets never take more memory than the weights.
    piece = max(1, shape[0] * (1 << 18) // result.size)
    for begin in range(0, shape[0], piece):
        offsets = indices.evaluate(offset, grid | {str(first): grid[str(first)][begin : begin + piece]})
        result[begin : begin + piece] = flat.take(offsets, mode="clip")
    return result


def is_worth_packing(array: np.ndarray, count: int) -> bool:
    """Whether `count` packed elements repeat or pad the array little enough."""
    return array.size > 0 and 0 < count <= 4 * array.size + 4096


def redirect(read: loop.ReadOp, tensor: SSAValue, offset: Size) -> None:
    read.operands[0], read.index, read.shape = tensor, (offset,), None


def add_constant(kernel: Operation, array: np.ndarray) -> OpResult:
    Rewriter.insert_op(constant := nn.ConstantOp(array), InsertPoint.before(kernel))
    constant.location = kernel.location
    return constant.result


def release_unused(tensors: Iterable[SSAValue]) -> None:
    """Frees constants at once, so that weights are never held both plain and packed."""
    for tensor in tensors:
        if isinstance(constant := tensor.owner, nn.ConstantOp) and tensor.first_use is None and constant.parent:
            constant.detach()
            constant.properties.clear()

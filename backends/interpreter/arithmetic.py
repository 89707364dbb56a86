"""What the `simd` ops compute, on arrays of points × rows × lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects import loop, simd
from ...dialects.nn.elementwise import DividingOp
from ...dialects.nn.op import COMBINE
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, F32, F64, DType

# Takes results, and the magnitudes that their rounding errors are relative to. Gives other results that are as right.
Blur = Callable[[np.ndarray, np.ndarray], np.ndarray]

_APPROXIMATED = """exp expm1 log log1p erf sigmoid sin sinh asin asinh cos cosh acos acosh tan tanh atan atanh pow
atan2""".split()  # noqa: SIM905


def compute(op: simd.ComputeOp, operands: Sequence[np.ndarray], blur: Blur | None) -> np.ndarray:
    dtype = op.result.type.dtype
    if issubclass(op.MEANING, DividingOp) and dtypes.is_integer(dtype):
        operands = [operands[0], np.where(operands[1] == 0, dtype.type(1), operands[1])]
    parameters = {"to": dtype} if op.MEANING.PARAMETER_NAMES else {}
    result = np.asarray(op.MEANING.evaluate(*operands, **parameters)).astype(dtype, copy=False)
    is_inexact = op.FUNCTION in _APPROXIMATED and dtypes.is_float(dtype)
    return blur(result, np.abs(result)) if blur and is_inexact else result


def accumulator(dtype: DType) -> DType:
    return F64 if dtype == F32 else dtype


def accumulate(op: simd.AccumulateOp, a: np.ndarray, b: np.ndarray, addend: np.ndarray) -> np.ndarray:
    if isinstance(op, simd.DotOp):
        return _dot(op.parts, a, b) + addend
    return (a.astype(accumulator(a.dtype)) * b + addend).astype(a.dtype)


def _dot(parts: tuple[DType, DType], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    wide = simd.dot_type(parts)
    a, b = (np.ascontiguousarray(x)[..., None].view(kind).astype(wide) for x, kind in zip((a, b), parts))
    return (a * b).sum(-1, wide)


def pack(parts: Sequence[np.ndarray]) -> np.ndarray:
    unused = junk(parts[0].dtype, 4 - len(parts))
    return np.stack(np.broadcast_arrays(*parts, *unused), -1).view(dtypes.I32)[..., 0]


def product(op: loop.ContractOp, *factors: np.ndarray) -> np.ndarray:
    """One term of a contraction."""
    dtype, left, right = op.result.type.dtype, factors[::2], factors[1::2]
    if op.form == loop.PAIRED:
        return (left[0] + right[1]) * (left[1] + right[0]) + left[2] * right[2]
    if op.form == loop.SCALED_BLOCKS:
        assert op.dot is not None
        whole = sum(_dot(op.dot, a, b) for a, b in zip(left[2:], right[2:]))
        return (whole + left[1].astype(np.float64) * right[1]).astype(dtype) * right[0] * left[0]
    lhs, rhs = factors
    if op.dot is not None:
        return _dot(op.dot, lhs, rhs)
    return lhs.astype(dtype) * (rhs.astype(dtype) + dtype.type(op.offset) if op.offset else rhs.astype(dtype))


def fold(op: simd.FoldOp, tile: np.ndarray) -> np.ndarray:
    lanes = np.broadcast_to(tile, (*tile.shape[:2], simd.tile_of(op.input)[1]))
    return COMBINE[op.kind].reduce(lanes, 2, accumulator(tile.dtype), keepdims=True).astype(tile.dtype)


def junk(dtype: DType, lanes: int) -> np.ndarray:
    """For lanes that may hold any value: such as spoil whatever sum, maximum or minimum they get into."""
    if dtype.kind == "f":
        return np.full(lanes, np.nan, dtype)
    if dtype == BOOL:
        return np.arange(lanes) % 2 == 0
    return np.random.default_rng(0).integers(0, 256, lanes * dtype.itemsize, np.uint8).view(dtype)


def drift(terms: Any) -> Any:
    """How many times further than a short sum one of so many terms may be off, as its roundings make a random walk."""
    return np.maximum(1, np.sqrt(terms) / 8)

"""Gives the data of a file the type and shape of an input, where there is only one way to do that."""

import json
import math
import sys
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.binding import show_shape
from ...runtime.signature import Slot
from ...tensors import dtypes
from ..console.display import report
from .files import DataFile


def fitted(slot: Slot, value: Any, file: DataFile, quantize: bool = False) -> Any:
    if value is None:
        return None
    if slot.form == "sequence":
        if not isinstance(value, list) and not np.ndim(value):
            raise InputError(f"the input '{slot.name}' is a sequence, but {file.path} has a single value")
        return [_tensor(slot, item, file, quantize) for item in value]
    return _tensor(slot, value, file, quantize)


def _tensor(slot: Slot, value: Any, file: DataFile, quantize: bool) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, RecursionError):
        raise InputError(f"the lists in {file.path} for '{slot.name}' differ in length") from None
    if array.dtype.kind == "V" and slot.dtype is not None and array.dtype == np.dtype(f"V{slot.dtype.itemsize}"):
        array = array.view(slot.dtype) if slot.dtype.kind not in "biu" else array  # numpy saves bfloat16 with no type
    if file.is_text and array.dtype.kind in "OU":
        array = _reals(slot, np.asarray(value, object), file)
    if array.dtype.newbyteorder("=") not in dtypes.NAMES:
        raise InputError(f"{file.path} holds something other than real numbers for '{slot.name}': {array.dtype}")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if file.is_text and slot.dtype == dtypes.U64 and array.dtype.kind == "f":
        # Numpy turns integers from 2^63 up into floats.
        items = np.asarray(value, object)
        if all(isinstance(item, int) and 0 <= item < 2**64 for item in items.flat):
            array = items.astype(np.uint64)
    array = quantized(slot, array) if quantize and slot.quantization else _converted(slot, array, file)
    return _reshaped(slot, array, file)


def _reals(slot: Slot, items: np.ndarray, file: DataFile) -> np.ndarray:
    """Converts to float64 what numpy could not type, such as integers over 64 bits. Anything else is an error."""
    for item in items.flat:
        if not isinstance(item, int | float) or sys.float_info.max < abs(item) < math.inf:
            shown = json.dumps(item, ensure_ascii=False, default=str)[:40]
            raise InputError(f"{file.path} holds something other than real numbers for '{slot.name}': {shown}")
    return items.astype(np.float64)


def quantized(slot: Slot, real: np.ndarray) -> np.ndarray:
    assert slot.quantization is not None and slot.dtype is not None
    if len(slot.quantization.scales) != 1 or np.isnan(real).any():
        raise InputError(
            f"cannot quantise for '{slot.name}': that needs a single scale, and no NaN", "give raw integers"
        )
    steps = np.rint(real.astype(np.float64) / slot.quantization.scales[0]) + slot.quantization.zero_points[0]
    return np.asarray(np.clip(steps, *dtypes.extremes(slot.dtype))).astype(slot.dtype)


def _converted(slot: Slot, array: np.ndarray, file: DataFile) -> np.ndarray:
    if slot.dtype is None or array.dtype == slot.dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(slot.dtype)
        if dtypes.is_float(slot.dtype):
            lost = np.isfinite(array.astype(np.float64)) & ~np.isfinite(result.astype(np.float64))
        else:
            lost = result != array
    if lost.any():
        raise InputError(
            f"the input '{slot.name}' is {slot.dtype}, which cannot hold the {array[lost].flat[0]} in {file.path}",
            "the model takes raw integers; --quantize turns real values into them" if slot.quantization else None,
        )
    if slot.quantization and dtypes.is_float(array.dtype):
        report("note", f"{file.path} is taken as the raw integers of '{slot.name}'; for real values, add --quantize")
    elif not file.is_text:
        report("note", f"{file.path} is {array.dtype}, and was converted to {slot.dtype} for '{slot.name}'")
    return result


def _fits(shape: tuple[int, ...], wanted: tuple[Any, ...]) -> bool:
    return len(shape) == len(wanted) and all(a == b or not isinstance(b, int) for a, b in zip(shape, wanted))


def _reshaped(slot: Slot, array: np.ndarray, file: DataFile) -> np.ndarray:
    wanted = slot.shape
    if wanted is None or _fits(array.shape, wanted):
        return array
    for candidates in (_with_unit_axes(array.shape, wanted), _unflattened(array.shape, wanted) if file.is_text else []):
        if options := sorted(
            {shape for shape in candidates if _fits(shape, wanted) and math.prod(shape) == array.size}
        ):
            if len(options) > 1:
                shown = " or ".join(map(show_shape, options))
                raise InputError(f"{file.path} could be {shown} for the input '{slot.name}'", "choose with --shape")
            return array.reshape(options[0])
    sizes, way_out = [size for size in array.shape if size != 1], None
    if len(sizes) > 1 and sorted(sizes) == sorted(size for size in wanted if isinstance(size, int) and size != 1):
        way_out = "the sizes are right, but their order is not: transpose the data"
    elif file.is_text and sum(not isinstance(size, int) for size in wanted) > 1:
        way_out = "give the open sizes with --shape"
    elif file.is_text and array.shape[1:] == (2,) and (np.floor(array) == array).all():
        way_out = "if this is one column with decimal commas, write decimal points"
    message = (
        f"the input '{slot.name}' has the shape {show_shape(wanted)}, but {file.path} has {show_shape(array.shape)}"
    )
    raise InputError(message, way_out)


def _with_unit_axes(shape: tuple[int, ...], wanted: tuple[Any, ...]) -> list[tuple[int, ...]]:
    """Candidate shapes with axes of size 1 added or dropped. Adding leading batch axes is preferred."""
    if _fits(batched := (1,) * (len(wanted) - len(shape)) + shape, wanted):
        return [batched]
    sizes, shapes = [size for size in shape if size != 1], [()]
    for axis, want in enumerate(wanted):
        grown = [(*old, size) for old in shapes for size in {1, *sizes[len(old) - old.count(1) :][:1]}]
        shapes = [new for new in grown if new[axis] == want or not isinstance(want, int)][:64]
    return shapes


def _unflattened(shape: tuple[int, ...], wanted: tuple[Any, ...]) -> list[tuple[int, ...]]:
    """Text is often one flat list, or has one flat row for each item of the batch."""
    sizes = [size for size in shape if size != 1]
    if len(sizes) > 2 or not wanted:
        return []
    filled = [sizes[0], *wanted[1:]] if len(sizes) == 2 else list(wanted)
    if sum(not isinstance(size, int) for size in filled) > 1 and not isinstance(filled[0], int):
        filled[0] = 1
    known = math.prod(size for size in filled if isinstance(size, int))
    return [tuple(size if isinstance(size, int) else math.prod(shape) // (known or 1) for size in filled)]

"""Checks a caller's inputs and puts them in the form that an executable trusts."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..tensors import dtypes
from ..tensors.dtypes import DType
from .signature import Slot

Symbols = dict[str, tuple[int, str]]  # each open size's value, and the input that gave it
_PLAIN = frozenset((bool, int, float))


def show_shape(shape: Iterable[Any] | None) -> str:
    return "[…]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def show_type(dtype: DType | None, shape: Iterable[Any] | None) -> str:
    return f"{'any' if dtype is None else dtype}{show_shape(shape)}"


def check_names(
    given: object, slots: Sequence[Slot], optional: Collection[str] = (), defaults: Sequence[Slot] = ()
) -> None:
    def listing() -> str:
        return ", ".join(f"'{slot.name}' ({show_type(slot.dtype, slot.shape)})" for slot in slots) or "no inputs"

    if not isinstance(given, Mapping):
        way_out = f"the model takes {listing()}; to pass inputs by position, call the model itself"
        if given is None or (isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)):
            way_out = "call run(feed); for ONNX Runtime's run(output_names, feed), use lowerdeck.InferenceSession"
        raise InputError(f"run takes a dict from input names to arrays, not {type(given).__name__}", way_out)
    names = {slot.name for slot in (*slots, *defaults)}
    for name in given:
        if name not in names:
            raise InputError(f"the model has no input named {name!r}", f"it takes {listing()}")
    for slot in slots:
        if slot.name not in given and slot.form != "absent" and slot.name not in optional:
            raise InputError(f"the input '{slot.name}' is missing", f"the model takes {listing()}")


def checked(slot: Slot, value: Any, symbols: Symbols | None = None) -> Any:
    """Validates an input. Gives an array for a tensor, a list for a sequence, and None for an absent optional.

    With `symbols`, sizes of one name must be equal.
    """
    if slot.form == "absent":
        if value is not None:
            raise InputError(f"the input '{slot.name}' was compiled as absent, so it can only be None")
        return None
    if slot.form != "sequence":
        return _checked_tensor(slot, f"the input '{slot.name}'", value, symbols)
    if not isinstance(value, list | tuple):
        raise InputError(f"the input '{slot.name}' is a sequence, so it must be a list, not {type(value).__name__}")
    return [_checked_tensor(slot, f"item {i} of the input '{slot.name}'", x, symbols) for i, x in enumerate(value)]


def check_shape(slot: Slot, what: str, shape: tuple[int, ...], symbols: Symbols | None) -> None:
    def mismatch() -> str:
        return f"{what} must have the shape {show_shape(slot.shape)}, but has {show_shape(shape)}"

    if slot.shape is None:
        return
    if len(slot.shape) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(slot.shape, shape)):
        raise InputError(mismatch(), "add a batch axis with x[None]" if shape and slot.shape[1:] == shape else None)
    if symbols is None:
        return
    for size, actual in zip(slot.shape, shape):
        if isinstance(size, str) and (first := symbols.setdefault(size, (actual, slot.name)))[0] != actual:
            raise InputError(f"{mismatch()}, and the input '{first[1]}' makes {size} {first[0]}")


def _checked_tensor(slot: Slot, what: str, value: Any, symbols: Symbols | None) -> np.ndarray:
    array = value if type(value) is np.ndarray and value.dtype.isnative else _as_array(slot, what, value)
    check_type(slot, what, array, symbols)
    if array.dtype == dtypes.BOOL and array.view(np.uint8).max(initial=0) > 1:
        array = np.asarray(array.view(np.uint8) != 0)  # kernels read one bit of a boolean
    return array if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")


def check_type(slot: Slot, what: str, array: Any, symbols: Symbols | None) -> None:
    if slot.dtype is not None and array.dtype != slot.dtype:
        way_out = f"convert it with .astype('{slot.dtype}')"
        if slot.quantization:
            way_out = "the model takes raw integers: round(real / scale) + zero_point, with the input's .quantization"
        raise InputError(f"{what} must be {slot.dtype}, but is {array.dtype}", way_out)
    check_shape(slot, what, array.shape, symbols)


def _as_array(slot: Slot, what: str, value: Any) -> np.ndarray:
    """Converts to an array. Python numbers take the input's type if their values fit it."""
    refusal = InputError(f"{what} must be an array of {show_type(slot.dtype, slot.shape)}, not {type(value).__name__}")
    try:
        array = _exported(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(refusal.message, str(error)) from None
    if array.dtype.kind in "OUS" and not isinstance(value, np.ndarray):
        raise refusal
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    if slot.dtype is None or not _is_plain(value) or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(slot.dtype)
    kept = np.isfinite if dtypes.is_float(slot.dtype) else np.asarray  # a float may be rounded, but not overflow
    if not np.array_equal(kept(converted), kept(array)):
        raise InputError(f"{what} has values that {slot.dtype} cannot hold")
    return converted


def _exported(value: Any) -> np.ndarray:
    """Uses `__array__` before DLPack, which cannot convert a type or wait for a lazy value."""
    if hasattr(value, "__array__") or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return np.from_dlpack(value)


def _is_plain(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return type(value) in _PLAIN
    return _PLAIN.issuperset(map(type, value)) or all(map(_is_plain, value))  # the first is far quicker for a row


def pack_sequence(slot: Slot, items: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The two tensors that stand for a sequence in compiled code."""
    table, offset = np.empty((len(items), 1 + len(slot.shape or ())), np.int64), 0
    for row, item in zip(table, items):
        row[:] = offset, *item.shape
        offset += item.size
    return [np.concatenate([np.empty(0, slot.dtype), *(item.reshape(-1) for item in items)]), table]


def unpack_sequence(elements: np.ndarray, table: np.ndarray) -> list[np.ndarray]:
    return [elements[start : start + math.prod(shape)].reshape(shape).copy() for start, *shape in table.tolist()]

"""Reads where another library's tensor lies on a GPU. numpy opens DLPack only for the CPU's memory."""

from __future__ import annotations

import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..tensors import dtypes
from ..tensors.dtypes import DType

_TYPE_PREFIXES = {0: "i", 1: "ui", 2: "f", 4: "bf"}  # by DLPack's codes
_BOOL, _CPU = 6, 1
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
    )


@dataclass(frozen=True)
class DeviceArray:
    """A contiguous tensor, which stays valid as long as its `owner` lives."""

    dtype: DType
    shape: tuple[int, ...]
    address: int
    owner: Any

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_on_a_device(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != _CPU


def borrowed(value: Any, stream: int, what: str) -> DeviceArray:
    """The exporter makes the stream wait until the tensor is written."""
    try:
        capsule = value.__dlpack__(stream=stream)
        tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"{what} cannot be read through DLPack", str(error)) from None
    name = f"{_TYPE_PREFIXES.get(tensor.code)}{tensor.bits}"
    dtype = dtypes.BOOL if tensor.code == _BOOL else dtypes.BY_NAME.get(name)
    if dtype is None or tensor.lanes != 1 or tensor.bits != 8 * dtype.itemsize:
        raise InputError(f"{what} has an element type that cannot stay on the device", "pass a numpy array")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
    steps = ((size, tensor.strides[axis], math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape))
    if tensor.strides and all(shape) and any(size > 1 and have != want for size, have, want in steps):
        raise InputError(f"{what} is on the device, and is not contiguous", "make it so, as with .contiguous()")
    return DeviceArray(dtype, shape, tensor.data + tensor.offset, capsule)

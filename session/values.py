"""`OrtValue` and `IOBinding`, for tensors in the host's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, UnsupportedError
from .declarations import ELEMENT_CODES, NUMPY_NAMES, ONNX_NAMES


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        way_out = "use 'cpu': a session on a GPU copies its inputs and outputs itself"
        raise UnsupportedError(f"a session cannot bind memory on the device '{device_type}'", way_out)


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a numpy type, or from ONNX's number for one."""
    try:
        if element_type is not None:
            return np.dtype(NUMPY_NAMES[element_type] if isinstance(element_type, int) else element_type)
    except (KeyError, TypeError):
        pass
    raise InputError(f"{element_type!r} is not an element type", "give one such as numpy.float32")


def _array_at(address: int, element_type: Any, shape: Sequence[int] | None) -> np.ndarray:
    if shape is None or min(shape, default=0) < 0:
        raise InputError(f"a buffer needs a shape of whole numbers from 0 up, not {shape!r}")
    dtype = _dtype(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise InputError("the buffer's pointer is null")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class OrtValue:
    """It shares the memory of the array that it is made from."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _require_host(device_type)
        return OrtValue(np.asarray(numpy_obj, order="C"))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_host(device_type)
        return OrtValue(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> np.ndarray:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return ELEMENT_CODES[self._array.dtype.name]

    def data_type(self) -> str:
        return f"tensor({ONNX_NAMES[self.element_type()]})"

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        new, old = np.asarray(data), self._array
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            raise InputError(f"the value is {old.dtype}{self.shape()}, and cannot take {new.dtype}{list(new.shape)}")
        old[...] = new


def as_values(names: Sequence[str], results: Sequence[Any]) -> list[OrtValue]:
    for name, result in zip(names, results):
        if not isinstance(result, np.ndarray):
            raise UnsupportedError(f"the output '{name}' is not a tensor, so it is no OrtValue", "get it with run")
    return [OrtValue(result) for result in results]


class IOBinding:
    """Bound memory is read and written by each run, so it must outlive them."""

    def __init__(self, session: Any) -> None:
        self._input_names = [arg.name for arg in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._output_names = [arg.name for arg in session.get_outputs()]
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, np.ndarray | None] = {}  # None where each run allocates
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[known(name, self._input_names, "input")] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_host(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        array = None if buffer_ptr is None else _array_at(buffer_ptr, element_type, shape)
        self._outputs[known(name, self._output_names, "output")] = array

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[known(name, self._output_names, "output")] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if self._results is None:
            raise InputError("the binding has no outputs yet", "call run_with_iobinding first")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, None

    def synchronize_inputs(self) -> None:
        """The host's memory needs no wait."""

    synchronize_outputs = synchronize_inputs


def known(name: str, names: Collection[str], side: str) -> str:
    if name not in names:
        raise InputError(f"the model has no {side} named {name!r}", f"it has {', '.join(map(repr, names)) or 'none'}")
    return name

"""A call of a small model with no Python in it, which saves about a microsecond.

`take_shortcut` in backends/llvm/python_call.ll checks the inputs, allocates the outputs and runs the model.
"""

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

SYMBOL = "take_shortcut"
_NAME = ctypes.create_string_buffer(SYMBOL.encode())
_ONE_ARGUMENT = 8  # METH_O
_CLASS_OFFSET = object.__basicsize__ - 8  # an object's header ends with its class
_BUILT_IN = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)

Shortcut = Callable[[Mapping[Any, Any]], list[Any] | None]  # None where the call has to go the usual way


class _Plan(NamedTuple):
    """The native code reads these by position, so their order is part of the saved format."""

    nothing: None
    operands: tuple[tuple[Any, Any], ...]  # an input's name and example, or an output's function and arguments
    input_count: int
    class_offset: int
    idle: list[Any]  # contexts
    take_idle: Callable[[], Any]
    call_attribute: str  # of a context, with the address of what `call_model` takes
    sizes: tuple[int, ...]  # the start of the run's table of them
    copies: tuple[tuple[int, int], ...]  # for each output of open size, its position among the operands and its bytes
    kept_alive: object


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    is_open: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def shortcut(
    address: int,
    inputs: Mapping[str, np.ndarray],
    outputs: Sequence[Output],
    sizes: Sequence[int],
    idle: list[Any],
    owner: object,
) -> Shortcut:
    """For inputs like these. `owner` holds the code and the weights."""
    # Dtypes are compared by address, and the scalar type gives the one that nearly all arrays share.
    examples = [(name, np.broadcast_to(np.empty((), x.dtype.type), x.shape)) for name, x in inputs.items()]
    makers = [(np.empty, (output.shape, output.dtype)) for output in outputs]
    # A PyMethodDef. It is bytes, since the collector may empty a ctypes structure while the function still needs it.
    method = struct.pack("PPiP", ctypes.addressof(_NAME), address, _ONE_ARGUMENT, 0)
    copies = tuple((at, output.nbytes) for at, output in enumerate(outputs, len(inputs)) if output.is_open)
    operands, kept = (*examples, *makers), (method, owner)
    plan = _Plan(None, operands, len(inputs), _CLASS_OFFSET, idle, idle.pop, "call_at", tuple(sizes), copies, kept)
    return _BUILT_IN(("PyCFunction_NewEx", ctypes.pythonapi))(method, plan, None)

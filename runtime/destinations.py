"""The caller's own arrays, which `run(inputs, out=…)` fills."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import InputError
from ..tensors.interface import STATE_FORMS
from . import binding
from .signature import Signature


class Destinations:
    """Checks all that can be known before the run. `arrays` has them by their outputs' positions."""

    def __init__(self, signature: Signature, out: object) -> None:
        if not isinstance(out, Mapping):
            raise InputError(f"out must be a dict from output names to arrays, not {type(out).__name__}")
        self._slots = [slot for slot in signature.outputs if slot.form not in STATE_FORMS]
        names = [slot.name for slot in self._slots]
        self.arrays: dict[int, np.ndarray] = {}
        for name, array in out.items():
            if name not in names:
                raise InputError(f"the model has no output named {name!r}", f"it gives {', '.join(map(repr, names))}")
            slot, what = self._slots[names.index(name)], f"out['{name}']"
            if slot.form != "tensor":
                raise InputError(f"the output '{name}' is not a tensor", "leave it out of out, and take the result")
            if not isinstance(array, np.ndarray) or not array.flags.writeable:
                raise InputError(f"{what} must be a numpy array that can be written")
            if slot.dtype is not None and array.dtype != slot.dtype:
                raise InputError(f"{what} must be {slot.dtype}, but is {array.dtype}")
            binding.check_shape(slot, what, array.shape, None)
            self.arrays[names.index(name)] = array
        for first, second in combinations(out, 2):
            if np.shares_memory(out[first], out[second]):
                raise InputError(f"out['{first}'] and out['{second}'] overlap", "give each output its own memory")

    def direct(self, arguments: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """Those that compiled code may write while it still reads the arguments."""
        return {
            at: array
            for at, array in self.arrays.items()
            if array.flags.carray and not any(np.may_share_memory(array, argument) for argument in arguments)
        }

    def filled(self, outputs: list[Any]) -> list[Any]:
        """The outputs, with the caller's arrays in their places."""
        for at, array in self.arrays.items():
            if array.shape != outputs[at].shape:
                wanted, given = binding.show_shape(outputs[at].shape), binding.show_shape(array.shape)
                raise InputError(f"out['{self._slots[at].name}'] must have the shape {wanted}, but has {given}")
        for at, array in self.arrays.items():
            if outputs[at] is not array:
                array[...], outputs[at] = outputs[at], array
        return outputs

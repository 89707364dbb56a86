"""What a model keeps from one call to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ..errors import InputError, no_memory
from .formulas import evaluated
from .signature import Signature, states_of

_LEAST_ROOM = 1 << 16  # bytes


class State:
    """Its tensors are arrays, or whatever the executable gave for them.

    An executable with `room_for` and `in_room` extends a cache where it lies. The room doubles when it is full.
    """

    def __init__(self, signature: Signature, arrays: Sequence[np.ndarray] = ()) -> None:
        self.signature, self.slots = signature, states_of(signature.inputs)
        self._shapes: list[Any] = [slot.shape for slot in self.slots]
        self._following: list[Any] = [x.shape if x.form == "cache" else None for x in states_of(signature.outputs)]
        self._open_inputs = [x for x in signature.inputs if x.form == "tensor" and str in map(type, x.shape or ())]
        self.tensors: list[Any] = [np.array(array, order="C") for array in arrays]  # none before the first call
        self._rooms: list[tuple[Any, int]] = [(None, -1)] * len(self.slots)
        self._extended: dict[int, Any] = {}

    def arrays(self) -> list[np.ndarray]:
        return [tensor if isinstance(tensor, np.ndarray) else tensor.fetched() for tensor in self.tensors]

    def arguments(self, inputs: Mapping[str, Any], executable: Any) -> list[Any]:
        symbols = {
            a: b for x in self._open_inputs for a, b in zip(x.shape or (), inputs[x.name].shape) if type(a) is str
        }
        try:
            tensors = list(self.tensors) or [
                np.zeros([symbols.get(size, 0) if isinstance(size, str) else size for size in shape], slot.dtype)
                for slot, shape in zip(self.slots, self._shapes)
            ]
            for declared, shape in {(declared, tensor.shape) for declared, tensor in zip(self._shapes, tensors)}:
                self._bind(declared, shape, symbols)
            if hasattr(executable, "room_for"):
                self._make_room(tensors, symbols, executable)
        except (MemoryError, ValueError, OverflowError):
            raise no_memory("for the model's state") from None
        return tensors

    def _bind(self, declared: Sequence[Any], shape: tuple[int, ...], symbols: dict[str, int]) -> None:
        for size, actual in zip(declared, shape, strict=True):
            if (wanted := symbols.setdefault(size, actual) if isinstance(size, str) else size) != actual:
                message = f"these inputs make {size} {wanted}, and the state of the calls before has {actual}"
                raise InputError(message, "call reset() first")

    def _make_room(self, tensors: list[Any], symbols: Mapping[str, int], executable: Any) -> None:
        shapes = {own: tuple(max(evaluated(size, symbols), 0) for size in own) for own in {*self._following} if own}
        for at, (tensor, following) in enumerate(zip(tensors, self._following)):
            if following is None:
                continue
            (room, size), needed = self._rooms[at], max(prod(shapes[following]) * tensor.dtype.itemsize, tensor.nbytes)
            if needed > size or not self.tensors:
                size = needed if following == self._shapes[at] else max(2 * needed, _LEAST_ROOM)
                self._rooms[at] = (room := executable.room_for(tensor, size)), size
                tensors[at] = executable.in_room(room, tensor.dtype, tensor.shape)
                self.tensors[at : at + 1] = [tensors[at]] if self.tensors else []
            self._extended[at] = executable.in_room(room, tensor.dtype, shapes[following])

    def advance(self, results: Sequence[Any]) -> None:
        """After a call that succeeded."""
        self.tensors = [self._extended.get(at, result) for at, result in enumerate(results)]

"""What a model keeps from one call to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ..errors import InputError, no_memory
from .formulas import evaluated
from .signature import Signature, Slot, states_of

_LEAST_ROOM = 1 << 16  # bytes


class _Alike:
    """States of one type and shape. A model has dozens, and a call should spend next to nothing on each."""

    def __init__(self, old: Slot, new: Slot) -> None:
        self.dtype: Any = old.dtype
        self.shape, self.following, self.is_cache = old.shape or (), new.shape or (), old.form == "cache"
        self.positions: list[int] = []
        self.rooms: list[Any] = []
        self.room_bytes = -1

    def bind(self, shape: tuple[int, ...], symbols: dict[str, int]) -> None:
        for size, actual in zip(self.shape, shape, strict=True):
            if (wanted := symbols.setdefault(size, actual) if isinstance(size, str) else size) != actual:
                message = f"these inputs make {size} {wanted}, and the state of the calls before has {actual}"
                raise InputError(message, "call reset() first")

    def extended(self, tensors: list[Any], symbols: Mapping[str, int], executable: Any, are_new: bool) -> list[Any]:
        """Puts the tensors where they have room for this call. Gives them as they will be after it."""
        shape, first = (
            tuple(max(evaluated(size or 0, symbols), 0) for size in self.following),
            tensors[self.positions[0]],
        )
        needed = max(prod(shape) * self.dtype.itemsize, first.nbytes)
        if is_moving := needed > self.room_bytes or (are_new and first.nbytes):
            size = needed if self.following == self.shape else max(2 * needed, _LEAST_ROOM)
            self.rooms, self.room_bytes = [executable.room_for(tensors[at], size) for at in self.positions], size
        if is_moving or are_new:
            for at, tensor in zip(self.positions, executable.in_rooms(self.rooms, self.dtype, first.shape)):
                tensors[at] = tensor
        return executable.in_rooms(self.rooms, self.dtype, shape)


class State:
    """Its tensors are arrays, or whatever the executable gave for them. There are none before the first call.

    An executable with `room_for` and `in_rooms` extends a cache where it lies. The room doubles when it is full.
    """

    def __init__(self, signature: Signature, arrays: Sequence[np.ndarray] = ()) -> None:
        self.slots, groups = states_of(signature.inputs), dict[Any, _Alike]()
        for at, (old, new) in enumerate(zip(self.slots, states_of(signature.outputs))):
            groups.setdefault((old.form, old.dtype, old.shape, new.shape), _Alike(old, new)).positions.append(at)
        self._groups = list(groups.values())
        self._open_inputs = [x for x in signature.inputs if x.form == "tensor" and str in map(type, x.shape or ())]
        self._is_fixed = not any(x.is_cache or str in map(type, x.shape) for x in self._groups)
        self.tensors: list[Any] = [np.array(array, order="C") for array in arrays]
        self._extended: list[tuple[list[int], list[Any]]] = []

    @property
    def is_changed_in_place(self) -> bool:
        """By a call with the last `arguments`."""
        return bool(self._extended)

    def arrays(self) -> list[np.ndarray]:
        return [tensor.fetched() if hasattr(tensor, "fetched") else tensor for tensor in self.tensors]

    def arguments(self, inputs: Mapping[str, Any], executable: Any) -> list[Any]:
        if self.tensors and self._is_fixed:
            return self.tensors
        symbols = {
            a: b for x in self._open_inputs for a, b in zip(x.shape or (), inputs[x.name].shape) if type(a) is str
        }
        try:
            tensors = self.tensors or [_zeros(slot, symbols) for slot in self.slots]
            for group in self._groups:
                group.bind(tensors[group.positions[0]].shape, symbols)
            caches = [group for group in self._groups if group.is_cache and hasattr(executable, "room_for")]
            self._extended = [(x.positions, x.extended(tensors, symbols, executable, not self.tensors)) for x in caches]
        except (MemoryError, ValueError, OverflowError):
            raise no_memory("for the model's state") from None
        return tensors

    def advance(self, results: list[Any]) -> None:
        """After a call that succeeded."""
        for positions, tensors in self._extended:
            for at, tensor in zip(positions, tensors):
                results[at] = tensor
        self.tensors = results


def _zeros(slot: Slot, symbols: Mapping[str, int]) -> np.ndarray:
    return np.zeros(
        [size if isinstance(size, int) else symbols.get(str(size), 0) for size in slot.shape or ()], slot.dtype
    )

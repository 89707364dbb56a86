"""A model that cannot be typed until it sees some inputs: it compiles at the call, and keeps the result."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from ..errors import InputError, NeedsInputs, UnsupportedError
from ..system.threads import Lock
from . import binding
from .model import CompiledModel, Model
from .signature import Signature
from .variants import CACHE_SIZE

# Compiles with these further shapes and constants, or raises NeedsInputs.
Specialize = Callable[[dict[str, tuple[int, ...]], dict[str, Any]], CompiledModel]


class SpecializingModel(Model):
    """`first` is how compiling with no inputs in sight ended: with what must be known, or with a model that takes every
    optional input as present.
    """

    def __init__(self, declared: Signature, specialize: Specialize, first: NeedsInputs | CompiledModel) -> None:
        super().__init__(declared)
        self.first, self._specialize = first, specialize
        self._by_shape = set(first.shapes if isinstance(first, NeedsInputs) else ())
        self._by_value = set(first.values if isinstance(first, NeedsInputs) else ())
        self._cache: OrderedDict[Hashable, CompiledModel] = OrderedDict()
        if isinstance(first, CompiledModel):
            self._cache[(), ()] = first
        self._streaming: CompiledModel | None = None  # the variant that holds the state
        self._lock = Lock()

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, np.ndarray] | None = None) -> list[Any]:
        model, feeds = self._variant_for(inputs)
        if not model.is_streaming:
            return model.run(feeds, out)
        with self._lock:
            model.continue_from(self._streaming)
            outputs, self._streaming = model.run(feeds, out), model
            return outputs

    def _code_for(self, inputs: Mapping[str, Any]) -> tuple[CompiledModel, Mapping[str, Any]]:
        model, feeds = self._variant_for(inputs)
        return model._code_for(feeds)

    def _variant_for(self, inputs: Mapping[str, Any]) -> tuple[CompiledModel, dict[str, Any]]:
        """The variant specialised for these inputs, and the inputs that it still takes."""
        binding.check_names(inputs, self._slots, self.signature.optional, self.signature.defaults)
        values = {
            slot.name: None
            if slot.name in self.signature.optional and inputs.get(slot.name) is None
            else binding.checked(slot, inputs.get(slot.name))
            for slot in self._slots
        }
        with self._lock:
            model = self._model_for(values)
        fed = {slot.name: inputs[slot.name] for slot in self.signature.defaults if slot.name in inputs}
        return model, {info.name: values.get(info.name) for info in model.inputs} | fed

    def reset(self) -> None:
        with self._lock:
            self._streaming = None

    def fork(self) -> "SpecializingModel":
        other = SpecializingModel(self.signature, self._specialize, self.first)
        with self._lock:
            other._by_shape, other._by_value = set(self._by_shape), set(self._by_value)
            other._cache = OrderedDict((key, model.fork()) for key, model in self._cache.items())
            other._streaming = self._streaming and self._streaming.fork()
        return other

    def _only_variant(self) -> CompiledModel:
        if isinstance(self.first, NeedsInputs):
            raise pinning_error(self.first)
        return self.first

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {**vars(self), "_cache": self._cache.copy()}

    def _model_for(self, values: Mapping[str, Any]) -> CompiledModel:
        while True:
            constants = {name: x for name, x in values.items() if name in self._by_value or x is None}
            shapes = {name: _shape_of(name, values[name]) for name in sorted(self._by_shape - constants.keys())}
            key = (tuple(shapes.items()), tuple((name, _fingerprint(x)) for name, x in constants.items()))
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
            try:
                self._cache[key] = self._specialize(shapes, deepcopy(constants))  # the caller may reuse its arrays
            except NeedsInputs as need:
                self._learn(need, values)
            if len(self._cache) > CACHE_SIZE:
                self._cache.popitem(last=False)

    def _learn(self, need: NeedsInputs, values: Mapping[str, Any]) -> None:
        shapes, constants = (set(need.shapes) & values.keys(), set(need.values) & values.keys())
        if shapes <= self._by_shape and constants <= self._by_value:
            raise UnsupportedError(need.message, need.way_out) from None
        self._by_shape |= shapes
        self._by_value |= constants


def pinning_error(need: NeedsInputs) -> UnsupportedError:
    """The error for saving or exporting a model that needs its inputs before it can compile."""
    wanted = (("shape", "shapes= or --shape", need.shapes), ("value", "constants= or --constant", need.values))
    ways = [f"the {what} of {', '.join(map(repr, names))} with {how}" for what, how, names in wanted if names]
    return UnsupportedError(
        f"the model compiles only when it sees its inputs, so it cannot be written out: {need.message}",
        f"pin {', and '.join(ways)}" if need.values or not need.way_out else need.way_out,
    )


def _shape_of(name: str, value: np.ndarray | list[np.ndarray]) -> tuple[int, ...]:
    """For a sequence, the shape that its elements have in common, with -1 where they differ."""
    if isinstance(value, np.ndarray):
        return value.shape
    if len({item.ndim for item in value}) > 1:
        raise InputError(f"the items of the input '{name}' must all have the same rank")
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*(item.shape for item in value)))


def _fingerprint(value: np.ndarray | list[np.ndarray] | None) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return None if value is None else tuple(map(_fingerprint, value))

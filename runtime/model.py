"""The model that a caller holds: named inputs in, outputs out."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby, islice
from typing import Any, Self, cast

import numpy as np

from ..errors import InputError, RunError, UnsupportedError, no_memory
from ..machines.target import Executable, target_named, target_names
from ..system.threads import Lock, thread_count
from ..tensors import dtypes
from ..tensors.interface import STATE_FORMS, TensorInfo
from . import binding
from .destinations import Destinations
from .dlpack import is_on_a_device
from .saved import Saved, checked_path, read_saved
from .shortcut import Shortcut
from .signature import Signature, Slot, visible
from .state import State
from .variants import Recipe, Variants, departure_of

_CONTIGUOUS_AND_ALIGNED = 0x101  # in `ndarray.flags.num`


class Model(ABC):
    """A compiled model. Any number of threads may run it at once."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]

    def __init__(self, signature: Signature) -> None:
        self.inputs, self.outputs = visible(signature.inputs), visible(signature.outputs)
        self.signature = signature
        self._slots = [slot for slot in signature.inputs if slot.form not in STATE_FORMS]
        self._names = [slot.name for slot in self._slots]

    @property
    def metadata(self) -> dict[str, str]:
        """An ONNX file's `metadata_props`, such as the names of its classes."""
        return dict(self.signature.metadata)

    @abstractmethod
    def run(self, inputs: Mapping[str, Any], out: Mapping[str, np.ndarray] | None = None) -> list[Any]:
        """The outputs in the model's order, which belong to the caller. Those in `out` are written there."""

    @abstractmethod
    def reset(self) -> None:
        """Clears the state of a streaming model."""

    @abstractmethod
    def fork(self) -> "Model":
        """A model with the same code and weights, and a copy of the state as it is now: another conversation."""

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Writes an `.ldk` file for `lowerdeck.load`, whole or not at all. A streaming model's state is left out."""
        self._only_variant().saved_form().write(checked_path(path, "save takes a path"))

    @abstractmethod
    def _only_variant(self) -> "CompiledModel":
        """The one compiled variant, for operations that cannot choose among several."""

    @abstractmethod
    def _code_for(self, inputs: Mapping[str, Any]) -> tuple["CompiledModel", Mapping[str, Any]]:
        """The model whose own executable runs these inputs, with the inputs that it takes."""

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        """`run` with the inputs by position or keyword. One output comes bare."""
        inputs = dict(zip(self._names, positional))
        if len(positional) > len(inputs):
            raise InputError(f"got {len(positional)} inputs, but the model takes {len(self._names)}: {self._names}")
        if named and (twice := inputs.keys() & named.keys()):
            raise InputError(f"the input '{min(twice)}' is given both by position and by name")
        outputs = self.run(inputs | named if named else inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {binding.show_type(info.dtype, info.shape)}" for info in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<lowerdeck.Model ({inputs}) -> ({outputs})>"


class CompiledModel(Model):
    """One executable, with the validation of its inputs."""

    def __init__(
        self,
        signature: Signature,
        executable: Executable,
        source_name: str = "",
        planned_threads: int = 1,
        target: str = "",
    ) -> None:
        super().__init__(signature)
        self.executable, self.source_name, self.planned_threads = executable, source_name, planned_threads
        self.target = target
        self.chosen_threads: int | None = None  # the count given to `load`, which overrides the compiled one
        forms = {slot.form for slot in signature.inputs + signature.outputs}
        self._only_tensors, self._may_stream_quickly = forms <= {"tensor"}, forms <= {"tensor", "state"}
        # The names, types and shapes of the last call. Inputs that repeat them need no further check.
        self._accepted: tuple[tuple[str, Any, tuple[int, ...]], ...] | None = None
        self._shortcut: Shortcut | None = None
        self._stream_shortcut: Shortcut | None = None  # takes the state too, under keys that no caller can have
        self._state_keys = [object() for slot in signature.inputs if slot.form == "state"]
        self.variants = Variants()
        self._input_runs, self._output_runs = _runs(signature.inputs), _runs(signature.outputs)
        self.state, self._state_lock = State(signature), Lock()

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, np.ndarray] | None = None) -> list[Any]:
        shortcut = self._shortcut
        if shortcut and out is None and type(inputs) is dict and (outputs := shortcut(inputs)) is not None:
            return outputs
        accepted = self._accepted
        if accepted is None or out is not None or type(inputs) is not dict or len(inputs) != len(accepted):
            return self._check_and_run(inputs) if out is None else self._run_into(inputs, out)
        arguments = []
        for name, dtype, shape in accepted:
            array = inputs.get(name)
            if (
                type(array) is not np.ndarray
                or array.dtype != dtype
                or array.shape != shape
                or array.flags.num & _CONTIGUOUS_AND_ALIGNED != _CONTIGUOUS_AND_ALIGNED
            ):
                return self._check_and_run(inputs)
            arguments.append(array)
        return self.executable.__call__(arguments)  # an explicit `__call__` is faster than calling the object

    def reset(self) -> None:
        self.variants.reset()
        with self._state_lock:
            self.state.tensors = []

    def fork(self) -> Self:
        other = type(self)(self.signature, self.executable, self.source_name, self.planned_threads, self.target)
        other.chosen_threads, other.variants.recipe = self.chosen_threads, self.variants.recipe
        with self._state_lock:
            other.state = State(self.signature, self.state.arrays())
        return other

    def _only_variant(self) -> "CompiledModel":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        device, content = getattr(self.executable, "device", None), b"".join(self.saved_form().pieces())
        recipe = self.variants.pickled_recipe()
        return unpickled, (content, self.state.arrays(), device.name if device else "", self.chosen_threads, recipe)

    def saved_form(self) -> Saved:
        if (program := getattr(self.executable, "program", None)) is None:
            others = " or ".join(name for name in target_names() if target_named(name).program_type())
            raise UnsupportedError("an interpreted model has no code to save or to pickle", f"compile it for {others}")
        return Saved(self.target, self.source_name, self.planned_threads, self.signature, program)

    @classmethod
    def from_saved(cls, saved: Saved, label: str, threads: int | None = None, device: str = "") -> Self:
        model = cls(
            saved.signature, saved.executable(label, threads, device), saved.source, saved.threads, saved.target
        )
        model.chosen_threads = threads
        return model

    @property
    def is_streaming(self) -> bool:
        return bool(self.state.slots)

    def continue_from(self, other: "CompiledModel | None") -> None:
        """Takes over the state of another variant of the same model. With none, it starts afresh."""
        if other is None:
            return self.reset()
        if other is self:
            return None
        kinds = [[(x.form, x.dtype, len(x.shape or ())) for x in model.state.slots] for model in (self, other)]
        if kinds[0] != kinds[1]:
            raise InputError("these inputs need a state of another shape than the calls before", "call reset() first")
        self.state = State(self.signature, other.state.arrays())

    def _code_for(self, inputs: Mapping[str, Any]) -> tuple["CompiledModel", Mapping[str, Any]]:
        if isinstance(refusal := self._checked(inputs), InputError):
            return self.variants.model_for(departure_of(self.signature, inputs), refusal)._code_for(inputs)
        return self, inputs

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Any] | InputError:
        """The inputs as the executable takes them, or the error that refuses them."""
        symbols: binding.Symbols = {}
        try:
            binding.check_names(inputs, self._slots)
            return {slot.name: self._checked_input(slot, inputs.get(slot.name), symbols) for slot in self._slots}
        except InputError as refusal:
            if hasattr(self.executable, "borrow") and any(map(is_on_a_device, inputs.values())):
                raise  # other variants are chosen by reading the inputs on the host
            return refusal.with_traceback(None)  # the traceback would keep the inputs alive in a reference cycle
        except MemoryError:
            raise no_memory("to make the inputs contiguous") from None

    def _checked_input(self, slot: Slot, value: Any, symbols: binding.Symbols) -> Any:
        """An executable that has the method `borrow` takes tensors that are on its device as they are."""
        borrow, what = getattr(self.executable, "borrow", None), f"the input '{slot.name}'"
        if borrow and slot.form == "tensor" and (array := borrow(value, what)) is not None:
            binding.check_type(slot, what, array, symbols)
            return array
        return binding.checked(slot, value, symbols)

    def _run_variant(self, inputs: Mapping[str, Any], refusal: InputError, out: Any = None) -> list[Any]:
        departure = departure_of(self.signature, inputs)
        try:
            variant = self.variants.model_for(departure, refusal)
            if not self.is_streaming:
                return variant.run(inputs, out)
            variant, inputs = variant._code_for(inputs)
            with self._state_lock:
                variant.continue_from(self)
                outputs = variant.run(inputs, out)
                self.continue_from(variant)
            return outputs
        except RunError as error:
            if departure.fed:
                raise
            # Most likely the sizes that share a name really must be equal.
            raise departure.refusal(refusal, error.message) from None

    def _check_and_run(self, inputs: Mapping[str, Any]) -> list[Any]:
        if self._stream_shortcut and type(inputs) is dict:
            with self._state_lock:
                results = self._stream_shortcut(dict(zip(self._state_keys, self.state.tensors)) | inputs)
                if results is not None:
                    outputs, self.state.tensors = self._by_port(results, None)
                    return outputs
        if isinstance(values := self._checked(inputs), InputError):
            return self._run_variant(inputs, values)
        if self._only_tensors:
            if all(array.dtype != dtypes.BOOL for array in values.values()):
                # Booleans are never skipped, since their values need checking too.
                if self._accepted is None and (make := getattr(self.executable, "shortcut", None)):
                    self._shortcut = make(values)
                self._accepted = tuple((s.name, values[s.name].dtype, values[s.name].shape) for s in self._slots)
            return self.executable([values[slot.name] for slot in self._slots])
        if not self.state.slots:
            return self._run_ports(values)
        with self._state_lock:
            if self._may_stream_quickly:
                self._stream_shortcut, self._may_stream_quickly = self._shortcut_with_state(values), False
            return self._run_ports(values)

    def _shortcut_with_state(self, values: Mapping[str, Any]) -> Shortcut | None:
        make, states = getattr(self.executable, "shortcut", None), iter(self._state_keys)
        if make is None or any(array.dtype == dtypes.BOOL for array in values.values()):
            return None
        keys = [next(states) if slot.form == "state" else slot.name for slot in self.signature.inputs]
        return make(dict(zip(keys, self._arguments(values), strict=True)))

    def _run_into(self, inputs: Mapping[str, Any], out: Mapping[str, np.ndarray]) -> list[Any]:
        """An executable that has the method `into` can write to the caller's arrays itself."""
        if isinstance(values := self._checked(inputs), InputError):
            return self._run_variant(inputs, values, out)
        destinations = Destinations(self.signature, out)
        if self._only_tensors and (into := getattr(self.executable, "into", None)):
            arguments = [values[slot.name] for slot in self._slots]
            return destinations.filled(into(arguments, destinations.direct(arguments)))
        with self._state_lock if self.state.slots else nullcontext():
            return self._run_ports(values, destinations)

    def first_arguments(self, inputs: Mapping[str, Any]) -> list[Any]:
        """What the executable gets for these inputs with a new state. It may take them any number of times."""
        if isinstance(values := self._checked(inputs), InputError):
            raise values
        self.reset()
        return self._arguments(values)

    def _arguments(self, values: Mapping[str, Any]) -> list[Any]:
        packs, arguments = self.signature.packs_sequences, list[Any]()
        state = self.state.arguments(values, self.executable)
        for slot, count in self._input_runs:
            if slot.form in STATE_FORMS:
                arguments += state[:count]
                state = state[count:]
            elif slot.form == "sequence" and packs:
                arguments += binding.pack_sequence(slot, values[slot.name])
            elif slot.form != "absent":
                arguments.append(values[slot.name])
        return arguments

    def _run_ports(self, values: Mapping[str, Any], destinations: Destinations | None = None) -> list[Any]:
        """An executable that extends caches where they lie has the method `tentatively`, which can undo a call."""
        arguments = self._arguments(values)
        if self.state.is_changed_in_place:
            with cast(Any, self.executable).tentatively(arguments) as results:
                outputs, new_state = self._by_port(results, destinations)
        else:
            outputs, new_state = self._by_port(self.executable(arguments), destinations)
        self.state.advance(new_state)
        return outputs

    def _by_port(self, operands: list[Any], destinations: Destinations | None) -> tuple[list[Any], list[Any]]:
        """The outputs, and the new state."""
        packs, results, outputs, new_state = self.signature.packs_sequences, iter(operands), [], []
        for slot, count in self._output_runs:
            if slot.form in STATE_FORMS:
                new_state += islice(results, count)
            elif slot.form == "sequence" and packs:
                outputs.append(binding.unpack_sequence(next(results), next(results)))
            else:
                outputs.append(None if slot.form == "absent" else next(results))
        if destinations:
            destinations.filled(outputs)  # which may refuse them, and the state must then stay
        return outputs, new_state


def _runs(slots: Sequence[Slot]) -> list[tuple[Slot, int]]:
    """Each slot with a count of 1, except that neighbouring states go together."""
    runs = (
        list(run) for _, run in groupby(enumerate(slots), lambda pair: -1 if pair[1].form in STATE_FORMS else pair[0])
    )
    return [(run[0][1], len(run)) for run in runs]


def unpickled(
    content: bytes, state: list[np.ndarray], device: str, threads: int | None = None, recipe: Recipe | None = None
) -> CompiledModel:
    """Loads a pickled model, on a device of the same name if there is one, with no more threads than cores."""
    saved = read_saved(io.BytesIO(content), label := "the pickled model")
    if device:
        device = next((str(found.number) for found in target_named(saved.target).devices() if found.name == device), "")
    model = CompiledModel.from_saved(saved, label, threads and min(threads, thread_count(None)), device)
    model.state = State(model.signature, state)
    model.variants.recipe = recipe
    return model

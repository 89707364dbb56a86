"""Calls that ONNX allows and a model's own code cannot take. Each kind gets a variant, compiled when it first comes.

Such a call feeds an input that has a default, or gives two lengths to one size name. The usual code treats the default
as a constant and the name as one size, which is faster. Only a call that it has refused comes here.
"""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import InputError, LowerdeckError, UnsupportedError
from ..system.threads import Lock
from ..tensors.interface import STATE_FORMS
from . import binding
from .signature import Signature

if TYPE_CHECKING:
    from .model import Model

CACHE_SIZE = 32
_LARGEST_PICKLE = 8 << 20  # bytes of a pickled recipe for compiling variants, which few models ever use


@dataclass(frozen=True)
class Departure:
    """How a call differs from those that the model was compiled for."""

    fed: tuple[tuple[str, tuple[int, ...]], ...]  # the inputs that replace their defaults, with their shapes
    split_sizes: tuple[tuple[str, int, int], ...]  # as in ImportOptions

    def refusal(self, original: InputError, cause: str) -> InputError:
        """The error to raise when no variant can take the call."""
        if not self.fed:
            way_out = "if the lengths are meant to differ, give them different names in the model, or use shapes="
            return InputError(original.message, f"{way_out}. As it is, {cause}")
        name, shape = self.fed[0]
        return InputError(
            f"the input '{name}' was compiled as the constant that is its default, and {cause}",
            f"to feed it, compile the ONNX model with shapes={{'{name}': {shape}}} or --shape",
        )


Recipe = Callable[[Departure], "Model"]


def departure_of(signature: Signature, inputs: Mapping[str, Any]) -> Departure:
    """Raises InputError if anything else is wrong with the inputs."""
    slots = [slot for slot in signature.inputs if slot.form not in STATE_FORMS]
    binding.check_names(inputs, slots, defaults=signature.defaults)
    lengths: dict[str, list[int]] = {}
    split = []
    for slot in slots:
        value = binding.checked(slot, inputs.get(slot.name))
        for axis, size in enumerate(slot.shape or () if slot.form == "tensor" else ()):
            if isinstance(size, str):
                seen = lengths.setdefault(size, [])
                seen += [] if value.shape[axis] in seen else [value.shape[axis]]
                split += [(slot.name, axis, group)] if (group := seen.index(value.shape[axis])) else []
    fed = [(s.name, binding.checked(s, inputs[s.name]).shape) for s in signature.defaults if s.name in inputs]
    return Departure(tuple(fed), tuple(split))


def may_depart(signature: Signature) -> bool:
    names = [size for slot in signature.inputs for size in slot.shape or () if isinstance(size, str)]
    return bool(signature.defaults) or len(set(names)) < len(names)


class Variants:
    """An LRU cache of a model's variants. It caches failures too, so that a wrong call does not compile each time."""

    def __init__(self, recipe: Recipe | None = None) -> None:
        self.recipe = recipe
        self._outcomes: OrderedDict[Departure, Model | str] = OrderedDict()
        self._lock = Lock()

    def model_for(self, departure: Departure, original: InputError) -> "Model":
        with self._lock:
            if departure not in self._outcomes:
                self._outcomes[departure] = self._compiled(departure)
                if len(self._outcomes) > CACHE_SIZE:
                    self._outcomes.popitem(last=False)
            self._outcomes.move_to_end(departure)
            outcome = self._outcomes[departure]
        if isinstance(outcome, str):
            raise departure.refusal(original, outcome) from None
        return outcome

    def _compiled(self, departure: Departure) -> "Model | str":
        """The compiled variant, or the reason why it cannot be compiled."""
        if self.recipe is None:
            return "the model has no ONNX source with it to compile again"
        try:
            return self.recipe(departure)
        except LowerdeckError as error:
            return f"compiling for this call failed: {error.message}"

    def reset(self) -> None:
        with self._lock:
            for outcome in self._outcomes.values():
                if not isinstance(outcome, str):
                    outcome.reset()

    def pickled_recipe(self) -> "PickledRecipe | None":
        if self.recipe is None or isinstance(self.recipe, PickledRecipe):
            return self.recipe
        try:
            content = pickle.dumps(self.recipe)
        except Exception:  # a user's pass may not pickle, and the model is still useful without variants
            return None
        return PickledRecipe(content) if len(content) <= _LARGEST_PICKLE else None


@dataclass(frozen=True)
class PickledRecipe:
    """It stays in bytes until it is needed, since opening it loads the compiler."""

    content: bytes

    def __call__(self, departure: Departure) -> "Model":
        try:
            recipe = pickle.loads(self.content)
        except Exception as error:  # such as a user's pass that this process lacks
            raise UnsupportedError(f"its options cannot be unpickled ({error})") from None
        return recipe(departure)

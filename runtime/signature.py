"""What an executable takes and gives, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..tensors.dtypes import DType
from ..tensors.interface import STATE_FORMS, Form, Quantization, TensorInfo


@dataclass(frozen=True)
class Slot:
    """An input or output, with its type. A sequence has its elements' type, with None for a size that may vary."""

    name: str
    form: Form = "tensor"
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    quantization: Quantization | None = None

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.name, self.dtype, self.shape, self.quantization)


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    packs_sequences: bool = False  # the executable has two tensors for each sequence, not a list
    optional: frozenset[str] = frozenset()  # inputs that may be absent, which takes another executable
    defaults: tuple[Slot, ...] = ()  # inputs that are compiled as their initializers, unless a call feeds them
    metadata: tuple[tuple[str, str], ...] = ()  # the source's own keys and values


def visible(slots: tuple[Slot, ...]) -> list[TensorInfo]:
    return [slot.info for slot in slots if slot.form not in STATE_FORMS]


def operands_of(slot: Slot) -> int:
    """How many tensor arguments of the compiled code represent this slot."""
    return {"absent": 0, "sequence": 2}.get(slot.form, 1)


def check_signature(signature: Signature, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """Raises ValueError unless it describes code that has these operands, each with a `dtype` and a `shape`."""
    for slots, operands in ((signature.inputs, inputs), (signature.outputs, outputs)):
        if sum(map(operands_of, slots)) != len(operands):
            raise ValueError("its inputs and outputs are not those of its code")
        at = 0
        for slot in slots:
            if slot.form == "sequence":
                fits = signature.packs_sequences and slot.dtype == operands[at].dtype
            else:
                fits = slot.form == "absent" or (slot.dtype, slot.shape) == (operands[at].dtype, operands[at].shape)
            if not fits:
                raise ValueError(f"the type of {slot.name!r} is not that of its code")
            at += operands_of(slot)
    if not states_match(signature.inputs, signature.outputs):
        raise ValueError("its state's inputs and outputs differ")


def states_of(slots: Sequence[Slot]) -> list[Slot]:
    return [slot for slot in slots if slot.form in STATE_FORMS]


def states_match(inputs: Sequence[Slot], outputs: Sequence[Slot]) -> bool:
    def match(old: Slot, new: Slot) -> bool:
        if (old.form, old.dtype) != (new.form, new.dtype) or old.shape is None or new.shape is None:
            return False
        pairs = list(zip(old.shape, new.shape))
        are_sizes = all(isinstance(size, str) or (isinstance(size, int) and size >= 0) for size in sum(pairs, ()))
        is_fitting = all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs if are_sizes)
        return len(old.shape) == len(new.shape) and are_sizes and is_fitting

    before, after = states_of(inputs), states_of(outputs)
    return len(before) == len(after) and all(map(match, before, after))

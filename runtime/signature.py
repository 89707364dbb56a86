"""What an executable takes and gives, as plain data."""

from dataclasses import dataclass

from ..support.dtypes import DType
from ..support.interface import Form, Quantization, TensorInfo


@dataclass(frozen=True)
class Slot:
    """A port with its type. For a sequence that is its elements' type, with None for a size that may vary."""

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


def visible(slots: tuple[Slot, ...]) -> list[TensorInfo]:
    return [slot.info for slot in slots if slot.form != "state"]

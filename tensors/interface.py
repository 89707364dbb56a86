"""What a model takes and gives, as its caller sees it."""

from dataclasses import dataclass
from typing import Literal

from .dtypes import DType

Form = Literal["tensor", "sequence", "absent", "state", "cache"]
STATE_FORMS = ("state", "cache")


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True)
class Port:
    """One input or output of the main function, by the model's own name.

    The form says which of the function's values stand for it:

    - `tensor`: one.
    - `sequence`: one of sequence type. After `legalize`, two tensors: the elements flattened and joined, and an
      int64 table with a row for each element that holds its offset and then its shape.
    - `absent`: none. It is an optional that holds nothing.
    - `state`: one, which the caller does not see. The nth state output of a call is the nth state input of the next.
      The first call gets zeros, and an open size that no other input has is 0 then.
    - `cache`: state that grows along its first axis. The output is the input's own memory, which must have room for it.
    """

    name: str
    form: Form = "tensor"
    quantization: Quantization | None = None


@dataclass(frozen=True)
class TensorInfo:
    """An entry of `model.inputs` or `model.outputs`.

    An open size is a string: its name or its formula. What is only known at the call is None.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    quantization: Quantization | None = None

"""A model compiled for a device: its kernels' code, its weights, and its host program as records of plain data.

A size is a number, or an expression in symbols as text. A buffer is a number below the program's `buffers`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..symbolic import sizes
from ..tensors.dtypes import DType
from .launches import Launch

ARGUMENT_BYTES = 8  # of a buffer's address, or of a size

Size = int | str
Flag = bool | int  # a constant, or else the number of the buffer that holds the flag


class Operand(NamedTuple):
    dtype: DType
    shape: tuple[Size, ...]  # a symbol in an input's shape takes its value from the argument
    buffer: int


class State(NamedTuple):
    """An output that stays on the device, as the next call's input."""

    input: int
    output: int
    is_cache: bool


class Constant(NamedTuple):
    buffer: int
    offset: int  # in the weights
    bytes: int


class Kernel(NamedTuple):
    name: str
    groups: Size
    items: int
    local_bytes: int
    symbols: tuple[str, ...]  # its arguments after the buffers
    packs_symbols: bool = False  # it takes them all in one more buffer instead


class Allocate(NamedTuple):
    buffer: int
    bytes: Size
    node: str
    do: Literal["allocate"] = "allocate"


class Grow(NamedTuple):
    """Enlarges a buffer: `buffer` replaces `source`, and starts with its first `kept` bytes."""

    buffer: int
    bytes: Size
    source: int
    kept: Size
    node: str
    do: Literal["grow"] = "grow"


class Free(NamedTuple):
    buffer: int
    do: Literal["free"] = "free"


class Copy(NamedTuple):
    source: int
    buffer: int
    bytes: Size
    do: Literal["copy"] = "copy"


class Save(NamedTuple):
    """Keeps bytes of a cache that are about to be overwritten, for a call that fails to put back."""

    buffer: int
    start: Size
    bytes: Size
    node: str
    do: Literal["save"] = "save"


class Enqueue(NamedTuple):
    launch: int  # its place in the program's `launches`
    buffers: tuple[int, ...]
    do: Literal["enqueue"] = "enqueue"


class Check(NamedTuple):
    """Fails unless `low <= high`, or with `equal` unless they are the same. `{0}` and `{1}` stand for the two."""

    low: Size
    high: Size
    equal: bool
    node: str
    message: str
    do: Literal["check"] = "check"


class Assert(NamedTuple):
    flag: Flag
    node: str
    message: str
    do: Literal["assert"] = "assert"


class Bind(NamedTuple):
    """Reads a size from the device, and fails unless it is from 0 to `most`."""

    symbol: str
    buffer: int
    most: int
    node: str
    message: str
    do: Literal["bind"] = "bind"


class Hand(NamedTuple):
    """A parallel assignment, as for block arguments: moves buffers, from each pair's first to its second, and sets
    symbols.
    """

    moves: tuple[tuple[int, int], ...]
    sizes: tuple[tuple[str, Size], ...]
    do: Literal["hand"] = "hand"


class If(NamedTuple):
    flag: Flag
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]
    do: Literal["if"] = "if"


class Loop(NamedTuple):
    """Repeats while `flag` (then `again`) is true, at most `trips` times. It frees each flag that it has read."""

    counter: str
    trips: Size | None
    flag: Flag
    enter: Hand
    body: tuple[Step, ...]
    again: Flag
    repeat: Hand
    leave: Hand
    do: Literal["loop"] = "loop"


Step = Enqueue | Allocate | Free | Grow | Copy | Save | Check | Assert | Bind | Hand | If | Loop


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, If):
            yield from all_steps((*step.then, *step.otherwise))
        elif isinstance(step, Loop):
            yield from all_steps((step.enter, *step.body, step.repeat, step.leave))


@dataclass(frozen=True)
class DeviceProgram:
    kernels: tuple[Kernel, ...]
    weights: np.ndarray  # bytes
    buffers: int
    constants: tuple[Constant, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    launches: tuple[Launch, ...]
    steps: tuple[Step, ...]
    states: tuple[State, ...] = field(default=(), kw_only=True)

    def check(self) -> None:
        """Raises ValueError unless the parts of a program from a file fit together."""
        steps, names = list(all_steps(self.steps)), {kernel.name for kernel in self.kernels}
        records = [*steps, *self.constants, *self.inputs, *self.outputs, *self.kernels]
        values = lambda *fields: [getattr(record, f) for record in records for f in fields if f in record._fields]
        numbers = [n for n in values("buffer", "source", "flag", "again") if not isinstance(n, bool)]
        numbers += [n for row in (*values("buffers"), *(move for row in values("moves") for move in row)) for n in row]
        if not 0 <= self.buffers <= len(numbers) or not all(0 <= number < self.buffers for number in numbers):
            raise ValueError("it names a buffer that it does not have")
        if not all(0 <= at < len(self.launches) and self.launches[at].kernel in names for at in values("launch")):
            raise ValueError("it launches a kernel that it does not have")
        if not all(0 <= c.offset <= c.offset + c.bytes <= self.weights.size for c in self.constants):
            raise ValueError("a constant is not among its weights")
        if not all(0 <= a < len(self.inputs) and 0 <= b < len(self.outputs) for a, b, _ in self.states):
            raise ValueError("a state is not among its inputs and outputs")
        for size in (*values("bytes", "start", "kept", "low", "high", "trips", "groups"), *sum(values("shape"), ())):
            if isinstance(size, str):
                sizes.parse(size)


@dataclass(frozen=True)
class OpenCLProgram(DeviceProgram):
    source: str  # OpenCL C 1.2
    uses_doubles: bool

    @property
    def uses_shuffles(self) -> bool:
        return "__attribute__((intel_reqd_sub_group_size(" in self.source


@dataclass(frozen=True)
class GpuProgram(DeviceProgram):
    architecture: str
    code: bytes  # PTX, or a relocatable object for AMD

"""Memory that knows which of its elements are written, whether it is still alive, and who has touched what."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...tensors import dtypes
from ...tensors.dtypes import DType


class Violation(Exception):
    """The IR does what has no defined result. The message completes a sentence about the op."""


class Race(Violation):
    def __init__(self, message: str, depth: int | None = None) -> None:
        super().__init__(message)
        self.depth = depth  # of the nest whose points race, if that is known


class Rivals(NamedTuple):
    """The points of one parallel nest that make an access.

    Numbers only ever grow, so a mark below `first` is left from an earlier nest. `first` itself stands for several.
    """

    depth: int
    called: str
    first: np.ndarray  # this and the next have an entry for each offset
    numbers: np.ndarray


Journal = list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # an array, some offsets, and what it held there


def differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    bits = dtypes.unsigned_like(a.dtype)
    unequal = a.view(bits) != b.view(bits)
    return unequal & ((a == a) | (b == b)) if a.dtype.kind == "f" else unequal


def _put(array: np.ndarray, offsets: np.ndarray, values: object, journal: Journal | None) -> None:
    if journal is not None:
        journal.append((array, offsets, array[offsets]))
    array[offsets] = values


class Memory:
    def __init__(self, data: np.ndarray, written: np.ndarray | None = None) -> None:
        """Without `written`, it is complete and can only be read."""
        self.data, self.written = data, written
        self.is_writable = written is not None
        self.fate = ""  # why it may no longer be used
        self.marks: dict[tuple[int, str], np.ndarray] = {}

    @staticmethod
    def unwritten(dtype: DType, count: int) -> Memory:
        return Memory(np.zeros(count, dtype), np.zeros(count, bool))

    def require_alive(self) -> None:
        if self.fate:
            raise Violation(f"uses a buffer that {self.fate}")

    def require_writable(self) -> None:
        self.require_alive()
        if not self.is_writable:
            raise Violation("writes into an input, a constant or the result of another op")

    def read(self, offsets: np.ndarray, nests: Sequence[Rivals] = (), journal: Journal | None = None) -> np.ndarray:
        for nest in nests:
            if (foreign := self._is_foreign(nest, "writers", offsets)).any():
                message = f"reads element {offsets[foreign][0]}, which another of its {nest.called} writes"
                raise Race(message, nest.depth)
            self._mark(nest, "readers", offsets, journal)
        if self.written is not None and not (written := self.written[offsets]).all():
            raise Violation(f"reads element {offsets[~written][0]} of a buffer before anything has written it")
        return self.data[offsets]

    def write(self, offsets: np.ndarray, values: np.ndarray, nests: Sequence[Rivals], journal: Journal | None) -> None:
        self.require_writable()
        assert self.written is not None
        changes = differ(self.data[offsets], values) | ~self.written[offsets]
        for nest in nests:
            for role, verb in (("writers", "writes with a different value"), ("readers", "reads")):
                if (clash := changes & self._is_foreign(nest, role, offsets)).any():
                    message = f"writes element {offsets[clash][0]}, which another of its {nest.called} {verb}"
                    raise Race(message, nest.depth)
            self._mark(nest, "writers", offsets, journal)
        _put(self.data, offsets, values, journal)
        _put(self.written, offsets, True, journal)
        if (lost := differ(self.data[offsets], values)).any():
            raise Race(f"writes different values to element {offsets[lost][0]} at once")

    def _is_foreign(self, nest: Rivals, role: str, offsets: np.ndarray) -> np.ndarray:
        if (nest.depth, role) not in self.marks:
            return np.zeros(offsets.shape, bool)
        marks = self.marks[nest.depth, role][offsets]
        return (marks >= nest.first) & (marks != nest.numbers)

    def _mark(self, nest: Rivals, role: str, offsets: np.ndarray, journal: Journal | None) -> None:
        wanted = np.where(self._is_foreign(nest, role, offsets), nest.first, nest.numbers)
        if (marks := self.marks.get((nest.depth, role))) is None:
            marks = self.marks[nest.depth, role] = np.zeros(self.data.size, np.int64)
        _put(marks, offsets, wanted, journal)
        shared = marks[offsets] != wanted
        marks[offsets[shared]] = nest.first[shared]


@dataclass(frozen=True)
class Buffer:
    """A tensor whose elements are the first ones of some memory."""

    memory: Memory
    shape: tuple[int, ...]

    @staticmethod
    def of(value: Buffer | np.ndarray) -> Buffer:
        return value if isinstance(value, Buffer) else Buffer(Memory(np.ravel(value)), np.shape(value))

    @staticmethod
    def unwritten(dtype: DType, shape: tuple[int, ...]) -> Buffer:
        if min(shape, default=0) < 0:
            raise Violation(f"makes a buffer of the shape {list(shape)}")
        return Buffer(Memory.unwritten(dtype, math.prod(shape)), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def array(self) -> np.ndarray:
        memory = self.memory
        memory.require_alive()
        if memory.written is not None and not (written := memory.written[: self.size]).all():
            raise Violation(f"takes a tensor whose element {np.argmin(written)} nothing has written")
        return memory.data[: self.size].reshape(self.shape).copy()

    def copy_from(self, source: Buffer) -> None:
        """What is unwritten in the source is unwritten in the copy."""
        source.memory.require_alive()
        self.memory.require_writable()
        if (count := source.size) > self.size:
            raise Violation(f"copies {count} elements into a buffer of {self.size}")
        assert self.memory.written is not None
        self.memory.data[:count] = source.memory.data[:count]
        self.memory.written[:count] = True if source.memory.written is None else source.memory.written[:count]

"""Protobuf's wire format, for reading part of an ONNX file without the `onnx` package.

Damaged data raises ValueError or IndexError.
"""

from __future__ import annotations

import mmap
from collections import defaultdict

Buffer = bytes | mmap.mmap


def read_varint(data: Buffer, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for length in range(10):
        value |= (data[position + length] & 127) << 7 * length
        if data[position + length] < 128:
            return value, position + length + 1
    raise ValueError("a number is too long")


class Message:
    """Fields by their numbers. Those inside a field are read only when it is asked for."""

    def __init__(self, data: Buffer, spans: list[slice]) -> None:
        """A message that comes in several spans is their merger."""
        self._data = data
        self._numbers: dict[int, int] = {}
        self._spans: defaultdict[int, list[slice]] = defaultdict(list)
        for span in spans:
            self._read(span.start, span.stop)

    def _read(self, position: int, end: int) -> None:
        while position < end:
            key, position = read_varint(self._data, position)
            if key & 7 == 0:
                self._numbers[key >> 3], position = read_varint(self._data, position)
            elif key & 7 == 2:
                length, start = read_varint(self._data, position)
                self._spans[key >> 3].append(slice(start, position := start + length))
            elif key & 7 in (1, 5):
                position += 8 if key & 7 == 1 else 4
            else:
                raise ValueError("a field is of no known kind")
        if position > end:
            raise ValueError("a field is cut short")

    def has(self, field: int) -> bool:
        return field in self._numbers or bool(self._spans[field])

    def number(self, field: int, default: int = 0) -> int:
        value = self._numbers.get(field, default)
        return value - (1 << 64) if value >> 63 == 1 else value

    def text(self, field: int) -> str:
        return self._data[spans[-1]].decode(errors="replace") if (spans := self._spans[field]) else ""

    def message(self, field: int) -> Message:
        return Message(self._data, self._spans[field])

    def messages(self, field: int) -> list[Message]:
        return [Message(self._data, [span]) for span in self._spans[field]]

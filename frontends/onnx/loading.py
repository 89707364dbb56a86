"""Parses a file, with its large weights copied once and not three times over.

Protobuf would copy the weights into its own memory and then out again. So they are cut out of the message first.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto

from ...errors import InputError, ModelError
from ...system.memory import MappedFile
from ..wire import Buffer, read_varint

Weights = dict[int, np.ndarray]  # the raw data of the main graph's initializers, by their position

_LARGE = 1 << 16
_PATH = (7, 5, 9)  # the field numbers of model.graph, graph.initializer and initializer.raw_data


def load_model(source: Path | bytes | ModelProto, borrow: bool = False) -> tuple[ModelProto, Weights]:
    """The model, and the large weights that were cut out of it. External data is not loaded.

    With `borrow`, the weights of a file are views of it, which must not change while they are in use.
    """
    weights: Weights = {}
    try:
        if isinstance(source, Path):
            with open(source, "rb") as file:
                source, weights = _split(MappedFile.of(file))
            weights = weights if borrow else {position: view.copy() for position, view in weights.items()}
        elif not isinstance(source, ModelProto):
            source, weights = _split(source)
        model = source if isinstance(source, ModelProto) else ModelProto.FromString(source)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None
    except (DecodeError, ValueError, IndexError):
        raise ModelError("it is not an ONNX model, or is cut short", "download or export it again") from None
    if not model.graph.output:
        raise ModelError("it is not an ONNX model, or its graph has no outputs", "download or export it again")
    return model, weights


def _split(data: Buffer) -> tuple[bytes, Weights]:
    """The message without its large weights, and views of those."""
    splitter = _Splitter()
    message, whole = splitter.without_weights(data, 0, len(data)), np.frombuffer(data, np.uint8)
    return message, {position: whole[span] for position, span in splitter.spans.items()}


class _Splitter:
    def __init__(self) -> None:
        self.spans: dict[int, slice] = {}  # of each weight's raw data, by its initializer's position
        self._initializers = 0

    def without_weights(self, data: Buffer, start: int, end: int, depth: int = 0) -> bytes:
        if end - start < _LARGE and depth != 1:  # a graph's initializers must all be counted
            return data[start:end]
        pieces, copied = [], start
        for number, begin, content, stop in _delimited_fields(data, start, end):
            if number != _PATH[depth]:
                continue
            pieces.append(data[copied:begin])
            copied = stop
            if depth == 2:
                self.spans[self._initializers] = slice(content, stop)
                continue
            inner = self.without_weights(data, content, stop, depth + 1)
            pieces += [_varint(number << 3 | 2), _varint(len(inner)), inner]
            self._initializers += depth == 1
        return b"".join([*pieces, data[copied:end]])


def _delimited_fields(data: Buffer, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each field that states its length: its number, and where it, its content and the next field begin."""
    while position < end:
        begin = position
        key, position = read_varint(data, position)
        if key & 7 in (1, 5):
            position += 8 if key & 7 == 1 else 4
            continue
        value, position = read_varint(data, position)
        if key < 8 or key & 7 not in (0, 2) or (key & 7 == 2 and position + value > end):
            raise DecodeError
        if key & 7 == 2:
            yield key >> 3, begin, position, position + value
            position += value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)

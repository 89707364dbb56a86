"""The bytes of an `.ldk` file: a header, a description in JSON, and the sections that it lists."""

import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from ..errors import ModelError, UnsupportedError
from ..system.memory import aligned_bytes

MAGIC = b"\x89LDK\r\n\x1a\n"  # as in PNG, a transfer in text mode damages it detectably
VERSION = 2

_HEADER = struct.Struct("<8sIIQ")  # the magic, the version, and the description's checksum and length
_PIECE = 1 << 18  # bytes per read, few enough to be checksummed while still in the CPU's cache


def damaged(label: str, cause: object) -> ModelError:
    return ModelError(f"{label} is damaged: {str(cause)[:300]}", "copy it again, or compile the model again")


def pieces_of(description: dict[str, Any], sections: Sequence[Any]) -> list[Any]:
    """The file is these buffers, one after another."""
    table = [{"bytes": len(section), "crc32": zlib.crc32(section)} for section in sections]
    text = json.dumps({**description, "sections": table}, separators=(",", ":")).encode()
    return [_HEADER.pack(MAGIC, VERSION, zlib.crc32(text), len(text)), text, *sections]


def read(file: BinaryIO, label: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Every byte is checked, and nothing is allocated for more than the file holds."""
    length = file.seek(0, 2)
    file.seek(0)
    header = file.read(_HEADER.size)
    if not header or not MAGIC.startswith(header[:4]):
        raise ModelError(
            f"{label} is not a compiled lowerdeck model", "`compile` reads ONNX and TFLite, and its result can be saved"
        )
    if len(header) < _HEADER.size:
        raise damaged(label, "it is cut short")
    magic, version, checksum, count = _HEADER.unpack(header)
    if magic != MAGIC or version == 0:
        raise damaged(label, "its header is not that of the format")
    if version > VERSION:
        raise UnsupportedError(
            f"{label} has version {version} of the .ldk format, and this lowerdeck reads up to version {VERSION}",
            "upgrade lowerdeck, or compile the model again",
        )
    if count > length - file.tell():
        raise damaged(label, "it is cut short")
    if zlib.crc32(text := file.read(count)) != checksum:
        raise damaged(label, "its description does not match its checksum")
    try:
        description = json.loads(text)
        table = [(row["bytes"], row["crc32"]) for row in description.pop("sections")]
        if not all(type(size) is int and size >= 0 for size, _ in table):
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise damaged(label, "its description is not that of the format") from None
    if (expected := file.tell() + sum(size for size, _ in table)) != length:
        raise damaged(label, "it is cut short" if expected > length else "it has more bytes than it lists")
    return description, [_section(file, label, *row) for row in table]


def _section(file: Any, label: str, size: int, expected: int) -> np.ndarray:
    content, checksum = aligned_bytes(size), 0
    for start in range(0, size, _PIECE):
        piece = content[start : start + _PIECE].data
        if file.readinto(piece) != len(piece):
            raise damaged(label, "it is cut short")
        checksum = zlib.crc32(piece, checksum)
    if checksum != expected:
        raise damaged(label, "its code or its weights do not match their checksum")
    return content

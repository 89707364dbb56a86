"""Takes .ldk files apart and puts them together, from the format's page alone."""

import json
import struct
import tempfile
import zlib
from pathlib import Path

MAGIC = b"\x89LDK\r\n\x1a\n"


def bytes_of(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "m.ldk"))
        return path.read_bytes()


def parts(data):
    """The description, and the bytes of all the sections."""
    magic, _, checksum, length = struct.unpack_from("<8sIIQ", data)
    text = data[24 : 24 + length]
    assert magic == MAGIC and zlib.crc32(text) == checksum
    return json.loads(text), data[24 + length :]


def sealed(description, sections, version=1):
    text = json.dumps(description).encode()
    return MAGIC + struct.pack("<IIQ", version, zlib.crc32(text), len(text)) + text + sections

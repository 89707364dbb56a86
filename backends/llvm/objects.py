"""An object file for C programs: the code, with the weights inside it."""

import struct
from typing import Any

from ...runtime.native import NativeProgram
from ...support.errors import UnsupportedError
from ...support.memory import ALIGNMENT

_SECTION_NAME = ".rodata.weights"
_MOST_BYTES = (1 << 31) - (1 << 26)  # a program reaches its data by 32-bit offsets

# Of 64-bit little-endian ELF.
_TABLES = struct.Struct("<40xQ12xHH")  # where the sections' headers are, how many, and which holds their names
_SECTION = struct.Struct("<IIQQQQIIQQ")
_OFFSET_FIELD, _SYMBOL_TABLE = 24, 2
_SYMBOL = struct.Struct("<IBBHQQ")
_OBJECT = 1  # the kind of symbol


def weights_placeholder(symbol: str) -> str:
    """LLVM IR for one byte in a section of its own, which `with_weights` replaces."""
    return f'@{symbol} = constant [1 x i8] c"W", section "{_SECTION_NAME}", align {ALIGNMENT}\n'


def with_weights(program: NativeProgram) -> list[Any]:
    """The object's bytes, in pieces. The weights go at the end, and never pass through LLVM."""
    if not program.code.startswith(b"\x7fELF"):
        raise UnsupportedError("objects for C are written for Linux only", "choose a processor with --triple or --cpu")
    if (size := len(program.weights)) > _MOST_BYTES:
        raise UnsupportedError(f"the model's {size >> 20} MB of weights are more than a C program can link")
    code = bytearray(program.code + bytes(-len(program.code) % ALIGNMENT))
    table, count, names = _TABLES.unpack_from(code)
    sections = [_SECTION.unpack_from(code, table + number * _SECTION.size) for number in range(count)]
    wanted = f"{_SECTION_NAME}\0".encode()
    own = next(at for at, (name, *_) in enumerate(sections) if code.startswith(wanted, sections[names][4] + name))
    struct.pack_into("<QQ", code, table + own * _SECTION.size + _OFFSET_FIELD, len(code), size)
    start, length = next(section[4:6] for section in sections if section[1] == _SYMBOL_TABLE)
    for at in range(start, start + length, _SYMBOL.size):
        name, kind, visibility, section, value, _ = _SYMBOL.unpack_from(code, at)
        if section == own and kind & 15 == _OBJECT:
            _SYMBOL.pack_into(code, at, name, kind, visibility, section, value, size)
    return [code, program.weights.data]

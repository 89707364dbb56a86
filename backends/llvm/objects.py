"""An object file for C programs: the code, with the weights inside it."""

import struct
from typing import Any

from ...errors import UnsupportedError
from ...runtime import elf
from ...runtime.native import NativeProgram
from ...system.memory import ALIGNMENT

_SECTION_NAME = ".rodata.weights"
_MOST_BYTES = (1 << 31) - (1 << 26)  # a program reaches its data by 32-bit offsets

_PLACE_FIELDS, _SIZE_FIELD = 24, 16  # of a section's offset and size in its header, and of a symbol's size
_OBJECT = 1  # the kind of symbol


def weights_placeholder(symbol: str) -> str:
    """LLVM IR for one byte in a section of its own, which `with_weights` replaces."""
    return f'@{symbol} = constant [1 x i8] c"W", section "{_SECTION_NAME}", align {ALIGNMENT}\n'


def with_weights(program: NativeProgram) -> list[Any]:
    """The object's bytes, in pieces. The weights go at the end, and never pass through LLVM."""
    if program.cpu.system != "Linux":
        raise UnsupportedError(
            "objects for C are written for Linux only", "add --triple x86_64-linux-gnu or aarch64-linux-gnu"
        )
    if (size := len(program.weights)) > _MOST_BYTES:
        raise UnsupportedError(f"the model's {size >> 20} MB of weights are more than a C program can link")
    code = bytearray(program.code + bytes(-len(program.code) % ALIGNMENT))
    number, own = next(
        (at, found) for at, found in enumerate(elf.sections(program.code)) if found.name == _SECTION_NAME
    )
    struct.pack_into("<QQ", code, own.header + _PLACE_FIELDS, len(code), size)
    for symbol in elf.symbols(program.code):
        if symbol.section == number and symbol.info & 15 == _OBJECT:
            struct.pack_into("<Q", code, symbol.entry + _SIZE_FIELD, size)
    return [code, program.weights.data]

"""Reads the tables of a 64-bit little-endian ELF object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_TABLES = struct.Struct("<40xQ12xHH")  # where the sections' headers are, how many, and which holds their names
_SYMBOL_TABLE = 2  # the type of that section


class Section(NamedTuple):
    name: str
    header: int  # where in the file it is described
    type: int
    offset: int
    size: int
    link: int  # for a symbol table, the section with the names


class Symbol(NamedTuple):
    name: str
    entry: int  # where in the file it is described
    info: int
    section: int  # 0 for an undefined symbol


def _text_at(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode(errors="replace")


def sections(code: bytes) -> list[Section]:
    table, count, names = _TABLES.unpack_from(code)
    headers = {at: _SECTION.unpack_from(code, at) for at in range(table, table + count * _SECTION.size, _SECTION.size)}
    names_offset = list(headers.values())[names][4]
    return [
        Section(_text_at(code, names_offset + name), at, kind, offset, size, link)
        for at, (name, kind, _, _, offset, size, link, *_) in headers.items()
    ]


def symbols(code: bytes) -> Iterator[Symbol]:
    found = sections(code)
    for table in (section for section in found if section.type == _SYMBOL_TABLE):
        for at in range(table.offset, table.offset + table.size, _SYMBOL.size):
            name, info, _, section, _, _ = _SYMBOL.unpack_from(code, at)
            yield Symbol(_text_at(code, found[table.link].offset + name), at, info, section)

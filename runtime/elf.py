"""Reads the tables of a 64-bit little-endian ELF object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_TABLES = struct.Struct("<40xQ12xHH")  # where the sections' headers are, how many, and which holds their names
_RELOCATION = struct.Struct("<QIIq")
_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # the types of those sections


class Section(NamedTuple):
    name: str
    header: int  # where in the file it is described
    type: int
    offset: int
    size: int
    link: int  # for a symbol table, the section with the names
    info: int  # for relocations, the section that they change
    flags: int
    alignment: int


class Symbol(NamedTuple):
    name: str
    entry: int  # where in the file it is described
    info: int
    section: int  # 0 for an undefined symbol
    value: int  # its offset in that section

    @property
    def is_global(self) -> bool:
        return self.info >> 4 != 0


def _text_at(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode(errors="replace")


def sections(code: bytes) -> list[Section]:
    table, count, names = _TABLES.unpack_from(code)
    headers = {at: _SECTION.unpack_from(code, at) for at in range(table, table + count * _SECTION.size, _SECTION.size)}
    names_offset = list(headers.values())[names][4]
    return [
        Section(_text_at(code, names_offset + name), at, kind, offset, size, link, info, flags, alignment)
        for at, (name, kind, flags, _, offset, size, link, info, alignment, _) in headers.items()
    ]


def symbols(code: bytes) -> Iterator[Symbol]:
    found = sections(code)
    for table in (section for section in found if section.type == _SYMBOL_TABLE):
        for at in range(table.offset, table.offset + table.size, _SYMBOL.size):
            name, info, _, section, value, _ = _SYMBOL.unpack_from(code, at)
            yield Symbol(_text_at(code, found[table.link].offset + name), at, info, section, value)


def relocations(code: bytes) -> Iterator[tuple[int, int, int, int, int]]:
    """For each, the section and the offset that it changes, its kind, its symbol's number, and its addend."""
    for table in (section for section in sections(code) if section.type == _RELOCATIONS):
        for entry in _RELOCATION.iter_unpack(code[table.offset : table.offset + table.size]):
            yield table.info, *entry

"""Links x86-64 ELF objects into one block of memory that runs at any address.

This is for Windows, where llvmlite has no JITLink. The code has no data to write, so the whole block is read-only.
"""

import struct
from collections.abc import Callable, Sequence

from . import elf

_IS_WRITTEN, _IS_LOADED = 1, 2  # among a section's flags
_BY_OFFSET = (2, 4)  # the relocations R_X86_64_PC32 and PLT32
_THROUGH_TABLE = (9, 41, 42)  # GOTPCREL, GOTPCRELX and REX_GOTPCRELX
_STUB = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"  # jumps to the address that follows it, and changes no register
_STUB_BYTES = 16


class Image:
    """`places` has the offset of each global symbol. Raises ValueError for objects that lowerdeck would not write."""

    def __init__(self, objects: Sequence[bytes], address_of: Callable[[str], int]) -> None:
        self._content, self._address_of = bytearray(), address_of
        self.places: dict[str, int] = {}
        self._stubs: dict[str, int] = {}
        self._entries: dict[int, int] = {}  # where in the block an address within it is to be stored
        try:
            placed = [self._place(code) for code in objects]
            for code, (starts, symbols) in zip(objects, placed):
                self._relocate(code, starts, symbols)
        except (struct.error, IndexError, KeyError) as error:
            raise ValueError(f"its code cannot be linked: {error}") from None

    def __len__(self) -> int:
        return len(self._content)

    def at(self, address: int) -> bytes:
        """The block's content, for when it lies at this address."""
        for target, entry in self._entries.items():
            struct.pack_into("<Q", self._content, entry, address + target)
        return bytes(self._content)

    def _append(self, content: bytes, alignment: int) -> int:
        self._content += bytes(-len(self._content) % alignment) + content
        return len(self._content) - len(content)

    def _place(self, code: bytes) -> tuple[dict[int, int], list[elf.Symbol]]:
        starts, symbols = {}, list(elf.symbols(code))
        for number, section in enumerate(elf.sections(code)):
            if section.flags & _IS_LOADED:
                if section.flags & _IS_WRITTEN or section.alignment > 4096:
                    raise ValueError(f"its code has the unexpected section {section.name!r:.40}")
                starts[number] = self._append(code[section.offset :][: section.size], section.alignment or 1)
        self.places |= {x.name: starts[x.section] + x.value for x in symbols if x.is_global and x.section}
        return starts, symbols

    def _relocate(self, code: bytes, starts: dict[int, int], symbols: list[elf.Symbol]) -> None:
        for section, offset, kind, number, addend in elf.relocations(code):
            if section not in starts:
                continue
            symbol, place = symbols[number], starts[section] + offset
            target = starts[symbol.section] + symbol.value if symbol.section else self._named(symbol.name)
            if kind in _THROUGH_TABLE:
                target = self._entries.get(target) or self._entries.setdefault(target, self._append(bytes(8), 8))
            elif kind not in _BY_OFFSET:
                raise ValueError(f"its code has a relocation of the kind {kind}")
            struct.pack_into("<i", self._content, place, target + addend - place)

    def _named(self, name: str) -> int:
        """A library may be further away than an offset reaches, so its function gets a stub."""
        if name in self.places:
            return self.places[name]
        if name not in self._stubs:
            self._stubs[name] = self._append(_STUB + struct.pack("<Q", self._address_of(name)), _STUB_BYTES)
        return self._stubs[name]

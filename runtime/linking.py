"""Maps relocatable objects into this process."""

import ctypes
import os
from collections.abc import Sequence

from llvmlite import binding

from ..errors import UnsupportedError
from ..machines.cpus import host_cpu
from ..system import windows
from . import elf
from .image import Image


class JitLibrary:
    """Linked code, which stays in memory as long as this object lives.

    LLVM's JITLink maps all the sections of an object together. Its older linker maps each on its own, and ends the
    process if code and constants land further apart than a 32-bit offset reaches.
    """

    def __init__(self, objects: Sequence[bytes], functions: Sequence[str]) -> None:
        binding.initialize_native_target()
        # It generates no code, so the processor's features, which are slow to look up, are left out.
        machine = binding.Target.from_triple(host_cpu().triple).create_target_machine()
        linker = binding.create_lljit_compiler(machine, use_jit_link=True, suppress_errors=True)
        builder = binding.JITLibraryBuilder().add_current_process()
        for content in objects:
            builder.add_object_img(content)
        for function in functions:
            builder.export_symbol(function)
        try:
            # In this order, since a tuple drops its last item first, and the library must go before its linker.
            self._held = linker, builder.link(linker, "model")
        except RuntimeError as error:
            if missing := _missing_symbols(objects):
                raise _lacking(missing) from None
            raise ValueError(f"its code cannot be linked: {error}") from None

    def address(self, function: str) -> int:
        return self._held[1][function]


class WindowsLibrary:
    """The same, with a linker of our own."""

    def __init__(self, objects: Sequence[bytes], functions: Sequence[str]) -> None:
        image = Image(objects, _windows_function)
        if absent := [name for name in functions if name not in image.places]:
            raise ValueError(f"its code does not define {absent[0]}")
        self._places, self._memory = image.places, windows.ExecutableMemory(len(image), image.at)

    def address(self, function: str) -> int:
        return self._memory.address + self._places[function]


Library = WindowsLibrary if os.name == "nt" else JitLibrary


def _windows_function(name: str) -> int:
    if not (address := windows.address_of(name)):
        raise _lacking([name])
    return address


def _lacking(missing: Sequence[str]) -> UnsupportedError:
    message = f"its code calls {', '.join(missing[:6]):.200}, which no library of this process has"
    return UnsupportedError(message, "compile it on this machine")


def _missing_symbols(objects: Sequence[bytes]) -> list[str]:
    symbols = [symbol for content in objects if content.startswith(elf.MAGIC) for symbol in elf.symbols(content)]
    needed = {symbol.name for symbol in symbols if not symbol.section} - {s.name for s in symbols if s.section}
    return sorted(name for name in needed if not hasattr(ctypes.CDLL(None), name))

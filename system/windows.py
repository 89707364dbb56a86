"""What only Windows is asked for."""

import ctypes
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from ..errors import UnsupportedError, no_memory

_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_READ_WRITE, _EXECUTE_READ = 0x04, 0x20
_THIS_PROCESS = ctypes.c_void_p(-1)


@cache
def _library(name: str) -> Any:
    return ctypes.CDLL(name)  # 64-bit Windows has one calling convention


def address_of(function: str) -> int | None:
    """Looks only where native code may call. A process has several C libraries, whose heaps must not be mixed."""
    for library in (ctypes.pythonapi, *map(_library, ("ucrtbase.dll", "kernel32.dll", "ntdll.dll"))):
        try:
            return ctypes.cast(library[function], ctypes.c_void_p).value
        except AttributeError:
            continue
    return None


def allowed_cores() -> int | None:
    """None unless the process is confined to some of its processor group."""
    own, every = ctypes.c_size_t(), ctypes.c_size_t()
    _library("kernel32.dll").GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(every))
    return own.value.bit_count() if own.value and own.value != every.value else None


class ExecutableMemory:
    """It is written once, before it may run, and freed with this object."""

    def __init__(self, size: int, content_at: Callable[[int], bytes]) -> None:
        kernel, length = _library("kernel32.dll"), ctypes.c_size_t(size)
        kernel.VirtualAlloc.restype = ctypes.c_void_p
        self.address: int = kernel.VirtualAlloc(None, length, _COMMIT_AND_RESERVE, _READ_WRITE)
        if not self.address:
            raise no_memory("for the model's code")
        start = ctypes.c_void_p(self.address)
        # It is not freed at exit, when a daemon thread may still be running in it.
        weakref.finalize(self, kernel.VirtualFree, start, ctypes.c_size_t(0), _RELEASE).atexit = False
        ctypes.memmove(start, content_at(self.address), size)
        if not kernel.VirtualProtect(start, length, _EXECUTE_READ, ctypes.byref(ctypes.c_uint32())):
            raise UnsupportedError(
                "this process may not run generated code", "turn off Arbitrary Code Guard for Python"
            )
        kernel.FlushInstructionCache(_THIS_PROCESS, start, length)

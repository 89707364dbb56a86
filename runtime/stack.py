"""Keeps code with large stack frames off threads that have no room for them.

Files of the format's version 1 hold tensors of up to a megabyte on the stack, and do not say so.
"""

import ctypes
import os
import re
import sys
import threading

from ..errors import RunError
from ..machines.cpus import Cpu

_SPARE_BYTES = 64 << 10  # for Python's own frames, the host program and the C library
# A large frame's size is read from LLVM's stack probe, which starts by subtracting it from the stack pointer.
_X86_PROBE = re.compile(rb"\x49\x89\xe3\x49\x81\xeb(....)", re.DOTALL)  # mov r11, rsp; sub r11, BYTES
_ARM_PROBE = re.compile(rb"(?=(\xe9.[\x40-\x7f]\xd1))", re.DOTALL)  # sub x9, sp, PAGES, lsl 12
_FIRST_THREAD = os.getpid()  # on Linux, its id is that of the process
_this_thread = threading.local()


def largest_frame(code: bytes, cpu: Cpu) -> int:
    """The code's largest stack frame in bytes, or 0 if every frame is only a few pages."""
    if cpu.is_x86:
        return max((int.from_bytes(size, "little") for size in _X86_PROBE.findall(code)), default=0)
    words = (int.from_bytes(found[1], "little") for found in _ARM_PROBE.finditer(code) if found.start() % 4 == 0)
    return max(((word >> 10 & 0xFFF) << 12 for word in words if word & 0x3FF == 0x3E9), default=0)


def require_room(frame_bytes: int) -> None:
    if not hasattr(_this_thread, "stack_bytes"):
        _this_thread.stack_bytes = _stack_bytes()
    if (needed := frame_bytes + _SPARE_BYTES) > _this_thread.stack_bytes:
        raise RunError(
            f"the model needs {needed >> 10} KB of stack, and this thread has {_this_thread.stack_bytes >> 10} KB",
            "compile it again with this release, or call threading.stack_size(2 << 20) before the thread starts",
        )


def _stack_bytes() -> int:
    import resource

    library = ctypes.CDLL(None)
    library.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(library.pthread_self())
    if sys.platform == "darwin":
        library.pthread_get_stacksize_np.restype = ctypes.c_size_t
        return library.pthread_get_stacksize_np(thread)
    attributes, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t()
    library.pthread_getattr_np(thread, attributes)
    library.pthread_attr_getstacksize(attributes, ctypes.byref(size))
    library.pthread_attr_destroy(attributes)
    if threading.get_native_id() == _FIRST_THREAD:  # musl reports only how far that stack has grown so far
        limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
        return sys.maxsize if limit == resource.RLIM_INFINITY else limit
    return size.value

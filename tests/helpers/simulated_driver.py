"""What the stand-ins for CUDA's driver and for HIP share. They are as strict as the vendors' manuals allow.

A command runs only when its stream is waited for. New memory holds junk, and ends at a page that cannot be touched.
"""

import ctypes
import itertools
import mmap
import threading
import time
import traceback
from collections import Counter, defaultdict

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, LAUNCH_FAILED = 1, 2, 201, 719
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Refusal(Exception):
    """With the driver's code."""


def put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def c_function(driver, name, parameters):
    """One of the driver's methods, which gives a status as C's do."""

    def call(*arguments):
        driver.calls[name] += 1
        try:
            getattr(driver, name)(*arguments)
        except Refusal as refusal:
            return refusal.args[0]
        except Exception:
            traceback.print_exc()
            return INVALID_VALUE
        return 0

    kinds = {"p": ctypes.c_uint64, "i": ctypes.c_int}
    return ctypes.CFUNCTYPE(ctypes.c_int, *(kinds[letter] for letter in parameters))(call)


class SimulatedDriver:
    """Its methods have CUDA's names. A pointer is an integer."""

    def __init__(self):
        self.memory_bytes = self.free_bytes = 8 << 30
        self.calls, self.running = Counter(), threading.RLock()
        self.allocations, self.objects, self.streams = {}, {}, defaultdict(list)
        self.captures, self._handles = {}, itertools.count(1 << 12)

    def require_context(self):
        pass

    def new(self, out, thing):
        self.require_context()
        self.objects[handle := next(self._handles)] = thing
        put(out, handle)

    def release(self, handle):
        del self.objects[handle]

    StreamDestroy = ModuleUnload = EventDestroy = GraphDestroy = GraphExecDestroy = release

    def Init(self, flags):
        assert flags == 0

    def DeviceTotalMem(self, out, device):
        put(out, self.memory_bytes)

    def MemAlloc(self, out, count):
        self.require_context()
        if not 0 < count <= self.free_bytes:
            raise Refusal(OUT_OF_MEMORY if count else INVALID_VALUE)
        pages = mmap.mmap(-1, (room := -(-count // mmap.PAGESIZE) * mmap.PAGESIZE) + mmap.PAGESIZE)
        end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + room
        _mprotect(end, mmap.PAGESIZE, 0)
        ctypes.memset(address := (end - count) // 16 * 16, 0xFF, min(count, 1 << 24))
        self.allocations[address], self.free_bytes = (pages, count), self.free_bytes - count
        put(out, address)

    def MemFree(self, address):
        self.require_context()
        for stream in list(self.streams):
            self.StreamSynchronize(stream)
        self.free_bytes += self.allocations.pop(address)[1]

    def _require_on_device(self, address, count):
        if self.allocations.get(address, (None, 0))[1] < count:
            assert any(start <= address <= start + size - count for start, (_, size) in list(self.allocations.items()))

    def enqueue(self, stream, command):
        self.require_context()
        assert self.objects[stream] == "stream"
        (self.captures[stream] if stream in self.captures else self.streams[stream]).append(command)

    def _copy(self, destination, source, count, stream, on_device):
        def command():
            for address in on_device:
                self._require_on_device(address, count)
            ctypes.memmove(destination, source, count)

        self.enqueue(stream, command)

    def MemcpyHtoDAsync(self, destination, source, count, stream):
        self._copy(destination, source, count, stream, [destination])

    def MemcpyDtoHAsync(self, destination, source, count, stream):
        self._copy(destination, source, count, stream, [source])

    def MemcpyDtoDAsync(self, destination, source, count, stream):
        self._copy(destination, source, count, stream, [source, destination])

    def StreamCreate(self, out, flags):
        self.new(out, "stream")

    def StreamSynchronize(self, stream):
        with self.running:
            for command in self.streams.pop(stream, ()):
                command()

    def ModuleGetFunction(self, out, module, name):
        put(out, handle := next(self._handles))
        self.objects[module].functions[handle] = ctypes.string_at(name).decode()

    def LaunchKernel(self, function, groups, *rest):
        *ones, items, wide, deep, shared, stream, parameters, extra = rest
        assert (*ones, wide, deep, shared, extra) == (1, 1, 1, 1, 0, 0) and groups > 0
        module = next(x for x in list(self.objects.values()) if function in getattr(x, "functions", ()))
        name = module.functions[function]
        pointers = (ctypes.POINTER(ctypes.c_uint64) * module.parameter_count(name)).from_address(parameters)
        values = (ctypes.c_uint64 * len(pointers))(*(pointer[0] for pointer in pointers))
        self.enqueue(stream, lambda: module.run(name, groups, items, values))

    def EventCreate(self, out, flags):
        self.new(out, [])

    def EventRecord(self, event, stream):
        self.enqueue(stream, lambda times=self.objects[event]: times.append(1000 * time.perf_counter()))

    def EventElapsedTime(self, out, start, end):
        put(out, self.objects[end][0] - self.objects[start][0], ctypes.c_float)

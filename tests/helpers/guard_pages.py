"""Runs generated graphs on the CPU with every input, output and intermediate between pages that fault.

    python tests/helpers/guard_pages.py --count 1000 [--first N]

A buffer can touch only one of its guards, so each run happens twice: against the first, and against the last. Inputs
are read-only, a freed buffer faults too, and the results must be the interpreter's. A fault ends the process, and the
last line printed has the graph's seed.
"""

import argparse
import ctypes
import mmap
import random
import re
import resource
from contextlib import suppress

import lowerdeck
import numpy as np
from lowerdeck.backends import llvm
from lowerdeck.passes import cpu
from lowerdeck.runtime.native import NativeExecutable
from lowerdeck.testing import check_pipeline
from lowerdeck.testing.strategies import ALL_TYPES, build_graph, generators_of

PAGE, GUARD = mmap.PAGESIZE, 16 * mmap.PAGESIZE
LARGEST = 1 << 30
_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Heap:
    def __init__(self):
        self.at_end, self.blocks = False, {}

    def allocate(self, size):
        if size > LARGEST:
            return None
        span = -(-size // PAGE) * PAGE
        pages = np.frombuffer(mmap.mmap(-1, span + 2 * GUARD), np.uint8)
        start = GUARD + (span - size) * self.at_end
        pages[GUARD : GUARD + span] = 0xFF  # NaN, where a kernel reads what nobody wrote
        assert _libc.mprotect(pages.ctypes.data, GUARD, 0) == 0
        assert _libc.mprotect(pages.ctypes.data + GUARD + span, GUARD, 0) == 0
        self.blocks[pages.ctypes.data + start] = pages, pages[start : start + size]
        return pages.ctypes.data + start

    def protect(self, address, rights=0):
        pages, _ = self.blocks[address]
        assert _libc.mprotect(pages.ctypes.data + GUARD, pages.size - 2 * GUARD, rights) == 0

    def grow(self, address, used, size):
        if larger := self.allocate(size):
            ctypes.memmove(larger, address, used)
            self.protect(address)
        return larger

    def copy_of(self, array):
        address = self.allocate(array.nbytes)
        copy = np.ndarray(
            array.shape, array.dtype, self.blocks[address][0], address - self.blocks[address][0].ctypes.data
        )
        copy[...] = array
        return copy, address


HEAP = Heap()
_pointer, _size = ctypes.c_void_p, ctypes.c_uint64
_HOOKS = {  # for the functions of backends/llvm/runtime.ll, which take the context first
    "allocate": ctypes.CFUNCTYPE(_pointer, _pointer, _size)(lambda _, size: HEAP.allocate(size)),
    "release": ctypes.CFUNCTYPE(None, _pointer, _pointer)(lambda _, address: HEAP.protect(address)),
    "grow": ctypes.CFUNCTYPE(_pointer, _pointer, _pointer, _size, _size)(lambda _, *rest: HEAP.grow(*rest)),
}


def _with_hooks(runtime):
    for name, hook in _HOOKS.items():
        found = re.search(rf"(?ms)^(define internal (\w+) @{name}(\(.*?\)).*?\{{)$.*?^}}", runtime)
        head, kind, arguments = found.groups()
        call = f"call {kind} inttoptr (i64 {ctypes.cast(hook, _pointer).value} to ptr){arguments}"
        body = f"{call}\nret void" if kind == "void" else f"%result = {call}\nret ptr %result"
        runtime = runtime.replace(found[0], f"{head}\n{body}\n}}")
    return runtime


def _guarded(call, input_count):
    def run(context, arrays):
        for HEAP.at_end in (False, True):
            HEAP.blocks.clear()
            copies = [HEAP.copy_of(array) for array in arrays]
            for _, address in copies[:input_count]:
                HEAP.protect(address, mmap.PROT_READ)
            status = call(context, [copy for copy, _ in copies])
        for array, (copy, _) in zip(arrays[input_count:], copies[input_count:]):
            array[...] = copy
        return status

    return run


def install():
    """For good, so only in a process of its own. With no arena, every intermediate comes from the heap."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    runtime, start = llvm._runtime, NativeExecutable.__init__

    def guarded_start(self, program, *arguments):
        start(self, program, *arguments)
        self._call = _guarded(self._call, len(program.inputs))

    llvm._runtime = lambda *arguments: _with_hooks(runtime(*arguments))
    NativeExecutable.__init__ = guarded_start
    steps = cpu.LOWERING
    cpu.LOWERING = tuple(step for step in steps if step.name != "plan-arena")
    assert len(cpu.LOWERING) < len(steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    flags = parser.parse_args()
    install()
    compared = 0
    for seed in range(flags.first, flags.first + flags.count):
        print(f"seed {seed}", flush=True)
        module = build_graph(random.Random(seed).randrange, generators_of(None), 8, ALL_TYPES)
        with suppress(lowerdeck.InputError):  # the interpreter could run none of the inputs
            check_pipeline(module, "cpu")
            compared += 1
    print(f"{compared} graphs stayed inside their buffers")


if __name__ == "__main__":
    main()

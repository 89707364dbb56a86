"""Measures what this machine's cores and memory can do at best, with loops that do nothing else."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ...machines.cpus import Cpu, host_cpu
from ...runtime.linking import Library
from ...system.memory import aligned_bytes
from ...system.threads import thread_count
from ...tensors.dtypes import BF16, I8, I16
from . import arithmetic, linkable
from .codegen import object_code
from .text import Function, Value, constant

_SECONDS, _TRIES = 0.02, 4
_LOADS = 8  # vectors that one trip of the reading loop takes
_LARGEST_FOOTPRINT = 1 << 28  # beyond the caches


def _loop_text(cpu: Cpu, declarations: dict[str, str], element: str, chains: int, trip: Callable[..., Value]) -> str:
    """`void spin(data, trips, rounds)`. The sums start from memory and end there, so that none can be left out."""
    code, width = Function(declarations), cpu.vector_bytes // 4

    def vector(offset: Value, number: int) -> Value:
        return code.advanced(code.advanced(Value("ptr", 0, "%data"), "i8", offset), "i8", number * cpu.vector_bytes)

    def load(offset: Value, number: int) -> Value:
        return code.assign(element, width, f"load <{width} x {element}>, {vector(offset, number)}, align 1")

    def counted(limit: str, sums: list[Value], body: Callable[[Value, list[Value]], list[Value]]) -> list[Value]:
        def step(values: list[Value]) -> tuple[Value, list[Value]]:
            following, done = body(values[0], values[1:]), code.binary("add", values[0], 1)
            return code.binary("icmp slt", done, Value("i64", 0, limit)), [done, *following]

        return code.loop(None, [zero, *sums], step)[1:]

    zero = constant(0, "i64")
    factor, *sums = [load(zero, number) for number in range(chains + 1)]
    inner = lambda at, sums: [trip(code, partial(load, number=n), at, factor, total) for n, total in enumerate(sums)]
    for number, total in enumerate(counted("%rounds", sums, lambda _, sums: counted("%trips", sums, inner))):
        code.do(f"store {total}, {vector(zero, number)}, align 1")
    code.do("ret void")
    return code.text("define void @spin(ptr %data, i64 %trips, i64 %rounds)")


class CpuPeaks:
    """Each figure is for all the threads together, and is the best of a few tries."""

    def __init__(self, threads: int) -> None:
        self.cpu, self.threads = host_cpu(), min(threads, thread_count(None))

    def operations(self, arithmetic_kind: str) -> float:
        """Operations per second, of the kind that `Launch.arithmetic` names. A multiply-add counts as two."""
        cpu, chains = self.cpu, 12 if self.cpu.registers == 16 else 20
        parts = {"i16": (I16, I16), "i8": (cpu.byte_dot, I8)}.get(arithmetic_kind)
        if arithmetic_kind == "bf16":
            element, products = "float", 2
            trip = lambda code, load, at, factor, total: arithmetic.dot(code, cpu, (BF16, BF16), factor, factor, total)
        elif parts and parts[0] is not None and (cpu.is_x86 or parts[0] != I16):
            element, products = "i32", 4 // parts[0].itemsize
            trip = lambda code, load, at, factor, total: arithmetic.dot(code, cpu, parts, total, factor, total)  # pyright: ignore
        else:
            element, products = "float", 1
            trip = lambda code, load, at, factor, total: code.intrinsic("fmuladd", total, factor, total)
        return self._rate(element, chains, trip, 1024, 4096) * chains * products * cpu.vector_bytes / 2

    def bandwidth(self, footprint: int) -> float:
        """Bytes per second, when this many are read again and again."""
        stride = _LOADS * self.cpu.vector_bytes
        trips = max(min(footprint, _LARGEST_FOOTPRINT) // self.threads // stride, 8)
        trip = lambda code, load, at, factor, total: code.binary("add", total, load(code.binary("mul", at, stride)))
        return self._rate("i32", _LOADS, trip, trips, trips * stride) * stride

    def _rate(self, element: str, chains: int, trip: Callable[..., Value], trips: int, size: int) -> float:
        """Trips per second."""
        function = _loop_text(self.cpu, declarations := {}, element, chains, trip)
        library = Library([object_code(linkable(self.cpu, [function], declarations), self.cpu)], ["spin"])
        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        spin, buffers = kind(library.address("spin")), [aligned_bytes(size) for _ in range(self.threads)]
        for buffer in buffers:
            buffer[:] = 0  # untouched pages would all be one page

        def seconds(buffer: np.ndarray) -> float:
            """On the thread's own clock, which stops while other programs have its core."""
            start = time.thread_time()
            spin(buffer.ctypes.data, trips, rounds)
            return max(time.thread_time() - start, 1e-7)

        rounds = 1
        while (taken := seconds(buffers[0])) < _SECONDS / 2:
            rounds = int(rounds * min(_SECONDS / taken, 16))
        with ThreadPoolExecutor(self.threads) as pool:
            return trips * rounds * max(sum(1 / x for x in pool.map(seconds, buffers)) for _ in range(_TRIES))

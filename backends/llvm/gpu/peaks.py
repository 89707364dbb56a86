"""Measures what an NVIDIA or an AMD GPU can do at best, with kernels that do nothing else."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....runtime.device_program import GpuProgram, Kernel
from ....runtime.gpu_driver import GpuDevice
from ....runtime.gpu_queue import VECTOR_BYTES, GpuQueue
from ....tensors import dtypes
from ...device.peaks import CHAINS, LARGEST_FOOTPRINT, rounds_per_second
from ..text import Function, Value, constant, memory_type, pointer_type
from . import module_text
from .vendor import GLOBAL, Vendor

_GROUPS_FOR_A_CORE, _LOADS = 4, 4  # the second is how many vectors an item asks for before it waits


class _Spinner:
    """A kernel that takes a buffer and a number of rounds. Its sums end in memory, so that none can be left out."""

    def __init__(self, vendor: Vendor, items: int) -> None:
        self.code = code = Function({})
        group, item = (code.assign("i32", 0, code.call_text(name, "i32", [])) for name in vendor.POSITIONS)
        own = code.convert("zext", code.binary("add", code.binary("mul", group, vendor.machine.items), item), "i64")
        self.vendor, self.items = vendor, items
        self.own = code.advanced(Value(pointer_type(GLOBAL), 0, "%data"), f"[{VECTOR_BYTES} x i8]", own)

    def load(self, row: Value | int, element: str = "float", width: int = 4) -> Value:
        """A row has a vector for each item."""
        pointer = self.code.advanced(self.own, f"[{self.items * VECTOR_BYTES} x i8]", row)
        return self.code.assign(element, width, f"load <{width} x {element}>, {pointer}, align {VECTOR_BYTES}")

    def repeat(
        self, count: Value | int, sums: Sequence[Value], trip: Callable[[Value, list[Value]], list[Value]]
    ) -> list[Value]:
        def step(values: list[Value]) -> tuple[Value, list[Value]]:
            following, done = trip(values[0], values[1:]), self.code.binary("add", values[0], 1)
            return self.code.binary("icmp slt", done, count), [done, *following]

        return self.code.loop(None, [constant(0, "i64"), *sums], step)[1:]

    def text(self, sums: Sequence[Value], trip: Callable[[list[Value]], list[Value]]) -> str:
        code, vendor = self.code, self.vendor
        for total in self.repeat(Value("i64", 0, "%rounds"), sums, lambda _, sums: trip(sums)):
            code.do(f"store volatile {total}, {self.own}, align {VECTOR_BYTES}")
        code.do("ret void")
        head = f"define {vendor.CONVENTION} void @spin({self.own.element} %data, i64 %rounds)"
        return module_text(
            [code.text(f"{head} {vendor.group_size(vendor.machine.items, False)}")], code.declarations, vendor
        )


class GpuPeaks:
    """Each figure is taken on the device's own clock."""

    def __init__(self, device: GpuDevice, vendor: Vendor) -> None:
        self.device, self.vendor = device, vendor
        self.groups = _GROUPS_FOR_A_CORE * device.cores
        self.items = self.groups * vendor.machine.items

    def operations(self, arithmetic_kind: str) -> float:
        """Operations per second: of the matrix instruction for this kind of factors, or else in float32."""
        kernel, vendor = _Spinner(self.vendor, self.items), self.vendor
        if (used := vendor.machine.matrix_instruction(dtypes.BY_NAME[arithmetic_kind])) is None:
            factor, *sums = (kernel.load(row) for row in range(CHAINS + 1))
            step, products = lambda total: kernel.code.intrinsic("fma", total, factor, total), factor.width
        else:
            factors = [kernel.load(0, memory_type(used.factors), side.elements) for side in (used.lhs, used.rhs)]
            sums = [kernel.load(row, memory_type(used.sums), used.total.elements) for row in range(CHAINS)]
            step = lambda total: vendor.matrix(kernel.code, used, [*factors, total])
            products = used.total.elements * used.terms
        rounds = self._rounds(kernel.text(sums, lambda sums: [*map(step, sums)]), CHAINS + 1)
        return rounds * self.items * CHAINS * products * 2

    def bandwidth(self, footprint: int) -> float:
        """Bytes per second, when about this many are read again and again."""
        kernel, at_once = _Spinner(self.vendor, self.items), _LOADS * self.items * VECTOR_BYTES
        code, trips = kernel.code, max(min(footprint, LARGEST_FOOTPRINT, self.device.memory_bytes // 8) // at_once, 1)

        def read(trip: Value, sums: list[Value]) -> list[Value]:
            rows = (code.binary("add", code.binary("mul", trip, _LOADS), at) for at in range(_LOADS))
            return [code.binary("fadd", total, kernel.load(row)) for row, total in zip(rows, sums)]

        def sweep(sums: list[Value]) -> list[Value]:
            self.vendor.barrier(code)  # so that no compiler keeps what one round has read for the next
            return kernel.repeat(trips, sums, read)

        return self._rounds(kernel.text([constant(0, "float", 4)] * _LOADS, sweep), trips * _LOADS) * trips * at_once

    def _rounds(self, text: str, rows: int) -> float:
        kernel = Kernel("spin", self.groups, self.vendor.machine.items, 0, ())
        zeros = np.zeros(rows * self.items * VECTOR_BYTES, np.uint8)
        program = GpuProgram((kernel,), zeros, 0, (), (), (), (), (), self.vendor.architecture, self.vendor.code(text))
        queue = GpuQueue(self.device, program)

        def seconds(rounds: int) -> float:
            with queue.timing() as taken:
                queue.launch(kernel, self.groups, [data], [rounds])
                queue.finish()
            return max(taken[0], 1) / 1e9

        with queue.in_use():
            queue.upload(zeros, data := queue.allocate(zeros.nbytes))
            return rounds_per_second(seconds)

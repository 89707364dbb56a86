"""The device runtime's calls to CUDA or HIP."""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from . import device_program as plan
from .device_queue import Queue
from .gpu_driver import DriverError, GpuDevice

# Kernels load whole vectors, so a buffer starts at a multiple of this, and may be read up to the next.
VECTOR_BYTES = 16
_NON_BLOCKING = 1  # a stream that does not wait for the default one


def _release(device: GpuDevice, call: str, handle: Any) -> None:
    with suppress(DriverError), device.driver.current(device):  # after a fault, every call fails
        device.driver.call(call, handle)


class Resource:
    """Something of the driver's, which goes with its last reference."""

    def __init__(self, device: GpuDevice, handle: Any, release: str) -> None:
        self.handle = handle
        weakref.finalize(self, _release, device, release, handle).atexit = False


class Allocation(Resource):
    def __init__(self, device: GpuDevice, size: int) -> None:
        super().__init__(device, device.driver.call("MemAlloc", -(-size // VECTOR_BYTES) * VECTOR_BYTES), "MemFree")
        self.address, self.size = int(self.handle), size


class GpuQueue(Queue):
    """A buffer is anything with an `address`."""

    def __init__(self, device: GpuDevice, program: plan.GpuProgram) -> None:
        self.device, self.call = device, device.driver.call
        self.arrays: list[np.ndarray] = []  # that the device may still read or write
        self.events: list[Resource] | None = None  # before and after each launch that is timed
        self.capturing: Resource | None = None  # the stream that takes copies and launches while a graph is recorded
        with self.in_use():
            self.stream = self.new_stream()
            if program.kernels:
                self.module = Resource(device, device.driver.load(program.code, program.architecture), "ModuleUnload")
            names = [kernel.name for kernel in program.kernels]
            self.functions = {name: self.call("ModuleGetFunction", self.module.handle, name.encode()) for name in names}

    def new_stream(self) -> Resource:
        return Resource(self.device, self.call("StreamCreate", _NON_BLOCKING), "StreamDestroy")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            with self.device.driver.current(self.device):
                yield
        except DriverError as error:
            raise self.device.driver.explained(error, self.device) from None

    def allocate(self, count: int) -> Allocation:
        return Allocation(self.device, count)

    def upload(self, array: np.ndarray, buffer: Any) -> None:
        self.arrays.append(array)
        self.call("MemcpyHtoDAsync", buffer.address, array.ctypes.data, array.nbytes, self.stream.handle)

    def download(self, buffer: Any, array: np.ndarray) -> None:
        self.arrays.append(array)
        self.call("MemcpyDtoHAsync", array.ctypes.data, buffer.address, array.nbytes, self.stream.handle)

    def copy(self, source: Any, destination: Any, count: int, offsets: tuple[int, int] = (0, 0)) -> None:
        addresses = destination.address + offsets[1], source.address + offsets[0]
        self.call("MemcpyDtoDAsync", *addresses, count, (self.capturing or self.stream).handle)

    def launch(self, kernel: plan.Kernel, groups: int, buffers: Sequence[Any], sizes: Sequence[int]) -> None:
        if groups * kernel.items >= 1 << 32:  # HIP counts items in 32 bits, and CUDA groups in 31
            raise DriverError(f"a launch of {groups} work-groups", 1, "more items than a GPU can count")
        values = array("q", [*(buffer.address for buffer in buffers), *sizes])
        first, count = values.buffer_info()
        pointers = array("Q", range(first, first + count * values.itemsize, values.itemsize))
        grid, stream = (groups, 1, 1, kernel.items, 1, 1), self.capturing or self.stream
        self._mark()
        self.call("LaunchKernel", self.functions[kernel.name], *grid, 0, stream.handle, pointers.buffer_info()[0], 0)
        self._mark()

    def _mark(self) -> None:
        if self.events is not None:
            self.events.append(event := Resource(self.device, self.call("EventCreate", 0), "EventDestroy"))
            self.call("EventRecord", event.handle, self.stream.handle)

    def finish(self) -> None:
        self.call("StreamSynchronize", self.stream.handle)
        self.arrays.clear()

    @contextmanager
    def timing(self) -> Iterator[list[int]]:
        self.events = events = []
        try:
            yield (taken := list[int]())
            pairs = zip(events[::2], events[1::2])
            taken += [round(1e6 * self.call("EventElapsedTime", start.handle, end.handle)) for start, end in pairs]
        finally:
            self.events = None

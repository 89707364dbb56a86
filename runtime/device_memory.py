"""A model's buffers on its device."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from typing import Any, NamedTuple

import numpy as np

from ..errors import node_fault
from ..tensors.dtypes import DType
from .device_queue import Device, Queue


def _megabytes(count: int) -> str:
    return f"{math.ceil(count / 2**20)} MB"


class Resident(NamedTuple):
    """A state, which stays on the device from call to call."""

    dtype: DType
    shape: tuple[int, ...]
    buffer: Any
    queue: Queue

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fetched(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        with self.queue.in_use():
            if array.size:
                self.queue.download(self.buffer, array.reshape(-1).view(np.uint8))
            self.queue.finish()
        return array


class Pool:
    """Device buffers, kept from run to run. The queue is in order, so a freed buffer can be used again at once."""

    def __init__(self, device: Device, queue: Queue) -> None:
        self.device, self.queue = device, queue
        self.idle: list[Any] = []  # by size
        self.taken: set[Any] = set()
        self.used: set[Any] = set()  # in this run
        self.bytes = 0

    def take(self, count: int, node: str = "", room: int = 0) -> Any:
        """Allocates a buffer. No driver has an empty one, so an empty tensor gets one unused byte."""
        count = max(count, 1)
        at = bisect_left(self.idle, count, key=lambda buffer: buffer.size)
        if at < len(self.idle) and self.idle[at].size <= 2 * count + 64:
            buffer = self.idle.pop(at)
        else:
            buffer = self._create(max(count, min(room, self.device.largest_buffer)), node)
        self.taken.add(buffer)
        self.used.add(buffer)
        return buffer

    def _create(self, count: int, node: str) -> Any:
        device = self.device
        if count > device.largest_buffer:
            limit = f"the largest buffer on '{device.name}' is {_megabytes(device.largest_buffer)}"
            raise node_fault(node, f"there is not enough memory: a tensor has {_megabytes(count)}, but {limit}")
        if self.bytes + count > device.memory_bytes // 2:
            self.queue.finish()
            self._drop(set(self.idle))
        if self.bytes + count > device.memory_bytes:  # drivers allocate lazily, and some abort when that fails
            needs = f"the model needs more than the {_megabytes(device.memory_bytes)} of '{device.name}'"
            raise node_fault(node, f"there is not enough memory: {needs}")
        buffer = self.queue.allocate(count)
        self.bytes += count
        return buffer

    def lasting(self, count: int) -> Any:
        """A buffer that belongs to its holder, and not to the pool."""
        buffer = self._create(max(count, 1), "")
        self.bytes -= max(count, 1)
        return buffer

    def _drop(self, buffers: set[Any]) -> None:
        self.idle = [buffer for buffer in self.idle if buffer not in buffers]
        self.bytes -= sum(buffer.size for buffer in buffers)
        self.used -= buffers

    def give(self, buffer: Any) -> None:
        self.taken.remove(buffer)
        insort(self.idle, buffer, key=lambda buffer: buffer.size)

    def keep(self) -> None:
        """Makes the buffers allocated so far permanent: they never return to the pool."""
        self.taken, self.used = set(), set()

    def end_run(self) -> None:
        for buffer in list(self.taken):
            self.give(buffer)
        self._drop(set(self.idle) - self.used)
        self.used = set()

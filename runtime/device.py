"""A model on a device, whatever its driver."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np

from ..tensors.dtypes import DType
from .device_memory import Pool, Resident
from .device_program import DeviceProgram
from .device_queue import Device, Queue
from .device_run import Run

ProgramT = TypeVar("ProgramT", bound=DeviceProgram)


class DeviceExecutable(Generic[ProgramT]):
    """Takes contiguous arrays of the right types and shapes. Calls from several threads take turns.

    `threads` is only recorded: the driver decides how many it uses.
    """

    def __init__(self, program: ProgramT, threads: int, device: Device, queue: Queue) -> None:
        self.program, self.threads, self.pool, self._lock = program, threads, Pool(device, queue), threading.Lock()
        self.constants: list[Any] = [None] * program.buffers
        with queue.in_use():
            for constant in program.constants:
                self.constants[constant.buffer] = buffer = self.pool.take(constant.bytes)
                if constant.bytes:
                    queue.upload(program.weights[constant.offset :][: constant.bytes], buffer)
            queue.finish()
        self.pool.keep()

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        with self.pool.queue.in_use(), self._lock:
            return self._outputs_for(arguments)

    @contextmanager
    def tentatively(self, arguments: Sequence[Any]) -> Iterator[list[Any]]:
        """A call whose changes to the old rows of caches are undone if it fails, or if the block does."""
        with self.pool.queue.in_use(), self._lock:
            run = self._new_run()
            try:
                yield run.outputs_for(arguments)
            except BaseException:
                run.roll_back()
                raise

    def room_for(self, cache: np.ndarray | Resident, count: int) -> Any:
        queue = self.pool.queue
        with queue.in_use(), self._lock:
            room = self.pool.lasting(count)
            if isinstance(cache, Resident) and cache.nbytes:
                queue.copy(cache.buffer, room, cache.nbytes)
            elif cache.nbytes:
                queue.upload(np.asarray(cache).reshape(-1).view(np.uint8), room)
            queue.finish()
        return room

    def in_rooms(self, rooms: Sequence[Any], dtype: DType, shape: tuple[int, ...]) -> list[Resident]:
        return [Resident(dtype, shape, room, self.pool.queue) for room in rooms]

    def _outputs_for(self, arguments: Sequence[Any]) -> list[Any]:
        return self._new_run().outputs_for(arguments)

    def _new_run(self) -> Run:
        return Run(self.program, self.pool, self.constants)

    def timed(self, arguments: Sequence[Any]) -> np.ndarray:
        """For each launch, the nanoseconds that it took on the device in one run and how often it ran."""
        queue, times = self.pool.queue, np.zeros((len(self.program.launches), 2), np.int64)
        with queue.in_use(), self._lock, queue.timing() as taken:
            (run := self._new_run()).outputs_for(arguments)
        for launch, nanoseconds in zip(run.launched, taken, strict=True):
            times[launch] += nanoseconds, 1
        return times

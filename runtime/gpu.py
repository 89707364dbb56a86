"""A model on an NVIDIA or an AMD GPU."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..errors import InputError
from .cuda import CudaDriver
from .cuda_graph import Replay, can_replay
from .device import DeviceExecutable
from .device_program import GpuProgram
from .dlpack import DeviceArray, borrowed
from .gpu_driver import GpuDriver
from .gpu_queue import VECTOR_BYTES, GpuQueue


@cache
def _warn_untested(target: str) -> None:
    warnings.warn(
        f"the target '{target}' is untested: it has not yet run on a real GPU\n"
        "  help: `lowerdeck check` compares a model with a reference, and `make qualify` tests the card",
        RuntimeWarning,
        stacklevel=1,
    )


class GpuExecutable(DeviceExecutable[GpuProgram]):
    def __init__(self, program: GpuProgram, threads: int, driver: GpuDriver, device: str = "") -> None:
        self.device = driver.choose(device, program.architecture)
        if not driver.HAS_MET_HARDWARE:
            _warn_untested(driver.TARGET)
        self.queue = GpuQueue(self.device, program)
        super().__init__(program, threads, self.device, self.queue)
        self._replays = isinstance(driver, CudaDriver) and can_replay(program)
        self._last_call: Hashable = None
        self._replay: Replay | None = None

    def borrow(self, value: Any, what: str) -> DeviceArray | None:
        """An input that is on the device already."""
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
            return None
        kind, number = value.__dlpack_device__()
        if kind not in self.device.driver.DLPACK_DEVICES:
            return None
        if number != self.device.number:
            message = f"{what} is on GPU {number}, and the model on GPU {self.device.number}"
            raise InputError(message, f"move it, or give the model device={number}")
        array = borrowed(value, int(self.queue.stream.handle), what)
        if not array.nbytes or array.address % VECTOR_BYTES:  # as a slice may be
            with self.queue.in_use():
                aligned = self.queue.allocate(max(array.nbytes, 1))
                if array.nbytes:
                    self.queue.copy(array, aligned, array.nbytes)
            return replace(array, address=aligned.address, owner=(array.owner, aligned))
        return array

    def _outputs_for(self, arguments: Sequence[Any]) -> list[Any]:
        """A call that repeats the shapes and the device addresses of the one before is worth recording."""
        call = tuple((x.shape, getattr(getattr(x, "buffer", x), "address", None)) for x in arguments)
        if not self._replays or call != self._last_call:
            self._last_call, self._replay = call, None
            return super()._outputs_for(arguments)
        self._replay = self._replay or Replay(self.program, self.pool, self.constants, arguments)
        return self._replay.outputs_for(arguments)


class AwaitingDevice:
    """A program for a GPU that this machine lacks. It can be saved, and a call says what is missing."""

    def __init__(self, program: GpuProgram, threads: int, load: Callable[[], GpuExecutable]) -> None:
        self.program, self.threads, self._load = program, threads, load

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        return self._load()(arguments)

    def timed(self, arguments: Sequence[Any]) -> np.ndarray:
        return self._load().timed(arguments)

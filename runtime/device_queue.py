"""All that the device runtime asks of a driver. OpenCL, CUDA and HIP each implement it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from . import device_program as plan


class Device(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def memory_bytes(self) -> int: ...

    @property
    def largest_buffer(self) -> int: ...


class Queue(ABC):
    """One program's kernels on one device. Commands run in order, and may still be running when a method returns."""

    @abstractmethod
    def in_use(self) -> AbstractContextManager[None]:
        """Goes around all the other calls, and explains the driver's errors."""

    @abstractmethod
    def allocate(self, count: int) -> Any:
        """A buffer, which has a `size` in bytes and is freed with its last reference."""

    @abstractmethod
    def upload(self, array: np.ndarray, buffer: Any) -> None:
        """The array is bytes, and not empty. The same holds for `download`."""

    @abstractmethod
    def download(self, buffer: Any, array: np.ndarray) -> None: ...

    @abstractmethod
    def copy(self, source: Any, destination: Any, count: int, offsets: tuple[int, int] = (0, 0)) -> None: ...

    @abstractmethod
    def launch(self, kernel: plan.Kernel, groups: int, buffers: Sequence[Any], sizes: Sequence[int]) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Waits for all commands, and raises if one has failed."""

    @abstractmethod
    def timing(self) -> AbstractContextManager[list[int]]:
        """Once it ends, the list has the nanoseconds that each launch inside it took."""

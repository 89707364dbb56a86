"""Records a call as a CUDA graph, so that later calls of the same shapes take one launch and no Python for a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..errors import node_fault
from . import device_program as plan
from .cuda import CudaDriver
from .device_memory import Pool, Resident
from .device_run import Run
from .gpu_queue import GpuQueue, Resource


def can_replay(program: plan.DeviceProgram) -> bool:
    """Whether the inputs' shapes alone decide what is launched."""
    steps_follow_data = any(isinstance(step, plan.If | plan.Loop | plan.Bind) for step in program.steps)
    is_plain = not any(k.packs_symbols for k in program.kernels) and not any(x.is_cache for x in program.states)
    return bool(program.launches) and not steps_follow_data and is_plain


class Replay(Run):
    """It uses the pool's idle buffers, and keeps them alive. Calls take turns, so no other run is using them.

    A kernel cannot fault, so a failed assertion need not stop those after it. The flags are read once, at the end.
    """

    def __init__(
        self, program: plan.DeviceProgram, pool: Pool, constants: Sequence[Any], inputs: Sequence[Any]
    ) -> None:
        super().__init__(program, pool, constants)
        queue = pool.queue
        assert isinstance(queue, GpuQueue)
        self.assertions: list[plan.Assert] = []
        self.commands: list[Callable[[], None]] = []
        later = lambda method: lambda *arguments: self.commands.append(partial(method, *arguments))
        try:
            self.flags = pool.take(sum(isinstance(step, plan.Assert) for step in program.steps))
            self.place(inputs)
            # Allocating comes first, as it cannot be part of a capture.
            self.queue: Any = SimpleNamespace(launch=later(queue.launch), copy=later(queue.copy))
            self.steps(program.steps)
        finally:
            self.queue = queue
            pool.end_run()
        self.graph = _captured(queue, self.commands)

    def do_assert(self, step: plan.Assert) -> None:
        if isinstance(step.flag, bool):
            return super().do_assert(step)
        self.queue.copy(self.buffers[step.flag], SimpleNamespace(address=self.flags.address + len(self.assertions)), 1)
        self.assertions.append(step)

    def place(self, arguments: Sequence[Any]) -> None:
        """Only the address of a borrowed input is kept, so that its owner can free it."""
        super().place(
            [
                x if isinstance(x, np.ndarray | Resident) else SimpleNamespace(shape=x.shape, address=x.address)
                for x in arguments
            ]
        )

    def outputs_for(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        queue, flags = self.queue, np.empty(len(self.assertions), np.uint8)
        try:
            self.upload(arguments)
            queue.call("GraphLaunch", self.graph.handle, queue.stream.handle)
            if flags.size:
                queue.download(self.flags, flags)
            outputs = self.download()
        finally:
            queue.finish()
        for step, holds in zip(self.assertions, flags):
            if not holds:
                raise node_fault(step.node, step.message)
        return self.with_state(outputs, arguments)


def _captured(queue: GpuQueue, commands: Sequence[Callable[[], None]]) -> Resource:
    """On a stream of its own, since another thread may be telling the queue's stream to wait for an input."""
    device = queue.device
    assert isinstance(device.driver, CudaDriver)
    device.driver.begin_capture((stream := queue.new_stream()).handle)
    try:
        queue.capturing = stream
        for command in commands:
            command()
    finally:
        queue.capturing = None
        graph = Resource(device, queue.call("StreamEndCapture", stream.handle), "GraphDestroy")
    return Resource(device, queue.call("GraphInstantiate", graph.handle, 0), "GraphExecDestroy")

"""The device runtime's calls to OpenCL, and what a program needs of a device there."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import GroupTooLarge, RunError, UnsupportedError, no_memory
from . import device_program as plan
from .device import DeviceExecutable
from .device_program import OpenCLProgram
from .device_queue import Queue
from .opencl_devices import OpenCLDevice, built, choose_device
from .opencl_drivers import driver


class OpenCLExecutable(DeviceExecutable[OpenCLProgram]):
    def __init__(self, program: OpenCLProgram, threads: int = 1, device: str = "") -> None:
        self.program, self.device = program, choose_device(device)
        self._check_limits()
        self._check_arguments()
        super().__init__(program, threads, self.device, _OpenCLQueue(self.device, program))

    def _check_limits(self) -> None:
        limits, kernels = self.device.limits, self.program.kernels
        needs = {
            "larger work-groups": any(kernel.items > limits.items for kernel in kernels),
            "more local memory": any(kernel.local_bytes > limits.local_bytes for kernel in kernels),
            "float64": not limits.doubles and self.program.uses_doubles,
            "Intel's subgroups": not self.device.has_shuffles and self.program.uses_shuffles,
        }
        for what, is_lacking in needs.items():
            if is_lacking:
                message = f"the model was compiled for a device with {what}, unlike '{self.device.name}'"
                raise UnsupportedError(message, "compile it for this device")

    def _check_arguments(self) -> None:
        kernels, most = {kernel.name: kernel for kernel in self.program.kernels}, self.device.argument_bytes
        for step in plan.all_steps(self.program.steps):
            if isinstance(step, plan.Enqueue):
                kernel = kernels[(launch := self.program.launches[step.launch]).kernel]
                count = plan.ARGUMENT_BYTES * (len(step.buffers) + (1 if kernel.packs_symbols else len(kernel.symbols)))
                if most is not None and count > most:
                    which = f"the kernel of node '{launch.nodes[-1]}'" if launch.nodes else "a kernel"
                    raise UnsupportedError(
                        f"{which} takes {count} bytes of arguments, and '{self.device.name}' allows {most}",
                        "compile the model again from its source, or choose another device or the target 'cpu'",
                    )


class _OpenCLQueue(Queue):
    def __init__(self, device: OpenCLDevice, program: OpenCLProgram) -> None:
        self.cl, self.device = driver(), device
        self.transfers: list[Any] = []  # pyopencl waits for a transfer when its event is dropped
        self.events: list[Any] | None = None  # of the launches that are timed
        with self.in_use():
            code = built(device, program.source) if program.kernels else None
            self.kernels = {kernel.name: self.cl.Kernel(code, kernel.name) for kernel in program.kernels}
            self._check_groups(program)
            self.queue = self.cl.CommandQueue(device.context)

    def _check_groups(self, program: OpenCLProgram) -> None:
        """Checks work-group sizes. Register use can lower a kernel's limit below the device's, which shows only once
        built.
        """
        question = driver().kernel_work_group_info.WORK_GROUP_SIZE
        allowed = [
            (self.kernels[kernel.name].get_work_group_info(question, self.device.handle), kernel.items, kernel.name)
            for kernel in program.kernels
        ]
        if too_large := [(most, items, name) for most, items, name in allowed if most < items]:
            most, items, name = min(too_large)
            raise GroupTooLarge(
                f"the kernel '{name}' has work-groups of {items} items, and '{self.device.name}' allows it {most}",
                "compile the model from its source on this device, which makes the groups fit",
                most,
            )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        cl = driver()
        try:
            yield
        except (MemoryError, cl.MemoryError):
            raise no_memory(f"to run the model on '{self.device.name}'") from None
        except cl.Error as error:
            raise RunError(
                f"the device '{self.device.name}' failed: {error}", "try another device or profile"
            ) from None

    def allocate(self, count: int) -> Any:
        return self.cl.Buffer(self.device.context, self.cl.mem_flags.READ_WRITE, count)

    def upload(self, array: np.ndarray, buffer: Any) -> None:
        self.transfers.append(self.cl.enqueue_copy(self.queue, buffer, array, is_blocking=False))

    def download(self, buffer: Any, array: np.ndarray) -> None:
        self.transfers.append(self.cl.enqueue_copy(self.queue, array, buffer, is_blocking=False))

    def copy(self, source: Any, destination: Any, count: int, offsets: tuple[int, int] = (0, 0)) -> None:
        self.cl.enqueue_copy(
            self.queue, destination, source, byte_count=count, src_offset=offsets[0], dst_offset=offsets[1]
        )

    def launch(self, kernel: plan.Kernel, groups: int, buffers: Sequence[Any], sizes: Sequence[int]) -> None:
        code = self.kernels[kernel.name]
        for at, value in enumerate([*buffers, *(struct.pack("q", size) for size in sizes)]):
            code.set_arg(at, value)
        event = self.cl.enqueue_nd_range_kernel(self.queue, code, (groups * kernel.items,), (kernel.items,))
        if self.events is not None:
            self.events.append(event)

    def finish(self) -> None:
        transfers, self.transfers = self.transfers, []
        self.queue.finish()
        for transfer in transfers:  # waiting raises if the transfer, or a kernel before it, has failed
            transfer.wait()

    @contextmanager
    def timing(self) -> Iterator[list[int]]:
        plain, timers = self.queue, self.cl.command_queue_properties.PROFILING_ENABLE
        self.queue, self.events = self.cl.CommandQueue(self.device.context, properties=timers), []
        try:
            yield (taken := list[int]())
            taken += [event.profile.end - event.profile.start for event in self.events]
        finally:
            self.queue, self.events = plain, None

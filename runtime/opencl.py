"""Runs a model's host program on an OpenCL device."""

from __future__ import annotations

import math
import operator
import struct
import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import GroupTooLarge, RunError, UnsupportedError, no_memory, node_fault
from ..symbolic import sizes
from ..tensors import dtypes
from . import opencl_program as plan
from .opencl_devices import OpenCLDevice, built, choose_device
from .opencl_drivers import driver
from .opencl_program import OpenCLProgram

_TRIPS_AHEAD = 64  # iterations that a loop may enqueue before it waits for the device, so that Ctrl-C works
_Formula = Callable[[Mapping[str, int]], int]
_FUNCTIONS = {"//": lambda a, b: a // max(b, 1), "%": lambda a, b: a % max(b, 1), "min": min, "max": max}


def _formula(size: sizes.Size) -> _Formula:
    def of_atom(atom: sizes.Atom) -> _Formula:
        if not atom.args:
            return operator.itemgetter(atom.text)
        function, (a, b) = _FUNCTIONS[atom.kind], map(_formula, atom.args)
        return lambda symbols: function(a(symbols), b(symbols))

    terms = [(scale, [*map(of_atom, atoms)]) for atoms, scale in sizes.terms_of(size).items()]
    return lambda symbols: sum([math.prod([atom(symbols) for atom in atoms], start=scale) for scale, atoms in terms])


@lru_cache(maxsize=1 << 14)
def _parsed(text: str) -> _Formula:
    return _formula(sizes.parse(text))


def _megabytes(count: int) -> str:
    return f"{math.ceil(count / 2**20)} MB"


class _Pool:
    """Device buffers, kept from run to run. The queue is in order, so a freed buffer can be used again at once."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.device = device
        self.idle: list[Any] = []  # by size
        self.taken: set[Any] = set()
        self.used: set[Any] = set()  # in this run
        self.bytes = 0

    def take(self, count: int, node: str = "", room: int = 0) -> Any:
        """Allocates a buffer. OpenCL has no empty one, so an empty tensor gets one unused byte."""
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
        cl, device = driver(), self.device
        if count > device.largest_buffer:
            limit = f"the largest buffer on '{device.name}' is {_megabytes(device.largest_buffer)}"
            raise node_fault(node, f"there is not enough memory: a tensor has {_megabytes(count)}, but {limit}")
        if self.bytes + count > device.memory_bytes // 2:
            self._drop(set(self.idle))
        if self.bytes + count > device.memory_bytes:  # drivers allocate lazily, and some abort when that fails
            needs = f"the model needs more than the {_megabytes(device.memory_bytes)} of '{device.name}'"
            raise node_fault(node, f"there is not enough memory: {needs}")
        buffer = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, count)
        self.bytes += count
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


class OpenCLExecutable:
    """Takes contiguous arrays of the right types and shapes. Calls from several threads take turns.

    `threads` is only recorded: the driver decides how many it uses.
    """

    def __init__(self, program: OpenCLProgram, threads: int = 1, device: str = "") -> None:
        self.program, self.threads, self.device = program, threads, choose_device(device)
        self._check_limits()
        self._check_arguments()
        cl, self.pool, self._lock = driver(), _Pool(self.device), threading.Lock()
        with self._explained():
            code = built(self.device, program.source) if program.kernels else None
            self.kernels = {kernel.name: (kernel, cl.Kernel(code, kernel.name)) for kernel in program.kernels}
            self._check_groups()
            self.queue = cl.CommandQueue(self.device.context)
            self.constants: list[Any] = [None] * program.buffers
            for constant in program.constants:
                self.constants[constant.buffer] = buffer = self.pool.take(constant.bytes)
                if constant.bytes:
                    cl.enqueue_copy(self.queue, buffer, program.weights[constant.offset :][: constant.bytes])
            self.pool.keep()

    def _check_limits(self) -> None:
        limits, kernels = self.device.limits, self.program.kernels
        needs = {
            "larger work-groups": any(kernel.items > limits.items for kernel in kernels),
            "more local memory": any(kernel.local_bytes > limits.local_bytes for kernel in kernels),
            "float64": not limits.doubles and self.program.uses_doubles,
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

    def _check_groups(self) -> None:
        """Checks work-group sizes. Register use can lower a kernel's limit below the device's, which shows only once
        built.
        """
        question = driver().kernel_work_group_info.WORK_GROUP_SIZE
        allowed = [
            (code.get_work_group_info(question, self.device.handle), kernel.items, kernel.name)
            for kernel, code in self.kernels.values()
        ]
        if too_large := [(most, items, name) for most, items, name in allowed if most < items]:
            most, items, name = min(too_large)
            raise GroupTooLarge(
                f"the kernel '{name}' has work-groups of {items} items, and '{self.device.name}' allows it {most}",
                "compile the model from its source on this device, which makes the groups fit",
                most,
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        cl = driver()
        try:
            yield
        except (MemoryError, cl.MemoryError):
            raise no_memory(f"to run the model on '{self.device.name}'") from None
        except cl.Error as error:
            raise RunError(
                f"the device '{self.device.name}' failed: {error}", "try another device or profile"
            ) from None

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        with self._explained(), self._lock:
            return _Run(self, self.queue).outputs_for(arguments)

    def timed(self, arguments: Sequence[Any]) -> np.ndarray:
        """For each launch, the nanoseconds that it took on the device in one run and how often it ran."""
        cl, times = driver(), np.zeros((len(self.program.launches), 2), np.int64)
        with self._explained(), self._lock:
            queue = cl.CommandQueue(self.device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            run = _Run(self, queue, events := [])
            run.outputs_for(arguments)
            for launch, event in events:
                times[launch] += event.profile.end - event.profile.start, 1
        return times


class _Run:
    """The state of one call. It interprets the host program, with a method for each kind of step."""

    def __init__(self, executable: OpenCLExecutable, queue: Any, events: list[tuple[int, Any]] | None = None) -> None:
        self.cl, self.queue, self.events = driver(), queue, events
        self.program, self.kernels, self.pool = executable.program, executable.kernels, executable.pool
        self.buffers, self.symbols = list(executable.constants), dict[str, int]()

    def outputs_for(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        transfers = []  # pyopencl waits for a transfer when its event is dropped
        try:
            for described, array in zip(self.program.inputs, arguments, strict=True):
                self.symbols.update((name, n) for name, n in zip(described.shape, array.shape) if isinstance(name, str))
                self.buffers[described.buffer] = buffer = self.pool.take(array.nbytes)
                transfers.append(self._transfer(buffer, _as_bytes(array)) if array.size else None)
            self.steps(self.program.steps)
            outputs = []
            for described in self.program.outputs:
                outputs.append(array := _empty([*map(self.size, described.shape)], described.dtype))
                if array.size:
                    transfers.append(self._transfer(_as_bytes(array), self.buffers[described.buffer]))
            self.queue.finish()
            for transfer in transfers:  # waiting raises if the transfer, or a kernel before it, has failed
                if transfer is not None:
                    transfer.wait()
            return outputs
        finally:
            self.pool.end_run()
            self.queue.finish()

    def _transfer(self, destination: Any, source: Any) -> Any:
        return self.cl.enqueue_copy(self.queue, destination, source, is_blocking=False)

    def size(self, size: int | str) -> int:
        return size if isinstance(size, int) else _parsed(size)(self.symbols)

    def steps(self, steps: Sequence[plan.Step]) -> None:
        for step in steps:
            getattr(self, f"do_{step.do}")(step)

    def _read(self, buffer: int, dtype: dtypes.DType) -> int:
        self.cl.enqueue_copy(self.queue, value := np.empty(1, dtype), self.buffers[buffer])
        return value.item()

    def _holds(self, flag: plan.Flag) -> bool:
        return flag if isinstance(flag, bool) else self._read(flag, dtypes.U8) != 0

    def _copy(self, source: Any, destination: Any, count: int) -> None:
        if count > 0:
            self.cl.enqueue_copy(self.queue, destination, source, byte_count=count)

    def do_allocate(self, step: plan.Allocate) -> None:
        self.buffers[step.buffer] = self.pool.take(self.size(step.bytes), step.node)

    def do_grow(self, step: plan.Grow) -> None:
        old = new = self.buffers[step.source]
        if (count := self.size(step.bytes)) > old.size:
            new = self.pool.take(count, step.node, room=2 * count)
            self._copy(old, new, self.size(step.kept))
            self.pool.give(old)
        self.buffers[step.buffer] = new

    def do_free(self, step: plan.Free) -> None:
        self.pool.give(self.buffers[step.buffer])

    def do_copy(self, step: plan.Copy) -> None:
        self._copy(self.buffers[step.source], self.buffers[step.buffer], self.size(step.bytes))

    def do_enqueue(self, step: plan.Enqueue) -> None:
        described, kernel = self.kernels[self.program.launches[step.launch].kernel]
        groups, items = self.size(described.groups), described.items
        if groups <= 0:  # OpenCL 1.2 has no empty launch
            return
        values = [struct.pack("q", self.symbols[symbol]) for symbol in described.symbols]
        if described.packs_symbols:
            flags = self.cl.mem_flags.READ_ONLY | self.cl.mem_flags.COPY_HOST_PTR
            values = [self.cl.Buffer(self.queue.context, flags, hostbuf=b"".join(values))]
        for at, number in enumerate(step.buffers):
            kernel.set_arg(at, self.buffers[number])
        for at, value in enumerate(values, len(step.buffers)):
            kernel.set_arg(at, value)
        event = self.cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * items,), (items,))
        if self.events is not None:
            self.events.append((step.launch, event))

    def do_check(self, step: plan.Check) -> None:
        low, high = self.size(step.low), self.size(step.high)
        if low > high or (step.equal and low != high):
            raise node_fault(step.node, step.message, low, high)

    def do_assert(self, step: plan.Assert) -> None:
        if not self._holds(step.flag):
            raise node_fault(step.node, step.message)

    def do_bind(self, step: plan.Bind) -> None:
        self.symbols[step.symbol] = size = self._read(step.buffer, dtypes.I64)
        if not 0 <= size <= step.most:
            raise node_fault(step.node, step.message)

    def do_hand(self, step: plan.Hand) -> None:
        self.symbols.update({symbol: self.size(size) for symbol, size in step.sizes})
        for target, buffer in [(target, self.buffers[source]) for source, target in step.moves]:
            self.buffers[target] = buffer

    def do_if(self, step: plan.If) -> None:
        self.steps(step.then if self._holds(step.flag) else step.otherwise)

    def do_loop(self, step: plan.Loop) -> None:
        def consumed(flag: plan.Flag) -> bool:
            holds = self._holds(flag)
            if not isinstance(flag, bool):
                self.pool.give(self.buffers[flag])
            return holds

        limit, done = math.inf if step.trips is None else self.size(step.trips), 0
        goes_on = consumed(step.flag)
        self.do_hand(step.enter)
        while goes_on and done < limit:
            self.symbols[step.counter] = done
            self.steps(step.body)
            goes_on, done = consumed(step.again), done + 1
            self.do_hand(step.repeat)
            if done % _TRIPS_AHEAD == 0:
                self.queue.finish()
        self.symbols[step.counter] = done
        self.do_hand(step.leave)


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _empty(shape: list[int], dtype: dtypes.DType) -> np.ndarray:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):  # numpy's two ways to say that an array is too large
        raise no_memory("for the outputs") from None

"""One call of a model on a device. It interprets the host program, with a method for each kind of step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import no_memory, node_fault
from ..tensors import dtypes
from . import device_program as plan
from .device_memory import Pool, Resident
from .formulas import evaluated

_TRIPS_AHEAD = 64  # iterations that a loop may enqueue before it waits for the device, so that Ctrl-C works


class Run:
    def __init__(self, program: plan.DeviceProgram, pool: Pool, constants: Sequence[Any]) -> None:
        self.program, self.pool, self.queue = program, pool, pool.queue
        self.kernels = {kernel.name: kernel for kernel in program.kernels}
        self.buffers, self.symbols = list(constants), dict[str, int]()
        self.launched: list[int] = []
        self.journal: list[tuple[Any, Any, int, int]] = []  # a copy, its cache, its bytes, and where they were

    def outputs_for(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        try:
            self.place(arguments)
            self.upload(arguments)
            self.steps(self.program.steps)
            return self.with_state(self.download(), arguments)
        finally:
            try:
                self.queue.finish()
            finally:
                self.pool.end_run()

    def place(self, arguments: Sequence[Any]) -> None:
        """Gives each input its buffer. What is not a numpy array is on the device already."""
        for described, array in zip(self.program.inputs, arguments, strict=True):
            self.symbols.update((name, n) for name, n in zip(described.shape, array.shape) if isinstance(name, str))
            placed = array.buffer if isinstance(array, Resident) else array
            self.buffers[described.buffer] = self.pool.take(array.nbytes) if isinstance(array, np.ndarray) else placed

    def upload(self, arguments: Sequence[Any]) -> None:
        for described, array in zip(self.program.inputs, arguments):
            if isinstance(array, np.ndarray) and array.size:
                self.queue.upload(_as_bytes(array), self.buffers[described.buffer])

    def download(self) -> list[Any]:
        """The outputs, which are complete once the queue has finished. A state is None."""
        outputs, kept = list[Any](), {state.output for state in self.program.states}
        for at, described in enumerate(self.program.outputs):
            outputs.append(array := None if at in kept else _empty([*map(self.size, described.shape)], described.dtype))
            if array is not None and array.size:
                self.queue.download(self.buffers[described.buffer], _as_bytes(array))
        return outputs

    def with_state(self, outputs: list[Any], arguments: Sequence[Any]) -> list[Any]:
        """Comes last, and allocates before it overwrites, so that a call that fails leaves the state as it was."""
        moves, inputs = [], [self.buffers[described.buffer] for described in self.program.inputs]
        for state in (state for state in self.program.states if not state.is_cache):
            described, old = self.program.outputs[state.output], arguments[state.input]
            new = Resident(described.dtype, tuple(map(self.size, described.shape)), None, self.queue)
            is_roomy = isinstance(old, Resident) and old.buffer.size >= new.nbytes
            outputs[state.output] = new._replace(buffer=old.buffer if is_roomy else self.pool.lasting(new.nbytes))
            if (source := self.buffers[described.buffer]) in inputs:  # which another state may be about to replace
                self._copy(source, source := self.pool.take(new.nbytes), new.nbytes)
            moves.append((source, outputs[state.output].buffer, new.nbytes))
        for move in moves:
            self._copy(*move)
        return outputs

    def roll_back(self) -> None:
        """Must come before the next run, which may take the copies from the pool."""
        for saved, cache, count, start in reversed(self.journal):
            self.queue.copy(saved, cache, count, (0, start))
        self.queue.finish()

    def size(self, size: int | str) -> int:
        return evaluated(size, self.symbols)

    def steps(self, steps: Sequence[plan.Step]) -> None:
        for step in steps:
            getattr(self, f"do_{step.do}")(step)

    def _read(self, buffer: int, dtype: dtypes.DType) -> int:
        self.queue.download(self.buffers[buffer], _as_bytes(value := np.empty(1, dtype)))
        self.queue.finish()
        return value.item()

    def _holds(self, flag: plan.Flag) -> bool:
        return flag if isinstance(flag, bool) else self._read(flag, dtypes.U8) != 0

    def _copy(self, source: Any, destination: Any, count: int) -> None:
        if count > 0:
            self.queue.copy(source, destination, count)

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

    def do_save(self, step: plan.Save) -> None:
        if (count := self.size(step.bytes)) > 0:
            cache, saved, start = self.buffers[step.buffer], self.pool.take(count, step.node), self.size(step.start)
            self.queue.copy(cache, saved, count, (start, 0))
            self.journal.append((saved, cache, count, start))

    def do_enqueue(self, step: plan.Enqueue) -> None:
        kernel = self.kernels[self.program.launches[step.launch].kernel]
        if (groups := self.size(kernel.groups)) <= 0:  # no driver has an empty launch
            return
        buffers, values = [self.buffers[at] for at in step.buffers], [self.symbols[name] for name in kernel.symbols]
        if kernel.packs_symbols:
            self.queue.upload(_as_bytes(np.array(values, np.int64)), packed := self.pool.take(8 * len(values)))
            self.queue.launch(kernel, groups, [*buffers, packed], ())
            self.pool.give(packed)
        else:
            self.queue.launch(kernel, groups, buffers, values)
        self.launched.append(step.launch)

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

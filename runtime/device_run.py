"""One call of a model on a device. It interprets the host program, with a method for each kind of step."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import no_memory, node_fault
from ..symbolic import sizes
from ..tensors import dtypes
from . import device_program as plan
from .device_memory import Pool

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


class Run:
    def __init__(self, program: plan.DeviceProgram, pool: Pool, constants: Sequence[Any]) -> None:
        self.program, self.pool, self.queue = program, pool, pool.queue
        self.kernels = {kernel.name: kernel for kernel in program.kernels}
        self.buffers, self.symbols = list(constants), dict[str, int]()
        self.launched: list[int] = []

    def outputs_for(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        try:
            self.place(arguments)
            self.upload(arguments)
            self.steps(self.program.steps)
            return self.download()
        finally:
            try:
                self.queue.finish()
            finally:
                self.pool.end_run()

    def place(self, arguments: Sequence[Any]) -> None:
        """Gives each input its buffer. What is not a numpy array is on the device already."""
        for described, array in zip(self.program.inputs, arguments, strict=True):
            self.symbols.update((name, n) for name, n in zip(described.shape, array.shape) if isinstance(name, str))
            self.buffers[described.buffer] = self.pool.take(array.nbytes) if isinstance(array, np.ndarray) else array

    def upload(self, arguments: Sequence[Any]) -> None:
        for described, array in zip(self.program.inputs, arguments):
            if isinstance(array, np.ndarray) and array.size:
                self.queue.upload(_as_bytes(array), self.buffers[described.buffer])

    def download(self) -> list[np.ndarray]:
        """The outputs, which are complete once the queue has finished."""
        outputs = [_empty([*map(self.size, described.shape)], described.dtype) for described in self.program.outputs]
        for described, array in zip(self.program.outputs, outputs):
            if array.size:
                self.queue.download(self.buffers[described.buffer], _as_bytes(array))
        return outputs

    def size(self, size: int | str) -> int:
        return size if isinstance(size, int) else _parsed(size)(self.symbols)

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

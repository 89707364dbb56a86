"""Loads a model's native code and calls it.

The code has no global state. docs/ldk-format.md gives the contract of its `create`, `run` and `destroy`.
"""

import ctypes
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import binding

from ..errors import UnsupportedError, no_memory, node_fault
from ..machines.cpus import Cpu, host_cpu
from ..system.memory import WORTH_ALIGNING, aligned_bytes, maker_of
from ..tensors.dtypes import DType
from . import elf, shortcut, stack
from .launches import Launch
from .linking import Library

FIRST_SIZE = 2  # the index in `sizes` of the first size, after the two values of an error message
INTERRUPTED = 1  # the status that a run returns after Ctrl-C
NO_MEMORY = "there is not enough memory"  # the message of a fault
CONTEXT_BYTES = 1024  # the size of a one-thread context, without its arena
_OBJECT_MARKS = (elf.MAGIC, b"\xcf\xfa\xed\xfe", b"\x64\x86")  # ELF, Mach-O and COFF
_DATA_OFFSET = object.__basicsize__  # numpy's ABI puts an array's data pointer first
_PROFILE_FIELD, _POLL_FIELD, _JOURNAL_FIELD = 3, 4, 13  # 8-byte words of the context of backends/llvm/runtime.ll

_CALL = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.py_object)
_CREATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p)
_OF_CONTEXT = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# A buffer over the whole address space from 1 on. Arrays are made from it much faster than through ctypes.
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(1))
_NO_ARRAY = np.empty(0)  # a placeholder for a dynamically sized output, which the code allocates


class Operand(NamedTuple):
    dtype: DType
    shape: tuple[int | str, ...]

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


class Fault(NamedTuple):
    node: str
    message: str  # `{0}` and `{1}` stand for the first two sizes


@dataclass(frozen=True, eq=False, repr=False)
class NativeProgram:
    cpu: Cpu
    prefix: str  # of the functions' names
    code: bytes  # a relocatable object, with the host program and the runtime
    python_call: bytes  # another, from backends/llvm/python_call.ll
    weights: np.ndarray  # bytes, aligned to 64
    arena_bytes: int
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    symbols: tuple[str, ...]  # the open sizes of the inputs
    faults: tuple[Fault, ...]
    launches: tuple[Launch, ...]
    # Heap bytes for the buffers outside the arena, or None if that depends on the inputs.
    heap_bytes: int | None = None
    kernels: tuple[bytes, ...] = ()  # more objects, with the kernels that `code` does not hold itself
    caches: tuple[int, ...] = ()  # the outputs that are an input's memory

    @property
    def objects(self) -> tuple[bytes, ...]:
        return self.code, self.python_call, *self.kernels

    def check(self) -> None:
        """Raises ValueError unless the parts of a program from a file fit together."""
        shapes = [operand.shape for operand in (*self.inputs, *self.outputs)]
        if any(isinstance(size, int) and size < 0 for shape in shapes for size in shape):
            raise ValueError("a size is negative")
        if set(self.symbols) != {size for kind in self.inputs for size in kind.shape if isinstance(size, str)}:
            raise ValueError("its open sizes are not those of its inputs")
        objects = self.objects
        are_objects = len(set(objects)) == len(objects) and all(x.startswith(_OBJECT_MARKS) for x in objects)
        if not are_objects or not (self.prefix.isascii() and self.prefix.isidentifier()):
            raise ValueError("its code is not an object file")


class _Code:
    """The loaded objects. Contexts keep them alive, since their threads run in them."""

    def __init__(self, program: NativeProgram) -> None:
        if program.cpu.platform != (here := host_cpu().platform):
            raise UnsupportedError(
                f"it is compiled for {program.cpu.platform:.60} ({program.cpu.triple:.60}) and the CPU "
                f"'{program.cpu.name:.60}', and this is {here}",
                "compile it on this machine",
            )
        if lacking := program.cpu.lacking_here():
            raise UnsupportedError(
                f"it is compiled for the CPU '{program.cpu.name}', and this one lacks {', '.join(lacking[:6]):.200}",
                "compile it on this machine, or name an older processor with --cpu or cpu=",
            )
        names = ["call_model", "check_signals", *(f"{program.prefix}_{name}" for name in ("create", "run", "destroy"))]
        roll_back = f"{program.prefix}_roll_back"
        has_shortcut = shortcut.SYMBOL.encode() in program.python_call  # version 1 has none
        optional = [roll_back] * bool(program.caches) + [shortcut.SYMBOL] * has_shortcut
        self._library = Library(program.objects, names + optional)
        self.shortcut = self._library.address(shortcut.SYMBOL) if has_shortcut else None
        if program.caches:
            self.roll_back = _OF_CONTEXT(self._library.address(roll_back))
        call, self.poll, create, self.run, destroy = map(self._library.address, names)
        self.call, self.create, self.destroy = _CALL(call), _CREATE(create), _OF_CONTEXT(destroy)
        if frame_bytes := max(stack.largest_frame(code, program.cpu) for code in program.objects):
            self.call = partial(_call_with_room, self.call, frame_bytes)


def _call_with_room(call: Any, frame_bytes: int, *arguments: Any) -> int:
    stack.require_room(frame_bytes)
    return call(*arguments)


def _destroy(code: _Code, context: int, process: int) -> None:
    if process == os.getpid():  # a forked child does not have the threads, so must not join them
        code.destroy(context)


class _Context:
    """The state of one running call: an arena, a heap, worker threads, and room for the arguments."""

    def __init__(self, code: _Code, program: NativeProgram, threads: int) -> None:
        self.address = code.create(threads, None)
        if not self.address:
            raise no_memory(f"for the model's {program.arena_bytes >> 20} MB of buffers")
        # It is not freed at exit, when a daemon thread may still be running in it.
        weakref.finalize(self, _destroy, code, self.address, os.getpid()).atexit = False
        self.fields = (ctypes.c_void_p * (_JOURNAL_FIELD + 1)).from_address(self.address)
        self.fields[_POLL_FIELD] = code.poll
        ranks = sum(len(output.shape) for output in program.outputs)
        operands = len(program.inputs) + len(program.outputs)
        # One block, so that one comparison tells whether the outputs' addresses and sizes are as before.
        self.tables = bytearray(8 * (operands + FIRST_SIZE + len(program.symbols) + ranks))
        words, start = memoryview(self.tables).cast("q"), ctypes.addressof(ctypes.c_char.from_buffer(self.tables))
        self.buffers, self.sizes, tables = words[:operands], words[operands:], (start, start + 8 * operands)
        call = (ctypes.c_void_p * 6)(code.run, self.address, program.weights.ctypes.data, *tables, _DATA_OFFSET)
        self.call = ctypes.byref(call)  # made once, so that ctypes need not convert it in each call
        self.call_at = ctypes.addressof(call)
        # The last call's dynamically sized outputs, whose places calls of the same size usually reuse.
        self.places = self.tables + b"no call yet"
        self.views: list[tuple[int, np.ndarray]] = []


_EXECUTABLES: "weakref.WeakSet[NativeExecutable]" = weakref.WeakSet()


def _forget_contexts() -> None:
    for executable in _EXECUTABLES:
        executable.idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_contexts)
    _llvm = binding.ffi.lib._lock._lock  # held across a fork, so that a child does not inherit it locked
    os.register_at_fork(before=_llvm.acquire, after_in_parent=_llvm.release, after_in_child=_llvm.release)


class NativeExecutable:
    """Takes contiguous arrays of the right types and shapes. Calls may overlap: each has a context of its own."""

    def __init__(self, program: NativeProgram, threads: int) -> None:
        self.program, self.threads = program, threads
        self.idle: list[_Context] = []
        self._code = _Code(program)
        self._call = self._code.call
        self._makers: list[Any] = [
            maker_of(cast(Any, output.shape), output.dtype) if output.is_fixed else lambda: _NO_ARRAY
            for output in program.outputs
        ]
        self._makers = [(lambda: _NO_ARRAY) if at in program.caches else make for at, make in enumerate(self._makers)]
        ranks = [0 if output.is_fixed else len(output.shape) for output in program.outputs]
        slots = enumerate(accumulate(ranks[:-1], initial=FIRST_SIZE + len(program.symbols)))
        self._open_outputs = [(at, slot) for at, slot in slots if ranks and ranks[at] and at not in program.caches]
        places = {size: (at, axis) for at, kind in enumerate(program.inputs) for axis, size in enumerate(kind.shape)}
        self._open_sizes = [(slot, *places[symbol]) for slot, symbol in enumerate(program.symbols, FIRST_SIZE)]
        _EXECUTABLES.add(self)

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        try:
            context = self.idle.pop()
        except IndexError:
            context = _Context(self._code, self.program, self.threads)
        try:
            outputs = []
            for make in self._makers:  # a comprehension would cost the smallest models 3%
                outputs.append(make())
            for slot, at, axis in self._open_sizes:
                context.sizes[slot] = arguments[at].shape[axis]
            if status := self._call(context.call, [*arguments, *outputs]):
                raise node_fault(*self.program.faults[status - 1], *context.sizes[:FIRST_SIZE])
            if self._open_outputs:
                if not context.tables.endswith(context.places):
                    context.places = context.tables[8 * len(arguments) :]
                    context.views = list(self._open_views(context))
                for at, view in context.views:
                    outputs[at] = view.copy()
            return outputs
        except (MemoryError, ValueError):  # numpy's two ways to say that an array is too large
            raise no_memory("for the outputs") from None
        finally:
            self.idle.append(context)

    def shortcut(self, inputs: Mapping[str, np.ndarray]) -> shortcut.Shortcut | None:
        """A faster call for inputs like these, if the outputs are small and have only sizes that the inputs have."""
        program, arrays = self.program, list(inputs.values())
        values = {symbol: arrays[at].shape[axis] for symbol, (_, at, axis) in zip(program.symbols, self._open_sizes)}
        shapes = [tuple(values.get(size, size) for size in cast(Any, output.shape)) for output in program.outputs]
        if self._code.shortcut is None or program.caches or not all(type(size) is int for x in shapes for size in x):
            return None
        outputs = [shortcut.Output(shape, x.dtype, not x.is_fixed) for shape, x in zip(shapes, program.outputs)]
        if any(output.nbytes >= WORTH_ALIGNING for output in outputs):
            return None
        sizes = [*[0] * FIRST_SIZE, *values.values()]
        return shortcut.shortcut(self._code.shortcut, inputs, outputs, sizes, self.idle, self)

    def into(self, arguments: Sequence[Any], given: Mapping[int, np.ndarray]) -> list[Any]:
        """A call that writes outputs to the arrays given for their positions, except where an open shape differs."""
        context = self._idle_context()
        try:
            return self._outputs_in(context, arguments, given)
        finally:
            self.idle.append(context)

    @contextmanager
    def tentatively(self, arguments: Sequence[Any]) -> Iterator[list[Any]]:
        """A call whose changes to the old rows of caches are undone if it fails, or if the block does."""
        context = self._idle_context()
        context.fields[_JOURNAL_FIELD] = None  # this call may fail before it runs
        try:
            yield self._outputs_in(context, arguments, {})
        except BaseException:
            self._code.roll_back(context.address)
            raise
        finally:
            self.idle.append(context)

    def _idle_context(self) -> _Context:
        try:
            return self.idle.pop()
        except IndexError:
            return _Context(self._code, self.program, self.threads)

    def _outputs_in(self, context: _Context, arguments: Sequence[Any], given: Mapping[int, np.ndarray]) -> list[Any]:
        try:
            outputs = [given[at] if at in given else make() for at, make in enumerate(self._makers)]
            for slot, at, axis in self._open_sizes:
                context.sizes[slot] = arguments[at].shape[axis]
            if status := self._call(context.call, [*arguments, *outputs]):
                raise node_fault(*self.program.faults[status - 1], *context.sizes[:FIRST_SIZE])
            for at, view in self._open_views(context):
                if at in given and given[at].shape == view.shape:
                    given[at][...] = view
                else:
                    outputs[at] = view.copy()
            return outputs
        except (MemoryError, ValueError):
            raise no_memory("for the outputs") from None

    def room_for(self, cache: np.ndarray, count: int) -> np.ndarray:
        room = aligned_bytes(count)
        np.ndarray(cache.shape, cache.dtype, room)[...] = cache
        return room

    def in_rooms(self, rooms: Sequence[np.ndarray], dtype: DType, shape: tuple[int, ...]) -> list[np.ndarray]:
        return [np.ndarray(shape, dtype, room) for room in rooms]

    def _open_views(self, context: _Context) -> Iterator[tuple[int, np.ndarray]]:
        for at, slot in self._open_outputs:
            dtype, declared = self.program.outputs[at]
            shape = context.sizes[slot : slot + len(declared)].tolist()
            address = context.buffers[len(self.program.inputs) + at]
            yield at, np.ndarray(shape, dtype, _MEMORY, address - 1) if all(shape) else np.empty(shape, dtype)

    def timed(self, arguments: Sequence[Any]) -> np.ndarray:
        """For each launch, the nanoseconds that it took in one run and how often it ran. Not for concurrent use."""
        times = np.zeros((len(self.program.launches), 2), np.int64)
        if not self.idle:
            self(arguments)
        context = self.idle[-1]
        context.fields[_PROFILE_FIELD] = times.ctypes.data
        try:
            self(arguments)
        finally:
            context.fields[_PROFILE_FIELD] = None
        return times

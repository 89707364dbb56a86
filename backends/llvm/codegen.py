"""Runs LLVM's code generator, on several modules at once."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import PriorityQueue
from typing import Any, Self

from llvmlite import binding

from ...machines.cpus import Cpu
from ...system.threads import thread_count

VERIFY = False  # whether LLVM's verifier checks each module, as it does in the tests
_STOP = -1  # in the queue, in place of a job's number


def object_code(text: str, cpu: Cpu) -> bytes:
    with CodeGenerator(cpu) as generator:
        generator.submit(text)
        return generator.objects()[0]


def assembly(text: str, cpu: Cpu) -> str:
    with parsed(text) as module, _target_machine(cpu, optimize=True) as machine:
        return machine.emit_assembly(module)


class CodeGenerator:
    """Compiles modules on other threads while the caller writes more of them.

    Each module has its own context and target machine, so its object does not depend on which thread takes it, or when.
    """

    def __init__(self, cpu: Cpu) -> None:
        self._cpu, self._spare_cores = cpu, thread_count(None) - 1
        self._jobs: list[_Job] = []
        self._waiting: PriorityQueue[tuple[float, int]] = PriorityQueue()
        self._workers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        for _ in self._workers:
            self._waiting.put((-math.inf, _STOP))
        for worker in self._workers:
            worker.join()
        self._close_finished()

    def submit(self, text: str, optimize: bool = True) -> None:
        """Without `optimize`, LLVM takes a sixth of the time, and the code keeps its values on the stack."""
        self._close_finished()
        needs_worker = not self._workers or not self._waiting.empty()
        self._jobs.append(_Job(text, self._cpu, optimize))
        self._waiting.put((-len(text), len(self._jobs) - 1))  # the largest first, so that all threads end together
        if needs_worker and len(self._workers) < self._spare_cores:
            with suppress(RuntimeError):  # where no thread can be started, `objects` does all the work
                (worker := threading.Thread(target=self._work, name="lowerdeck codegen", daemon=True)).start()
                self._workers.append(worker)

    def objects(self) -> list[bytes]:
        """In the order of submission. The caller's thread helps with what is left."""
        for _ in range(len(self._workers) + 1):
            self._waiting.put((math.inf, _STOP))
        self._work()
        for worker in self._workers:
            worker.join()
        self._close_finished()
        return [job.result() for job in self._jobs]

    def _close_finished(self) -> None:
        for job in self._jobs:
            if job.buffer:
                job.close()

    def _work(self) -> None:
        while (number := self._waiting.get()[1]) != _STOP:
            self._jobs[number].run()


class Ahead:
    """One module that compiles on a spare core, long before it is needed. That also brings LLVM's code into memory."""

    def __init__(self, text: str, cpu: Cpu) -> None:
        self._job = _Job(text, cpu, optimize=True)
        self._worker = threading.Thread(target=self._job.run, name="lowerdeck codegen")
        if thread_count(None) > 1:
            with suppress(RuntimeError):  # where no thread can be started, `result` does the work
                self._worker.start()

    def result(self) -> bytes:
        if self._worker.is_alive():
            self._worker.join()
        if not self._job.buffer:
            self._job.run()
        self._job.close()
        return self._job.result()


class _Job:
    """Only `run` is for a worker, which after any call into LLVM may wait 5 ms for the thread that has the GIL."""

    def __init__(self, text: str, cpu: Cpu, optimize: bool) -> None:
        self._module, self._machine = parsed(text), _target_machine(cpu, optimize)
        self._emit, self._error = _unlocked_emit(), binding.ffi.OutputString()
        self.buffer: Any = None  # LLVM's own, from the end of `run` until `close`
        self._code = b""

    def run(self) -> None:
        with _FORK_GATE.entered():
            self.buffer = self._emit(self._machine, self._module, True, self._error)

    def close(self) -> None:
        """Frees all but the object."""
        buffer, self.buffer, llvm = self.buffer, None, binding.ffi.lib
        self._code = ctypes.string_at(llvm.LLVMPY_GetBufferStart(buffer), llvm.LLVMPY_GetBufferSize(buffer))
        llvm.LLVMPY_DisposeMemoryBuffer(buffer)
        del self._module, self._machine  # each disposes of itself, and the module of its context

    def result(self) -> bytes:
        if not self._code:
            raise RuntimeError(f"LLVM generated no code: {self._error}")
        return self._code


def parsed(text: str) -> binding.ModuleRef:
    """In a context of its own, whose types and constants go when the module does."""
    module = binding.parse_assembly(text, binding.create_context())
    if VERIFY:
        module.verify()
    return module


@cache
def target_for(triple: str) -> binding.Target:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(triple)


def _target_machine(cpu: Cpu, optimize: bool) -> binding.TargetMachine:
    """A processor's name would imply instructions beyond its features, so it is left to each function's `tune-cpu`."""
    baseline, level = "x86-64" if cpu.is_x86 else "generic", 2 if optimize else 0
    target = target_for(code_triple(cpu))
    return target.create_target_machine(baseline, cpu.features, level, reloc="pic", codemodel="small")


def code_triple(cpu: Cpu) -> str:
    """Code for Windows keeps that system's conventions, but is in ELF, which `runtime/image.py` links."""
    return f"{cpu.triple}-elf" if cpu.system == "Windows" else cpu.triple


def data_layout(cpu: Cpu) -> str:
    with _target_machine(cpu, optimize=False) as machine:
        return str(machine.target_data)


@cache
def _unlocked_emit() -> Any:
    """llvmlite holds one lock around every call. LLVM needs none between separate contexts and target machines."""
    locked = binding.ffi.lib.LLVMPY_TargetMachineEmitToMemory
    unlocked = ctypes.CDLL(binding.ffi.lib._name).LLVMPY_TargetMachineEmitToMemory
    unlocked.argtypes, unlocked.restype = locked.argtypes, locked.restype
    return unlocked


class _ForkGate:
    """Makes `fork` wait until no thread generates code, since the child would inherit LLVM's locks as they are."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entrance, self._left, self._inside = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self._entrance, self._left:
            self._inside += 1
        try:
            yield
        finally:
            with self._left:
                self._inside -= 1
                self._left.notify()

    def close(self) -> None:
        self._entrance.acquire()
        with self._left:
            self._left.wait_for(lambda: not self._inside)

    def open(self) -> None:
        self._entrance.release()


_FORK_GATE = _ForkGate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_FORK_GATE.close, after_in_parent=_FORK_GATE.open, after_in_child=_FORK_GATE.reset)

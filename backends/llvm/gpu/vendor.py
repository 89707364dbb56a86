"""The thin layer between the kernels' printer and one of LLVM's GPU targets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from llvmlite import binding

from ....machines.gpus import Gpu
from ....machines.matrices import MatrixInstruction
from ..codegen import parsed, target_for
from ..text import Function, Value

GLOBAL, LOCAL = 1, 3  # the address spaces of buffers and of a group's memory, for both vendors
Emitted = TypeVar("Emitted", str, bytes)


class Vendor(ABC):
    TRIPLE: ClassVar[str]
    CONVENTION: ClassVar[str]  # that makes a function a kernel
    PRIVATE: ClassVar[int]  # the address space of an item's own memory
    POSITIONS: ClassVar[tuple[str, str]]  # the intrinsics for the number of the group, and that of the item in it
    REPORTS_IN_COMMENTS: ClassVar[bool] = False  # whether verbose assembly has each kernel's use of registers
    footer: ClassVar[str]  # ends a module, and defines the attributes `#0` of its kernels

    def __init__(self, architecture: str, machine: Gpu) -> None:
        self.architecture, self.machine = architecture, machine

    @property
    @abstractmethod
    def features(self) -> str: ...

    @abstractmethod
    def group_size(self, items: int, shares_memory: bool) -> str:
        """The attribute that promises it, which bounds the registers of an item."""

    @abstractmethod
    def barrier(self, code: Function) -> None: ...

    @abstractmethod
    def shuffle(self, code: Function, word: Value, item: Value, partner: int) -> Value: ...

    @abstractmethod
    def matrix(self, code: Function, instruction: MatrixInstruction, operands: Sequence[Value]) -> Value: ...

    @abstractmethod
    def code(self, text: str) -> bytes:
        """What the driver loads, from LLVM IR."""

    def assembly(self, text: str) -> str:
        return self._emitted(text, binding.TargetMachine.emit_assembly)

    def _emitted(self, text: str, emit: Callable[[binding.TargetMachine, binding.ModuleRef], Emitted]) -> Emitted:
        with target_for(self.TRIPLE).create_target_machine(self.architecture, self.features, 2, reloc="pic") as machine:
            machine.set_asm_verbosity(self.REPORTS_IN_COMMENTS)
            head = f'target triple = "{self.TRIPLE}"\ntarget datalayout = "{machine.target_data}"\n'
            with parsed(head + text) as module:
                passes = binding.create_new_module_pass_manager()
                passes.add_always_inliner_pass()
                passes.add_sroa_pass()  # which moves an item's small arrays to registers
                passes.add_instruction_combine_pass()
                passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
                return emit(machine, module)


def convergent(code: Function, function: str, element: str, width: int, arguments: Sequence[Value]) -> Value:
    """A call that stays where it is."""
    kind = f"<{width} x {element}>" if width else element
    return code.assign(element, width, code.call_text(function, kind, arguments))

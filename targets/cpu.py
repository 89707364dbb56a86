"""Native code, through LLVM."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..machines import Target
from ..machines.cpus import Cpu, cpu_for, cpu_named
from ..runtime.native import NativeExecutable, NativeProgram

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass


def _llvm_text(module: ModuleOp) -> str:
    from ..backends.llvm import emit_llvm

    return emit_llvm(module)


def _assembly(module: ModuleOp) -> str:
    from ..backends.llvm import emit_assembly

    return emit_assembly(module)


@dataclass(frozen=True)
class CpuTarget(Target):
    kind = "cpu"
    takes_cpu = copies_weights = True
    emitters = {"llvm": _llvm_text, "asm": _assembly}  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        cpu_named(self.cpu)

    @property
    def machine(self) -> Cpu:
        return cpu_for(self.cpu)

    def require_runnable(self, label: str) -> None:
        if self.machine.lacking_here():
            raise InputError(
                f"{label} was lowered for the CPU '{self.cpu}', whose code this machine cannot run",
                "lower it again without --cpu",
            )

    def fingerprint(self) -> Hashable:
        return self.machine

    def planning_passes(self) -> Sequence[ModulePass]:
        from ..passes.cpu import PLANNING

        return PLANNING

    def lowering_passes(self) -> Sequence[ModulePass]:
        from ..passes.cpu import LOWERING

        return LOWERING

    @classmethod
    def program_type(cls) -> type:
        return NativeProgram

    def prepare(self) -> None:
        from ..backends.llvm import prepare

        prepare(self.machine)

    def program(self, module: ModuleOp) -> NativeProgram:
        from ..backends.llvm import build_program

        return build_program(module)

    @classmethod
    def load(cls, program: NativeProgram, threads: int, device: str) -> NativeExecutable:
        return NativeExecutable(program, threads)

    @classmethod
    def peaks(cls, executable: NativeExecutable) -> Any:
        from ..backends.llvm.peaks import CpuPeaks

        return CpuPeaks(executable.threads)

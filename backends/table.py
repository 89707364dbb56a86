"""The back ends, by target. Each loads when it is first used."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.program import target_of
from ..runtime import Executable
from ..support.errors import InputError, no_memory


@dataclass(frozen=True)
class Backend:
    last_phase: str  # how far a module must be lowered
    build: Callable[[ModuleOp, int], Executable]  # takes the number of threads too
    emitters: Mapping[str, Callable[[ModuleOp], str]] = field(default_factory=dict)  # for `lowerdeck-opt -t`


def _build_interpreted(module: ModuleOp, threads: int) -> Executable:
    from .interpreter import interpret

    def owned(value: Any) -> Any:
        return [owned(item) for item in value] if isinstance(value, list) else np.array(value, order="C")

    def run(arguments: Sequence[Any]) -> list[Any]:
        try:
            return owned(interpret(module, arguments))
        except MemoryError:
            raise no_memory("for the outputs") from None

    return run


def _build_native(module: ModuleOp, threads: int) -> Executable:
    from ..runtime.native import NativeExecutable
    from .llvm import build_program

    return NativeExecutable(build_program(module), threads)


def _build_opencl(module: ModuleOp, threads: int) -> Executable:
    from ..runtime.opencl import OpenCLExecutable
    from .opencl import build_program

    return OpenCLExecutable(build_program(module), threads, target_of(module).device)


def _emitter(package: str, function: str) -> Callable[[ModuleOp], str]:
    return lambda module: getattr(import_module(package, __package__), function)(module)


BACKENDS = {
    "cpu": Backend(
        "schedule", _build_native, {"llvm": _emitter(".llvm", "emit_llvm"), "asm": _emitter(".llvm", "emit_assembly")}
    ),
    "opencl": Backend("schedule", _build_opencl, {"opencl": _emitter(".opencl", "emit_opencl")}),
    "interp": Backend("import", _build_interpreted),
}


def backend_for(target: object) -> Backend:
    if not isinstance(target, str) or target not in BACKENDS:
        raise InputError(f"{target!r} is not a target", f"choose one of {', '.join(BACKENDS)}")
    return BACKENDS[target]

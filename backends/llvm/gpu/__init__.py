"""Scheduled IR to PTX or to AMD's machine code, through LLVM. A `Vendor` has all that differs between them."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.resources import files

from xdsl.dialects.builtin import ModuleOp

from ....dialects import host
from ....runtime.device_program import GpuProgram
from ...device.host_program import HostProgram
from .kernel import kernel_text
from .vendor import Vendor

__all__ = ["Vendor", "assembly", "build_program", "llvm_text"]

_REMAINDERS = {"fmod": "double", "fmodf": "float"}


def llvm_text(kernels: Iterable[host.KernelOp], vendor: Vendor) -> str:
    declarations = dict[str, str]()
    return module_text([kernel_text(kernel, vendor, declarations) for kernel in kernels], declarations, vendor)


def module_text(texts: Iterable[str], declarations: dict[str, str], vendor: Vendor) -> str:
    for name in _REMAINDERS.keys() & declarations.keys():
        template = files(__name__).joinpath("remainder.ll").read_text("utf-8")
        declarations[name] = template.replace("NAME", name).replace("FLOAT", _REMAINDERS[name])
    return "\n\n".join([*texts, "\n".join(declarations.values()), "!0 = !{}", vendor.footer]) + "\n"


def _text(module: ModuleOp, vendor: Vendor) -> str:
    return llvm_text((op for op in module.ops if isinstance(op, host.KernelOp)), vendor)


def assembly(module: ModuleOp, vendor: Vendor) -> str:
    return vendor.assembly(_text(module, vendor))


def build_program(module: ModuleOp, vendor: Vendor) -> GpuProgram:
    code = vendor.code(_text(module, vendor))
    return HostProgram(module).with_code(GpuProgram, architecture=vendor.architecture, code=code)

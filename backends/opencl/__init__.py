"""Scheduled IR to OpenCL C 1.2, and to a host program of plain data."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from ...dialects import host
from ...runtime.device_program import OpenCLProgram
from ..device.host_program import HostProgram
from .kernel import emit_kernel
from .source import Helpers

_HEAD = "// Products are fused with sums only in multiply_add.\n#pragma OPENCL FP_CONTRACT OFF"


def emit_opencl(module: ModuleOp) -> str:
    return _source(module, Helpers())


def _source(module: ModuleOp, helpers: Helpers) -> str:
    kernels = [emit_kernel(op, helpers) for op in module.ops if isinstance(op, host.KernelOp)]
    doubles = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if helpers.uses_doubles else []
    return "\n\n".join(["\n".join([_HEAD, *doubles]), *helpers.definitions.values(), *kernels]) + "\n"


def build_program(module: ModuleOp) -> OpenCLProgram:
    source = _source(module, helpers := Helpers())
    return HostProgram(module).with_code(OpenCLProgram, source=source, uses_doubles=helpers.uses_doubles)

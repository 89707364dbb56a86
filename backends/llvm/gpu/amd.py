"""AMDGPU."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import binding

from ....machines.matrices import MatrixInstruction
from ....tensors.dtypes import F16
from ..text import Function, Value, constant
from .vendor import Vendor, convergent

# Without these, the hardware sets up registers and hidden arguments that no kernel reads.
_UNUSED = """dispatch-ptr queue-ptr dispatch-id implicitarg-ptr flat-scratch-init workgroup-id-y workgroup-id-z
workitem-id-y workitem-id-z lds-kernel-id""".split()  # noqa: SIM905
_CODE_OBJECT_VERSION = 500  # which every ROCm from 6.0 on loads


class Amd(Vendor):
    TRIPLE, CONVENTION, PRIVATE = "amdgcn-amd-amdhsa", "amdgpu_kernel", 5
    POSITIONS = "llvm.amdgcn.workgroup.id.x", "llvm.amdgcn.workitem.id.x"
    REPORTS_IN_COMMENTS = True
    footer = "\n".join(
        [
            "attributes #0 = { convergent nounwind " + " ".join(f'"amdgpu-no-{name}"' for name in _UNUSED) + " }",
            "!llvm.module.flags = !{!1}",
            f'!1 = !{{i32 1, !"amdhsa_code_object_version", i32 {_CODE_OBJECT_VERSION}}}',
        ]
    )

    @property
    def features(self) -> str:
        """On RDNA, a group then keeps to one compute unit and its cache."""
        return "+cumode" if self.machine.subgroup == 32 else ""

    def group_size(self, items: int, shares_memory: bool) -> str:
        return f'"amdgpu-flat-work-group-size"="{items},{items}"'

    def barrier(self, code: Function) -> None:
        code.do('fence syncscope("workgroup") release')
        code.do(code.call_text("llvm.amdgcn.s.barrier", "void", []))
        code.do('fence syncscope("workgroup") acquire')

    def shuffle(self, code: Function, word: Value, item: Value, partner: int) -> Value:
        source = code.binary("xor", code.binary("and", item, self.machine.subgroup - 1), partner)
        return convergent(code, "llvm.amdgcn.ds.bpermute", "i32", 0, [code.binary("shl", source, 2), word])

    def matrix(self, code: Function, instruction: MatrixInstruction, operands: Sequence[Value]) -> Value:
        (*factors, total), name = operands, f"llvm.amdgcn.{instruction.name}"
        is_half, is_mfma = instruction.factors.itemsize == 2, instruction.name.startswith("mfma")
        if is_half:
            a, b = (code.recast(x, "half" if instruction.factors == F16 else "i16", x.width) for x in factors)
        else:
            a, b = (code.recast(x, *((f"i{8 * x.width}", 0) if is_mfma else ("i32", x.width // 4))) for x in factors)
        if is_mfma:  # with no broadcast or swizzle of the factors
            arguments = [a, b, total, *[constant(0, "i32")] * 3]
        else:  # bytes are signed, and their sums wrap
            signed, clamps = constant(1, "i1"), constant(0, "i1")
            arguments = [a, b, total] if is_half else [signed, a, signed, b, total, clamps]
        return convergent(code, name, total.element, total.width, arguments)

    def code(self, text: str) -> bytes:
        return self._emitted(text, binding.TargetMachine.emit_object)

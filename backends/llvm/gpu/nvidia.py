"""NVPTX."""

from __future__ import annotations

from collections.abc import Sequence

from ....machines.matrices import MatrixInstruction
from ....tensors.dtypes import F16
from ..text import Function, Value, constant
from .vendor import Vendor, convergent

# The earliest version of PTX that has the architecture and our instructions, so that older drivers can read it.
_PTX_VERSIONS = {75: 65, 80: 70, 86: 71, 87: 74, 89: 78, 90: 78, 100: 86, 103: 88, 120: 87}
_ALL_ITEMS, _LAST_ITEM = constant(-1, "i32"), constant(31, "i32")


class Nvidia(Vendor):
    TRIPLE, CONVENTION, PRIVATE = "nvptx64-nvidia-cuda", "ptx_kernel", 0
    POSITIONS = "llvm.nvvm.read.ptx.sreg.ctaid.x", "llvm.nvvm.read.ptx.sreg.tid.x"
    footer = "attributes #0 = { convergent nounwind }"

    @property
    def features(self) -> str:
        return f"+ptx{_PTX_VERSIONS[int(self.architecture.removeprefix('sm_'))]}"

    def group_size(self, items: int, shares_memory: bool) -> str:
        """Unless it is told that one group on a core will do, the assembler spills a tile to fit more.

        Told so, it would unroll a plain loop until that spills.
        """
        return f'"nvvm.maxntid"="{items}"' + ' "nvvm.minctasm"="1"' * shares_memory

    def barrier(self, code: Function) -> None:
        code.do(code.call_text("llvm.nvvm.barrier.cta.sync.aligned.all", "void", [constant(0, "i32")]))

    def shuffle(self, code: Function, word: Value, item: Value, partner: int) -> Value:
        arguments = [_ALL_ITEMS, word, constant(partner, "i32"), _LAST_ITEM]
        return convergent(code, "llvm.nvvm.shfl.sync.bfly.i32", "i32", 0, arguments)

    def matrix(self, code: Function, instruction: MatrixInstruction, operands: Sequence[Value]) -> Value:
        """The intrinsic takes each 32-bit register on its own, and gives a structure."""
        *factors, total = operands
        is_half, registers = instruction.factors == F16, []
        for factor in factors:
            words = code.recast(factor, "i32", factor.width * instruction.factors.itemsize // 4)
            registers += [code.lane(words, at) for at in range(words.width)]
        registers = [code.recast(word, "half", 2) for word in registers] if is_half else registers
        lanes = range(total.width)
        shape, _, factor = instruction.name.rpartition(".")
        name = f"llvm.nvvm.{shape}.row.col.{'f32.f32' if is_half else factor}"
        kind = "{" + ", ".join([total.element] * total.width) + "}"
        sums = convergent(code, name, kind, 0, [*registers, *(code.lane(total, at) for at in lanes)])
        parts = [code.pure(total.element, 0, f"extractvalue {sums}, {at}", sums.depth) for at in lanes]
        return code.from_lanes(parts, total.width)

    def code(self, text: str) -> bytes:
        return self.assembly(text).encode()

"""A whole target from outside lowerdeck: a machine, a pass, an emitter and a loader.

Its "machine code" is the text of the scalar kernels, and its processor is the interpreter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import lowerdeck
from lowerdeck.dialects import host, nn, program
from lowerdeck.frontends.ir_text import module_text
from lowerdeck.passes.host import AssignBuffers, OutlineKernels
from lowerdeck.runtime.native import Operand
from lowerdeck.targets import Machine, Target
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass


class Abacus(Machine):
    @property
    def avoids_float64(self) -> bool:
        return True


@dataclass(frozen=True)
class Sign(ModulePass):
    name = "toy-sign"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        op.attributes["toy.signed"] = StringAttr("yes")


def kernel_names(module: ModuleOp) -> str:
    return "".join(f"{op.symbol}\n" for op in module.ops if isinstance(op, host.KernelOp))


@dataclass(frozen=True)
class ToyProgram:
    """What an `.ldk` file holds."""

    text: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    launches: tuple[str, ...] = ()

    def check(self) -> None:
        if "toy.signed" not in self.text:
            raise ValueError("it is not signed")


@dataclass
class ToyExecutable:
    program: ToyProgram
    threads: int

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        model = lowerdeck.compile(self.program.text.encode(), "interp")
        return model.run({info.name: value for info, value in zip(model.inputs, arguments)})


def operands(values: Sequence[Any]) -> tuple[Operand, ...]:
    kinds = map(nn.type_of, values)
    return tuple(Operand(kind.dtype, tuple(n if isinstance(n, int) else str(n) for n in kind.shape)) for kind in kinds)


@dataclass(frozen=True)
class Toy(Target):
    kind = "toy"
    emitters: ClassVar = {"kernel-names": kernel_names}

    @property
    def machine(self) -> Machine:
        return Abacus()

    def lowering_passes(self) -> Sequence[ModulePass]:
        return AssignBuffers(), OutlineKernels(), Sign()

    @classmethod
    def program_type(cls) -> type:
        return ToyProgram

    def program(self, module: ModuleOp) -> ToyProgram:
        main = program.main_function(module)
        text = module_text(module, weights=True)
        return ToyProgram(text, operands(main.args), operands(program.returned(main).operands))

    @classmethod
    def load(cls, program: ToyProgram, threads: int, device: str) -> ToyExecutable:
        return ToyExecutable(program, threads)

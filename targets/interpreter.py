"""The numpy interpreter, which defines the results. It runs IR from any phase, whatever target that was lowered for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import no_memory
from ..machines import Target
from ..runtime import Executable
from ..system.memory import file_behind

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


def _owned(value: Any) -> Any:
    return [_owned(item) for item in value] if isinstance(value, list) else np.array(value, order="C")


@dataclass(frozen=True)
class InterpreterTarget(Target):
    kind = "interp"
    last_phase = "import"

    def build(self, module: ModuleOp, threads: int) -> Executable:
        from ..backends.interpreter import interpret
        from ..dialects.attributes import Array, ArrayData
        from ..dialects.nn import ConstantOp

        for op in module.walk():
            if isinstance(op, ConstantOp) and file_behind(op.array) is not None:  # which may change or go
                op.data = ArrayData(Array(op.array.copy()))

        def run(arguments: Sequence[Any]) -> list[Any]:
            try:
                return _owned(interpret(module, arguments))
            except MemoryError:
                raise no_memory("for the outputs") from None

        return run

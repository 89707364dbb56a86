"""How much memory a program can need beyond its arena, for callers who provide all of it."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import host, nn, program


def heap_bytes(module: ModuleOp) -> int | None:
    """None if the inputs decide. Each block in use is held by a value, so a block for every such value is enough."""
    total = 0
    for value in _holders(module):
        kind = nn.type_of(value)
        if not isinstance(count := kind.count, int):
            return None
        total += 1 << (count * kind.dtype.itemsize + 127).bit_length()  # as `allocate` in runtime.ll rounds it
    return total


def _holders(module: ModuleOp) -> Iterator[SSAValue]:
    for op in program.main_function(module).walk():
        if isinstance(op, host.GrowOp) or (isinstance(op, host.AllocOp) and op.offset is None):
            yield op.result
        elif isinstance(op, nn.LoopOp):
            yield from op.body.block.args

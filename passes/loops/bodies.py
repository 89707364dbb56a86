"""What both kinds of fusion ask of a map."""

from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import loop, simd
from ...dialects.loop import MapOp, ReadOp

LARGEST_BODY = 160  # ops; past this, fusing saves little and compiles slowly


def reads_of(tensor: SSAValue) -> dict[MapOp, list[ReadOp]] | None:
    """The reads in each map, unless something else uses the tensor too."""
    found: dict[MapOp, list[ReadOp]] = {}
    for use in tensor.uses:
        if not isinstance(read := use.operation, ReadOp) or (kernel := loop.map_of(read)) is None:
            return None
        found.setdefault(kernel, []).append(read)
    return found


def is_flat(kernel: MapOp) -> bool:
    return kernel.initial is None and not any(op.regions for op in kernel.body.ops)


def arithmetic(ops: Iterable[Operation | Block]) -> int:
    return sum(isinstance(op, (simd.ComputeOp, simd.FmaOp)) for op in ops)


def note_fused(kernel: MapOp, first: MapOp, second: MapOp) -> None:
    kernel.nodes = tuple(dict.fromkeys(first.nodes + second.nodes))

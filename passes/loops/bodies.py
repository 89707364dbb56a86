"""What both kinds of fusion ask of a map."""

from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import loop, simd
from ...dialects.loop import MapOp, ReadOp
from ...dialects.quick_operation import ops_in
from ...symbolic.indices import Ranges
from ..kernels.scheduled import is_planned

LARGEST_BODY = 160  # ops; past this, fusing saves little and compiles slowly
MOST_TENSORS = 64  # each is an argument of 8 bytes, and OpenCL promises a kernel only 1,024 for those and its sizes
_MOST_DIVISIONS = 24  # in one index; past this, a copy through memory is cheaper, to compile and to run


def reads_of(tensor: SSAValue) -> dict[MapOp, list[ReadOp]] | None:
    """The reads in each map, unless something else uses the tensor too."""
    found: dict[MapOp, list[ReadOp]] = {}
    for use in tensor.uses:
        if not isinstance(read := use.operation, ReadOp) or (kernel := loop.map_of(read)) is None:
            return None
        found.setdefault(kernel, []).append(read)
    return found


def is_flat(kernel: MapOp) -> bool:
    return kernel.initial is None and not any(op.regions for op in ops_in(kernel.body.block))


def arithmetic(ops: Iterable[Operation | Block]) -> int:
    return sum(isinstance(op, (simd.ComputeOp, simd.FmaOp)) for op in ops)


def note_fused(kernel: MapOp, first: MapOp, second: MapOp) -> None:
    kernel.nodes = tuple(dict.fromkeys(first.nodes + second.nodes))


def tensors_of(kernel: MapOp) -> set[SSAValue]:
    return {op.tensor for op in kernel.walk() if isinstance(op, loop.AccessOp)}


def indices_stay_small(outer: Iterable[loop.AccessOp], ranges: Ranges, inner: MapOp) -> bool:
    """Whether the indices of `inner` may be written in terms of those of `outer`.

    Every division in the one repeats all of the other, so a chain of such substitutions grows exponentially.
    """
    if not (repeated := _divisions(outer, ranges)):
        return True
    accesses = (op for op in inner.body.ops if isinstance(op, loop.AccessOp))
    return repeated * (_divisions(accesses, loop.ranges_in(inner)) + 1) <= _MOST_DIVISIONS


def _divisions(accesses: Iterable[loop.AccessOp], ranges: Ranges) -> int:
    return max((sum(1 for _ in ranges.compound_atoms(op.offset)) for op in accesses), default=0)


def planned_maps(module: Operation) -> set[MapOp]:
    """Those that fusion leaves alone, with their stages."""
    return {own for kernel in loop.maps_of(module) if is_planned(kernel) for own in (kernel, *loop.stages_of(kernel))}

"""How far the host program has come, as the passes around it and the back ends need to know."""

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue

from ...dialects import host, loop, nn
from ...symbolic import sizes
from ..kernels.scheduled import is_lowered
from ..needs import Lack, Need, before


def has_buffers(root: Operation) -> bool:
    return any(op.dialect_name() == "host" for op in root.walk())


def _without_buffer(op: Operation) -> Lack | None:
    if isinstance(op, loop.MapOp | loop.JoinOp | loop.LayersOp) and op.results:
        return Lack("gives a tensor", before("assign-buffers"))
    if isinstance(op, ReturnOp) and not all(map(_is_handed_over, op.operands)):
        return Lack("gives a tensor that is not the caller's", before("assign-buffers"))
    return None


def _is_handed_over(value: SSAValue) -> bool:
    """An output of open size may stay in any buffer."""
    is_open = not sizes.is_static(nn.shape_of(value))
    return is_open or isinstance(loop.source_of(value).owner, host.OutputOp)


def _planned_too_late(op: Operation) -> Lack | None:
    if isinstance(op, loop.MapOp) and not op.results and not is_lowered(op) and _writes_to_buffers(op):
        return Lack("has buffers already", "run it before assign-buffers")
    return None


def _writes_to_buffers(kernel: loop.MapOp) -> bool:
    writes = (op for op in kernel.walk() if isinstance(op, loop.WriteOp))
    return any(not kernel.is_ancestor(write.tensor.owner) for write in writes)


def _still_scheduled(op: Operation) -> Lack | None:
    if isinstance(op, loop.MapOp) and (schedule := op.attributes.get(loop.SCHEDULE_KEY)) is not None:
        passes = ("distribute",) if schedule.name.startswith("gpu.") else ("tile", "split-tasks")
        return Lack(f"still has its #{schedule.name}", before(*passes))
    return None


BUFFERS = Need("a buffer for every tensor", _without_buffer)
TENSORS = Need("maps that give tensors", _planned_too_late)
LAUNCHES = Need(
    "a kernel for every map",
    lambda op: Lack("has none", before("outline-kernels")) if isinstance(op, loop.MapOp) else None,
)
OBEYED = Need("maps that have been rewritten to follow their schedules", _still_scheduled)

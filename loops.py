"""Maps, contractions and schedules, for patterns and for an op's own kernel. docs/loops.md explains it."""

from .dialects import cpu, gpu, simd
from .dialects.loop import ContractOp, MapOp, ReadOp, ReduceOp, Scalar, WriteOp, map_of
from .passes.kernels.editing import set_schedule
from .passes.kernels.scheduled import schedule_of
from .passes.loops.authoring import Body, Loops, contraction_of

__all__ = [
    "Body",
    "ContractOp",
    "Loops",
    "MapOp",
    "ReadOp",
    "ReduceOp",
    "Scalar",
    "WriteOp",
    "contraction_of",
    "cpu",
    "gpu",
    "map_of",
    "schedule_of",
    "set_schedule",
    "simd",
]

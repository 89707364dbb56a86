"""Index spaces with scalar bodies: the level that every compiled target shares."""

from xdsl.ir import Dialect

from .analysis import Access, MapAnalysis
from .builder import Body, MapBuilder, Scalar, identity
from .contraction import ContractOp, Factor, factor_of
from .copying import Copier
from .ops import (
    OPS, AccessOp, DefineOp, EachOp, ForOp, JoinOp, LetOp, LocalOp, MapOp, NamingOp, NestOp, ReadOp, ReduceOp, ReductionOp, TileOp, UnorderedOp,
    ViewOp, WhenOp, WriteOp, YieldOp, all_maps, captured, drop_unused_values, enclosing, expressions_of, is_band, looked_up_in, map_of, maps_of, move_ops, ranges_in, variables_of, yielded,
)
from .schedules import MOST_ELEMENTS, SCHEDULE_KEY, LoopSchedule, Schedule, ScheduleAttr

DIALECT = Dialect("loop", [*OPS], [])

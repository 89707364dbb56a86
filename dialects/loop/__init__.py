"""Index spaces with scalar bodies: the level that every compiled target shares."""

from xdsl.ir import Dialect

from .analysis import Access, MapAnalysis
from .builder import Body, MapBuilder, Scalar, identity
from .contraction import PAIRED, PLAIN, SCALED_BLOCKS, ContractOp, Factor, factor_of
from .copying import Copier
from .layers import LayersOp, add_weights, arrays_of, is_constant, layers_in, weights_of
from .ops import (
    OPS,
    AccessOp,
    AttendOp,
    DefineOp,
    EachOp,
    ForOp,
    JoinOp,
    LetOp,
    LocalOp,
    MapOp,
    NamingOp,
    NestOp,
    ReadOp,
    ReduceOp,
    ReductionOp,
    TileOp,
    UnorderedOp,
    ViewOp,
    WhenOp,
    WriteOp,
    YieldOp,
    enclosing,
    map_of,
    ranges_in,
    source_of,
    variables_of,
    yielded,
)
from .products import AttentionProducts, MatrixProduct, attention_products, matrix_product
from .schedules import MOST_ELEMENTS, SCHEDULE_KEY, LoopSchedule, Schedule, ScheduleAttr
from .walking import (
    all_maps,
    captured,
    discard,
    drop_unused_values,
    expressions_of,
    looked_up_in,
    maps_of,
    move_ops,
    stages_of,
)

DIALECT = Dialect("loop", [*OPS], [])

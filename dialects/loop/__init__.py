"""Index spaces with scalar bodies: the level that every compiled target shares."""

from xdsl.ir import Dialect

from .builder import Body, MapBuilder, Scalar, identity
from .copying import Copier
from .ops import (
    OPS,
    AccessOp,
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
    ViewOp,
    WhenOp,
    WriteOp,
    YieldOp,
    captured,
    enclosing,
    looked_up_in,
    map_of,
    maps_of,
    ranges_in,
    yielded,
)

DIALECT = Dialect("loop", [*OPS], [])

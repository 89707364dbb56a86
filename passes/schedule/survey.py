"""What a schedule needs to know of a map: its accesses, its work and what it allows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import loop, nn, simd
from ...dialects.loop import MapOp
from ...support import dtypes, indices, sizes
from ...support.sizes import Expr, Size
from ..costs import instructions_for
from ..loops.normalize import expressions_of

_TYPICAL_SIZE = 256  # stands for an open size in estimates


def estimate(size: Size, typical: int = _TYPICAL_SIZE) -> int:
    return max(0, sizes.substitute(size, dict.fromkeys(sizes.symbols_of(size), typical)))


def cost_of(op: Operation) -> int:
    return instructions_for(op.FUNCTION) if isinstance(op, simd.ComputeOp) else int(isinstance(op, simd.FmaOp))


@dataclass(frozen=True)
class Access:
    op: loop.AccessOp
    nests: tuple[loop.NestOp, ...]  # inside the map, outermost first
    looked_up: frozenset[str]  # the variables that its data-dependent indices come from

    @property
    def offset(self) -> Size:
        return self.op.offset

    @property
    def dtype(self) -> dtypes.DType:
        return simd.dtype_of(self.op.tensor)

    @property
    def constant(self) -> np.ndarray | None:
        return nn.constant_array(self.op.tensor)

    @property
    def is_write(self) -> bool:
        return isinstance(self.op, loop.WriteOp)

    @property
    def is_private(self) -> bool:
        """Whether the memory belongs to one point of the map. That of a band around the map does not."""
        source = self.op.tensor.owner
        return isinstance(source, loop.LocalOp) and loop.map_of(source) is loop.map_of(self.op)

    @property
    def is_reduced(self) -> bool:
        return any(isinstance(nest, loop.ReduceOp) for nest in self.nests)

    def stride(self, variable: Expr) -> Size | None:
        return None if str(variable) in self.looked_up else indices.stride(self.offset, variable)

    def varies_with(self, variable: Expr) -> bool:
        return self.stride(variable) != 0


class Survey:
    def __init__(self, kernel: MapOp) -> None:
        self.kernel, self.ranges = kernel, loop.ranges_in(kernel)
        self.ops = list(kernel.body.walk())
        self.nests = {op: self._nests_around(op) for op in self.ops}
        self.accesses: list[Access] = []
        self.control: set[str] = set()  # the variables that decide which ops run
        self.has_data_control = False
        sources: dict[object, frozenset[str]] = {}
        for op in self.ops:
            own = sizes.symbols_of(list(expressions_of(op)))
            looked_up = frozenset().union(*(sources.get(name, ()) for name in own))
            behind = own.union(
                looked_up,
                *(sources.get(value, self.ranges.extents) for value in op.operands[isinstance(op, loop.AccessOp) :]),
            )
            if isinstance(op, loop.AccessOp):
                self.accesses.append(Access(op, self.nests[op], looked_up))
            if isinstance(op, loop.NestOp | loop.WhenOp):
                self.control |= own
                self.has_data_control |= any(name in sources for name in own) or getattr(op, "exits", False)
            elif isinstance(op, loop.NamingOp):
                sources[str(op.symbol)] = behind
            else:
                sources.update(dict.fromkeys(op.results, behind))

    @staticmethod
    def _nests_around(op: Operation) -> tuple[loop.NestOp, ...]:
        return tuple(nest for nest in list(loop.enclosing(op))[-2::-1] if isinstance(nest, loop.NestOp))

    def most(self, size: Size) -> Size:
        found = self.ranges.bounds(size)
        if found is not None and not sizes.is_static(found) and isinstance(band := self.kernel.parent_op(), MapOp):
            found = loop.ranges_in(band).bounds(size)
        return 1 if found is None else found[1]

    def trips(self, op: Operation) -> Size:
        """How often the op runs at most, for one point of the map."""
        return sizes.product(self.most(extent) for nest in self.nests[op] for _, extent in nest.axes)

    @cached_property
    def operations(self) -> Size:
        """The arithmetic in the whole map."""
        counted = (op for op in self.ops if isinstance(op, simd.ComputeOp | simd.FmaOp | loop.YieldOp))
        kept = (op for op in counted if getattr(op, "FUNCTION", "") not in ("cast", "bitcast"))
        return self.kernel.trips * sizes.total(self.trips(op) * (1 + isinstance(op, simd.FmaOp)) for op in kept)

    @cached_property
    def traffic(self) -> Size:
        """The bytes that the map touches at most, or 0 if that is all of each tensor."""
        touched: dict[SSAValue, Size] = {}
        for op in (access.op for access in self.accesses if not isinstance(access.op.tensor.owner, loop.LocalOp)):
            touched[op.tensor] = touched.get(op.tensor, 0) + self.kernel.trips * self.trips(op)
        parts = [(nn.type_of(tensor), count) for tensor, count in touched.items()]
        if all(sizes.at_most(kind.count, count) for kind, count in parts):
            return 0
        return sizes.total(sizes.minimum(kind.count, count) * kind.dtype.itemsize for kind, count in parts)

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether running a point twice does no harm, so that the last tile may overlap the one before it."""
        written = {access.op.tensor for access in self.accesses if access.is_write and not access.is_private}
        return self.kernel.initial is None and all(a.is_write or a.op.tensor not in written for a in self.accesses)

    @cached_property
    def has_locals(self) -> bool:
        return any(isinstance(op, loop.LocalOp) for op in self.ops)

    @cached_property
    def element_bytes(self) -> int:
        stored = (access.dtype for access in self.accesses if access.is_write)
        return simd.lane_bytes((simd.dtype_of(value) for op in self.ops for value in op.results), stored)

    @cached_property
    def reduction(self) -> loop.ReduceOp | None:
        """The only loop in the body, if that is a reduction."""
        nests = [op for op in self.ops if op.regions]
        return nests[0] if len(nests) == 1 and isinstance(nests[0], loop.ReduceOp) else None

    def is_innermost(self, nest: Operation) -> bool:
        """Whether the nest is a reduction or a parallel loop that has no control flow inside it."""
        parallel = isinstance(nest, loop.ReduceOp | loop.EachOp)
        return parallel and not any(op.regions or isinstance(op, loop.LocalOp) for op in nest.regions[0].ops)

"""What a schedule needs to know of a map: its access patterns, its control flow and its amount of work."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from ...symbolic import indices, sizes
from ...symbolic.sizes import Expr, Size
from ...tensors import dtypes
from .. import nn, simd
from ..attributes import Array
from ..base import expect
from ..quick_operation import ops_in
from . import ops
from .contraction import SCALED_BLOCKS, ContractOp
from .layers import weights_of
from .ops import MapOp, NestOp
from .schedules import LoopSchedule
from .walking import expressions_of

_NO_NAMES: frozenset[str] = frozenset()


@dataclass
class Access:
    """One read or write."""

    op: ops.AccessOp
    offset: Size
    nests: tuple[NestOp, ...]  # the loops around it inside the map, outermost first
    looked_up: frozenset[str]  # the variables that its data-dependent indices come from
    constant: Array | None  # the tensor, if that is known
    is_write: bool
    is_private: bool  # the memory belongs to one point of this map, and not to a band around it
    is_reduced: bool  # it is inside a reduction

    @property
    def dtype(self) -> dtypes.DType:
        return simd.dtype_of(self.op.tensor)

    def stride(self, variable: Expr) -> Size | None:
        """In elements, for one step of the variable. None if that is not the same everywhere."""
        return None if self.looked_up and str(variable) in self.looked_up else indices.stride(self.offset, variable)

    def varies_with(self, variable: Expr) -> bool:
        return self.stride(variable) != 0


class MapAnalysis:
    def __init__(self, kernel: MapOp) -> None:
        self.kernel, self.ranges = kernel, ops.ranges_in(kernel)
        self.nests: dict[Operation, tuple[NestOp, ...]] = {}  # for each op, the loops around it inside the map
        self.accesses: list[Access] = []
        self.control: set[str] = set()  # the symbols that decide which ops run
        self.has_data_control = False  # whether data decides that too
        self._locals: set[SSAValue] = set()
        self._sources: dict[object, frozenset[str]] = {}  # the variables behind each value and each named index
        self._has_names = any(isinstance(op, ops.NamingOp) for op in kernel.walk())
        self._trips: dict[tuple[NestOp, ...], Size] = {(): 1}
        self._visit(kernel.body.block, ())
        self.ops = list(self.nests)

    def _visit(self, block: Block, nests: tuple[NestOp, ...]) -> None:
        is_reduced, sources = any(isinstance(nest, ops.ReductionOp) for nest in nests), self._sources
        for op in ops_in(block):
            self.nests[op] = nests
            looked_up = self._trace(op) if self._has_names else _NO_NAMES
            if isinstance(op, ops.AccessOp):
                tensor, is_write = op.tensor, isinstance(op, ops.WriteOp)
                constant = next(iter(weights_of(tensor)), None)
                is_private = tensor in self._locals
                self.accesses.append(
                    Access(op, op.offset, nests, looked_up, constant, is_write, is_private, is_reduced)
                )
            elif op.regions:
                own = sizes.symbols_of(expressions_of(op))
                self.control |= own
                self.has_data_control |= any(name in sources for name in own) or getattr(op, "exits", False)
                self._visit(op.regions[0].block, (*nests, op) if isinstance(op, NestOp) else nests)
            elif isinstance(op, ops.LocalOp):
                self._locals.add(op.result)

    def _trace(self, op: Operation) -> frozenset[str]:
        """Records which variables the op's results depend on. Gives those that reach it through a named index."""
        sources, own = self._sources, sizes.symbols_of(expressions_of(op))
        looked_up = _NO_NAMES.union(*(sources.get(name, ()) for name in own))
        values = op.operands[isinstance(op, ops.AccessOp) :]
        behind = own.union(looked_up, *(sources.get(value, self.ranges.extents) for value in values))
        if isinstance(op, ops.NamingOp):
            sources[str(op.symbol)] = behind
        elif not op.regions:
            sources.update(dict.fromkeys(op.results, behind))
        return looked_up

    def most(self, size: Size) -> Size:
        """An upper bound that mentions no variable."""
        found = self.ranges.bounds(size)
        if found is not None and not sizes.is_static(found) and isinstance(band := self.kernel.parent_op(), MapOp):
            found = ops.ranges_in(band).bounds(size)
        return 1 if found is None else found[1]

    def trips(self, op: Operation) -> Size:
        """How often the op runs at most, for one point of the map."""
        if (found := self._trips.get(nests := self.nests[op])) is None:
            found = self._trips[nests] = sizes.product(self.most(extent) for nest in nests for _, extent in nest.axes)
        return found

    @cached_property
    def operations(self) -> Size:
        """The arithmetic in the whole map. A multiply-add counts as two."""
        return self.kernel.trips * sizes.total(self.trips(op) * n for op in self.ops if (n := _operations_of(op)))

    @cached_property
    def traffic(self) -> Size:
        """The bytes that the map touches at most, or 0 if that is all of each tensor."""
        touched: dict[SSAValue, Size] = {}
        for op in (access.op for access in self.accesses if not isinstance(access.op.tensor.owner, ops.LocalOp)):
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

    @property
    def has_locals(self) -> bool:
        return bool(self._locals)

    @cached_property
    def element_bytes(self) -> int:
        """The width of a vector's lane."""
        stored = (access.dtype for access in self.accesses if access.is_write)
        return simd.lane_bytes((simd.dtype_of(value) for op in self.ops for value in op.results), stored)

    @cached_property
    def structured(self) -> list[Operation]:
        """The loops and branches."""
        return [op for op in self.ops if op.regions]

    @cached_property
    def reduction(self) -> ops.ReductionOp | None:
        """The only loop in the body, if that is a reduction."""
        found = self.structured
        return found[0] if len(found) == 1 and isinstance(found[0], ops.ReductionOp) else None

    @property
    def contraction(self) -> ContractOp | None:
        return self.reduction if isinstance(self.reduction, ContractOp) else None

    @cached_property
    def innermost(self) -> list[ops.UnorderedOp]:
        """The loops that could fill a vector, since they have no order and no control flow inside them."""
        is_plain = lambda nest: not any(op.regions or isinstance(op, ops.LocalOp) for op in ops_in(nest.body.block))
        return [op for op in self.structured if isinstance(op, ops.UnorderedOp) and op.axes and is_plain(op)]

    def is_uniform(self, variable: Expr) -> bool:
        """Whether all points along an axis of the map run the same ops, so that they can share a vector."""
        return str(variable) not in self.control and not self.has_data_control

    def expect_axis(self, variable: object) -> None:
        names = [str(axis) for axis, _ in self.kernel.axes]
        is_axis = isinstance(variable, Expr) and str(variable) in names
        expect(is_axis, f"{variable} is not an axis of the map, which has [{', '.join(names)}]")

    def expect_uniform(self, variable: Expr) -> None:
        expect(self.is_uniform(variable), f"points along {variable} run different ops, so they cannot share a tile")

    def expect_loops(self, schedule: LoopSchedule) -> None:
        """That the schedule's choices for the loops in the body are legal."""
        for name in ("loop_lanes", "unroll"):
            pairs = getattr(schedule, name)
            is_pair = lambda pair: isinstance(pair, tuple) and len(pair) == 2 and type(pair[1]) is int and pair[1] > 0
            expect(isinstance(pairs, tuple) and all(map(is_pair, pairs)), f"{name} is a list of [variable, count]")
        last = [nest.axes[-1][0] for nest in self.innermost]
        for variable, _ in schedule.loop_lanes:
            expect(variable in last, f"{variable} is not the last axis of an innermost loop that has no order")
        every = [axis for nest in self.structured if isinstance(nest, ops.UnorderedOp) for axis, _ in nest.axes]
        for variable, _ in schedule.unroll:
            expect(variable in every, f"{variable} is not an axis of a loop in the body that has no order")


def _operations_of(op: Operation) -> int:
    if isinstance(op, simd.ComputeOp):
        return int(op.FUNCTION not in ("cast", "bitcast"))
    if isinstance(op, ops.YieldOp):
        if not isinstance(contraction := op.parent_op(), ContractOp):
            return 1
        return 4 * (len(op.operands) - 3) if contraction.form == SCALED_BLOCKS else len(op.operands)
    return 8 if isinstance(op, simd.DotOp) else 2 * isinstance(op, simd.FmaOp)

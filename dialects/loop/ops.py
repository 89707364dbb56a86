"""Index spaces with scalar bodies. Bodies use the tensors and symbols around them, and compute with `simd` ops.

Indices are expressions in the loop variables. Every index is inside its tensor, which checks before the map ensure.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from xdsl.ir import Operation, Region, SSAValue
from xdsl.irdl import (
    operand_def,
    opt_operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    EffectInstance,
    IsTerminator,
    MemoryEffect,
    MemoryEffectKind,
    NoTerminator,
    Pure,
    RecursiveMemoryEffect,
)
from xdsl.utils.exceptions import VerifyException

from ...symbolic import indices, sizes
from ...symbolic.sizes import Expr, Shape, Size
from ...tensors import dtypes
from ..attributes import ShapedType, TensorType
from ..base import Axes, Op, OpList, expect, param
from ..effects import SYMBOLS, AllocatesResult, DefinesSymbols, ReadsFirstOperand, WritesFirstOperand
from ..simd import REDUCTIONS, TileType, can_be_read, dtype_of, fits, tile_type
from .schedules import SCHEDULE_KEY, ScheduleAttr

OPS = OpList()
loop_op = OPS.define


@loop_op
class YieldOp(Op):
    """Ends the body of a `loop.reduce`, a `loop.contract` or a `loop.for` with its values."""

    name = "loop.yield"
    values = var_operand_def(TileType)
    traits = traits_def(IsTerminator(), Pure())


def yielded(region: Region) -> Sequence[SSAValue]:
    last = region.block.last_op
    return last.operands if isinstance(last, YieldOp) else ()


class NestOp(Op):
    """An op that runs its body for each point of its axes."""

    axes: Axes = param(())
    body = region_def("single_block")

    @property
    def trips(self) -> Size:
        return sizes.product(extent for _, extent in self.axes)

    def verify_(self) -> None:
        for variable, extent in self.axes:
            expect(sizes.symbol_name(variable) and isinstance(extent, int | Expr), "an axis is 'name < extent'")


class _OuterEffects(MemoryEffect):
    """Those of a map's body that can be seen from outside it."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        if (effects := RecursiveMemoryEffect.get_effects(op)) is None:
            return None
        is_own = lambda value: isinstance(value, SSAValue) and op.is_ancestor(value.owner)
        outer = {effect for effect in effects if effect.resource != SYMBOLS and not is_own(effect.value)}
        if not op.results:
            return outer
        # It gives results only while tensors are values, which reading cannot disturb. A part of a join is a place.
        parts = [part for part in op.results if any(isinstance(use.operation, JoinOp) for use in part.uses)]
        writes = {effect for effect in outer if effect.kind is MemoryEffectKind.WRITE and effect.value is not None}
        return writes | {EffectInstance(MemoryEffectKind.ALLOC, part) for part in parts}


@loop_op
class MapOp(NestOp):
    """One kernel: runs its body at every point, in any order or all at once. The body's arguments are the results.

    A point may read back what it wrote itself, and two points that write one element write the same value. With an
    operand, the first result starts with that tensor's elements, in row-major order. The attribute `schedule` says
    how a [CPU](#cpu) or a [GPU](#gpu) runs it.

        %y = loop.map (i0 < 4) : tensor<4xf32> {
        ^bb0(%out: !nn.tensor<4xf32>):
          %v = loop.read %x[3 - i0] : f32
          loop.write %out[i0], %v
        }
    """

    name = "loop.map"
    initial = opt_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    strategy: str = param("")  # how a convolution is computed, for people and profiles
    nodes: tuple[str, ...] = param(())  # the nodes of the model that were fused into it
    traits = traits_def(NoTerminator(), _OuterEffects())

    def verify_(self) -> None:
        super().verify_()
        expect(tuple(self.body.block.arg_types) == tuple(self.result_types), "the body's arguments are the results")
        if self.initial is not None:
            expect(self.outputs and dtype_of(self.initial) == dtype_of(self.outputs[0]), "the operand starts a result")
        extents: dict[Expr, Size] = {}
        for variable, extent in _variables_in(self):
            expect(extents.setdefault(variable, extent) == extent, f"two of its variables are named {variable}")
        if (schedule := self.attributes.get(SCHEDULE_KEY)) is not None:
            expect(isinstance(schedule, ScheduleAttr), "its schedule must be an attribute such as #cpu.tiles<>")
            assert isinstance(schedule, ScheduleAttr)
            schedule.verify_on(self)


class UnorderedOp(NestOp):
    """A loop inside a map whose trips may run in any order. Tiling copies `lanes` and `unroll` from the schedule."""

    lanes: int = param(1)  # trips of the last axis that fill one vector
    unroll: tuple[int, ...] = param(())  # for each axis, the unroll factor

    def verify_(self) -> None:
        super().verify_()
        expect(all(isinstance(n, int) and n > 0 for n in (self.lanes, *self.unroll)), "lanes and unroll are counts")
        expect(len(self.unroll) in (0, len(self.axes)), "unroll has an entry for each axis")


@loop_op
class EachOp(UnorderedOp):
    """Runs its body at every point, in any order.

    loop.each (i1 < n) { … }
    """

    name = "loop.each"
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())


class ReductionOp(UnorderedOp):
    """Combines one term for each point, by the function `kind`."""

    result = result_def(TileType)
    traits = traits_def(RecursiveMemoryEffect())
    if TYPE_CHECKING:
        kind: str


@loop_op
class ReduceOp(ReductionOp):
    """Combines what its body yields at every point, in any order. A product that feeds a sum need not be rounded.

    %sum = loop.reduce (k0 < 64) <kind="add"> : f32 { … loop.yield %product }
    """

    name = "loop.reduce"
    kind: str = param()

    def verify_(self) -> None:
        super().verify_()
        expect(self.kind in REDUCTIONS, f"the kind must be one of {REDUCTIONS}")
        expect([value.type for value in yielded(self.body)] == [self.result.type], "the body yields one term")


@loop_op
class AttendOp(NestOp):
    """The body yields a score and a value at every point. The result sums the values, weighted by the scores' softmax.

    A softmax is NaN if every score is -inf, or if one is +inf or NaN. With `nan_is_zero`, its weights are then zeros.
    With the two int64 operands, only the points from the first up to the second count. With no points it gives zero.

        %y = loop.attend (k0 < n) : f32 { … loop.yield %score, %value }
    """

    name = "loop.attend"
    bounds = var_operand_def(TileType)
    nan_is_zero: bool = param(False)
    result = result_def(TileType)
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        super().verify_()
        kind = self.result.type
        expect(len(self.axes) == 1 and not kind.rank and kind.dtype.kind == "f", "it has one axis, and gives a float")
        expect([value.type for value in yielded(self.body)] == [kind, kind], "the body yields a score and a value")
        expect([*self.bounds.types] in ([], [tile_type(dtypes.I64)] * 2), "its bounds are two int64 scalars")
        expect(not any(isinstance(op, WriteOp) for op in self.body.walk()), "the body writes nothing")


@loop_op
class ForOp(NestOp):
    """Runs its body in order from `start` on, handing what each trip yields to the next.

    With `exits`, the first of these values is a boolean, and the loop ends as soon as it is false. `unroll` is the
    unroll factor.

        %total = loop.for %zero (k0 < n) : f32 { ^bb0(%sum: !simd.tile<f32>): … loop.yield %next }
    """

    name = "loop.for"
    initial = var_operand_def(TileType)
    outputs = var_result_def(TileType)
    start: Size = param(0)
    exits: bool = param(False)
    unroll: int = param(1)
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        super().verify_()
        expect(len(self.axes) == 1, "it has one axis")
        types = tuple(self.result_types)
        expect(tuple(self.body.block.arg_types) == types, "the body's arguments have the results' types")
        for values in (self.initial, yielded(self.body)):
            expect(len(values) == len(types) and all(map(fits, values, types)), "the carried values must fit")
        expect(not self.exits or types[:1] == (tile_type(dtypes.BOOL),), "a loop exits on a boolean scalar")
        trips = self.trips - self.start
        whole = isinstance(trips, int) and trips % max(self.unroll, 1) == 0 and not self.exits
        expect(self.unroll == 1 or (self.unroll > 1 and whole), "the unrolling must divide a fixed number of trips")


@loop_op
class TileOp(Op):
    """One register tile: runs its body for each `row` below `rows` and each `lane` below `lanes`, in any order.

    With `count`, only that many lanes run. The other parameters come from the schedule: `pack-weights` obeys `pack`,
    `dot` and `prefetch`, and `vectorize` obeys `roll_epilogue`. `prefetch=[n, total]` says that this is
    use `n` of `total` of the current panel of weights.

        loop.tile <rows=6, lanes=16> { loop.define <symbol=i1, extent=64, value=t1 * 16 + lane> … }
    """

    name = "loop.tile"
    rows: int = param(1)
    lanes: int = param(1)
    count: Size | None = param(None)
    pack: bool = param(False)
    dot: bool = param(False)
    prefetch: tuple[Size, Size] | None = param(None)
    roll_epilogue: bool = param(False)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    def local_symbols(self) -> Sequence[str]:
        return ("row", "lane")

    def verify_(self) -> None:
        expect(all(isinstance(n, int) and n > 0 for n in (self.rows, self.lanes)), "rows and lanes are counts")


@loop_op
class WhenOp(Op):
    """Runs its body if `low < high`.

    loop.when <low=i0, high=n> { … }
    """

    name = "loop.when"
    low: Size = param()
    high: Size = param()
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())


class NamingOp(Op):
    """Brings in a variable below `extent`, for the ops after it."""

    symbol: Expr = param()
    extent: Size = param()
    traits = traits_def(DefinesSymbols())

    def defined_symbols(self) -> Sequence[str]:
        return [str(self.symbol)]

    def verify_(self) -> None:
        expect(sizes.symbol_name(self.symbol), "the symbol must be a bare name")


@loop_op
class LetOp(NamingOp):
    """Makes an index of an integer that was computed. It is clamped, so that no data can lead outside a tensor.

    loop.let %id <symbol=g0, extent=30522>
    """

    name = "loop.let"
    value = operand_def(TileType)

    def verify_(self) -> None:
        super().verify_()
        expect(dtype_of(self.value) in (dtypes.I32, dtypes.I64), "an index is an int32 or an int64")


@loop_op
class DefineOp(NamingOp):
    """Names an index expression.

    loop.define <symbol=i1, extent=7, value=u0 % 7>
    """

    name = "loop.define"
    symbol: Expr = param()  # declared again, so that it prints first
    extent: Size = param()
    value: Size = param()


class AccessOp(Op):
    """An element of a tensor. With `shape`, the tensor is seen reshaped to it. A lone index is a row-major offset."""

    tensor = operand_def(ShapedType)
    index: tuple[Size, ...] = param(())
    shape: Shape | None = param(None)

    @property
    def seen_shape(self) -> Shape:
        kind: ShapedType = self.tensor.type  # pyright: ignore[reportAssignmentType]
        return self.shape if self.shape is not None else (kind.count,) if len(self.index) == 1 else kind.shape

    @property
    def offset(self) -> Size:
        return self.index[0] if len(self.index) == 1 else indices.flatten(self.index, self.seen_shape)

    def verify_(self) -> None:
        expect(len(self.index) == len(self.seen_shape), "the index must have an entry for each axis")
        expect(all(isinstance(item, int | Expr) for item in self.index), "an index is made of sizes")
        if isinstance(self.tensor.type, TensorType) and (ranges := _ranges_taken_whole(self)) is not None:
            for axis, (item, size) in enumerate(zip(self.index, self.seen_shape)):
                if (outside := ranges.reached_outside(item, size)) is not None:
                    where = f"axis {axis}, of size {size}" if len(self.index) > 1 else f"a tensor of {size} elements"
                    raise VerifyException(f"it is out of bounds: the index {item} reaches {outside} in {where}")


def _ranges_taken_whole(op: AccessOp) -> indices.Ranges | None:
    """The variables around the op, if it runs at every combination of their values. Others then stand for sizes."""
    around = list(enclosing(op))
    if not around or not isinstance(around[-1], MapOp) or isinstance(around[-1].parent_op(), MapOp):
        return None
    if not all(isinstance(x, NestOp) and getattr(x, "start", 0) == 0 and not getattr(x, "exits", 0) for x in around):
        return None
    axes = [axis for nest in around for axis in variables_of(nest)]
    extents = [extent for _, extent in axes]
    if 0 in extents or (0 in op.seen_shape and not sizes.is_static(extents)):
        return None
    named = {str(variable) for variable, _ in _variables_in(around[-1])} if sizes.symbols_of(extents) else set()
    return indices.Ranges(axes) if named.isdisjoint(sizes.symbols_of(extents)) else None


@loop_op
class ReadOp(AccessOp):
    """One element. At a lone index, a wider integer takes several elements at once.

    %v = loop.read %x[i0, 2 * i1 + k0] : f32
    """

    name = "loop.read"
    result = result_def(TileType)
    traits = traits_def(ReadsFirstOperand())

    @property
    def is_word(self) -> bool:
        return self.result.type.dtype != dtype_of(self.tensor)

    def verify_(self) -> None:
        super().verify_()
        is_readable = not self.is_word or (len(self.index) == 1 and can_be_read(self.tensor, self.result))
        expect(not self.result.type.rank and is_readable, "the value must have the tensor's element type")


@loop_op
class WriteOp(AccessOp):
    """Sets one element of a result of the map.

    loop.write %out[i0, i1], %v
    """

    name = "loop.write"
    tensor = operand_def(ShapedType)  # again, since xDSL puts a subclass's own operands first
    value = operand_def(TileType)
    traits = traits_def(WritesFirstOperand())

    def verify_(self) -> None:
        super().verify_()
        expect(self.value.type == tile_type(dtype_of(self.tensor)), "the value must have the tensor's element type")


@loop_op
class LocalOp(Op):
    """Unwritten memory that belongs to one point of the map. Only on a CPU may its size be open.

    %tile = loop.local : tensor<384xf32>
    """

    name = "loop.local"
    result = result_def(TensorType)
    traits = traits_def(AllocatesResult())

    def verify_(self) -> None:
        kernel = map_of(self) or self.parent_op()
        if kernel is not None and (symbols := sizes.symbols_of(self.result.type.shape)):
            expect(symbols.isdisjoint(ranges_in(kernel).extents), "its size must be the same at every point")


@loop_op
class ViewOp(Op):
    """The same elements under another shape, with no copy."""

    name = "loop.view"
    input = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(dtype_of(self.input) == dtype_of(self.result), "the element type stays")


def source_of(value: SSAValue) -> SSAValue:
    """The tensor behind any views."""
    while isinstance(value.owner, ViewOp):
        value = value.owner.input
    return value


@loop_op
class JoinOp(Op):
    """One tensor from results of maps that each wrote a part of it. They share its memory, so nothing is copied.

    %both = loop.join %left, %right : tensor<8x24xf32>
    """

    name = "loop.join"
    parts = var_operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        for part in self.parts:
            expect(isinstance(part.owner, MapOp) and part.type == self.result.type, "each part is a map's result")
            expect(sum(isinstance(use.operation, JoinOp) for use in part.uses) == 1, "a part is joined once")


def enclosing(op: Operation) -> Iterator[Operation]:
    """The ops around this one, from the inside out, as far as its map."""
    while not isinstance(op, MapOp) and (parent := op.parent_op()) is not None:
        yield (op := parent)


def map_of(op: Operation | None) -> MapOp | None:
    while op is not None and not isinstance(op, MapOp):
        op = op.parent_op()
    return op


def variables_of(op: Operation) -> Axes:
    """Those that the op itself brings in, with their extents."""
    return op.axes if isinstance(op, NestOp) else ((op.symbol, op.extent),) if isinstance(op, NamingOp) else ()


def _variables_in(kernel: Operation) -> list[tuple[Expr, Size]]:
    return [axis for op in kernel.walk() if isinstance(op, (NestOp, NamingOp)) for axis in variables_of(op)]


def ranges_in(kernel: Operation) -> indices.Ranges:
    """Every variable of a map. Their names are distinct."""
    return indices.Ranges(_variables_in(kernel))

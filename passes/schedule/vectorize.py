"""Copies the body of a map so that it computes a whole tile at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from ...dialects import loop, nn, simd
from ...dialects.loop import Body, Copier, Scalar, identity
from ...dialects.simd import LANE, ROW, Tile, dtype_of
from ...support import dtypes, sizes
from ...support.dtypes import BF16, F16, F32, I32, I64
from ...support.sizes import Size
from ...support.targets import Cpu
from . import approximations
from .survey import Survey, cost_of
from .tables import Panels

_CONVERSIONS = {
    (BF16, F32): approximations.from_bfloat16,
    (F32, BF16): approximations.to_bfloat16,
    (F16, F32): approximations.from_float16,
    (F32, F16): approximations.to_float16,
}


@dataclass(frozen=True)
class Setting:
    """What all the tiles of a map share."""

    survey: Survey
    cpu: Cpu
    add_constant: Callable[[np.ndarray], OpResult]
    packings: dict[object, OpResult] = field(default_factory=dict)
    panels: list[Panels] = field(default_factory=list)  # the packings that are whole matrices

    @property
    def width(self) -> int:
        return self.cpu.vector_bytes // self.survey.element_bytes


class Vectorizer(Copier):
    """The bindings mention `row` and `lane`. With `count`, only that many lanes are real."""

    start: Scalar | None = None  # what a sum starts from, if not from zero

    def __init__(
        self,
        setting: Setting,
        body: Body,
        bindings: Mapping[str, Size],
        tensors: Mapping[SSAValue, SSAValue],
        tile: Tile = (1, 1),
        count: Size | None = None,
    ) -> None:
        super().__init__(body, bindings, tensors)
        self.setting, self.varying = setting, {}
        self.local_lanes, self.widened = tile[1], set[SSAValue]()
        self.use_tile(tile, count)

    def use_tile(self, tile: Tile, count: Size | None = None) -> None:
        self.tile, self.count = tile, count
        self.varying |= {"row": (tile[0], 1), "lane": (1, tile[1])}
        self.body.ranges.add(ROW, tile[0])
        self.body.ranges.add(LANE, tile[1])

    def tile_for(self, size: Size) -> Tile:
        return simd.widest(self.varying.get(name, (1, 1)) for name in sizes.symbols_of(size))

    def load(self, tensor: SSAValue, offset: Size, dtype: dtypes.DType | None = None) -> Scalar:
        tile = self.tile_for(offset)
        count = self.count if tile[1] > 1 else None
        return self.body.pure(simd.LoadOp, [tensor], dtype or dtype_of(tensor), tile, index=(offset,), count=count)

    def store(self, tensor: SSAValue, offset: Size, value: Scalar) -> None:
        tile = simd.widest([self.tile_for(offset), value.tile])
        count = self.count if tile[1] > 1 else None
        self.body.add(simd.StoreOp.make([tensor, value.ssa], index=(offset,), tile=tile, count=count))

    def offset(self, op: loop.AccessOp) -> Size:
        if op.tensor in self.widened:
            return self.size(op.offset) * self.local_lanes + LANE
        return self.size(op.offset)

    def copy_local(self, op: loop.LocalOp) -> None:
        self.widened.update([op.result] if self.local_lanes > 1 else [])
        self.tensors[op.result] = self.body.local(op.result.type.dtype, (op.result.type.count * self.local_lanes,))

    def copy_read(self, op: loop.ReadOp) -> Scalar:
        value, array = self.load(self.tensor(op.tensor), self.offset(op)), nn.constant_array(op.tensor)
        multiplies = isinstance(op.result.get_user_of_unique_use(), simd.COMPUTE["mul"])
        if multiplies and value.dtype == I64 and array is not None and np.array_equal(array, array.astype(I32)):
            return value.cast(I32).cast(I64)  # which costs nothing, and allows the widening 32-bit multiplication
        return value

    def copy_write(self, op: loop.WriteOp) -> None:
        self.store(self.tensor(op.tensor), self.offset(op), self.values[op.value])

    def copy_index(self, op: simd.IndexOp) -> Scalar:
        return self.body.index(value := self.size(op.value), self.tile_for(value))

    def copy_let(self, op: loop.LetOp) -> None:
        super().copy_let(op)
        name = sizes.symbol_name(self.bindings[str(op.symbol)])
        if name and self.bindings[str(op.symbol)] in self.body.lets.values():
            self.varying.setdefault(name, self.values[op.value].tile)

    def copy_compute(self, op: simd.ComputeOp, operands: list[Scalar]) -> Scalar:
        dtype, cpu = op.result.type.dtype, self.setting.cpu
        if dtype == F32 and (found := approximations.approximated(op, operands[0])) is not None:
            return found
        if op.FUNCTION == "sigmoid":
            return 1 / ((-operands[0]).apply("exp") + 1)
        pair = (operands[0].dtype, dtype)
        if op.FUNCTION == "cast" and pair in _CONVERSIONS and not (F16 in pair and (cpu.has("f16c") or cpu.is_arm)):
            return _CONVERSIONS[pair](operands[0])
        return super().copy_compute(op, operands)

    def copy_for(self, op: loop.ForOp, **options: Any) -> list[Scalar]:
        return super().copy_for(op, tiles=[self.tile] * len(op.results))

    def copy_each(self, op: loop.EachOp) -> None:
        def visit(carried: Sequence[Scalar]) -> list[Scalar]:
            return self.copy_block(op.body.block)

        extent = self.extents(op)[-1]
        if lanes := self._inner_lanes(op):
            self._nest(op, op.axes[:-1], [], lambda _: self._sweep(op, extent, lanes, [], visit))
        else:
            self._nest(op, op.axes, [], visit)

    def copy_reduce(self, op: loop.ReduceOp) -> Scalar:
        start = [self.start or self.body.constant(identity(op.kind, op.result.type.dtype), op.result.type.dtype)]
        step = lambda carried: [self.accumulate(op, carried[0])]
        if not (lanes := self._inner_lanes(op)):
            return self._nest(op, op.axes, start, step)[0]
        sweep = lambda carried: self._sweep(op, self.extents(op)[-1], lanes, carried, step)
        (total,) = self._nest(op, op.axes[:-1], start, sweep, (self.tile[0], lanes))
        return self.body.pure(simd.FoldOp, [total], total.dtype, self.tile, kind=op.kind)

    def accumulate(self, op: loop.ReduceOp, total: Scalar) -> Scalar:
        term, dtype = loop.yielded(op.body)[0], total.dtype
        product = term.owner
        fuses = isinstance(product, simd.ComputeOp) and product.FUNCTION == "mul" and term.has_one_use()
        fuses = fuses and op.kind == "add" and dtypes.is_float(dtype) and product.parent is op.body.block
        for inner in op.body.ops:
            if not isinstance(inner, loop.YieldOp) and not (fuses and inner is product):
                self.copy(inner)
        if fuses and isinstance(product, Operation):
            a, b = (self.values[value] for value in product.operands)
            updated = a.fma(b, total)
        else:
            updated = self.body.compute(op.kind, total, self.values[term])
        if self.local_lanes == 1 and self.tile[1] > 1:
            if updated.tile != self.tile:  # the same term in every lane still counts once for each
                updated = (self.body.index(LANE, self.tile) >= 0).select(updated, total)
            if self.count is not None:
                updated = (self.body.index(LANE, (1, self.tile[1])).cast(dtypes.I32) < self.count).select(
                    updated, total
                )
        return updated

    def unrolling(self, op: loop.NestOp, extents: Sequence[Size]) -> int:
        """For the first of these nested loops."""
        if not isinstance(op, loop.ReduceOp) or not sizes.is_static(extents) or any(i.regions for i in op.body.ops):
            return 1
        trips, weight = math.prod(sizes.static(extents)), 1 + sum(cost_of(inner) for inner in op.body.ops)
        return sizes.static(extents)[0] if 0 < trips <= 9 and trips * weight <= 36 else 1

    def _nest(
        self,
        op: loop.NestOp,
        axes: Sequence[tuple[sizes.Expr, Size]],
        carried: Sequence[Scalar],
        visit: Callable[[Sequence[Scalar]], Sequence[Scalar]],
        tile: Tile | None = None,
    ) -> list[Scalar]:
        if not axes:
            return list(visit(carried))

        def trip(counter: Size, *values: Scalar) -> list[Scalar]:
            self.bindings[str(axes[0][0])] = counter
            return self._nest(op, axes[1:], values, visit, tile)

        extents = [self.size(extent) for _, extent in axes]
        unroll = 1 if tile else self.unrolling(op, extents)
        prefix = "k" if isinstance(op, loop.ReduceOp) else "j"
        return self.body.loop(extents[0], trip, carried, [tile or self.tile] * len(carried), prefix, unroll=unroll)

    def _inner_lanes(self, op: loop.NestOp) -> int | None:
        """The lanes of a loop in the body, if it is this loop that fills the vectors."""
        if self.tile[1] > 1 or not self.setting.survey.is_innermost(op):
            return None
        extent, width = self.extents(op)[-1], self.setting.width
        weight = sum(cost_of(inner) for inner in op.body.ops)
        most = 1 if weight > 24 else 2 if weight > 6 or self.tile[0] > 1 or not isinstance(extent, int) else 4
        if not isinstance(extent, int):
            return most * width
        if extent <= most * width:
            return extent if extent > 1 else None
        return next((n * width for n in range(most, 1, -1) if extent % (n * width) == 0), most * width)

    def _sweep(
        self,
        op: loop.NestOp,
        extent: Size,
        lanes: int,
        carried: Sequence[Scalar],
        visit: Callable[[Sequence[Scalar]], Sequence[Scalar]],
    ) -> list[Scalar]:
        """Runs over the last axis in whole tiles, and then in one that is partly filled."""
        rows = self.tile[0]

        def trip(start: Size, count: Size | None, values: Sequence[Scalar]) -> Sequence[Scalar]:
            self.use_tile((rows, lanes), count)
            self.bindings[str(op.axes[-1][0])] = start + LANE
            return visit(values)

        tiles, left = [(rows, lanes)] * len(carried), extent % lanes
        if extent // lanes != 0:
            carried = self.body.loop(extent // lanes, lambda t, *v: trip(t * lanes, None, v), carried, tiles, "j")
        if left != 0:
            last = lambda _, *values: trip(extent - left, left, values)
            carried = self.body.loop(sizes.minimum(left, 1), last, carried, tiles, "j")
        self.use_tile((rows, 1))
        return list(carried)

"""Copies a scalar body so that it computes a whole register tile at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...dialects import loop, nn, simd
from ...dialects.loop import Body, Copier, Scalar, identity
from ...dialects.simd import LANE, ROW, Tile, dtype_of
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors import dtypes
from .online_softmax import Running, key_range

Visit = Callable[[Sequence[Scalar]], Sequence[Scalar]]  # emits one trip: takes what a loop carries, and gives it anew


class Vectorizer(Copier):
    """The bindings mention `row` and `lane`. With `count`, only that many lanes are real.

    A loop in the body that has `lanes` fills the vectors itself, so nothing in it may vary with the tile's lanes.
    """

    def __init__(
        self,
        body: Body,
        bindings: Mapping[str, Size],
        tensors: Mapping[SSAValue, SSAValue] | None = None,
        tile: Tile = (1, 1),
        count: Size | None = None,
    ) -> None:
        super().__init__(body, bindings, tensors)
        self.varying: dict[str, Tile] = {}  # the symbols that differ within the tile
        self.local_lanes, self.widened = tile[1], set[SSAValue]()  # each lane gets its own copy of a loop.local
        self.is_sweeping = False  # whether the lanes are trips of a loop in the body
        self.use_tile(tile, count)

    def use_tile(self, tile: Tile, count: Size | None = None) -> None:
        self.tile, self.count = tile, count
        self.varying |= {"row": (tile[0], 1), "lane": (1, tile[1])}
        self.body.ranges.add(ROW, tile[0])
        self.body.ranges.add(LANE, tile[1])

    def tile_for(self, size: Size) -> Tile:
        return simd.widest([self.varying[name] for name in sizes.symbols_of(size) if name in self.varying])

    def load(self, tensor: SSAValue, offset: Size, dtype: dtypes.DType | None = None) -> Scalar:
        tile = self.tile_for(offset)
        count = self.count if tile[1] > 1 else None
        if count is not None and loop.is_constant(tensor):
            is_padded = dtype in (None, dtype_of(tensor)) and self.body.ranges.within(offset, nn.type_of(tensor).count)
            count = None if is_padded else count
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
        return self.load(self.tensor(op.tensor), self.offset(op), op.result.type.dtype)

    def copy_write(self, op: loop.WriteOp) -> None:
        self.store(self.tensor(op.tensor), self.offset(op), self.values[op.value])

    def copy_prefetch(self, op: simd.PrefetchOp) -> None:
        self.body.add(simd.PrefetchOp.make([self.tensor(op.buffer)], index=(self.size(op.offset),)))

    def copy_index(self, op: simd.IndexOp) -> Scalar:
        return self.body.index(value := self.size(op.value), self.tile_for(value))

    def copy_let(self, op: loop.LetOp) -> None:
        super().copy_let(op)
        name = sizes.symbol_name(self.bindings[str(op.symbol)])
        if name and self.bindings[str(op.symbol)] in self.body.lets.values():
            self.varying[name] = self.values[op.value].tile

    def copy_for(self, op: loop.ForOp, **options: Any) -> list[Scalar]:
        return super().copy_for(op, tiles=[self.tile] * len(op.results))

    def copy_each(self, op: loop.EachOp) -> None:
        self._loops(op, [], lambda _: self.copy_block(op.body.block))

    def copy_reduce(self, op: loop.ReductionOp) -> Scalar:
        dtype, initial = op.result.type.dtype, [self.values[value] for value in op.operands]
        fresh = lambda: [self.body.constant(identity(op.kind, dtype), dtype)]
        step = lambda carried: [self.accumulate(op, carried[0])]
        if op.lanes == 1:
            return self._loops(op, initial or fresh(), step)[0]
        (partial,) = self._loops(op, fresh(), step)
        total = self.body.pure(simd.FoldOp, [partial], dtype, (partial.tile[0], 1), kind=op.kind)
        return total + initial[0] if initial else total

    def copy_contract(self, op: loop.ContractOp) -> Scalar:
        return self.copy_reduce(op)

    def copy_attend(self, op: loop.AttendOp) -> Scalar:
        def trip(index: Size, peak: Scalar, total: Scalar, part: Scalar) -> list[Scalar]:
            self.bind(op, [index])
            score, value = self.copy_block(op.body.block)
            key = self.body.index(index)
            is_seen = (key >= first) & (key < end)
            now = Running(op, peak, total, [part]).raised_to(score := is_seen.select(score, -math.inf))
            weight = now.weight(score)
            return [now.peak, now.total + weight, is_seen.select(weight.fma(value, now.sums[0]), part)]

        (extent,), (first, end) = self.extents(op), key_range(self, op)
        peak, total, part = self.body.loop(extent, trip, Running.start(self.body, op), [self.tile] * 3, "k")
        return Running(op, peak, total, [part]).results(first < end)[0]

    def accumulate(self, op: loop.ReductionOp, total: Scalar) -> Scalar:
        """One trip of a reduction."""
        if isinstance(op, loop.ContractOp):
            updated = add_products(op, self.copy_block(op.body.block), total)
        else:
            updated = self._add_term(op, total)
        if self.is_sweeping:
            if updated.tile != self.tile:  # the same term in every lane still counts once for each
                updated = (self.body.index(LANE, self.tile) >= 0).select(updated, total)
            if self.count is not None:
                is_real = self.body.index(LANE, (1, self.tile[1])).cast(dtypes.I32) < self.count
                updated = is_real.select(updated, total)
        return updated

    def _add_term(self, op: loop.ReductionOp, total: Scalar) -> Scalar:
        """A sum of squares, or of any other product of floats, uses multiply-adds."""
        term, products = loop.yielded(op.body)[0], list[Operation]()
        while op.kind == "add" and dtypes.is_float(total.dtype) and term is not None and term.has_one_use():
            if not isinstance(product := term.owner, simd.FmaOp | simd.COMPUTE["mul"]) or product.parent_op() is not op:
                break
            products.insert(0, product)
            term = product.addend if isinstance(product, simd.FmaOp) else None
        for inner in op.body.block.ops:
            if not isinstance(inner, loop.YieldOp) and inner not in products:
                self.copy(inner)
        total = total if term is None else self.body.compute(op.kind, total, self.values[term])
        for product in products:
            total = self.values[product.operands[0]].fma(self.values[product.operands[1]], total)
        return total

    def _loops(self, op: loop.UnorderedOp, carried: Sequence[Scalar], visit: Visit, axis: int = 0) -> list[Scalar]:
        """The op's loops from this axis on."""
        if axis == len(op.axes):
            return list(visit(carried))
        if op.lanes > 1 and axis == len(op.axes) - 1:
            return self._sweep(op, carried, visit)

        def trip(counter: Size, *values: Scalar) -> list[Scalar]:
            self.bindings[str(op.axes[axis][0])] = counter
            return self._loops(op, values, visit, axis + 1)

        extent, tile = self.size(op.axes[axis][1]), (self.tile[0], op.lanes) if op.lanes > 1 else self.tile
        prefix = "k" if isinstance(op, loop.ReductionOp) else "j"
        return self.body.loop(extent, trip, carried, [tile] * len(carried), prefix, unroll=_unrolling(op, axis, extent))

    def _sweep(self, op: loop.UnorderedOp, carried: Sequence[Scalar], visit: Visit) -> list[Scalar]:
        """Runs over the last axis in whole vectors, and then in one that is partly filled."""
        outer, rows, lanes, (variable, extent) = (self.tile, self.count), self.tile[0], op.lanes, op.axes[-1]

        def trip(start: Size, count: Size | None, values: Sequence[Scalar]) -> Sequence[Scalar]:
            self.use_tile((rows, lanes), count)
            self.bindings[str(variable)] = start + LANE
            return visit(values)

        extent = self.size(extent)
        extent = extent if self.body.ranges.at_most(0, extent) else sizes.maximum(extent, 0)
        tiles, whole, left, self.is_sweeping = [(rows, lanes)] * len(carried), extent // lanes, extent % lanes, True
        if whole != 0:
            unroll = _unrolling(op, len(op.axes) - 1, whole)
            carried = self.body.loop(whole, lambda t, *v: trip(t * lanes, None, v), carried, tiles, "j", unroll=unroll)
        if left != 0:
            last = lambda _, *values: trip(extent - left, left, values)
            carried = self.body.loop(sizes.minimum(left, 1), last, carried, tiles, "j")
        self.is_sweeping = False
        self.use_tile(*outer)
        return list(carried)


def _unrolling(op: loop.UnorderedOp, axis: int, trips: Size) -> int:
    return math.gcd(op.unroll[axis], trips) if op.unroll and isinstance(trips, int) and trips > 0 else 1


def add_products(op: loop.ContractOp, factors: Sequence[Scalar], total: Scalar) -> Scalar:
    """One step of a contraction, from its factors as they are stored."""
    if op.form == loop.PAIRED:
        a0, b0, a1, b1, a2, b2 = factors
        return a2.fma(b2, (a0 + b1).fma(a1 + b0, total))
    if op.form == loop.SCALED_BLOCKS:
        a0, b0, a1, b1, *words = factors
        is_exact = a1.dtype == dtypes.I32
        whole = a1 * b1 if is_exact else total.body.constant(0, dtypes.I32)
        for pair in zip(words[::2], words[1::2]):
            whole = total.body.pure(simd.DotOp, [*pair, whole], dtypes.I32, parts=op.dot, small=op.small)
        block = whole.cast(total.dtype)
        return ((block if is_exact else b1.fma(a1, block)) * b0).fma(a0, total)
    lhs, rhs = factors
    if op.dot is not None:
        return total.body.pure(simd.DotOp, [lhs, rhs, total], total.dtype, parts=op.dot)
    return multiply_add(widened(op, lhs, is_rhs=False), widened(op, rhs, is_rhs=True), total)


def widened(op: loop.ContractOp, factor: Scalar, is_rhs: bool) -> Scalar:
    """The number that a stored factor stands for."""
    value = factor.cast(op.result.type.dtype)
    return value + op.offset if is_rhs and op.offset else value


def multiply_add(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
    return a.fma(b, total) if dtypes.is_float(total.dtype) else total + a * b

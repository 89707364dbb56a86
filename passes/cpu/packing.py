"""Stores weights in the order in which a register tile reads them, and groups integers for dot products."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import loop, nn, simd
from ...dialects.attributes import Derived
from ...dialects.loop import Body, MapOp, ReadOp, Scalar
from ...dialects.program import target_of
from ...dialects.quick_operation import ops_in
from ...dialects.simd import LANE, dtype_of, tile_type
from ...machines.cpus import Cpu
from ...symbolic import indices, sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import I16, I32, I64, DType
from ..kernels.packing import Packed, is_worth_packing, redirect, release_unused
from ..kernels.tied_tables import Panels, TiedTables, Weights, matrix_at
from ..needs import needs
from .forms import TILED

_PART = sizes.symbol("_part")  # which of the integers in one word
FixedAxes = list[tuple[Expr, int]]


@needs(TILED)
class PackWeights(ModulePass):
    """Obeys `pack`, `dot` and `prefetch` on each `loop.tile`: its weights become panels that it reads straight through.

        loop.tile <lanes=16, pack=True> { … %b = loop.read %w[k0 * 64 + i1] : f32 … }

    becomes, with the 32 × 64 weights stored as 4 panels of 32 × 16:

        loop.tile <lanes=16> { … %b = loop.read %panels[t1 * 512 + k0 * 16 + lane] : f32 … }

    A table that has the same elements as such weights, as a tied embedding does, is looked up in the panels.
    """

    name = "pack-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine, tables = target_of(op).machine_as(Cpu, self.name), TiedTables(op)
        for kernel in list(loop.maps_of(op)):
            ops = list(kernel.walk())
            _narrow_multipliers([inner for inner in ops if isinstance(inner, ReadOp)])
            if tiles := [inner for inner in ops if isinstance(inner, loop.TileOp) and inner.pack]:
                packer = _Packer(kernel, machine, tables)
                for tile in tiles:
                    packer.pack(tile)
                release_unused(packer.sources)
                for panels in packer.matrices:
                    tables.offer(panels)


def _narrow_multipliers(reads: Sequence[ReadOp]) -> None:
    """Shows that an int64 constant fits 32 bits. That costs nothing, and allows the widening 32-bit multiplication."""
    for read in (read for read in reads if read.result.type.dtype == I64 and read.parent is not None):
        user, array = read.result.get_user_of_unique_use(), nn.constant_array(read.tensor)
        if isinstance(user, simd.COMPUTE["mul"]) and array is not None and np.array_equal(array, array.astype(I32)):
            narrowed = Scalar(Body(read.parent, read.next_op), read.result).cast(I32).cast(I64)  # pyright: ignore
            user.operands[list(user.operands).index(read.result)] = narrowed.ssa


class _Packer:
    """For one kernel, whose whole and partial tiles share their panels."""

    def __init__(self, kernel: MapOp, machine: Cpu, tables: TiedTables) -> None:
        self.tables = tables
        self.kernel, self.machine, self.ranges = kernel, machine, loop.ranges_in(kernel)
        self.looked_up = loop.looked_up_in(kernel)
        self.made: dict[object, SSAValue] = {}
        self.sources: list[SSAValue] = []
        self.matrices: list[Panels] = []  # the panels that hold a whole matrix

    def pack(self, tile: loop.TileOp) -> None:
        self.tile, ops = tile, list(tile.body.block.ops)
        self.bindings = {str(op.symbol): op.value for op in ops if isinstance(op, loop.DefineOp)}
        self.ranges.add(simd.ROW, tile.rows)
        self.ranges.add(LANE, tile.lanes)
        for reduction in (op for op in ops if isinstance(op, loop.ReductionOp)):
            if tile.dot and isinstance(reduction, loop.ContractOp) and self._use_dot_products(reduction):
                continue
            if isinstance(reduction, loop.ContractOp) and self._pack_consecutive_terms(reduction):
                continue
            for read in [op for op in ops_in(reduction.body.block) if isinstance(op, ReadOp)]:
                if not (weights := _sources(read)):
                    continue
                if reduction.lanes > 1:
                    self._transpose(reduction, read, loop.arrays_of(read.tensor))
                elif (found := self._panels(reduction, read, weights, self._in_tile(read.offset))) is not None:
                    redirect(read, *found)
        tile.pack, tile.dot, tile.prefetch = False, False, None

    def _in_tile(self, offset: Size) -> Size:
        return self.ranges.simplify(sizes.substitute(offset, self.bindings))

    def _fixed_axes(self, offset: Size) -> FixedAxes | None:
        """The loop variables in the offset, outermost first, unless it depends on the row, on data or on a size."""
        names, extents = sizes.symbols_of(offset) - {"lane", str(_PART)}, self.ranges.extents
        if "row" in names or names & self.looked_up or not all(isinstance(extents.get(name), int) for name in names):
            return None
        return [(sizes.symbol(name), sizes.fixed(extent)) for name, extent in extents.items() if name in names]

    def _transpose(self, reduction: loop.ReductionOp, read: ReadOp, arrays: Sequence[np.ndarray]) -> None:
        """Where the reduction axis is vectorised, makes the weights contiguous along it."""
        axes, (variable, _) = self._fixed_axes(read.offset), reduction.axes[-1]
        if axes is None or indices.stride(read.offset, variable) in (0, 1):
            return
        if is_worth_packing(arrays[0], math.prod(shape := tuple(extent for _, extent in axes))):
            if (key := (read.tensor, read.offset)) not in self.made:
                self.made[key] = loop.add_weights(self.kernel, [Packed(own, read.offset, axes) for own in arrays])
                self.sources.append(read.tensor)
            redirect(read, self.made[key], indices.flatten([name for name, _ in axes], shape))

    def _pack_consecutive_terms(self, op: loop.ContractOp) -> bool:
        """Where each step reads the next few terms of one matrix, they share a panel, which is one stream to fetch."""
        reads = [read for read in ops_in(op.body.block) if isinstance(read, ReadOp) and _sources(read)]
        if len(reads) < 2 or op.lanes > 1 or len({read.tensor for read in reads}) > 1:
            return False
        (first, second, *_), (variable, _), terms = reads, op.axes[-1], len(reads)
        gap = second.offset - first.offset
        is_even = all(read.offset == first.offset + at * gap for at, read in enumerate(reads))
        if not is_even or indices.stride(first.offset, variable) != terms * gap:
            return False
        by_term = self._in_tile(first.offset - variable * (terms - 1) * gap)
        if (found := self._panels(op, first, _sources(first), by_term, terms=terms)) is None:
            return False
        for at, read in enumerate(reads):
            redirect(read, found[0], found[1] + at * nn.shape_of(found[0])[-1])
        return True

    def _panels(
        self,
        reduction: loop.ReductionOp,
        read: ReadOp,
        arrays: Sequence[Weights],
        offset: Size,
        parts: int = 1,
        terms: int = 1,
    ) -> tuple[SSAValue, Size] | None:
        """The packed weights and the offset in them. Each lane has `parts` elements in a row.

        A step of the reduction takes `terms` terms, which is what its last variable counts in `offset`.
        """
        steps, lanes, array = self._fixed_axes(offset), self.tile.lanes, arrays[0]
        if steps is None or not indices.mentions(offset, LANE) or (terms > 1 and steps[-1:] != [reduction.axes[-1]]):
            return None
        axes = [*steps[:-1], *((variable, extent * terms) for variable, extent in steps[-1:])]
        shape = tuple(extent for _, extent in axes)
        if not is_worth_packing(array, math.prod(shape) * lanes * parts):
            return None
        width = self.machine.vector_bytes // max(reduction.result.type.dtype.itemsize, 4)
        pitch = lanes if lanes <= width else math.ceil(lanes / width) * width
        if (key := (read.tensor, offset, shape, array.dtype)) not in self.made:
            every = [*axes, (LANE, lanes), (_PART, parts)]
            panels = [Packed(own, offset, every, (*shape, pitch, parts), (*shape, pitch * parts)) for own in arrays]
            self.made[key] = loop.add_weights(self.kernel, panels)
            self.sources.append(read.tensor)
            if parts == len(arrays) == 1 and self.tables.has_one_like(array):
                matrix = _matrix_of(array, offset, axes, lanes)
                self.matrices += [] if matrix is None else [Panels(matrix, self.made[key], lanes)]
        step = indices.flatten([variable for variable, _ in steps], tuple(extent for _, extent in steps))
        self._prefetch(reduction, read, self.made[key], steps, step, terms * pitch * parts)
        return self.made[key], (step * terms * pitch + LANE) * parts

    def _prefetch(
        self, reduction: loop.ReductionOp, read: ReadOp, weights: SSAValue, axes: FixedAxes, step: Size, pitch: int
    ) -> None:
        """Each use of this panel fetches its share of the next, so that memory and arithmetic overlap throughout."""
        if self.tile.prefetch is None:
            return
        (turn, turns), line = self.tile.prefetch, self.machine.line_bytes // dtype_of(weights).itemsize
        inner = [axis for axis in axes if axis[0] in dict(reduction.axes)]
        within = indices.flatten([variable for variable, _ in inner], tuple(extent for _, extent in inner))
        steps, share = math.prod(extent for _, extent in inner), sizes.ceildiv(pitch, turns)
        start = (step - within + steps) * pitch + (turn * steps + within) * share
        if isinstance(share, int):
            places: list[Size] = [*range(0, share, line)]
        else:  # enough for as few as two uses
            count = math.ceil(pitch / 2 / line)
            places = [share * at // count for at in range(count)]
        for place in places:
            reduction.body.block.insert_op_before(simd.PrefetchOp.make([weights], index=(start + place,)), read)

    def _use_dot_products(self, op: loop.ContractOp) -> bool:
        """Rewrites the contraction to one of 32-bit words, if it can."""
        reads, types = op.reads, op.stored_types
        if reads is None or not has_dot_product(op, self.machine) or op.lanes > 1:
            return False
        (x, weights), (variable, extent), parts = reads, op.axes[-1], 4 // types[1].itemsize
        if not indices.mentions(self._in_tile(x.offset), LANE) and has_whole_words(op):
            self.ranges.add(variable, extent // parts)
            offset = self._in_tile(sizes.substitute(weights.offset, {str(variable): variable * parts + _PART}))
            if (found := self._panels(op, weights, _sources(weights), offset, parts)) is None:
                self.ranges.add(variable, extent)
                return False
            op.axes = (*op.axes[:-1], (variable, extent // parts))
            word = _word(x.tensor, sizes.substitute(x.offset, {str(variable): variable * parts}))
            Rewriter.replace_op(x, word)
            if op.offset:
                self._add_row_sums(op, word, (types[0], types[1]))
        elif types[1] == I16 and not op.offset:  # each word holds one weight, and a zero for the other half of `x`
            words = [array.view(np.uint16).astype(I32) for array in loop.arrays_of(weights.tensor)]
            found = self._panels(op, weights, words, self._in_tile(weights.offset))
            if found is None:
                return False
            end = op.body.block.last_op
            assert end is not None
            end.operands[0] = Scalar(Body(op.body.block, end), x.result).cast(I32).ssa
        else:
            return False
        Rewriter.replace_op(weights, _word(*found))
        op.dot, op.offset = (types[0], types[1]), 0
        return True

    def _add_row_sums(self, op: loop.ContractOp, word: ReadOp, types: tuple[DType, DType]) -> None:
        """The sum of `x * offset`, as the start of the contraction. Here it is the terms that fill the vectors."""
        assert op.parent is not None
        body = Body(op.parent, op)
        ones = body.constant(np.ones(4 // types[1].itemsize, types[1]).view(I32).item(), I32)
        block = Block([words := _word(word.tensor, word.offset), loop.YieldOp.make([words.result, ones.ssa])])
        lanes = min(self.machine.vector_bytes // 4, sizes.fixed(op.axes[-1][1]))
        roles = {"rows": (*op.batch, *op.rows, *op.columns)}
        body.add(
            sums := loop.ContractOp.make(
                (), [op.result.type], [Region(block)], axes=op.axes, dot=types, lanes=lanes, **roles
            )
        )
        start = Scalar(body, sums.result) * op.offset
        op.operands = [(start if op.initial is None else start + Scalar(body, op.initial)).ssa]


def has_dot_product(op: loop.ContractOp, machine: Cpu) -> bool:
    """Whether the machine has an instruction for the products of these stored numbers with constant weights."""
    if op.stored_types not in machine.dot_products or (reads := op.reads) is None:
        return False
    if op.result.type.dtype != simd.dot_type((op.stored_types[0], op.stored_types[1])):
        return False
    return loop.is_constant(reads[1].tensor) and isinstance(op.trips, int) and op.trips > 0


def has_whole_words(op: loop.ContractOp) -> bool:
    """Whether the left factors along the last axis lie side by side, and fill 32-bit words."""
    assert op.reads is not None
    (variable, extent), x = op.axes[-1], op.reads[0]
    return indices.stride(x.offset, variable) == 1 and extent % (4 // x.result.type.dtype.itemsize) == 0


def _sources(read: ReadOp) -> list[Weights]:
    """Each layer's weights. Those that are derived are made only when they are written to their panels."""
    return [held if isinstance(held, Derived) else held.array for held in loop.weights_of(read.tensor)]


def _word(tensor: SSAValue, offset: Size) -> ReadOp:
    return ReadOp.make([tensor], [tile_type(I32)], index=(offset,))


def _matrix_of(array: Weights, offset: Size, axes: Sequence[tuple[Expr, int]], lanes: int) -> Weights | None:
    """The array as terms × columns, if the axes are panels of its columns and then its terms."""
    if len(axes) != 2 or (size := math.prod(array.shape)) % axes[1][1]:
        return None
    (panel, panels), (term, terms) = axes
    columns = size // terms
    column = indices.Ranges(axes).simplify(sizes.minimum(panel * lanes, columns - lanes)) + LANE
    return matrix_at(array, offset, term, terms, column) if lanes <= columns <= panels * lanes else None

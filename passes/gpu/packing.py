"""Stores a contraction's weights panel by panel, so that the columns which are read together lie side by side."""

from __future__ import annotations

import math
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import gpu, loop
from ...dialects.loop import SCHEDULE_KEY, MapAnalysis, MapOp
from ...dialects.simd import LANE
from ...symbolic import indices, sizes
from ..kernels.packing import Packed, is_worth_packing, redirect, release_unused
from ..kernels.scheduled import schedule_of
from ..kernels.tied_tables import Panels, TiedTables, matrix_at

_PANEL = sizes.symbol("_panel")


class PackGpuWeights(ModulePass):
    """Obeys `pack` in `#gpu.tiles` and `#gpu.matrices`. The last panel is padded, so that it needs no mask.

        %b = loop.read %w[k0 * 256 + i1] : f32

    becomes, with the 32 × 256 weights stored as 4 panels of 32 × 64:

        %b = loop.read %panels[(i1 // 64) * 2048 + k0 * 64 + i1 % 64] : f32

    A table that has the same elements as such weights, as a tied embedding does, is looked up in the panels.
    """

    name = "pack-gpu-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tables = TiedTables(op)
        for kernel in list(loop.maps_of(op)):
            schedule = schedule_of(kernel)
            if not isinstance(schedule, gpu.Tiles | gpu.Matrices) or not schedule.pack:
                continue
            if product := loop.matrix_product(MapAnalysis(kernel)):
                for read in (read for read in product.right.ops if isinstance(read, loop.ReadOp)):
                    _pack(kernel, product, read, schedule.panel if isinstance(schedule, gpu.Tiles) else 1, tables)
                kernel.attributes[SCHEDULE_KEY] = type(kernel.attributes[SCHEDULE_KEY])(replace(schedule, pack=False))  # pyright: ignore


def _pack(kernel: MapOp, product: loop.MatrixProduct, read: loop.ReadOp, width: int, tables: TiedTables) -> None:
    source, arrays, old, (column, columns) = read.tensor, loop.arrays_of(read.tensor), read.offset, product.column
    every = (*product.batch, (_PANEL, sizes.ceildiv(columns, width)), *product.contraction.axes)
    axes = [(variable, extent) for variable, extent in every if variable == _PANEL or indices.mentions(old, variable)]
    variables, shape = [column // width if v == _PANEL else v for v, _ in axes], tuple(extent for _, extent in axes)
    if not arrays or not sizes.is_static(shape) or sizes.symbols_of(old) != sizes.symbols_of(variables):
        return
    if not is_worth_packing(array := arrays[0], math.prod(sizes.static(shape)) * width):
        return
    offset = sizes.substitute(old, {str(column): _PANEL * width + LANE})
    order = [*((variable, sizes.fixed(extent)) for variable, extent in axes), (LANE, width)]
    weights = loop.add_weights(kernel, [Packed(own, offset, order) for own in arrays])
    redirect(read, weights, indices.flatten(variables, shape) * width + column % width)
    release_unused([source])
    term, terms = axes[-1]
    is_matrix = len(arrays) == 1 and len(axes) == 2 and term != _PANEL and array.size == terms * columns
    if is_matrix and (matrix := matrix_at(array, old, term, sizes.fixed(terms), column)) is not None:
        tables.offer(Panels(matrix, weights, width, is_padded=True))

"""Writes a schedule on each map. All that is decided for a GPU is decided here."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import gpu, loop, simd
from ...dialects.base import node_name
from ...dialects.loop import MapAnalysis, ScheduleAttr
from ...dialects.program import target_of
from ...errors import UnsupportedError
from ...machines.gpus import Gpu
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors import dtypes
from ..costs import estimate
from ..host.forms import TENSORS
from ..kernels.scheduled import is_lowered, note_work, propose
from ..kernels.short_loops import SHORT_LOOP, short_reductions
from ..kernels.structure import structural_key, type_and_constness
from ..needs import needs
from .blocking import Blocking, power_of_two
from .rows import only_inner

_ENOUGH_GROUPS = 16  # groups are made smaller until there are this many, so that every core has some
_ENOUGH_POINTS = 4096  # with fewer, an item for each leaves most of a GPU idle
_SHORTEST_ROW = 32  # trips; one item is done with a shorter loop before a group has met at a barrier
_MOST_SCATTERED = 0.4  # of the accesses, for an item to still take a vector of points
_MOST_LOADED = 64  # elements for one item, since a GPU holds in registers all that it has asked for
_TILES_FOR_A_PANEL = 16  # without staging, this many items in a row use the same weights


@needs(TENSORS)
class ChooseGpuSchedules(ModulePass):
    """Gives a work-item a tile of a contraction, a share of a long row, or else a few neighbouring points.

    A schedule that is already there is kept.

        loop.map (i0 < 512, i1 < 256) { … }

    becomes

        loop.map (i0 < 512, i1 < 256) attributes {schedule = #gpu.tiles<item=[8, 4], group=[16, 16], staged=16>} { … }
    """

    name = "choose-gpu-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine, plans = target_of(op).machine_as(Gpu, self.name), dict[Hashable, tuple[ScheduleAttr, Size, Size]]()
        for kernel in [kernel for kernel in loop.maps_of(op) if not is_lowered(kernel)]:
            if (key := structural_key(kernel, type_and_constness)[0]) not in plans:
                _check_types(analysis := MapAnalysis(kernel), machine)
                chooser = _Chooser(analysis, machine)
                plans[key] = (
                    chooser.product() or chooser.attention() or chooser.rows() or chooser.points(),
                    analysis.operations,
                    analysis.traffic,
                )
            propose(kernel, plans[key][0])
            note_work(kernel, *plans[key][1:])


def _check_types(analysis: MapAnalysis, machine: Gpu) -> None:
    types = {simd.dtype_of(value) for op in analysis.ops for value in op.results}
    if dtypes.F64 in types and not machine.limits.doubles and analysis.kernel.trips != 0:
        name = node_name(analysis.kernel)
        which = f"node '{name}'" if name else "the model"
        raise UnsupportedError(
            f"{which} computes in float64, which the device lacks", "choose another device, or the target 'cpu'"
        )


def _shared(nest: loop.NestOp) -> loop.NestOp:
    return nest if (inner := only_inner(nest)) is None else _shared(inner)


class _Chooser:
    """Each of `product`, `attention` and `rows` gives None if it does not suit the map."""

    def __init__(self, analysis: MapAnalysis, machine: Gpu) -> None:
        self.analysis, self.kernel, self.machine, self.profile = analysis, analysis.kernel, machine, machine.profile
        self.lanes = machine.lanes * 4 // max(analysis.element_bytes, 4)

    def _group_size(self, items: Size) -> int:
        if not isinstance(items, int):
            return self.machine.items
        least = min(self.profile.lockstep, power_of_two(items))
        return min(self.machine.items, max(least, power_of_two(items // _ENOUGH_GROUPS)))

    def _scattered(self, variable: Expr) -> float:
        """The share of the accesses that are not side by side for neighbours along the axis."""
        accesses = [access for access in self.analysis.accesses if not access.is_private]
        weights = [max(estimate(self.analysis.trips(access.op)), 1) * (1 + access.is_write) for access in accesses]
        apart = sum(weight for weight, access in zip(weights, accesses) if access.stride(variable) not in (0, 1))
        return apart / max(sum(weights), 1)

    def _loops(self, candidates: list[loop.UnorderedOp]) -> dict[str, tuple[tuple[Expr, int], ...]]:
        """Those of the candidates that are long enough and contiguous fill the vectors."""
        analysis, swept = self.analysis, {}
        for op in candidates:
            variable, extent = op.axes[-1]
            in_a_row = all(access.stride(variable) in (0, 1) for access in analysis.accesses if op in access.nests)
            if in_a_row and not sizes.at_most(analysis.most(extent), self.lanes - 1):
                swept[variable] = self.lanes
        unroll = dict(short_reductions(analysis, swept)) | self._indexing_registers()
        return {"loop_lanes": tuple(swept.items()), "unroll": tuple(unroll.items())}

    def _indexing_registers(self) -> dict[Expr, int]:
        """A GPU keeps a private array in registers only if every index is a constant, so these axes are unrolled."""
        return {
            variable: extent
            for access in self.analysis.accesses
            if access.is_private and self.profile.lockstep > 1
            for nest in access.nests
            if isinstance(nest, loop.UnorderedOp)
            for variable, extent in nest.axes
            if isinstance(extent, int) and 1 < extent <= SHORT_LOOP and access.varies_with(variable)
        }

    def points(self) -> gpu.PointsAttr:
        axes, variable, lanes = self.kernel.axes, None, 1
        if axes:  # neighbouring items should touch neighbouring elements
            variable, extent = min(reversed(axes), key=lambda axis: self._scattered(axis[0]))
            lanes = self._lanes_along(variable, extent)
        count = sizes.product(sizes.ceildiv(extent, lanes) if axis == variable else extent for axis, extent in axes)
        loops = self._loops(self.analysis.innermost if lanes == 1 else [])
        return gpu.PointsAttr(gpu.Points(**loops, axis=variable, lanes=lanes, items=self._group_size(count)))

    def _lanes_along(self, variable: Expr, extent: Size) -> int:
        if not self.analysis.is_uniform(variable) or self._scattered(variable) > _MOST_SCATTERED:
            return 1
        lanes, reads = self.lanes, sum(isinstance(op, loop.ReadOp) for op in self.kernel.body.ops)
        reads += sum(estimate(op.result.type.count) for op in self.analysis.ops if isinstance(op, loop.LocalOp))
        while self.profile.lockstep > 1 and lanes > 1 and reads * lanes > _MOST_LOADED:
            lanes //= 2
        if not isinstance(extent, int):
            return lanes
        whole = max(1, min(lanes, extent & -extent))
        return whole if whole >= min(4, lanes) or extent < 4 else min(lanes, power_of_two(extent))

    def rows(self) -> gpu.RowsAttr | None:
        analysis, kernel = self.analysis, self.kernel
        if self.profile.lockstep == 1 or not gpu.can_share_loops(analysis):
            return None
        nests = [op for op in analysis.structured if isinstance(op, loop.UnorderedOp) and not analysis.nests[op]]
        trips = max((estimate(analysis.most(_shared(nest).trips)) for nest in nests), default=0)
        side_by_side = any(self._scattered(variable) == 0 for variable, _ in kernel.axes)
        is_busy = estimate(kernel.trips) >= _ENOUGH_POINTS or trips < 8 * _SHORTEST_ROW
        if trips < _SHORTEST_ROW or (side_by_side and is_busy):
            return None
        items = min(self.machine.items, max(power_of_two(trips // 4), self.profile.lockstep))
        reductions = sum(isinstance(nest, loop.ReductionOp) for nest in nests)
        while items > 1 and reductions * 2 * items * 8 > self.machine.limits.local_bytes:
            items //= 2
        loops = self._loops([op for op in analysis.innermost if op not in nests])
        return (
            gpu.RowsAttr(gpu.Rows(**loops, items=items, subgroup=min(self.machine.subgroup, items)))
            if items >= 4
            else None
        )

    def attention(self) -> gpu.AttentionAttr | None:
        found = loop.attention_products(self.analysis)
        chosen = found and Blocking(found.scores, self.machine, self.lanes).attention(found.width)
        return gpu.AttentionAttr(chosen) if chosen else None

    def product(self) -> gpu.TilesAttr | gpu.MatricesAttr | None:
        if (product := loop.matrix_product(self.analysis)) is None:
            return None
        reads = (op for op in product.right.ops if isinstance(op, loop.ReadOp))
        pack = any(loop.is_constant(x.tensor) for x in reads) and self.analysis.kernel.strategy != "blocks"
        blocking, is_gpu = Blocking(product, self.machine, self.lanes), self.profile.lockstep > 1
        if matrices := blocking.matrices():
            return gpu.MatricesAttr(replace(matrices, pack=pack))
        tiles = blocking.tiles() or self._unstaged(product, blocking.rows, blocking.columns)
        return tiles and gpu.TilesAttr(replace(tiles, pack=pack, unroll_epilogue=is_gpu))

    def _unstaged(self, product: loop.MatrixProduct, rows: int, columns: int) -> gpu.Tiles | None:
        batch = sizes.product(extent for _, extent in product.batch)
        if self.profile.lockstep > 1 and rows * columns * estimate(batch) < _ENOUGH_POINTS:
            return None
        item, run = self._register_tile(rows, columns), _TILES_FOR_A_PANEL
        row_tiles, column_tiles = sizes.ceildiv(product.row_count, item[0]), sizes.ceildiv(product.column[1], item[1])
        if self.profile.lockstep > 1:  # items that run as one should read neighbouring columns
            items = self._group_size(batch * row_tiles * column_tiles)
            across = min(items, self.profile.lockstep, power_of_two(estimate(column_tiles)))
            return gpu.Tiles(item, (items // across, across))
        if isinstance(row_tiles, int) and row_tiles:
            run = math.ceil(row_tiles / math.ceil(row_tiles / run))
        count = batch * sizes.ceildiv(row_tiles, run) * run * column_tiles
        return gpu.Tiles(item, (self._group_size(count), 1), run=run)

    def _register_tile(self, rows: int, columns: int) -> simd.Tile:
        """The one that covers the result with the fewest loads and multiply-adds."""
        machine, width = self.machine, self.lanes
        widths = [n * width for n in range(1, machine.vectors + 1)] if columns > width else [power_of_two(columns)]

        def cost(tile: simd.Tile) -> float:
            vectors = math.ceil(tile[1] / width)
            step = max(tile[0] * vectors, 8) + 0.5 * (tile[0] + vectors)
            return math.ceil(rows / tile[0]) * math.ceil(columns / tile[1]) * step

        most = lambda lanes: min(8, self.profile.rows * machine.vectors // math.ceil(lanes / width))
        return min(((count, lanes) for lanes in widths for count in range(1, most(lanes) + 1)), key=cost)

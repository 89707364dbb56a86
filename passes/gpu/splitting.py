"""Splits a long reduction that has too few results to keep a GPU busy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.attributes import TensorType
from ...dialects.loop import Body, Copier, MapAnalysis, MapBuilder, MapOp, Scalar
from ...dialects.program import target_of
from ...machines.gpus import Gpu
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ..costs import estimate
from ..host.forms import TENSORS
from ..kernels.scheduled import is_planned
from ..loops.normalize import replace_map
from ..needs import needs
from ..remarks import remark
from .blocking import FEWEST_ROWS
from .contexts import split_context
from .grid import named
from .rows import only_inner

_FEWEST_PARTS = 4  # that repay a second launch
_SMALLEST_BLOCK = 32 * 32  # results of a product that are worth a work-group
_LANES = 4  # results of a skinny product for each item
# The terms that a part keeps at least: in a staged product, in a skinny one, and where a whole group shares them.
_STAGED_TERMS, _SKINNY_TERMS, _SHARED_TERMS = 128, 32, 2048
_ALIGNED_TERMS = 16  # a part of a product's last axis stays a multiple of this where it can, for vector loads


@needs(TENSORS)
class SplitReductions(ModulePass):
    """One map reduces parts of the terms side by side, and the original one then combines their results.

        %y = loop.map (i0 < 1000) { %sum = loop.contract (k0 < 2048) … }

    becomes

        %parts = loop.map (i0 < 64, i1 < 1000) { %sum = loop.contract (k0 < 32) … }
        %y = loop.map (i0 < 1000) { %sum = loop.reduce (k0 < 64) <kind="add"> { … loop.read %parts[…] … } }

    Attention with few queries is split in the same way over its keys. No atomic operation is involved,
    so every run gives the same result.
    """

    name = "split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine = target_of(op).machine_as(Gpu, self.name)
        for kernel in [kernel for kernel in loop.maps_of(op) if machine.busy_items and not is_planned(kernel)]:
            if all(isinstance(inner, loop.ReductionOp) for inner in kernel.body.ops if inner.regions):
                _split_each(kernel, machine)
            elif any(isinstance(inner, loop.AttendOp) for inner in kernel.body.ops):
                split_context(kernel)


def _split_each(kernel: MapOp, machine: Gpu) -> None:
    reductions = lambda: [op for op in kernel.body.ops if isinstance(op, loop.ReductionOp)]
    for number in range(len(reductions())):
        if number >= len(found := reductions()):  # copying drops a reduction of one term
            break
        if math.prod(parts := _parts(MapAnalysis(kernel), found[number], machine)) >= _FEWEST_PARTS:
            remark(kernel, f"split in {math.prod(parts)} parts")
            kernel = _split(kernel, found[number], parts)


def _needed_for(op: loop.ReductionOp, kernel: MapOp) -> list[Operation]:
    sources = {str(inner.symbol): inner for inner in kernel.walk() if isinstance(inner, loop.NamingOp)}
    return loop.factor_of(op.result, sources).ops[:-1]


def _parts(analysis: MapAnalysis, op: loop.ReductionOp, machine: Gpu) -> list[int]:
    """For each axis of the reduction."""
    kernel, extents = analysis.kernel, [extent for _, extent in op.axes]
    touched = (x for part in (op, *_needed_for(op, kernel)) for x in part.walk() if isinstance(x, loop.AccessOp))
    is_apart = not analysis.has_locals and all(access.tensor not in kernel.body.block.args for access in touched)
    is_rectangular = sizes.symbols_of(extents).isdisjoint(analysis.ranges.extents)
    if not is_apart or not is_rectangular or not extents or not isinstance(kernel.trips, int) or not kernel.trips:
        return []
    if (product := loop.matrix_product(analysis)) is not None and isinstance(op.trips, int):
        if min(estimate(product.row_count), estimate(product.column[1])) >= FEWEST_ROWS:
            wanted = min(2 * machine.profile.cores * _SMALLEST_BLOCK // kernel.trips, op.trips // _STAGED_TERMS)
        else:
            wanted = min(machine.busy_items * _LANES // kernel.trips, op.trips // _SKINNY_TERMS)
        if math.prod(parts := _dividing(sizes.static(extents), wanted)) >= _FEWEST_PARTS:
            return parts
    inner = op
    terms: Size = op.trips
    while (inner := only_inner(inner)) is not None:
        terms *= analysis.most(inner.trips)
    wanted = 2 * machine.profile.cores // kernel.trips
    wanted = min(wanted, terms // _SHARED_TERMS) if isinstance(terms, int) else wanted * (product is None)
    longest = max(range(len(extents)), key=lambda axis: estimate(extents[axis]))
    wanted = min(wanted, extent) if isinstance(extent := extents[longest], int) else wanted
    return [wanted if axis == longest else 1 for axis in range(len(extents))]


def _dividing(extents: Sequence[int], most: int) -> list[int]:
    """Equal parts, which keep a product a product."""
    parts = []
    for axis, extent in enumerate(extents):
        unit = math.gcd(extent, _ALIGNED_TERMS) if axis == len(extents) - 1 else 1
        parts.append(next((n for n in range(min(most, extent), 1, -1) if extent // unit % n == 0), 1))
        most //= parts[-1]
    return parts


def _split(kernel: MapOp, op: loop.ReductionOp, parts: Sequence[int]) -> MapOp:
    shape, dtype = (*parts, *(extent for _, extent in kernel.axes)), op.result.type.dtype
    body = MapBuilder(shape, [TensorType.of(dtype, [sizes.product(shape)])])
    copier = _Part(body, named(kernel.axes, body.point[len(parts) :]), op, parts, body.point)
    for inner in (*_needed_for(op, kernel), op):
        copier.copy(inner)
    body.write(body.outputs[0], [indices.flatten(body.point, shape)], copier.values[op.result])
    partial = body.finish(strategy=kernel.strategy, nodes=kernel.nodes)
    partial.location = kernel.location
    Rewriter.insert_op(partial, InsertPoint.before(kernel))

    body = MapBuilder(shape[len(parts) :], kernel.result_types)
    copier = Copier(body, named(kernel.axes, body.point), dict(zip(kernel.body.block.args, body.outputs)))
    place = lambda part: [part * kernel.trips + indices.flatten(body.point, shape[len(parts) :])]
    for inner in kernel.body.ops:
        if inner is op:
            total = body.reduce(op.kind, [math.prod(parts)], lambda part: body.read(partial.results[0], place(part)))
            copier.values[op.result] = total + copier.values[op.operands[0]] if op.operands else total
        else:
            copier.copy(inner)
    loop.drop_unused_values(body.block)
    replace_map(kernel, whole := body.finish(kernel.initial, strategy="parts", nodes=kernel.nodes))
    return whole


class _Part(Copier):
    """Copies one reduction for a part of its terms."""

    def __init__(
        self,
        body: Body,
        bindings: Mapping[str, Size],
        op: loop.ReductionOp,
        parts: Sequence[int],
        point: Sequence[Size],
    ) -> None:
        super().__init__(body, bindings)
        self.op, self.starts, self.lengths = op, list[Size](), list[Size]()
        for (_, extent), count, number in zip(op.axes, parts, point):
            self.starts.append(number * (length := sizes.ceildiv(extent, count)))
            self.lengths.append(length if extent % count == 0 else sizes.clamp(extent - self.starts[-1], 0, length))

    def extents(self, op: loop.NestOp) -> list[Size]:
        return self.lengths if op is self.op else super().extents(op)

    def bind(self, op: loop.NestOp, index: Sequence[Size]) -> None:
        super().bind(op, [start + at for start, at in zip(self.starts, index)] if op is self.op else index)

    def initial_of(self, op: loop.ContractOp) -> Scalar | None:
        return None if op is self.op else super().initial_of(op)

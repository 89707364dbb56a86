"""Puts maps in the one form that schedules read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop, simd
from ...dialects.loop import Copier, MapBuilder, MapOp, ReadOp, Scalar, WriteOp, drop_unused_values, expressions_of
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ..kernels.scheduled import is_planned
from ..rewriting import remove_dead_ops
from .axes import Reindexing


class NormalizeLoops(ModulePass):
    """Flattens indices to offsets, splits axes to be rid of divisions, and merges axes that run on from each other."""

    name = "normalize-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in [kernel for kernel in loop.maps_of(op) if not is_planned(kernel)]:
            drop_unused_values(kernel.body.block)
            if (new := _normalized(kernel)) is not kernel:
                replace_map(kernel, new)
        remove_dead_ops(op)


def replace_map(old: MapOp, new: MapOp) -> None:
    new.location = old.location
    Rewriter.insert_op(new, InsertPoint.before(old))
    for before, after in zip(old.results, new.results, strict=True):
        before.replace_all_uses_with(after)
    loop.discard(old)


def _normalized(kernel: MapOp) -> MapOp:
    ranges, ops = loop.ranges_in(kernel), [op for op in kernel.walk() if not isinstance(op, simd.ComputeOp)]
    nests = [op for op in ops if isinstance(op, MapOp | loop.UnorderedOp)]
    expressions = list(dict.fromkeys(size for op in ops for size in expressions_of(op)))
    plan = Reindexing([nest.axes for nest in nests], [*map(ranges.simplify, expressions)], ranges)
    # The innermost axis of a reduction's result will fill the vectors, so it is not cut into short pieces.
    whole = kernel.axes[-1][0] if kernel.axes and any(isinstance(op, loop.ReductionOp) for op in nests) else None
    fills_vectors = lambda inner: sizes.split_multiples(inner, 16)[1] == 0
    # Where each point has memory of its own to work in, a division for each point is nothing.
    if any(isinstance(op, loop.LocalOp) for op in kernel.body.ops):
        plan.split(lambda variable, inner: variable not in dict(kernel.axes) and fills_vectors(inner))
    else:
        plan.split(lambda variable, inner: variable != whole or fills_vectors(inner))
    plan.merge()
    axes: dict[loop.NestOp, list[tuple[Expr, Size]]] = dict(zip(nests, plan.nests))
    reindexed = dict(zip(expressions, plan.expressions))
    if _only_needs_offsets(ops, axes):  # which is three times as fast as a copy
        for op in (op for op in ops if isinstance(op, loop.AccessOp)):
            op.index, op.shape = (reindexed[op.offset],), None
        return kernel
    body = MapBuilder([extent for _, extent in axes[kernel]], kernel.result_types)
    copier = _Normalizer(body, {}, dict(zip(kernel.body.block.args, body.outputs)))
    copier.axes, copier.reindexed = axes, reindexed
    copier.bind(kernel, body.point)
    if kernel.trips != 0:
        copier.copy_block(kernel.body.block)
    return body.finish(kernel.initial, strategy=kernel.strategy, nodes=kernel.nodes)


def _only_needs_offsets(ops: Sequence[Operation], axes: Mapping[loop.NestOp, list[tuple[Expr, Size]]]) -> bool:
    """Whether every axis stays, and no op has an index other than those of the reads and writes."""
    is_kept = all(tuple(new) == nest.axes and not {0, 1} & {size for _, size in new} for nest, new in axes.items())
    plain = MapOp | loop.UnorderedOp | loop.AccessOp | loop.LocalOp | loop.YieldOp | simd.ConstantOp | simd.AccumulateOp
    return is_kept and all(isinstance(op, plain) for op in ops)


class _Normalizer(Copier):
    axes: dict[loop.NestOp, list[tuple[Expr, Size]]]
    reindexed: dict[Size, Size]  # each expression of the map, in terms of those axes

    def size(self, size: Size) -> Size:
        return super().size(self.reindexed.get(size, size))

    def extents(self, op: loop.NestOp) -> list[Size]:
        return [self.size(extent) for _, extent in self.axes.get(op, op.axes)]

    def bind(self, op: loop.NestOp, index: Sequence[Size]) -> None:
        names = (str(variable) for variable, _ in self.axes.get(op, op.axes))
        self.bindings.update(zip(names, index, strict=True))

    def copy_read(self, op: ReadOp) -> Scalar:
        return super().copy_read(op) if op.is_word else self.body.read(self.tensor(op.tensor), [self.size(op.offset)])

    def copy_write(self, op: WriteOp) -> None:
        self.body.write(self.tensor(op.tensor), [self.size(op.offset)], self.values[op.value])

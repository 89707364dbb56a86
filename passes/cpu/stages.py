"""A map as one stage of a chain: its steps, and the flat offsets that each of them reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import loop, nn
from ...dialects.loop import MapAnalysis
from ...symbolic import indices, sizes
from ...symbolic.indices import Axes, Ranges
from ...symbolic.sizes import Size

ITEM, STEP = sizes.symbol("_item"), sizes.symbol("_step")


def whole_of(tensor: SSAValue) -> SSAValue:
    """The tensor that a map's result is, or is a part of. It takes the map's own name for the result too."""
    if (
        isinstance(kernel := getattr(tensor.owner, "parent_op", lambda: None)(), loop.MapOp)
        and tensor in kernel.body.block.args
    ):
        tensor = kernel.results[kernel.body.block.args.index(tensor)]
    join = next((use.operation for use in tensor.uses if isinstance(use.operation, loop.JoinOp)), None)
    return tensor if join is None else join.result


class Footprint(NamedTuple):
    """Within its item, step `i` of a stage touches offsets from `i * pitch + low` to `i * pitch + high`."""

    pitch: Size
    low: Size
    high: Size


class Stage(NamedTuple):
    """A map seen as independent items (a batch, the heads of attention), each with `steps` along its next axis."""

    analysis: MapAnalysis
    bindings: dict[str, Size]  # its leading variables, in terms of ITEM and STEP
    steps: Size
    inner: Axes
    reads: dict[SSAValue, Footprint | None]  # None where there is no such pattern
    writes: dict[SSAValue, Footprint | None]

    def is_fixed(self, inner: Sequence[SSAValue]) -> bool:
        """Whether no open size decides its loops, or what it touches of these tensors."""
        footprints = [r for table in (self.reads, self.writes) for t, r in table.items() if t in inner and r]
        extents = [extent for _, extent in self.inner]
        return sizes.is_static(
            [self.steps, extents, [(footprint.pitch, footprint.low, footprint.high) for footprint in footprints]]
        )


def stage_of(analysis: MapAnalysis, items: Size) -> Stage | None:
    axes, taken, left = list(analysis.kernel.axes), [], items
    while left != 1 and axes and sizes.split_multiples(left, axes[0][1])[1] == 0:
        taken.append(axes.pop(0))
        left = sizes.split_multiples(left, taken[-1][1])[0]
    (variable, extent), *inner = axes or [(STEP, 1)]
    steps, rest = sizes.split_multiples(extent, left)
    if rest != 0 or steps == 0:
        return None
    ranges = Ranges()
    ranges.extents = analysis.ranges.extents | {str(ITEM): items, str(STEP): steps}
    *digits, last = ranges.unflatten(ITEM if items != 1 else 0, (*(size for _, size in taken), left))
    bindings = {str(name): digit for (name, _), digit in zip(taken, digits)} | {str(variable): last * steps + STEP}
    stage = Stage(analysis, bindings, steps, tuple(inner), {}, {})
    tells_items_apart = any(indices.mentions(bindings.get(name, 0), ITEM) for name in analysis.control)
    for access in analysis.accesses:
        if isinstance(access.op, loop.ReadOp) and access.op.is_word:
            return None  # a footprint counts one element for each access
        if access.constant is not None and access.is_reduced and access.varies_with(variable) and steps != 1:
            return None  # weights are packed by tile, which a band could start in the middle of
        if access.constant is None and not access.is_private:
            tensor, offset = whole_of(access.op.tensor), ranges.simplify(sizes.substitute(access.offset, bindings))
            share, rest = sizes.split_multiples(nn.type_of(tensor).count, items)
            footprint = _footprint(offset - (share * ITEM if items != 1 else 0), ranges) if rest == 0 else None
            # An access that every item makes stays within its item, or else the first or last would leave the tensor.
            if footprint and tells_items_apart and not _is_within(footprint, steps, share):
                footprint = None
            is_own = access.op.tensor in analysis.kernel.body.block.args
            table = stage.writes if is_own else stage.reads
            table[tensor] = _both(table[tensor], footprint) if tensor in table else footprint
    return stage


def _footprint(offset: Size, ranges: Ranges) -> Footprint | None:
    pitch = indices.stride(offset, STEP)
    if pitch is None or pitch == 0 or not sizes.at_most(0, pitch) or sizes.symbols_of(pitch) & ranges.extents.keys():
        return None
    found = None if indices.mentions(offset, ITEM) else ranges.bounds(offset - pitch * STEP)
    return None if found is None else Footprint(pitch, *found)


def _is_within(footprint: Footprint, steps: Size, count: Size) -> bool:
    return sizes.at_most(0, footprint.low) and sizes.at_most(footprint.pitch * (steps - 1) + footprint.high + 1, count)


def _both(a: Footprint | None, b: Footprint | None) -> Footprint | None:
    if a is None or b is None or a.pitch != b.pitch:
        return None
    return Footprint(a.pitch, sizes.minimum(a.low, b.low), sizes.maximum(a.high, b.high))

"""Which part of each map in a chain one band of the last map needs. All of it is arithmetic on flat offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from ...dialects import loop, nn
from ...support import indices, sizes
from ...support.indices import Axes, Ranges
from ...support.sizes import Size
from .survey import Survey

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


@dataclass(frozen=True)
class Reach:
    """Within its item, step `i` of a stage touches offsets from `i * pitch + low` to `i * pitch + high`."""

    pitch: int
    low: int
    high: int


@dataclass
class Stage:
    """A map seen as independent items (a batch, the heads of attention), each with `steps` along its next axis."""

    survey: Survey
    bindings: dict[str, Size]  # its leading variables, in terms of ITEM and STEP
    steps: int
    inner: Axes
    reads: dict[SSAValue, Reach | None] = field(default_factory=dict)  # None where there is no such pattern
    writes: dict[SSAValue, Reach | None] = field(default_factory=dict)


def stage_of(survey: Survey, items: Size) -> Stage | None:
    axes, taken, left = list(survey.kernel.axes), [], items
    while left != 1 and axes and sizes.split_multiples(left, axes[0][1])[1] == 0:
        taken.append(axes.pop(0))
        left = sizes.split_multiples(left, taken[-1][1])[0]
    (variable, extent), *inner = axes or [(STEP, 1)]
    steps, rest = sizes.split_multiples(extent, left)
    if rest != 0 or not isinstance(steps, int) or steps < 1 or not sizes.is_static([size for _, size in inner]):
        return None
    ranges = Ranges()
    ranges.extents = survey.ranges.extents | {str(ITEM): items, str(STEP): steps}
    *digits, last = ranges.unflatten(ITEM if items != 1 else 0, (*(size for _, size in taken), left))
    bindings = {str(name): digit for (name, _), digit in zip(taken, digits)} | {str(variable): last * steps + STEP}
    stage = Stage(survey, bindings, steps, tuple(inner))
    for access in survey.accesses:
        if access.constant is not None and access.is_reduced and access.varies_with(variable) and steps > 1:
            return None  # weights are packed by tile, which a band could start in the middle of
        if access.constant is None and not access.is_private:
            tensor, offset = whole_of(access.op.tensor), ranges.simplify(sizes.substitute(access.offset, bindings))
            reach = _reach(offset, sizes.split_multiples(nn.type_of(tensor).count, items), items, ranges)
            is_own = access.op.tensor in survey.kernel.body.block.args
            table = stage.writes if is_own else stage.reads
            table[tensor] = _both(table[tensor], reach) if tensor in table else reach
    return stage


def _reach(offset: Size, share: tuple[Size, Size], items: Size, ranges: Ranges) -> Reach | None:
    size, pitch = share[0], indices.stride(offset, STEP)
    if share[1] != 0 or not isinstance(size, int) or not isinstance(pitch, int) or pitch < 1:
        return None
    rest = offset - pitch * STEP - (size * ITEM if items != 1 else 0)
    low, high = (None if indices.mentions(rest, ITEM) else ranges.bounds(rest)) or (None, None)
    if not isinstance(low, int) or not isinstance(high, int):
        return None
    last = pitch * (sizes.static([ranges.extents[str(STEP)]])[0] - 1) + high
    return Reach(pitch, low, high) if low >= 0 and last < size else None


def _both(a: Reach | None, b: Reach | None) -> Reach | None:
    if a is None or b is None or a.pitch != b.pitch:
        return None
    return Reach(a.pitch, min(a.low, b.low), max(a.high, b.high))


@dataclass(frozen=True)
class Span:
    """`count` steps or elements from `start`, which is an expression in the band's number or a list by band."""

    start: Size
    count: int


@dataclass
class Layout:
    """For a number of bands: the steps that each stage takes, and the elements that each inner tensor keeps."""

    bands: int
    steps: list[Span]
    kept: dict[SSAValue, Span]


def granule(stages: Sequence[Stage], inner: Sequence[SSAValue]) -> int:
    """The fewest steps of the last stage that are whole steps of every stage."""
    units: dict[SSAValue, int] = {}
    step = 1
    for stage in stages:
        reads = [(units[tensor], reach.pitch) for tensor, reach in stage.reads.items() if tensor in units and reach]
        step = math.lcm(*(unit // math.gcd(unit, pitch) for unit, pitch in reads))
        for tensor, reach in stage.writes.items():
            if tensor in inner and reach:
                units[tensor] = math.lcm(units.get(tensor, 1), step * reach.pitch)
    return step


def lay_out(stages: Sequence[Stage], inner: Sequence[SSAValue], bands: int, band: Size) -> Layout | None:
    """Every band has the same size, so that its loops are fixed: at an edge it moves inwards and does a little more.

    `band` is a symbol to get the starts as expressions, or else 0.
    """
    last, unit = stages[-1], granule(stages, inner)
    units = math.ceil(last.steps / unit)
    count = min(last.steps, math.ceil(units / bands) * unit)
    if bands > units:
        return None
    first = lambda number: sizes.minimum(number * units // bands * unit, last.steps - count)
    numbers: list[Size] = [*range(bands), band]
    needs: dict[SSAValue, list[tuple[Size, Size]]] = {}  # for each band and then for the symbol, the first and last
    touched: dict[SSAValue, list[tuple[Size, Size]]] = {}
    spans = []
    for stage in reversed(stages):
        starts = [first(number) for number in numbers]
        if stage is not last:
            wanted = [_steps_for(needs[t], r, stage.steps) for t, r in stage.writes.items() if t in needs and r]
            if not wanted:
                return None
            ranges = wanted[0] if len(wanted) == 1 else _hull(*wanted)
            count = max(1, *(b - a + 1 for a, b in sizes.static(ranges[:-1])))  # pyright: ignore
            starts = [sizes.minimum(low, stage.steps - count) for low, _ in ranges]
        if not stage.writes.keys() <= set(inner) and not _covers(starts[:-1], count, stage):
            return None
        spans.append(Span(starts[-1], count))
        for table in (stage.reads, stage.writes):
            for tensor, reach in table.items():
                if tensor in inner and reach:
                    ends = [(s * reach.pitch + reach.low, (s + count - 1) * reach.pitch + reach.high) for s in starts]
                    touched.setdefault(tensor, ends)
                    touched[tensor] = [*_hull(touched[tensor][:-1], ends[:-1]), touched[tensor][-1]]
                    if table is stage.reads:
                        needs[tensor] = _hull(needs[tensor], ends) if tensor in needs else ends
    kept = {}
    for tensor in inner:
        pairs = list(zip(needs[tensor][:-1], touched[tensor]))
        before = max(sizes.static(need[0] - low for need, (low, _) in pairs))
        after = max(sizes.static(high - need[0] for need, (_, high) in pairs))
        before += -before % 64  # so that whole vectors stay aligned
        kept[tensor] = Span(needs[tensor][-1][0] - before, before + after + 1)
    return Layout(bands, spans[::-1], kept)


def _hull(*lists: Sequence[tuple[Size, Size]]) -> list[tuple[Size, Size]]:
    merged = list(lists[0])
    for other in lists[1:]:
        merged = [(sizes.minimum(a, c), sizes.maximum(b, d)) for (a, b), (c, d) in zip(merged, other)]
    return merged


def _steps_for(needs: Sequence[tuple[Size, Size]], reach: Reach, steps: int) -> list[tuple[Size, Size]]:
    """The first and the last step that write any of the needed offsets."""
    return [
        (
            sizes.maximum(sizes.ceildiv(low - reach.high, reach.pitch), 0),
            sizes.minimum((high - reach.low) // reach.pitch, steps - 1),
        )
        for low, high in needs
    ]


def _covers(starts: Sequence[Size], count: int, stage: Stage) -> bool:
    """Whether the bands take every step, and take none twice where that would do harm."""
    ends = [0, *(start + count for start in sizes.static(starts))]
    gaps = [start - end for start, end in zip([*sizes.static(starts), stage.steps], ends)]
    return max(gaps) <= 0 and (stage.survey.is_repeatable or min(gaps) == 0)

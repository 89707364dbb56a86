"""Which steps of each stage one band takes, and which elements of the tensors between them it keeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...system.records import record
from .stages import Footprint, Stage

Interval = tuple[Any, Any]  # the first and the last of some steps or offsets


@record
class Span:
    """`count` steps or elements from `start`, which depends on the band."""

    start: Size
    count: Size


class Layout(NamedTuple):
    """The steps that each stage takes, and the elements that each inner tensor keeps."""

    steps: list[Span]
    kept: dict[SSAValue, Span]


def _granule(stages: Sequence[Stage], inner: Sequence[SSAValue]) -> int:
    """The fewest steps of the last stage that are whole steps of every stage."""
    units: dict[SSAValue, int] = {}
    step = 1
    for stage in stages:
        reads = [
            (units[t], sizes.fixed(footprint.pitch)) for t, footprint in stage.reads.items() if t in units and footprint
        ]
        step = math.lcm(*(unit // math.gcd(unit, pitch) for unit, pitch in reads))
        for tensor, footprint in stage.writes.items():
            if tensor in inner and footprint:
                units[tensor] = math.lcm(units.get(tensor, 1), step * sizes.fixed(footprint.pitch))
    return step


class _Extremes(NamedTuple):
    """Python's own for numbers, which is much faster, or those for sizes."""

    least: Callable[[Any, Any], Any]
    most: Callable[[Any, Any], Any]

    def hull(self, first: Sequence[Interval], second: Sequence[Interval]) -> list[Interval]:
        least, most = self
        return [(least(a, c), most(b, d)) for (a, b), (c, d) in zip(first, second)]


def lay_out_fixed(stages: Sequence[Stage], inner: Sequence[SSAValue], bands: int, band: Size) -> Layout | None:
    """Every band has the same size, so that its loops are fixed: at an edge it moves inwards and does a little more.

    `band` is a symbol to get the starts as expressions, or else 0.
    """
    last, unit = stages[-1], _granule(stages, inner)
    units = math.ceil(sizes.fixed(last.steps) / unit)
    count = min(sizes.fixed(last.steps), math.ceil(units / bands) * unit)
    if bands > units:
        return None
    extremes = _Extremes(min, max) if isinstance(band, int) else _Extremes(sizes.minimum, sizes.maximum)
    # Each list has an entry for every band, and then one for `band`.
    starts = [extremes.least(number * units // bands * unit, last.steps - count) for number in (*range(bands), band)]
    needs: dict[SSAValue, list[Interval]] = {}
    touched: dict[SSAValue, list[Interval]] = {}
    spans = []
    for stage in reversed(stages):
        if stage is not last:
            written = [(needs[tensor], own) for tensor, own in stage.writes.items() if tensor in needs and own]
            if not written:
                return None
            steps = reduce(extremes.hull, [_steps_for(*pair, stage.steps, extremes) for pair in written])
            count = max(1, *[high - low + 1 for low, high in steps[:-1]])
            starts = [extremes.least(low, stage.steps - count) for low, _ in steps]
        if not stage.writes.keys() <= set(inner) and not _covers(starts[:-1], count, stage):
            return None
        spans.append(Span(starts[-1], count))
        for table in (stage.reads, stage.writes):
            for tensor, footprint in table.items():
                if tensor in inner and footprint:
                    pitch, low, high = footprint
                    ends = [(start * pitch + low, (start + count - 1) * pitch + high) for start in starts]
                    touched[tensor] = extremes.hull(touched[tensor], ends[:-1]) if tensor in touched else ends[:-1]
                    if table is stage.reads:
                        needs[tensor] = extremes.hull(needs[tensor], ends) if tensor in needs else ends
    kept = {}
    for tensor in inner:
        pairs = list(zip(needs[tensor], touched[tensor]))
        before = max([need[0] - low for need, (low, _) in pairs])
        after = max([high - need[0] for need, (_, high) in pairs])
        before += -before % 64  # so that whole vectors stay aligned
        kept[tensor] = Span(needs[tensor][-1][0] - before, before + after + 1)
    return Layout(spans[::-1], kept)


def _steps_for(needs: Sequence[Interval], footprint: Footprint, steps: Size, extremes: _Extremes) -> list[Interval]:
    """The first and the last step that write any of the needed offsets."""
    (pitch, low, high), (least, most) = footprint, extremes
    return [(most((a - high + pitch - 1) // pitch, 0), least((b - low) // pitch, steps - 1)) for a, b in needs]


def _covers(starts: Sequence[Size], count: int, stage: Stage) -> bool:
    """Whether the bands take every step, and take none twice where that would do harm."""
    ends = [0, *(start + count for start in sizes.static(starts))]
    gaps = [start - end for start, end in zip(sizes.static([*starts, stage.steps]), ends)]
    return max(gaps) <= 0 and (stage.analysis.is_repeatable or min(gaps) == 0)


@record
class Units:
    """A chain of open size, cut into `count` units that share nothing, so that any run of them is a band."""

    count: Size
    steps: list[Size]  # of each stage, in one unit
    elements: dict[SSAValue, Size]  # of each inner tensor, in one unit

    def grouped(self, by: int) -> Units:
        elements = {tensor: count * by for tensor, count in self.elements.items()}
        return Units(sizes.ceildiv(self.count, by), [steps * by for steps in self.steps], elements)

    def lay_out(self, stages: Sequence[Stage], bands: Size, band: Size, name: Callable[[Size, Size], Size]) -> Layout:
        """`name` makes a variable of a value that is below an extent."""
        most = self.count // bands + 1
        first = name(band * self.count // bands, self.count)
        taken = name((band + 1) * self.count // bands - first, most + 1)

        @cache
        def span(steps: Size, total: Size) -> Span:
            if sizes.at_most(self.count * steps, total):
                return Span(first * steps, taken * steps)
            return Span(first * steps, name(sizes.clamp(total - first * steps, 0, taken * steps), most * steps + 1))

        spans = [span(steps, stage.steps) for stage, steps in zip(stages, self.steps)]
        return Layout(spans, {tensor: Span(first * count, most * count) for tensor, count in self.elements.items()})


def units_of(stages: Sequence[Stage], inner: Sequence[SSAValue]) -> Units | None:
    """None if a band would need a halo. What that costs depends on the sizes, and may be most of the work."""
    steps: list[Size] = []
    elements: dict[SSAValue, Size] = {}
    for stage in reversed(stages):
        own: Size | None = None
        for tensor, footprint in [*stage.writes.items(), *stage.reads.items()]:
            if tensor not in inner:
                continue
            if footprint is None or not (
                sizes.at_most(0, footprint.low) and sizes.at_most(footprint.high + 1, footprint.pitch)
            ):
                return None
            if own is None and tensor in elements:
                if (factors := _common_multiple(elements[tensor], footprint.pitch)) is None:
                    return None
                scale, own = factors
                steps = [count * scale for count in steps]
                elements = {other: count * scale for other, count in elements.items()}
            own = 1 if own is None else own
            if elements.setdefault(tensor, own * footprint.pitch) != own * footprint.pitch:
                return None
        if own is None:
            return None
        steps.insert(0, own)
    count: Size = 0
    for stage, own in zip(stages, steps):
        if not stage.writes.keys() <= set(inner):  # all of its steps are wanted
            whole, rest = sizes.split_multiples(stage.steps, own)
            if rest != 0 and not isinstance(own, int):
                return None
            count = sizes.maximum(count, whole if rest == 0 else sizes.ceildiv(stage.steps, own))
    return Units(count, steps, elements)


def _common_multiple(a: Size, b: Size) -> tuple[Size, Size] | None:
    """`(x, y)` with `a * x == b * y`, if one of them can be a number."""
    of_a, of_b = sizes.content(a), sizes.content(b)
    common = math.gcd(of_a, of_b)
    y, rest = sizes.split_multiples(a * (of_b // common), b)
    if rest == 0:
        return of_b // common, y
    x, rest = sizes.split_multiples(b * (of_a // common), a)
    return (x, of_a // common) if rest == 0 else None

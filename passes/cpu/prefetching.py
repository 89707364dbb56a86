"""Fetches what a band's other stages will need during its products, so that those stages need not wait for memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import loop, nn, simd
from ...dialects.loop import Access, MapAnalysis, MapOp
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.indices import Ranges
from ...symbolic.sizes import Size
from ..costs import estimate
from .nontemporal import outgrows_caches
from .stages import STEP


class Runs(NamedTuple):
    """Of neighbouring elements. Their start is in terms of STEP, which counts them."""

    start: Size
    length: Size
    number: Size


class Stream(NamedTuple):
    """Elements that will be used soon."""

    tensor: SSAValue
    runs: Runs  # empty at sizes where the tensor is small enough to be in the cache already
    line: int  # elements in a cache line

    def prefetch(self, body: loop.Body, turn: Size, turns: Size) -> None:
        """Emits one of `turns` equal shares: a part of one run, or several runs."""
        start, length, number = self.runs
        parts, together = sizes.maximum(turns // number, 1), sizes.ceildiv(number, sizes.maximum(turns, 1))
        lines = sizes.ceildiv(length, parts * self.line)

        def run(at: Size) -> None:
            step = sizes.minimum(turn // parts * together + at, number - 1)
            first = sizes.substitute(start, {str(STEP): step}) + turn % parts * lines * self.line
            fetch = lambda line: body.add(simd.PrefetchOp.make([self.tensor], index=(first + line * self.line,)))
            body.loop(lines, fetch, prefix="p")

        body.loop(together, run, prefix="p")


def streams_around(stages: Sequence[MapOp], fetching: MapOp, cpu: Cpu, threads: int) -> Iterator[Stream]:
    """Of large tensors: what the first stage will read in the next band, and what the last will write in this one."""
    for stage, is_write in ((stages[0], False), (stages[-1], True)):
        if stage is fetching or not stage.axes:
            continue
        analysis, found = MapAnalysis(stage), dict[object, Stream]()
        for access in analysis.accesses:
            if access.is_write != is_write or access.constant is not None or access.is_private or access.looked_up:
                continue
            kind = nn.type_of(tensor := access.op.tensor)
            size, line = kind.count * kind.dtype.itemsize, cpu.line_bytes // kind.dtype.itemsize
            is_large = sizes.is_less(2 * threads * cpu.l2_bytes, size)
            if is_large == 0 or (is_write and outgrows_caches(tensor, cpu)):
                continue
            if (runs := _runs_of(access, analysis)) and estimate(runs.length) >= line:
                key = tensor if runs.number == 1 else (tensor, runs.start)
                found[key] = Stream(tensor, runs._replace(length=runs.length * is_large), line)
        yield from found.values()


def _runs_of(access: Access, stage: MapAnalysis) -> Runs | None:
    """None unless the access uses most of each."""
    step, steps = stage.kernel.axes[0]
    if (pitch := access.stride(step)) is None:
        return _scattered_runs(access, stage)
    whole = stage.ranges.bounds(access.offset)
    if whole is None or sizes.symbols_of(pitch) & stage.ranges.extents.keys():
        return None
    touched = whole[1] - whole[0] - pitch * (steps - 1)
    is_dense = 0 < estimate(pitch) <= 2 * estimate(touched)
    return Runs(whole[0 if access.is_write else 1], pitch * steps, 1) if is_dense else None


def _scattered_runs(access: Access, stage: MapAnalysis) -> Runs | None:
    """Where the steps are not evenly spaced, as Winograd's tiles of a picture are not, each has runs of its own."""
    (step, steps), used = stage.kernel.axes[0], sizes.symbols_of(access.offset)
    inner = {sizes.symbol(name): extent for name, extent in stage.ranges.extents.items() if name in used - {str(step)}}
    strides = {variable: 0 if (stride := access.stride(variable)) is None else stride for variable in inner}
    length, apart = 1, {step: sizes.maximum(steps, 1)}
    for variable in sorted(inner, key=lambda variable: estimate(strides[variable])):
        if not isinstance(extent := inner[variable], int) or extent < 1:
            return None
        if strides[variable] == length:
            length *= extent
        else:
            apart[variable] = extent
    number = sizes.product(apart.values())
    index = dict(zip(apart, Ranges([(STEP, number)]).unflatten(STEP, tuple(apart.values()))))
    index[step] += 0 if access.is_write else steps
    return Runs(sizes.substitute(access.offset, {str(x): index.get(x, 0) for x in (step, *inner)}), length, number)

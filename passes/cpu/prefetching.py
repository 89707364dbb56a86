"""Fetches the next band's input during this band's products, so that the next band need not wait for memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import loop, nn, simd
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..costs import estimate


class Stream(NamedTuple):
    """A run of elements that will be read soon."""

    tensor: SSAValue
    start: Size
    count: Size  # 0 at sizes where the tensor is small enough to be in the cache already
    line: int  # elements in a cache line

    def prefetch(self, body: loop.Body, turn: Size, turns: Size) -> None:
        """Emits one of `turns` equal shares."""
        share = sizes.ceildiv(self.count, turns * self.line)
        offset = lambda at: self.start + (turn * share + at) * self.line
        body.loop(share, lambda at: body.add(simd.PrefetchOp.make([self.tensor], index=(offset(at),))), prefix="p")


def streams_after(first_stage: loop.MapOp, cpu: Cpu, threads: int) -> Iterator[Stream]:
    """For each large tensor that the stage reads densely, the range that the next band will read."""
    stage = loop.MapAnalysis(first_stage)
    for access in {access.op.tensor: access for access in stage.accesses if first_stage.axes}.values():
        (step, steps), tensor = first_stage.axes[0], access.op.tensor
        pitch, whole = access.stride(step), stage.ranges.bounds(access.offset)
        if access.is_write or access.constant is not None or access.is_private or pitch is None or whole is None:
            continue
        if pitch == 0 or sizes.symbols_of(pitch) & stage.ranges.extents.keys():
            continue
        touched, kind = whole[1] - whole[0] - pitch * (steps - 1), nn.type_of(tensor)
        is_large = sizes.is_less(2 * threads * cpu.l2_bytes, kind.count * kind.dtype.itemsize)
        if is_large != 0 and 0 < estimate(pitch) <= 2 * estimate(touched):
            yield Stream(tensor, whole[1], pitch * steps * is_large, cpu.line_bytes // kind.dtype.itemsize)

"""Fetches the next band's input during this band's products, when it would else have to be waited for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import loop, nn, simd
from ...support import sizes
from ...support.sizes import Size
from ...support.targets import Target
from .survey import Survey, estimate

LINE_BYTES = 64


class Stream(NamedTuple):
    tensor: SSAValue
    start: Size
    count: Size  # 0 if the tensor is small enough to be in the cache already

    def prefetch(self, body: loop.Body, bindings: dict[str, Size], turn: Size, turns: Size) -> None:
        """One turn's share."""
        start, count = sizes.substitute((self.start, self.count), bindings)
        line = LINE_BYTES // simd.dtype_of(self.tensor).itemsize
        share = sizes.ceildiv(count, turns * line)
        fetch = lambda at: body.add(simd.PrefetchOp.make([self.tensor], index=(start + (turn * share + at) * line,)))
        body.loop(share, fetch, prefix="p")


def streams_after(stage: Survey, target: Target) -> Iterator[Stream]:
    """For each tensor that a band's first stage runs through, as much again as it reads."""
    for access in {access.op.tensor: access for access in stage.accesses if stage.kernel.axes}.values():
        (step, steps), tensor = stage.kernel.axes[0], access.op.tensor
        pitch, whole = access.stride(step), stage.ranges.bounds(access.offset)
        if access.is_write or access.constant is not None or access.is_private or pitch is None or whole is None:
            continue
        if pitch == 0 or sizes.symbols_of(pitch) & stage.ranges.extents.keys():
            continue
        touched = whole[1] - whole[0] - pitch * (steps - 1)
        kind = nn.type_of(tensor)
        is_large = sizes.is_less(2 * target.threads * target.machine.l2_bytes, kind.count * kind.dtype.itemsize)
        if is_large != 0 and 0 < estimate(pitch) <= 2 * estimate(touched):
            yield Stream(tensor, whole[1], pitch * steps * is_large)

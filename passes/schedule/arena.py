"""Places the buffers of fixed size in one block of memory, where those that are never alive together overlap."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import host, program
from ...dialects.attributes import Param

ALIGNMENT = 64
_LARGEST = 1 << 32  # bytes; a larger buffer comes from the heap, so that a branch that is never taken costs nothing


@dataclass
class _Life:
    alloc: host.AllocOp
    first: int
    last: int
    size: int
    offset: int = 0


@dataclass(frozen=True)
class PlanArena(ModulePass):
    """Gives an offset to each buffer of fixed size that its own block frees."""

    name = "plan-arena"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        times = {inner: time for time, inner in enumerate(program.main_function(op).walk())}
        lives = []
        for free in (inner for inner in times if isinstance(inner, host.FreeOp)):
            alloc = free.buffer.owner
            if isinstance(alloc, host.AllocOp) and isinstance(count := alloc.result.type.count, int):
                size = -(-count * alloc.result.type.dtype.itemsize // ALIGNMENT) * ALIGNMENT
                if size <= _LARGEST:
                    lives.append(_Life(alloc, times[alloc], times[free], size))
                    free.detach()
                    free.erase()
        _place(lives)
        for life in lives:
            life.alloc.offset = life.offset
        op.attributes[host.ARENA_KEY] = Param(max((life.offset + life.size for life in lives), default=0))


def _place(lives: list[_Life]) -> None:
    """The largest first, each in the lowest gap among those that are alive with it."""
    moments = {time: number for number, time in enumerate(sorted(life.first for life in lives))}
    starts, placed = sorted(moments), [list[_Life]() for _ in moments]
    for life in sorted(lives, key=lambda life: -life.size):
        span = [number := moments[life.first]]
        while (number := number + 1) < len(starts) and starts[number] < life.last:
            span.append(number)
        for offset, size in sorted({(other.offset, other.size) for number in span for other in placed[number]}):
            if offset >= life.offset + life.size:
                break
            life.offset = max(life.offset, offset + size)
        for number in span:
            placed[number].append(life)

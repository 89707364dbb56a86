"""Places the buffers of fixed size in one block of memory, where those that are never alive together overlap."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import host, program
from ...dialects.attributes import Param
from ...symbolic import sizes
from ...system.records import record

ALIGNMENT = 64
_MOST_GROWTH, _SPARE_BYTES = 1.3, 1 << 20  # of the arena, for a layout that suits several threads
_LARGEST = 1 << 32  # bytes; a larger buffer comes from the heap, so that a branch that is never taken costs nothing


@record
class _Life:
    alloc: host.AllocOp
    first: int
    last: int
    size: int
    offset: int = 0


class PlanArena(ModulePass):
    """Gives an offset to each buffer of fixed size that its own block frees.

        %y = host.alloc : tensor<4xf32>
        host.free %y

    becomes

        %y = host.alloc <offset=64> : tensor<4xf32>
    """

    name = "plan-arena"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        times = {inner: time for time, inner in enumerate(program.main_function(op).walk())}
        lives = []
        for free in (inner for inner in times if isinstance(inner, host.FreeOp)):
            alloc = free.buffer.owner
            if isinstance(alloc, host.AllocOp) and sizes.is_static((kind := alloc.result.type).shape):
                size = -(-sizes.fixed(kind.count) * kind.dtype.itemsize // ALIGNMENT) * ALIGNMENT
                if size <= _LARGEST:
                    lives.append(_Life(alloc, times[alloc], times[free], size))
                    free.detach()
                    free.erase()
        _place(lives, program.target_of(op).threads)
        taken = planned.data if isinstance(planned := op.attributes.get(host.ARENA_KEY), Param) else 0
        for life in lives:
            life.alloc.offset = taken + life.offset
        op.attributes[host.ARENA_KEY] = Param(taken + max((life.offset + life.size for life in lives), default=0))


def _place(lives: list[_Life], threads: int) -> None:
    """No one order packs every model well, so the best of a few is kept."""
    orders = (
        lambda life: -life.size,
        lambda life: (-life.size, -life.first),
        lambda life: life.first,
        lambda life: -life.last,
        lambda life: -life.size * (life.last - life.first),
    )
    layouts = [_first_fit(lives, order) for order in orders]
    extent = lambda offsets: max((offset + life.size for offset, life in zip(offsets, lives)), default=0)
    best = min(layouts, key=extent)
    if threads > 1 and extent(centred := _centred(lives)) <= _MOST_GROWTH * extent(best) + _SPARE_BYTES:
        best = centred
    for life, offset in zip(lives, best):
        life.offset = offset


def _centred(lives: list[_Life]) -> list[int]:
    """Gives the buffers that take turns in a slot one midpoint.

    Threads share a buffer out in order, so each half of the slot then stays in the caches of one half of the cores.
    """
    slots: list[tuple[int, list[int]]] = []  # each has its midpoint, and the times at which it is taken and freed
    offsets, end = [0] * len(lives), 0
    for number, life in sorted(enumerate(lives), key=lambda pair: -pair[1].size):
        if (slot := next((slot for slot in slots if _is_free(slot[1], life)), None)) is None:
            slots.append(slot := (end + life.size // 2, []))
            end += life.size
        insort(slot[1], life.first)
        insort(slot[1], life.last)
        offsets[number] = (slot[0] - life.size // 2) // ALIGNMENT * ALIGNMENT
    return offsets


def _is_free(times: list[int], life: _Life) -> bool:
    before = bisect_left(times, life.first)
    return before % 2 == 0 and before == bisect_left(times, life.last)


def _first_fit(lives: list[_Life], order: Callable[[_Life], Any]) -> list[int]:
    """Each in turn takes the lowest gap among those that are alive with it."""
    starts, offsets = sorted(life.first for life in lives), [0] * len(lives)
    placed = [list[tuple[int, int]]() for _ in starts]  # what is alive at each start
    for number, life in sorted(enumerate(lives), key=lambda pair: order(pair[1])):
        span = placed[bisect_left(starts, life.first) : bisect_left(starts, life.last)]
        for offset, size in sorted(set().union(*span)):
            if offset >= offsets[number] + life.size:
                break
            offsets[number] = max(offsets[number], offset + size)
        for alive in span:
            alive.append((offsets[number], life.size))
    return offsets

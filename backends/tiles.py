"""A register tile as the vectors that it is made of."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Generic, NamedTuple

from ..dialects.simd import Tile
from .scopes import Code, V


class Chunk(NamedTuple):
    """The lanes of a tile's row that one vector holds. Any further lanes of the vector are padding."""

    start: int
    count: int
    width: int  # of the vector: a power of two, or 0 for a scalar


SCALAR = Chunk(0, 1, 0)
_ALONE: dict[tuple[int, Chunk], list[tuple[int, Chunk]]] = {}


class Widths(NamedTuple):
    """Of the vectors that a kernel's tiles are split into."""

    narrowest: int
    widest: int
    registers: int = 0  # for vectors, where the order in which they are emitted has to fit them


@cache
def chunks(lanes: int, widths: Widths) -> tuple[Chunk, ...]:
    if lanes == 1:
        return (SCALAR,)
    narrowest, widest, _ = widths
    counts = [(start, min(widest, lanes - start)) for start in range(0, lanes, widest)]
    return tuple(Chunk(start, n, min(widest, max(narrowest, 1 << (n - 1).bit_length()))) for start, n in counts)


@cache
def positions(tile: Tile, widths: Widths) -> tuple[tuple[int, Chunk], ...]:
    """The row and the chunk of each vector."""
    return tuple((row, chunk) for row in range(tile[0]) for chunk in chunks(tile[1], widths))


@cache
def companions(tile: Tile, widths: Widths) -> dict[tuple[int, Chunk], list[tuple[int, Chunk]]]:
    """For each vector, the others that go through the arithmetic beside it, so that each hides the others' latency."""
    every, count = positions(tile, widths), max(1, widths.registers // 8)
    return {own: [x for x in every[at - at % count :][:count] if x != own] for at, own in enumerate(every)}


class LazyTile(Generic[V]):
    """Each vector is emitted when it is first asked for, and its companions with it.

    A store thus pulls a few vectors at a time through all the ops before it, which keeps few registers live.
    """

    __slots__ = ("_code", "_emit", "_emitted", "chain", "companions", "tile")

    def __init__(self, code: Code[V], tile: Tile, emit: Callable[[int, Chunk], V], chain: int = 0) -> None:
        self.tile, self.companions = tile, _ALONE
        self.chain = chain  # the length of the longest chain of tiles that asking for a vector may recurse through
        self._code, self._emit, self._emitted = code, emit, dict[tuple[int, Chunk], V]()

    def at(self, row: int, chunk: Chunk) -> V:
        """Broadcast, if the tile has one row or one lane."""
        rows, lanes = self.tile
        key = (row if rows > 1 else 0, chunk if lanes > 1 else Chunk(0, 1, chunk.width))
        if (vector := self._emitted.get(key)) is None:
            broadcasts = lanes == 1 and chunk.width
            vector = self._code.splat(self.at(row, SCALAR), chunk.width) if broadcasts else self._emit(*key)
            self._emitted[key] = vector
            for other in self.companions.get(key, ()):
                self._emitted[other] = self._emit(*other)
        return vector

    def force(self, widths: Widths) -> list[V]:
        self.chain = 0
        return [self.at(row, chunk) for row, chunk in positions(self.tile, widths)]

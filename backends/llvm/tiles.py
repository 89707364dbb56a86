"""A register tile as the vectors that it is made of."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ...dialects.simd import Tile
from .text import Function, Value


class Chunk(NamedTuple):
    """The lanes of a tile that one vector holds."""

    start: int
    count: int
    width: int  # of the vector: a power of two, or 0 for a scalar


SCALAR = Chunk(0, 1, 0)


@cache
def chunks(lanes: int, native: int) -> tuple[Chunk, ...]:
    if lanes == 1:
        return (SCALAR,)
    counts = [(start, min(native, lanes - start)) for start in range(0, lanes, native)]
    return tuple(Chunk(start, count, min(native, max(4, 1 << (count - 1).bit_length()))) for start, count in counts)


class Pieces:
    """Each piece is emitted when it is first wanted.

    A store thus pulls one vector at a time through the ops before it, which keeps few registers busy.
    """

    def __init__(self, code: Function, tile: Tile, make: Callable[[int, Chunk], Value]) -> None:
        self.code, self.tile, self.make = code, tile, make
        self.made: dict[tuple[int, Chunk], Value] = {}

    def own(self, row: int, chunk: Chunk) -> Value:
        """A scalar if the tile has one lane."""
        key = (row if self.tile[0] > 1 else 0, chunk if self.tile[1] > 1 else SCALAR)
        if (found := self.made.get(key)) is None:
            found = self.made[key] = self.make(*key)
        return found

    def at(self, row: int, chunk: Chunk) -> Value:
        return self.code.splat(self.own(row, chunk), chunk.width)


def places(tile: Tile, native: int) -> list[tuple[int, Chunk]]:
    return [(row, chunk) for row in range(tile[0]) for chunk in chunks(tile[1], native)]

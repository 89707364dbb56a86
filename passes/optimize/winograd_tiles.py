"""How Winograd's method cuts up a convolution, which both its cost and its lowering follow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...symbolic import sizes
from ...symbolic.sizes import Size


class Cut(NamedTuple):
    """Along one axis, a tile has `results` results, and takes its window in `pieces` of `taps` each."""

    results: int
    taps: int
    pieces: int

    @property
    def points(self) -> int:
        """The products that each piece takes, in place of `results * taps`."""
        return self.results + self.taps - 1

    def tiles(self, side: Size, gap: int) -> Size:
        """With a dilation, the pixels that lie that far apart are a line of their own, and such lines interleave."""
        return side if self.results == 1 else sizes.ceildiv(side, self.results * gap) * gap

    def corner(self, tile: Size, gap: int) -> Size:
        return tile + tile // gap * gap * (self.results - 1)


def cuts_of(window: Sequence[int], results: int) -> list[Cut]:
    """It transforms two axes of two or three taps, or else the longest axis. More would lose too much precision.

    Along any other axis a tile is one pixel, and each tap is a piece.
    """
    short = [axis for axis, taps in enumerate(window) if taps in (2, 3)]
    transformed = short[:2] if len(short) > 1 else [window.index(max(window))]

    def cut(taps: int) -> Cut:
        pieces = math.ceil(taps / (results + 1))
        return Cut(results, math.ceil(taps / pieces), pieces)

    return [cut(taps) if axis in transformed else Cut(1, 1, taps) for axis, taps in enumerate(window)]

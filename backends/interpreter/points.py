"""Many points of an index space that run in step, so that each op is one numpy call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...symbolic import indices
from ...symbolic.indices import Axes
from ...symbolic.sizes import Size
from .memory import Violation


def column(values: Any) -> np.ndarray:
    return np.asarray(values).reshape(-1, 1, 1)


class Points(dict[Any, Any]):
    """What each variable and value is at each point: an array of points × rows × lanes, in which a 1 stands for any.

    `picks` says which of the parent's points each of these belongs to. What is missing here is taken from there.
    """

    def __init__(self, count: int = 1, parent: Points | None = None, picks: np.ndarray | None = None) -> None:
        super().__init__()
        self.count, self.parent, self.picks = count, parent, picks

    def __missing__(self, key: Any) -> Any:
        if self.parent is None:
            raise Violation(f"uses {key if isinstance(key, str) else 'a value'}, which nothing defines for it")
        value = self.parent[key]
        if self.picks is not None and isinstance(value, np.ndarray) and len(value) > 1:
            value = value[self.picks]
        self[key] = value
        return value

    def index(self, size: Size) -> np.ndarray:
        value = np.asarray(indices.evaluate(size, self), np.int64)
        return value if value.ndim else column(value)

    def each(self, value: np.ndarray) -> np.ndarray:
        """A scalar as a flat array with an entry for every point."""
        if value.shape[1:] != (1, 1):
            raise Violation("lets the lanes of a tile decide which ops run")
        return np.broadcast_to(value[:, 0, 0], self.count)

    def all(self) -> Points:
        return Points(self.count, self)

    def where(self, chosen: np.ndarray) -> Points:
        picks = np.flatnonzero(chosen)
        return self.all() if len(picks) == self.count else Points(len(picks), self, picks)

    def spread(self, axes: Axes, most: int, start: Size = 0) -> Iterator[Points]:
        """The points of the axes for each of these, in order and at most so many at a time."""
        if not axes:
            yield self.all()
            return
        (variable, extent), first = axes[0], self.each(self.index(start))
        counts = np.maximum(self.each(self.index(extent)) - first, 0)
        ends = np.cumsum(counts)
        origins = ends - counts - first
        for begin in range(0, ends[-1], most):
            numbers = np.arange(begin, min(begin + most, ends[-1]))
            picks = np.searchsorted(ends, numbers, "right")
            inner = Points(len(numbers), self, picks)
            inner[str(variable)] = column(numbers - origins[picks])
            yield from inner.spread(axes[1:], most) if axes[1:] else [inner]

"""Splitting and merging of loop axes, decided from the offsets at which tensors are accessed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count

from ...symbolic import indices, sizes
from ...symbolic.indices import Axes, Ranges
from ...symbolic.sizes import Expr, Size


class Reindexing:
    """Nests of axes with the expressions that depend on them."""

    def __init__(self, nests: Sequence[Axes], expressions: Sequence[Size], others: Ranges) -> None:
        self.nests, self.expressions = [list(axes) for axes in nests], list(expressions)
        self.ranges = Ranges()
        self.ranges.extents = dict(others.extents)
        for axes in nests:
            for axis in axes:
                self.ranges.add(*axis)
        self._numbers = count()

    def _variable(self, extent: Size) -> tuple[Expr, Size]:
        self.ranges.add(variable := sizes.symbol(f"_axis{next(self._numbers)}"), extent)
        return variable, extent

    def _substitute(self, values: dict[str, Size]) -> None:
        change = lambda size: self.ranges.simplify(sizes.substitute(size, values))
        self.expressions = [change(size) for size in self.expressions]

    def split(self, allowed: Callable[[Expr, Size], bool] = lambda variable, inner: True) -> None:
        """Splits each axis that a division or a remainder cuts evenly, which makes those indices linear."""
        while found := next((cut for cut in self._cuts() if allowed(cut[0][cut[1]][0], cut[2])), None):
            axes, position, inner = found
            variable, extent = axes[position]
            axes[position : position + 1] = high, low = self._variable(extent // inner), self._variable(inner)
            self._substitute({str(variable): high[0] * inner + low[0]})

    def _cuts(self) -> list[tuple[list[tuple[Expr, Size]], int, Size]]:
        atoms = {atom: None for size in self.expressions for atom in self.ranges.compound_atoms(size)}
        cuts = []
        for atom in (atom for atom in atoms if atom.kind in ("//", "%")):
            for axes in self.nests:
                for position, (variable, extent) in enumerate(axes):
                    step = indices.stride(atom.args[0], variable)
                    if step is None or step == 0 or not sizes.at_most(0, step) or not self._is_rectangular(extent):
                        continue
                    inner, rest = sizes.split_multiples(atom.args[1], step)
                    whole, left = sizes.split_multiples(extent, inner) if rest == 0 and inner != 0 else (0, 1)
                    if left == 0 and inner != 1 and whole not in (0, 1) and self._is_rectangular(inner):
                        cuts.append((axes, position, inner))
        return cuts

    def _is_rectangular(self, extent: Size) -> bool:
        return sizes.symbols_of(extent).isdisjoint(self.ranges.extents)

    def merge(self) -> None:
        """Merges neighbouring axes that every expression steps through as one."""
        for axes in self.nests:
            for position in reversed(range(1, len(axes))):
                (outer, outer_extent), (inner, extent) = axes[position - 1 : position + 1]
                steps = [(indices.stride(size, outer), indices.stride(size, inner)) for size in self.expressions]
                in_step = all(a is not None and b is not None and a == b * extent for a, b in steps)
                if in_step and self._is_rectangular(extent * outer_extent):
                    axes[position - 1 : position + 1] = [merged := self._variable(outer_extent * extent)]
                    # Free of divisions, but exact only for the expressions as they now stand, which are linear.
                    self._substitute({str(outer): 0, str(inner): merged[0]})

"""Index arithmetic that knows the range of each loop variable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from . import sizes
from .sizes import Atom, Expr, Shape, Size

Axes = tuple[tuple[Expr, Size], ...]


class Ranges:
    """Variables that run from 0 up to, but not including, their extents. Any other symbol is a size."""

    def __init__(self, axes: Iterable[tuple[Expr, Size]] = ()) -> None:
        self.extents: dict[str, Size] = {str(variable): extent for variable, extent in axes}

    def add(self, variable: Expr, extent: Size) -> None:
        self.extents[str(variable)] = extent

    def bounds(self, size: Size) -> tuple[Size, Size] | None:
        """The least and the greatest value, in terms of sizes alone."""
        if isinstance(size, int) or size.symbols.isdisjoint(self.extents):
            return size, size
        extents = tuple(map(self.extents.get, size.names))
        return _fixed_bounds(size, extents) if _are_numbers(extents) else self._bounds(size)

    def _bounds(self, size: Expr) -> tuple[Size, Size] | None:
        lows, highs = [], []
        for atoms, coefficient in size.terms.items():
            low = high = 1
            scaled = len(atoms) > 1 and not all(atom.symbols.isdisjoint(self.extents) for atom in atoms)
            for atom in atoms:
                found = self._atom_bounds(atom)
                if found is None or (scaled and not sizes.at_most(0, found[0])):
                    return None
                low, high = low * found[0], high * found[1]
            lows.append(coefficient * (low if coefficient > 0 else high))
            highs.append(coefficient * (high if coefficient > 0 else low))
        return sizes.total(lows), sizes.total(highs)

    def _atom_bounds(self, atom: Atom) -> tuple[Size, Size] | None:
        if atom.symbols.isdisjoint(self.extents):
            return atom.as_size(), atom.as_size()
        if atom.kind == "symbol":
            extent = self.bounds(self.extents[atom.text])
            return None if extent is None else (0, extent[1] - 1)
        a, b = map(self.bounds, atom.args)
        if atom.kind == "%":
            return None if b is None else (0, b[1] - 1)
        if a is None or b is None or (atom.kind == "//" and b[0] != b[1]):
            return None
        return sizes.BUILD[atom.kind](a[0], b[0]), sizes.BUILD[atom.kind](a[1], b[1])

    def within(self, size: Size, extent: Size) -> bool:
        found = self.bounds(size)
        return found is not None and sizes.at_most(0, found[0]) and sizes.at_most(found[1] + 1, extent)

    def reached_outside(self, size: Size, extent: Size) -> Size | None:
        """A value that the expression is sure to take, and that is not from 0 up to the extent."""
        steps = [stride(size, name) for name in sizes.symbols_of(size) & self.extents.keys()]
        if (found := self.bounds(size)) is None:
            return None
        # Only the bounds of a linear expression are reached. Any other must lie outside with all its values.
        is_linear = all(step is not None and sizes.symbols_of(step).isdisjoint(self.extents) for step in steps)
        # They are found term by term, so a step such as n - 1 would take its variable at both ends at once.
        is_mixed = any(
            isinstance(step, Expr) and min(step.terms.values()) < 0 < max(step.terms.values()) for step in steps
        )
        least, most = found if is_linear and not is_mixed else found[::-1]
        return most if sizes.at_most(extent, most) else least if sizes.at_most(least, -1) else None

    def at_most(self, a: Size, b: Size) -> bool:
        found = self.bounds(b - a)
        return found is not None and sizes.at_most(0, found[0])

    def simplify(self, size: Size) -> Size:
        if isinstance(size, int) or not size.has_compounds:
            return size
        extents = tuple(map(self.extents.get, size.names))
        return _fixed_simplification(size, extents) if _are_numbers(extents) else self._simplified(size)

    def _simplified(self, size: Expr) -> Size:
        if not any(self.compound_atoms(size, nested=False)):
            return size
        return _recombined(sizes.with_atoms(size, self._simplify_atom), self)

    def compound_atoms(self, size: Size, nested: bool = True) -> Iterator[Atom]:
        """The divisions, remainders, minima and maxima of variables."""
        for atoms in sizes.terms_of(size):
            for atom in atoms:
                if atom.args and not atom.symbols.isdisjoint(self.extents):
                    yield atom
                    if nested:
                        yield from self.compound_atoms(atom.args[0])
                        yield from self.compound_atoms(atom.args[1])

    def _simplify_atom(self, atom: Atom) -> Size:
        if not atom.args or atom.symbols.isdisjoint(self.extents):
            return atom.as_size()
        a, b = map(self.simplify, atom.args)
        if atom.kind in ("//", "%"):
            return self.divmod(a, b)[atom.kind == "%"]
        for low, high in ((a, b), (b, a)):
            if self.at_most(low, high):
                return low if atom.kind == "min" else high
        return sizes.BUILD[atom.kind](a, b)

    def divmod(self, a: Size, b: Size) -> tuple[Size, Size]:
        if b in (0, 1):
            return a, 0
        quotient, rest = sizes.split_multiples(a, b)
        if self.within(rest, b):
            return quotient, rest
        if isinstance(b, int) and isinstance(rest, Expr):
            if self.within(rest - b, b):
                return quotient + 1, rest - b
            # (step * x + small) // (step * n) is x // n, for 0 <= small < step.
            for step in sorted({abs(c) for c in rest.terms.values() if 1 < abs(c) < b and b % c == 0}, reverse=True):
                coarse, small = sizes.split_multiples(rest, step)
                if self.within(small, step):
                    high, low = self.divmod(coarse, b // step)
                    return quotient + high, low * step + small
        return quotient + rest // b, rest % b

    def unflatten(self, offset: Size, shape: Shape) -> list[Size]:
        index = []
        for size in shape[:0:-1]:
            offset, digit = self.divmod(offset, size)
            index.append(digit)
        return [0 if shape[0] == 1 else offset, *index[::-1]] if shape else []

    def regroup(self, index: Sequence[Size], shape: Shape, new_shape: Shape) -> list[Size]:
        """The same element's index after a reshape. Axes that both shapes share keep their own indices."""
        if tuple(shape) == tuple(new_shape):
            return list(index)
        cuts = {sizes.product(shape[axis:]): axis for axis in range(1, len(shape))}
        result: list[Size] = []
        start = new_start = 0
        for axis in range(1, len(new_shape)):
            cut = cuts.get(sizes.product(new_shape[axis:]), -1)
            if cut >= start:
                result += self.unflatten(flatten(index[start:cut], shape[start:cut]), new_shape[new_start:axis])
                start, new_start = cut, axis
        result += self.unflatten(flatten(index[start:], shape[start:]), new_shape[new_start:])
        return [self.simplify(item) for item in result]


def _are_numbers(extents: Iterable[Size | None]) -> bool:
    """Then what is known of an expression depends on nothing else, and can be remembered."""
    return Expr not in map(type, extents)


def _ranges_for(size: Expr, extents: Sequence[int | None]) -> Ranges:
    ranges = Ranges()
    ranges.extents = {name: extent for name, extent in zip(size.names, extents) if extent is not None}
    return ranges


@lru_cache(maxsize=1 << 13)
def _fixed_bounds(size: Expr, extents: tuple[Any, ...]) -> tuple[Size, Size] | None:
    return _ranges_for(size, extents)._bounds(size)


@lru_cache(maxsize=1 << 13)
def _fixed_simplification(size: Expr, extents: tuple[Any, ...]) -> Size:
    return _ranges_for(size, extents)._simplified(size)


def _recombined(size: Size, ranges: Ranges) -> Size:
    """n * (x // n) + x % n is x."""
    for atoms, coefficient in sizes.terms_of(size).items():
        for position, atom in enumerate(atoms):
            if atom.kind == "%" and not atom.symbols.isdisjoint(ranges.extents):
                a, b = atom.args
                scale = sizes.from_terms({atoms[:position] + atoms[position + 1 :]: coefficient})
                joined = size + scale * (a - b * (a // b) - atom.as_size())
                if len(list(ranges.compound_atoms(joined))) < len(list(ranges.compound_atoms(size))):
                    return _recombined(joined, ranges)
    return size


def flatten(index: Sequence[Size], shape: Shape) -> Size:
    """The row-major offset."""
    return _flattened(tuple(index), tuple(shape))


@lru_cache(maxsize=1 << 12)
def _flattened(index: Shape, shape: Shape) -> Size:
    offset: Size = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return offset


@lru_cache(maxsize=1 << 14)
def stride(size: Size, variable: Expr | str) -> Size | None:
    """How much the expression grows when the variable does by one, if that is the same everywhere."""
    name = str(variable)
    if isinstance(size, int) or name not in size.symbols:
        return 0
    terms = {}
    for atoms, coefficient in size.terms.items():
        others = tuple(atom for atom in atoms if name not in atom.symbols)
        if len(others) < len(atoms):
            if len(others) + 1 < len(atoms) or not any(atom.text == name for atom in atoms):
                return None
            terms[others] = coefficient
    return sizes.from_terms(terms)


def mentions(size: Size, variable: Expr | str) -> bool:
    return isinstance(size, Expr) and str(variable) in size.symbols


_NUMPY = {"min": np.minimum, "max": np.maximum, "//": np.floor_divide, "%": np.mod}


def evaluate(size: Size, values: Mapping[str, Any]) -> Any:
    """The expression over integers or arrays of them."""

    def atom_value(atom: Atom) -> Any:
        if not atom.args:
            return values[atom.text]
        a, b = (evaluate(argument, values) for argument in atom.args)
        return _NUMPY[atom.kind](a, np.maximum(b, 1) if atom.kind in ("//", "%") else b)

    return sizes.rebuild(size, atom_value)

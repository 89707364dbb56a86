"""Evaluates size expressions quickly, from their text."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache

from ..symbolic import sizes

_Formula = Callable[[Mapping[str, int]], int]
_FUNCTIONS = {"//": lambda a, b: a // max(b, 1), "%": lambda a, b: a % max(b, 1), "min": min, "max": max}


def _formula(size: sizes.Size) -> _Formula:
    def of_atom(atom: sizes.Atom) -> _Formula:
        if not atom.args:
            return operator.itemgetter(atom.text)
        function, (a, b) = _FUNCTIONS[atom.kind], map(_formula, atom.args)
        return lambda symbols: function(a(symbols), b(symbols))

    terms = [(scale, [*map(of_atom, atoms)]) for atoms, scale in sizes.terms_of(size).items()]
    return lambda symbols: sum([math.prod([atom(symbols) for atom in atoms], start=scale) for scale, atoms in terms])


@lru_cache(maxsize=1 << 14)
def _parsed(text: str) -> _Formula:
    return _formula(sizes.parse(text))


def evaluated(size: int | str, symbols: Mapping[str, int]) -> int:
    return size if isinstance(size, int) else _parsed(size)(symbols)

"""Broadcasting where an open size may turn out to be 1. Element-wise ops themselves stretch only a literal 1."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import reduce

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Shape, Size
from .op import aligned, simplest


def may_stretch(have: Size, want: Size) -> bool:
    """Whether `have` can be 1 while `want` is not."""
    if have == want or isinstance(have, int) or sizes.at_most(2, have):
        return False
    if (have.terms.get((), 0) - 1) % math.gcd(*(factor for atoms, factor in have.terms.items() if atoms)):
        return False  # such as 2 * n
    if name := sizes.symbol_name(have):
        return sizes.substitute(want, {name: 1}) != 1
    atom = have.atom
    return not (atom and atom.kind == "min" and want in atom.args and any(sizes.at_most(2, a) for a in atom.args))


def _broadcast_size(parts: Iterable[Size]) -> Size:
    """Sizes that are all either 1 or n broadcast to n: their maximum, unless one is 0."""
    ordered = sorted(parts, key=str)
    return reduce(sizes.maximum, ordered) * reduce(sizes.minimum, ordered, 1)


def _broadcast_parts(size: Size) -> frozenset[Size]:
    """The sizes that `size` is the broadcast of, so that broadcasting with one of them again changes nothing."""

    def leaves(size: Size) -> Iterator[Size]:
        atom = size.atom if isinstance(size, Expr) else None
        return itertools.chain(*map(leaves, atom.args)) if atom and atom.kind == "min" else iter([size])

    for atoms in sizes.terms_of(size):
        for atom in atoms:
            parts = frozenset(leaves(atom.as_size())) - {1}
            if len(parts) > 1 and _broadcast_size(parts) == size:
                return parts
    return frozenset([size])


def common_shape(*shapes: Shape) -> Shape:
    """numpy's broadcast of shapes whose open sizes may be 1."""

    def common(a: Size, b: Size) -> Size:
        parts = _broadcast_parts(a) | _broadcast_parts(b)
        options = [have for have, other in ((a, b), (b, a)) if not may_stretch(have, other)]
        options = options or [size for size in (a, b) if _broadcast_parts(size) == parts]
        return simplest(options) if options else _broadcast_size(parts)

    return tuple(reduce(common, column) if column else 1 for column in aligned(shapes))

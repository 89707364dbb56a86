"""Index expressions as integer arithmetic, and the variables that they mention."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Generic

from ..dialects.simd import LANE, ROW, widest
from ..symbolic import indices, sizes
from ..symbolic.sizes import Atom, Expr, Size
from .scopes import Code, V
from .tiles import SCALAR, Chunk, LazyTile, Widths, chunks

_ROW, _LANE = str(ROW), str(LANE)
_LARGEST = (1 << 63) - 1


class Indexer(Generic[V]):
    """Lowers expressions whose symbols keep their values, which `lookup` gives."""

    def __init__(self, code: Code[V], lookup: Callable[[str], V]) -> None:
        self.code, self._lookup, self._atoms = code, lookup, dict[Atom, V]()

    def value(self, size: Size) -> V:
        terms, constant = self.terms(size)
        if constant or not terms:
            terms.append(self.code.index_constant(max(-_LARGEST, min(constant, _LARGEST))))
        return reduce(partial(self.code.index_op, "add"), terms)

    def terms(self, size: Size) -> tuple[list[V], int]:
        """Those that vary, and the constant one. Outer loops' terms come first, so that their sum can be hoisted."""
        terms = []
        for atoms, coefficient in sizes.terms_of(size).items():
            if atoms:
                factors = sorted(map(self.atom, atoms), key=lambda factor: factor.depth)
                if coefficient != 1:
                    factors.insert(1, self.value(coefficient))
                terms.append(reduce(partial(self.code.index_op, "mul"), factors))
        terms.sort(key=lambda term: (term.width, term.depth, term.name))
        return terms, sizes.terms_of(size).get((), 0)

    def atom(self, atom: Atom) -> V:
        if (value := self._atoms.get(atom)) is None:
            value = self.code.pinned(self._compound(atom)) if atom.args else self._lookup(atom.text)
            self._atoms[atom] = value
        return value

    def _compound(self, atom: Atom) -> V:
        apply, (a, b) = self.code.index_op, map(self.value, atom.args)
        if atom.kind == "min" or atom.kind == "max":
            return apply(atom.kind, a, b)
        if not isinstance(atom.args[1], int):  # an open divisor below 1 counts as 1
            b = apply("max", b, self.value(1))
        if sizes.at_most(0, atom.args[0]):
            return apply("udiv" if atom.kind == "//" else "urem", a, b)
        quotient = apply("floordiv", a, b)
        return quotient if atom.kind == "//" else apply("sub", a, apply("mul", quotient, b))


class Variables(Generic[V]):
    """The sizes and index variables of a kernel.

    One variable of the IR has many values in the output: an unrolled loop defines it in every trip. So each definition
    gets a symbol of its own, and `resolve` rewrites an expression in those. The other methods take such expressions.
    """

    def __init__(self, code: Code[V], widths: Widths) -> None:
        self._code, self._widths = code, widths
        self._meanings: dict[str, Size] = {}
        self._values: dict[str, LazyTile[V]] = {}  # an index that comes from data may be a whole tile
        self._indexers: dict[tuple[int, Chunk], Indexer[V]] = {}
        self.extents: dict[Size, Size] = {}  # of the symbols that come from data

    def bind(self, variable: Expr, meaning: Size) -> None:
        self._meanings[str(variable)] = meaning

    def define(self, variable: Expr, value: V | LazyTile[V]) -> Expr:
        tile = value if isinstance(value, LazyTile) else LazyTile(self._code, (1, 1), lambda row, chunk: value)
        self._values[name := f"_{len(self._values)}"] = tile
        self.bind(variable, symbol := sizes.symbol(name))
        return symbol

    def resolve(self, size: Size) -> Size:
        return sizes.substitute(size, self._meanings)

    def inputs(self, size: Size) -> list[LazyTile[V]]:
        return [self._values[name] for name in sizes.symbols_of(size) if name in self._values]

    def strides(self, size: Size) -> tuple[Size | None, Size | None]:
        """From row to row of a tile, and from lane to lane. None where the steps are uneven."""
        rows, lanes = widest(value.tile for value in self.inputs(size))
        return None if rows > 1 else indices.stride(size, ROW), None if lanes > 1 else indices.stride(size, LANE)

    def scalar(self, size: Size, row: int = 0, lane: int = 0) -> V:
        """At one element of a tile."""
        return self._indexer(row, Chunk(lane, 1, 0)).value(sizes.substitute(size, {_ROW: row, _LANE: lane}))

    def scalar_terms(self, size: Size, row: int, lane: int) -> tuple[list[V], int]:
        return self._indexer(row, Chunk(lane, 1, 0)).terms(sizes.substitute(size, {_ROW: row, _LANE: lane}))

    def vector(self, size: Size, row: int, chunk: Chunk) -> V:
        """At all the lanes of a chunk at once."""
        return self._code.splat(self._indexer(row, chunk).value(size), chunk.width)

    def _indexer(self, row: int, chunk: Chunk) -> Indexer[V]:
        if (row, chunk) not in self._indexers:
            self._indexers[row, chunk] = Indexer(self._code, partial(self._lookup, row, chunk))
        return self._indexers[row, chunk]

    def _lookup(self, row: int, chunk: Chunk, name: str) -> V:
        if name == _ROW:
            return self._code.index_constant(row)
        if name == _LANE:
            lanes = tuple(chunk.start + min(lane, chunk.count - 1) for lane in range(chunk.width))
            return self._code.index_constant(lanes or chunk.start)
        value = self._values[name]
        if value.tile[1] == 1 or chunk.width:
            return value.at(row, SCALAR if value.tile[1] == 1 else chunk)
        holder = chunks(value.tile[1], self._widths)[chunk.start // self._widths.widest]
        return self._code.lane(value.at(row, holder), chunk.start - holder.start)

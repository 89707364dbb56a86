"""Symbolic integers: the open sizes of tensors, and the indices that kernels compute.

An expression is a polynomial in a canonical form, so `==` proves two sizes equal. Its atoms are symbols, `//`, `%`,
`min` and `max`. A symbol is never negative. An expression that holds no symbol is a plain `int`.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, Self, TypeAlias, cast

Size: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
_NONE: frozenset[str] = frozenset()


class Atom(str):
    """A symbol (`kind` is "symbol"), or one of `//`, `%`, `min` and `max` over two sizes.

    It is its own text, by which it compares and hashes with no call into Python.
    """

    kind: str
    args: tuple[Size, ...]
    symbols: frozenset[str]
    text: str

    def __new__(cls, kind: str, args: tuple[Size, ...], name: str = "") -> Self:
        if kind in ("//", "%"):
            text = f"{_bracketed(args[0])} {kind} {_bracketed(args[1])}"
        else:
            text = f"{kind}({args[0]}, {args[1]})" if args else name
        atom = super().__new__(cls, text)
        atom.kind, atom.args, atom.text = kind, args, text
        atom.symbols = symbols_of(args) if args else frozenset({name})
        return atom

    def as_size(self) -> Expr:
        return _lone(self)


class Expr:
    """A sum of terms, each a coefficient times a product of atoms. Build one with `symbol` and operators."""

    __slots__ = ("_hash", "_text", "has_compounds", "names", "symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        symbols, has_compounds = _NONE, False
        for atoms in terms:
            for atom in atoms:
                symbols = symbols | atom.symbols if symbols else atom.symbols
                has_compounds = has_compounds or bool(atom.args)
        self.terms, self.symbols, self.has_compounds, self.names = terms, symbols, has_compounds, sorted(symbols)
        self._hash = hash(frozenset(terms.items()))
        self._text = ""

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing more."""
        if len(self.terms) == 1:
            ((atoms, coefficient),) = self.terms.items()
            if coefficient == 1 and len(atoms) == 1:
                return atoms[0]
        return None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms)

    def __bool__(self) -> bool:
        raise TypeError(f"whether {self} is zero is only known at run time")

    def __repr__(self) -> str:
        if not self._text:
            ordered = sorted(self.terms.items(), key=lambda term: (not term[0], term[1] < 0, -abs(term[1]), term[0]))
            for atoms, coefficient in ordered:
                factors = [atom.text for atom in atoms]
                leading_minus = coefficient < 0 and not self._text
                if len(atoms) > 1 or abs(coefficient) != 1 or leading_minus:
                    factors = [f"({atom.text})" if atom.kind in ("//", "%") else atom.text for atom in atoms]
                if abs(coefficient) != 1 or not atoms:
                    factors.append(str(abs(coefficient)))
                sign = "-" if leading_minus else " - " if coefficient < 0 else " + " if self._text else ""
                self._text += sign + " * ".join(factors)
        return self._text

    def __reduce__(self) -> tuple[Callable[[str], Size], tuple[str]]:
        return parse, (str(self),)

    def __add__(self, other: Size) -> Size:
        return _sum(self, other) if isinstance(other, _SIZES) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _product(self, other) if isinstance(other, _SIZES) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _product(self, -1)

    def __sub__(self, other: Size) -> Size:
        return _sum(self, -other) if isinstance(other, _SIZES) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return mod(self, other)

    def __rmod__(self, other: Size) -> Size:
        return mod(other, self)


_SIZES = (int, Expr)
# Kernels use the same few names for their variables, so the same sums and products come up again and again.
_remembered = lru_cache(maxsize=1 << 14, typed=True)


@_remembered
def _lone(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


@_remembered
def _sum(a: Expr, b: Size) -> Size:
    return a if b == 0 else total((a, b))


@_remembered
def _product(a: Expr, b: Size) -> Size:
    if b == 1:
        return a
    terms: dict[Monomial, int] = {}
    for left, x in a.terms.items():
        for right, y in terms_of(b).items():
            atoms = tuple(sorted(left + right)) if left and right else left or right
            terms[atoms] = terms.get(atoms, 0) + x * y
    return from_terms(terms)


@_remembered
def symbol(name: str) -> Expr:
    return Atom("symbol", (), name).as_size()


def symbol_name(size: Size) -> str | None:
    """The name, if the size is a bare symbol."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom.text if atom and atom.kind == "symbol" else None


def symbols_of(value: object) -> frozenset[str]:
    """The symbols in a size, or in any nest of tuples and lists."""
    if isinstance(value, Expr):
        return value.symbols
    found = _NONE
    if isinstance(value, (tuple, list)):
        for item in value:
            if type(item) is not int and (own := item.symbols if type(item) is Expr else symbols_of(item)):
                found = found | own if found else own
    return found


def is_static(value: object) -> bool:
    return not symbols_of(value)


def static(shape: Iterable[Size]) -> tuple[int, ...]:
    """A shape that the caller knows to be static, typed as such."""
    sizes = tuple(shape)
    assert is_static(sizes), f"{sizes} is open"
    return cast(tuple[int, ...], sizes)


def fixed(size: Size) -> int:
    """A size that the caller knows to be static, typed as such."""
    assert isinstance(size, int), f"{size} is open"
    return size


def content(size: Size) -> int:
    """The greatest number that divides every term."""
    return math.gcd(*terms_of(size).values())


def terms_of(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Expr) else {(): size} if size else {}


def from_terms(terms: dict[Monomial, int]) -> Size:
    """The result may keep the dict."""
    kept = {atoms: scale for atoms, scale in terms.items() if scale} if 0 in terms.values() else terms
    return Expr(kept) if any(kept) else kept.get((), 0)


def total(sizes: Iterable[Size]) -> Size:
    terms: dict[Monomial, int] = {}
    for size in sizes:
        for atoms, coefficient in terms_of(size).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
    return from_terms(terms)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def ceildiv(a: Size, b: Size) -> Size:
    return floordiv(a + b - 1, b)


@_remembered
def split_multiples(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`(q, r)` with `size == q * divisor + r`, where `r` has the terms that the divisor does not divide."""
    if len(terms_of(divisor)) != 1:
        quotient = None if divisor == 0 else _exact_quotient(size, divisor)
        return (0, size) if quotient is None else (quotient, 0)
    ((factors, step),) = terms_of(divisor).items()
    quotient_terms, rest = {}, {}
    for atoms, coefficient in terms_of(size).items():
        left = _without(atoms, factors)
        if left is not None and (coefficient % step == 0 or not atoms):
            quotient_terms[left], rest[atoms] = divmod(coefficient, step)
        else:
            rest[atoms] = coefficient
    return from_terms(quotient_terms), from_terms(rest)


def floordiv(a: Size, b: Size) -> Size:
    """Rounds down. An open divisor is taken to be positive: at run time, one below 1 counts as 1."""
    if isinstance(b, int):
        if isinstance(a, int):
            return a // (b or 1)
        if b <= 1:
            return floordiv(-a, -b) if b < 0 else a
    quotient, rest = split_multiples(a, b)
    if rest in (0, -1):
        return quotient + rest
    if isinstance(b, int):
        if isinstance(rest, int):
            return quotient
        constant = rest.terms.get((), 0)
        common = math.gcd(b, *(coefficient for atoms, coefficient in rest.terms.items() if atoms))
        if common > 1:
            reduced = from_terms({atoms: coefficient // common for atoms, coefficient in rest.terms.items()})
            return quotient + floordiv(reduced, b // common)
        inner = cast(Expr, rest - constant).atom
        if inner and inner.kind == "//" and isinstance(inner.args[1], int):
            return quotient + floordiv(inner.args[0] + constant * inner.args[1], inner.args[1] * b)
    if isinstance(rest, Expr) and (inner := rest.atom) and inner.kind == "//":
        return quotient + floordiv(inner.args[0], inner.args[1] * b)
    return quotient + Atom("//", (rest, b)).as_size()


def mod(a: Size, b: Size) -> Size:
    """Takes the sign of the divisor, which is as in `floordiv`."""
    if isinstance(b, int):
        if isinstance(a, int):
            return a % (b or 1)
        if b <= 1:
            return -mod(-a, -b) if b < 0 else 0
    rest = split_multiples(a, b)[1]
    if isinstance(rest, int) and (isinstance(b, int) or rest == 0):
        return rest
    inner = rest.atom if isinstance(rest, Expr) else None
    if inner and inner.kind == "%" and split_multiples(inner.args[1], b)[1] == 0:
        return mod(inner.args[0], b)
    return Atom("%", (rest, b)).as_size()


@_remembered
def minimum(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else Atom("min", tuple(sorted((a, b), key=str))).as_size()


@_remembered
def maximum(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else Atom("max", tuple(sorted((a, b), key=str))).as_size()


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def is_less(a: Size, b: Size) -> Size:
    """1 where `a < b`, else 0."""
    return clamp(b - a, 0, 1)


def is_equal(a: Size, b: Size) -> Size:
    return 1 - is_less(a, b) - is_less(b, a)


def choose(flag: Size, if_one: Size, if_zero: Size) -> Size:
    return if_zero + flag * (if_one - if_zero)


BUILD: dict[str, Callable[[Size, Size], Size]] = {"//": floordiv, "%": mod, "min": minimum, "max": maximum}


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` can be proved for all values of the symbols."""
    if a is b:
        return True
    difference = b - a
    return difference >= 0 if isinstance(difference, int) else _never_negative(difference, 5)


@lru_cache(maxsize=1 << 14)
def _never_negative(size: Size, depth: int) -> bool:
    if isinstance(size, int):
        return size >= 0
    if all(coefficient > 0 and all(map(_atom_never_negative, atoms)) for atoms, coefficient in size.terms.items()):
        return True
    compound = [atoms[0] for atoms in size.terms if len(atoms) == 1 and atoms[0].args]
    if not depth or not compound:
        return False
    # Replace the outermost atom by a bound on it.
    atom = max(compound, key=lambda atom: (len(atom.text), atom.text))
    (a, b), scale = atom.args, size.terms[(atom,)]
    rest = size - scale * atom.as_size()
    if atom.kind in ("min", "max"):
        enough = any if (atom.kind == "max") == (scale > 0) else all
        return enough(_never_negative(rest + scale * arg, depth - 1) for arg in (a, b))
    if atom.kind == "%":
        return isinstance(b, int) and _never_negative(rest + min(scale, 0) * (b - 1), depth - 1)
    if scale > 0 and _atom_never_negative(atom) and _never_negative(rest, depth - 1):
        return True
    if not isinstance(b, int):
        return False
    for finer in compound:  # a // 4 is (a // 2) // 2
        step = finer.args[1]
        if finer.kind == "//" and finer.args[0] == a and isinstance(step, int) and step < b and b % step == 0:
            a, b = finer.as_size(), b // step
    return _never_negative(b * rest + scale * (a - b + 1 if scale > 0 else a) + b - 1, depth - 1)


def _atom_never_negative(atom: Atom) -> bool:
    if atom.kind in ("symbol", "%"):
        return True
    if atom.kind == "//":
        return at_most(0, atom.args[0])
    return (any if atom.kind == "max" else all)(at_most(0, arg) for arg in atom.args)


def rebuild(size: Size, atom_value: Callable[[Atom], Any]) -> Any:
    """The polynomial over other values of its atoms, which may be sizes or numpy arrays."""
    result: Any = 0
    for atoms, coefficient in terms_of(size).items():
        term: Any = coefficient
        for atom in atoms:
            term = atom_value(atom) * term
        result = term + result
    return result


def with_atoms(size: Expr, atom_value: Callable[[Atom], Size]) -> Size:
    """`rebuild` for sizes, which makes no expression for each partial sum."""
    terms: dict[Monomial, int] = {}
    for atoms, coefficient in size.terms.items():
        value = atom_value(atoms[0]) if len(atoms) == 1 else product(map(atom_value, atoms))
        for factors, scale in terms_of(value).items():
            terms[factors] = terms.get(factors, 0) + coefficient * scale
    return from_terms(terms)


def substitute(value: Any, bindings: Mapping[str, Size]) -> Any:
    """Replaces symbols, all at once, in a size or in any nest of tuples."""
    if isinstance(value, tuple):
        return tuple([substitute(item, bindings) for item in value])
    if not isinstance(value, Expr) or bindings.keys().isdisjoint(value.symbols):
        return value
    return _substituted(value, tuple(map(bindings.get, value.names)))


@_remembered
def _substituted(value: Expr, replacements: tuple[Size | None, ...]) -> Size:
    bindings = {name: size for name, size in zip(value.names, replacements) if size is not None}

    def atom_value(atom: Atom) -> Size:
        if atom.symbols.isdisjoint(bindings):
            return atom.as_size()
        return BUILD[atom.kind](*substitute(atom.args, bindings)) if atom.args else bindings[atom.text]

    return with_atoms(value, atom_value)


_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floordiv,
    ast.Mod: mod,
}


def from_syntax(node: ast.expr) -> Size:
    match node:
        case ast.Constant(int(value)):
            return int(value)
        case ast.Name(name):
            return symbol(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -from_syntax(operand)
        case ast.BinOp(_, kind) if type(kind) in _OPERATORS:
            steps = list[ast.BinOp]()  # in a loop, since a long sum nests deeper than Python may recurse
            while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
                steps.append(node)
                node = node.left
            apply = lambda size, step: _OPERATORS[type(step.op)](size, from_syntax(step.right))
            return reduce(apply, reversed(steps), from_syntax(node))
        case ast.Call(ast.Name("min" | "max" as kind), [left, right], []):
            return BUILD[kind](from_syntax(left), from_syntax(right))
    raise ValueError(f"'{ast.unparse(node)}' is not a size")


def parse(text: str) -> Size:
    """The inverse of `str`. Raises ValueError."""
    try:
        return from_syntax(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError):
        raise ValueError(f"'{text}' is not a size") from None


def _bracketed(size: Size) -> str:
    return str(size) if (isinstance(size, int) and size >= 0) or symbol_name(size) else f"({size})"


def _without(atoms: Monomial, factors: Monomial) -> Monomial | None:
    left = list(atoms)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _exact_quotient(size: Size, divisor: Size) -> Size | None:
    """Polynomial long division, for divisors such as `h + 1`."""

    def leading(polynomial: Size) -> tuple[Monomial, int]:
        return max(terms_of(polynomial).items(), key=lambda term: (len(term[0]), term[0][::-1]))

    factors, step = leading(divisor)
    quotient: Size = 0
    while size != 0:
        atoms, coefficient = leading(size)
        left = _without(atoms, factors)
        if left is None or coefficient % step:
            return None
        term = from_terms({left: coefficient // step})
        quotient, size = quotient + term, size - term * divisor
    return quotient

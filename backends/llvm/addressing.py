"""Size and index expressions as int64 arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from ...support import sizes
from ...support.sizes import Atom, Expr, Size
from .text import Function, Value, constant

Lookup = Callable[[str], Value]
_LIMIT = (1 << 63) - 1
_HUGE = 1 << 62


class Indexer:
    """With `saturating`, a size too large for int64 stays too large instead of wrapping around."""

    def __init__(self, function: Function, lookup: Lookup, saturating: bool = False) -> None:
        self.function, self.lookup, self.saturating = function, lookup, saturating
        self.atoms: dict[Atom, Value] = {}  # to be cleared if a symbol changes its meaning

    def value(self, size: Size) -> Value:
        terms, fixed = self._terms(size)
        if fixed or not terms:
            terms.append(constant(max(-_LIMIT, min(fixed, _LIMIT)), "i64"))
        total = terms[0]
        for term in terms[1:]:
            total = self._apply("add", total, term)
        # A symbol is below 2⁴⁸, so a sum of a few small multiples of symbols is safe.
        is_small = lambda atoms, c: len(atoms) < 2 and abs(c) <= (1 << 10 if atoms else 1 << 58)
        nested = isinstance(size, Expr) and size.has_compounds and size.atom is None
        may_overflow = isinstance(size, Expr) and (nested or not all(is_small(*term) for term in size.terms.items()))
        return self._saturated(size, total) if self.saturating and may_overflow else total

    def _saturated(self, size: Size, wrapped: Value) -> Value:
        """Wrapping arithmetic is exact whenever the result fits, however large its terms. Floats tell if it does."""
        function, estimate = self.function, constant(0, "double")
        for atoms, coefficient in sizes.terms_of(size).items():
            term = constant(coefficient, "double")
            for atom in atoms:
                term = function.binary("fmul", term, function.convert("sitofp", self._atom(atom), "double"))
            estimate = function.binary("fadd", estimate, term)
        limit = function.select(function.binary("fcmp olt", estimate, 0), self.value(-_HUGE), self.value(_HUGE))
        fits = function.binary("fcmp olt", function.intrinsic("fabs", estimate), _HUGE)
        return function.select(fits, wrapped, limit)

    def pointer(self, base: str, element: str, offset: Size) -> tuple[str, int]:
        """An address, and the number of elements that are still to be added to it."""
        terms, fixed = self._terms(offset)
        for term in terms:
            base = self.function.pure(f"getelementptr {element}, ptr {base}, {term}")
        return base, fixed

    def _terms(self, size: Size) -> tuple[list[Value], int]:
        """Those that change least often come first, so that their sums stay outside of loops."""
        terms = []
        for atoms, coefficient in sizes.terms_of(size).items():
            if atoms:
                factors = sorted(map(self._atom, atoms), key=lambda value: self.function.depth_of(value.name))
                term = factors[0] if coefficient == 1 else self._apply("mul", factors[0], self.value(coefficient))
                for factor in factors[1:]:
                    term = self._apply("mul", term, factor)
                terms.append(term)
        terms.sort(key=lambda value: (value.width, self.function.depth_of(value.name), value.name))
        return terms, sizes.terms_of(size).get((), 0)

    def _apply(self, opcode: str, a: Value, b: Value) -> Value:
        function, width = self.function, max(a.width, b.width)
        a, b = function.splat(a, width), function.splat(b, width)
        return function.intrinsic(opcode, a, b) if opcode in ("smin", "smax") else function.binary(opcode, a, b)

    def _atom(self, atom: Atom) -> Value:
        if not atom.args:
            return self.lookup(atom.text)
        if atom not in self.atoms:
            value = self._compound(atom)
            # LLVM's strength reduction would else compute it anew, and a division in the innermost loop at that.
            self.atoms[atom] = value._replace(name=self.function.pure(f"freeze {value}"))
        return self.atoms[atom]

    def _compound(self, atom: Atom) -> Value:
        a, b = map(self.value, atom.args)
        if atom.kind in ("min", "max"):
            return self._apply(f"s{atom.kind}", a, b)
        if not isinstance(atom.args[1], int):
            b = self._apply("smax", b, constant(1, "i64"))
        if sizes.at_most(0, atom.args[0]):
            quotient = self._apply("udiv", a, b)
        else:  # for a negative number, floor(a / b) is ~(~a / b)
            sign = self._apply("ashr", a, constant(63, "i64"))
            quotient = self._apply("xor", self._apply("udiv", self._apply("xor", a, sign), b), sign)
        return quotient if atom.kind == "//" else self._apply("sub", a, self._apply("mul", quotient, b))

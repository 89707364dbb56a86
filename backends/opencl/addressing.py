"""Index expressions as C. Divisions and bounds get names, in the outermost block that can compute them."""

from __future__ import annotations

import math
import re

from ...dialects import host, loop, simd
from ...dialects.base import Op
from ...support import sizes
from ...support.sizes import Atom, Expr, Size
from .source import Helpers, Writer


def index_type(kernel: host.KernelOp) -> str:
    """`int` where no index, nor any part of one, can overflow it. GPUs are much slower with `long`."""
    ops = [op for op in kernel.walk() if isinstance(op, Op)]
    tiles = [simd.tile_of(value) for op in ops for value in op.results if isinstance(value.type, simd.TileType)]
    tiles += [op.tile for op in ops if isinstance(op, simd.StoreOp)]
    extents = loop.ranges_in(kernel).extents | {str(variable): extent for variable, extent in kernel.axes}
    extents |= dict(zip(("row", "lane"), simd.widest(tiles)))

    def magnitude(size: Size) -> float:
        return sum(abs(scale) * math.prod(map(of_atom, atoms)) for atoms, scale in sizes.terms_of(size).items())

    def of_atom(atom: Atom) -> float:
        if not atom.args:
            return max(magnitude(extents[atom.text]), 1) if atom.text in extents else math.inf
        a, b = map(magnitude, atom.args)
        if max(a, b) >= 1 << 31 or not isinstance(atom.args[1], int) or atom.kind in ("min", "max"):
            return max(a, b, 1)
        return a // b + 1 if atom.kind == "//" else b

    def expressions(value: object) -> list[Size]:
        if isinstance(value, tuple):
            return [size for item in value for size in expressions(item)]
        return [value] if isinstance(value, int | Expr) else []

    parameters = tuple(value for op in ops if not isinstance(op, simd.ConstantOp) for value in op.parameters.values())
    return "int" if all(magnitude(size) < 1 << 31 for size in set(expressions(parameters))) else "long"


class Indexer:
    def __init__(self, writer: Writer, helpers: Helpers, kind: str) -> None:
        self.writer, self.helpers, self.kind = writer, helpers, kind
        self.names: dict[str, tuple[str, int]] = {}  # of each symbol in C, with the depth of its block
        self.count = 0

    def declare(self, symbol: str, depth: int | None = None) -> str:
        """A model's own names for its sizes could be anything that C has reserved."""
        is_plain = re.fullmatch(r"[a-uw-z][0-9]+(_[0-9]+_[0-9]+)?", symbol)
        name = symbol if is_plain else f"size{len(self.names)}_{re.sub(r'[^A-Za-z0-9]', '_', symbol)}"
        self.names[symbol] = name, self.writer.depth if depth is None else depth
        return name

    def depth_of(self, symbols: frozenset[str]) -> int:
        return max((self.names[symbol][1] for symbol in symbols), default=0)

    def text(self, size: Size) -> str:
        """The terms that change least often come first, so that their sum stays outside of loops."""
        terms = []
        for atoms, scale in sizes.terms_of(size).items():
            factors = [*map(self._atom, atoms), *([self._number(abs(scale))] if abs(scale) != 1 or not atoms else [])]
            depth = self.depth_of(frozenset().union(*(atom.symbols for atom in atoms))) if atoms else math.inf
            terms.append((depth, scale < 0, -abs(scale), " * ".join(factors)))
        text = "".join(f" {'-' if negative else '+'} {term}" for _, negative, _, term in sorted(terms))
        return "0" if not terms else text[3:] if text[1] == "+" else f"-{text[3:]}"

    def _number(self, number: int) -> str:
        return str(number) if number < 1 << 31 else f"{min(number, (1 << 63) - 1)}L"

    def _operand(self, size: Size) -> str:
        """Bracketed, and of the index type exactly, which overloaded functions need."""
        text = self.text(size)
        if isinstance(size, int) and self.kind == "long":
            return f"(long){text}"
        return text if re.fullmatch(r"\w+", text) else f"({text})"

    def define(self, symbol: str, size: Size) -> None:
        atom = size.atom if isinstance(size, Expr) else None
        if atom is not None and not atom.args:
            self.names[symbol] = self.names[atom.text]
            return
        value = self.text(size) if atom is None else self._computed(atom)
        self.writer.line(f"const {self.kind} {self.declare(symbol)} = {value};")

    def _atom(self, atom: Atom) -> str:
        if not atom.args:
            return self.names[atom.text][0]
        known = self.writer.known[depth := self.depth_of(atom.symbols)]
        value = self._computed(atom)  # the key, since a symbol may stand for another variable in each block
        if value not in known:
            known[value], self.count = f"at{self.count}", self.count + 1
            self.writer.line(f"const {self.kind} {known[value]} = {value};", depth)
        return known[value]

    def _computed(self, atom: Atom) -> str:
        (a, b), kind = map(self._operand, atom.args), self.kind
        if atom.kind in ("min", "max"):
            return f"{atom.kind}({a}, {b})"
        b = b if isinstance(atom.args[1], int) else f"max({b}, ({kind})1)"
        if sizes.at_most(0, atom.args[0]):  # unsigned, which is cheaper
            return f"(u{kind}){a} {'/' if atom.kind == '//' else '%'} {b}"
        parameters, line = [f"{kind} a", f"{kind} b"], "return a < 0 ? ~(~a / b) : a / b;"
        quotient = f"{self.helpers.define(f'floor_divide_{kind}', kind, parameters, line)}({a}, {b})"
        return quotient if atom.kind == "//" else f"{a} - {quotient} * {b}"

"""The text of one function, in nested scopes, with value numbering and loop-invariant code motion."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar


class Emitted(Protocol):
    """A scalar or a vector in the output."""

    @property
    def name(self) -> str: ...

    @property
    def width(self) -> int:
        """Its lanes, or 0 for a scalar."""
        ...

    @property
    def depth(self) -> int:
        """That of the outermost scope that can use it."""
        ...


V = TypeVar("V", bound=Emitted)
# Divisors are positive. Only `floordiv` may be given a negative dividend.
IndexOperator = Literal["add", "sub", "mul", "min", "max", "udiv", "urem", "floordiv"]


class Scope(NamedTuple):
    lines: list[str]
    names: dict[object, str]  # of the expressions that it has computed


class Code(ABC, Generic[V]):
    """A scope is the body of the function, of a loop or of a branch. Its lines join its parent's only when it closes.

    So a line that is added to an outer scope comes before the loops that are still open, which is how code is hoisted.
    """

    def __init__(self) -> None:
        self.scopes = [Scope([], {})]
        self._count = 0

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, line: str) -> None:
        self.scopes[-1].lines.append(line)

    def once(self, stem: str, kind: str, expression: str, depth: int, version: int | None = None) -> str:
        """Names an expression that has no side effect, in the scope at `depth`, unless it has a name there already.

        Equal loads are one value only if they read the same `version` of their buffer.
        """
        lines, names = self.scopes[depth]
        if (name := names.get(key := (kind, expression, version))) is None:
            name = names[key] = self.fresh(stem)
            lines.append(self.definition(kind, name, expression))
        return name

    @contextmanager
    def scope(self) -> Iterator[list[str]]:
        """Gives the lines of a new scope, which the caller adds to the outer one afterwards."""
        self.scopes.append(scope := Scope([], {}))
        yield scope.lines
        self.scopes.pop()

    @abstractmethod
    def definition(self, kind: str, name: str, expression: str) -> str:
        """The line that gives a name of this type its value."""

    @abstractmethod
    def splat(self, value: V, width: int) -> V:
        """A scalar in every lane. A value of that width stays as it is."""

    @abstractmethod
    def lane(self, vector: V, position: int) -> V: ...

    @abstractmethod
    def index_constant(self, numbers: int | tuple[int, ...]) -> V:
        """A scalar, or a vector with these lanes."""

    @abstractmethod
    def index_op(self, operator: IndexOperator, a: V, b: V) -> V: ...

    @abstractmethod
    def pinned(self, index: V) -> V:
        """The same index, computed once and as early as can be, however often it is used."""

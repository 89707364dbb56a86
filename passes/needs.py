"""What a pass needs of the IR that it gets. It refuses any other, and names the pass that should have run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ClassVar, NamedTuple, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects.base import node_name
from ..dialects.quick_operation import ops_in
from ..errors import NotReady

PassT = TypeVar("PassT", bound=type[ModulePass])
_is_checking = ContextVar("checking", default=True)
is_checking = _is_checking.get


class Lack(NamedTuple):
    """How one op falls short."""

    flaw: str  # follows the op's name, as in "is an average"
    way_out: str


class Need(NamedTuple):
    summary: str  # follows "needs", in errors and in the reference
    lack: Callable[[Operation], Lack | None]


def before(*names: str) -> str:
    return f"run {' and '.join(names)} before it"


def require(module: ModuleOp, who: str, *wanted: Need) -> None:
    for op in _outer_ops(module) if is_checking() else ():
        for need in wanted:
            if lack := need.lack(op):
                which = f"{op.name} of node '{node_name(op)}'" if node_name(op) else op.name
                raise NotReady(f"{who} needs {need.summary}, but {which} {lack.flaw}", lack.way_out)


def _outer_ops(root: Operation) -> Iterator[Operation]:
    """All but those in the bodies of maps and kernels."""
    for op in [op for region in root.regions for block in region.blocks for op in ops_in(block)]:
        yield op
        if op.regions and (op.dialect_name() not in ("loop", "host") or op.name == "loop.layers"):
            yield from _outer_ops(op)


def needs(*wanted: Need) -> Callable[[PassT], PassT]:
    """Decorates a pass, whose `apply` then checks first, whoever calls it."""

    def decorate(kind: Any) -> Any:
        @wraps(apply := kind.apply)
        def checked(self: ModulePass, ctx: Context, op: ModuleOp) -> None:
            require(op, f"the pass '{self.name}'", *wanted)
            apply(self, ctx, op)

        kind.apply, kind.needs = checked, wanted
        return kind

    return decorate


@contextmanager
def checking_needs(is_wanted: bool) -> Iterator[None]:
    """The standard pipeline on a freshly imported model meets every need, and saves the time."""
    token = _is_checking.set(is_wanted)
    try:
        yield
    finally:
        _is_checking.reset(token)


class CheckPass(ModulePass):
    """Changes nothing, and checks its needs even in the standard pipeline."""

    needs: ClassVar[tuple[Need, ...]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with checking_needs(True):
            require(op, f"the pass '{self.name}'", *self.needs)

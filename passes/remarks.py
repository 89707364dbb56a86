"""What passes say of their choices, and how often each pattern fired. Nothing is kept unless someone listens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from xdsl.ir import Operation

from ..dialects.base import node_name


class Remark(NamedTuple):
    source: str  # the pass, or the pattern that a pipeline named
    node: str  # of the model, or else the op's own name
    text: str

    def __str__(self) -> str:
        return f"{self.source}: {self.node}: {self.text}"


class Listener:
    def __init__(self, on_remark: Callable[[Remark], None] = lambda remark: None) -> None:
        self.on_remark, self.firings = on_remark, Counter[tuple[str, str]]()  # by pass and pattern
        self.running = ""  # the name of the pass
        self._heard: set[Remark] = set()

    def hear(self, remark: Remark) -> None:
        """A pattern is tried on one op many times, and may say the same each time."""
        if remark not in self._heard:
            self._heard.add(remark)
            self.on_remark(remark)


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
listener = _listener.get


@contextmanager
def listening(to: Listener) -> Iterator[Listener]:
    token = _listener.set(to)
    try:
        yield to
    finally:
        _listener.reset(token)


def remark(op: Operation, text: str) -> None:
    """Says what was done to the op, or what was not and why. `--remarks` shows it."""
    if (heard := listener()) is not None:
        nodes = getattr(op, "nodes", ()) or [node_name(op)]
        heard.hear(Remark(heard.running, ", ".join(f"'{node}'" for node in nodes if node) or op.name, text))

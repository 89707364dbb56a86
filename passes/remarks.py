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
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.source}: {self.subject}: {self.text}"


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
        heard.hear(Remark(heard.running, subject_of(op), text))


def subject_of(op: Operation) -> str:
    """The model's nodes that the op stands for, or else its value or its own name."""
    nodes = [node for node in getattr(op, "nodes", ()) or [node_name(op)] if node]
    if len(nodes) > 2:
        return f"'{nodes[0]}' to '{nodes[-1]}'"
    hint = op.results[0].name_hint if op.results else None
    return ", ".join(f"'{node}'" for node in nodes) or (f"%{hint}" if hint else op.name)

"""What commands print: messages, tables, progress and JSON.

`rich` is imported inside the functions, so that a command which shows none of these does not load it.
"""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from io import StringIO
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

JSON_VERSION = 1


def printable(text: str, keep: str = "") -> str:
    """Escapes control characters, so that a name from a model file cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


@cache
def _stderr() -> Console:
    """Shared, so that a message appears above the progress line and not in it."""
    from rich.console import Console

    return Console(stderr=True, soft_wrap=True)


def print_styled(parts: Iterable[tuple[str, str]]) -> None:
    """Writes pairs of a text and a `rich` style to standard error, and ends the line."""
    from rich.text import Text

    _stderr().print(Text.assemble(*parts))


def report(kind: str, message: object) -> None:
    text = re.sub(r"\n\s*\n", "\n", printable(str(message), keep="\n"))
    print_styled([(f"{kind}:", "red" if kind == "error" else "yellow"), (f" {text}", "")])


def table(rows: Sequence[Sequence[Any]], right: Sequence[int] = (), indent: str = "  ") -> str:
    """Aligned columns without borders. `right` lists the columns to justify right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    count = max(map(len, rows), default=0)
    grid = Table.grid(*(Column(justify="right" if i in right else "left") for i in range(count)), padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    text = StringIO()
    Console(file=text, width=sys.maxsize, color_system=None).print(grid)  # never wrap a row, so that grep finds it
    return "\n".join(f"{indent}{line}".rstrip() for line in text.getvalue().splitlines())


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    """On a terminal, shows the activity and the elapsed time. Yields a function that changes the activity."""
    if not sys.stderr.isatty() or not _stderr().is_interactive:
        yield lambda text: None
        return
    from rich.progress import Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}…", markup=False), TimeElapsedColumn()
    # Redirected output goes to the terminal, which is wrong for a standard output that is a file or a pipe.
    line = Progress(
        *columns, console=_stderr(), transient=True, refresh_per_second=4, redirect_stdout=sys.stdout.isatty()
    )
    with line:
        line.console.show_cursor()  # a process that is killed could not restore it
        task = line.add_task(printable(activity))
        yield lambda text: line.update(task, description=printable(text))


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.0009995 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds < 100 else f"{seconds:.0f} s"


def print_json(content: Mapping[str, Any]) -> None:
    """Strict JSON, which has no NaN or infinity: they become strings."""

    def strict(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps({"version": JSON_VERSION, **strict(content)}, indent=2, allow_nan=False))

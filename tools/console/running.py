"""The manners that every command shares: exit codes, errors, Ctrl-C, colour and progress."""

import json
import math
import os
import re
import shutil
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from ...support.errors import LowerdeckError

INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 141
JSON_VERSION = 1
_UNWIND_SECONDS = 0.5


def printable(text: str, keep: str = "") -> str:
    """Names come from files, and must not be able to drive the terminal."""
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def coloured(text: str, code: int, stream: TextIO) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if is_terminal(stream) and not os.environ.get("NO_COLOR") else text


def say(text: str, stream: TextIO | None = None) -> None:
    """`print`, for while a progress line may be showing."""
    if is_terminal(sys.stderr):
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    print(text, file=stream, flush=True)


def report(kind: str, message: object) -> None:
    text = re.sub(r"\n\s*\n", "\n", printable(str(message), keep="\n"))
    say(f"{coloured(f'{kind}:', 31 if kind == 'error' else 33, sys.stderr)} {text}", sys.stderr)


def table(rows: Sequence[Sequence[Any]], right: Sequence[int] = (), indent: str = "  ") -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = (
        "  ".join(
            cell.rjust(width) if i in right else cell.ljust(width) for i, (cell, width) in enumerate(zip(row, widths))
        )
        for row in cells
    )
    return "\n".join(f"{indent}{line}".rstrip() for line in lines)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.0009995 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds < 100 else f"{seconds:.0f} s"


def _plain_warning(message: Warning | str, *place: object, **more: object) -> str:
    """Without the line of lowerdeck's source that gave it."""
    return printable(f"warning: {message}\n", keep="\n")


def run_command(command: Callable[[], int | None]) -> int:
    """The exit status of the command, after at most one paragraph on standard error."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    warnings.formatwarning = _plain_warning
    try:
        with _prompt_interrupts():
            status = command() or 0
            sys.stdout.flush()
            return status
    except LowerdeckError as error:
        report("error", error)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return BROKEN_PIPE
    except MemoryError:
        report("error", "there is not enough memory")
    except OSError as error:
        report("error", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        last = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({last.filename}, line {last.lineno})"
        report("error", LowerdeckError(f"a bug in lowerdeck: {cause}", "PYTHONDEVMODE=1 shows the traceback"))
    return 1


@contextmanager
def _prompt_interrupts() -> Iterator[None]:
    """Python only sees Ctrl-C between bytecodes. If native code keeps it from that, a thread ends the process."""
    if threading.current_thread() is not threading.main_thread() or os.name != "posix":
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    done = threading.Event()

    def watch() -> None:
        while number := os.read(reader, 1):
            if number[0] == signal.SIGINT and not done.wait(_UNWIND_SECONDS):
                os.write(2, b"\r\x1b[Kinterrupted\n" if os.isatty(2) else b"interrupted\n")
                os._exit(INTERRUPTED)
        os.close(reader)

    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        signal.set_wakeup_fd(previous)
        os.close(writer)


@contextmanager
def progress(activity: str) -> Iterator[Callable[[str], None]]:
    """A line that says what is going on, once work has taken a while, on a terminal only. Yields its setter."""
    current, done, start = [activity], threading.Event(), time.monotonic()

    def draw() -> None:
        drawn = False
        with suppress(OSError):
            while not done.wait(0.1 if drawn else 0.4):
                line = printable(f"{current[0]}… {time.monotonic() - start:.0f} s")
                print(
                    f"\r\x1b[K{line[-(shutil.get_terminal_size().columns - 1) :]}", end="", file=sys.stderr, flush=True
                )
                drawn = True
            print("\r\x1b[K" * drawn, end="", file=sys.stderr, flush=True)

    painter = threading.Thread(target=draw, daemon=True)
    if is_terminal(sys.stderr):
        painter.start()
    try:
        yield lambda text: current.__setitem__(0, text)
    finally:
        done.set()
        if painter.is_alive():
            painter.join()


def print_json(content: Mapping[str, Any]) -> None:
    """Strict JSON, which has no NaN or infinity: they become strings."""

    def strict(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps({"version": JSON_VERSION, **strict(content)}, indent=2, allow_nan=False))

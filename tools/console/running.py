"""Runs a command, and turns errors and Ctrl-C into a short message and an exit code."""

import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...errors import LowerdeckError
from .display import printable, report

INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 141
_UNWIND_SECONDS = 0.5  # how long Python gets to handle Ctrl-C before the process is ended


def _plain_warning(message: Warning | str, *place: object, **more: object) -> str:
    """Formats a warning without the source file and line, which mean nothing to a user."""
    return printable(f"warning: {message}\n", keep="\n")


def run_command(command: Callable[[], int | None]) -> int:
    """Returns the command's exit status. An exception becomes one paragraph on standard error."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # Windows gives a pipe or a file a legacy code page, in which IR and JSON would not read back.
            encoding = "utf-8" if os.name == "nt" and "PYTHONIOENCODING" not in os.environ else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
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
    """Python only sees Ctrl-C between bytecodes. If native code runs on, a watchdog thread ends the process."""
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

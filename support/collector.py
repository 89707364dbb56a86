"""Keeps Python's garbage collector out of a compilation's way."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")

_pausing: set[int] = set()  # the threads that have stopped the collector, and will start it again


@contextmanager
def paused_collector() -> Iterator[None]:
    """IR is many long-lived cycles, which the collector would walk again and again. One sweep at the end frees it."""
    if not gc.isenabled():
        yield
        return
    _pausing.add(thread := threading.get_ident())
    try:
        gc.disable()
        yield
    finally:
        gc.collect(1)
        gc.enable()
        _pausing.discard(thread)


def while_sweeping(native_call: Callable[[], Result]) -> Result:
    """Frees the IR that is dead by now during a long call that does not need the GIL."""
    if threading.get_ident() not in _pausing:
        return native_call()
    with ThreadPoolExecutor(1) as pool:
        try:
            pending = pool.submit(native_call)
        except RuntimeError:  # no thread can be started
            return native_call()
        gc.collect(0)
        return pending.result()


def _resume_collector() -> None:
    """A forked child lacks the threads that were compiling."""
    if _pausing:
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)

"""How many threads to use, and a lock that a forked child can take."""

import operator
import os
import threading
import weakref
from typing import Any

from .errors import InputError

MAX_THREADS = 1024


def thread_count(threads: Any) -> int:
    if threads is None:
        return min(
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_THREADS
        )
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)


class Lock:
    """Starts afresh in a forked child or a copy, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.inner = threading.Lock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self.inner.acquire()

    def __exit__(self, *failure: object) -> None:
        self.inner.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()


_LOCKS: weakref.WeakSet[Lock] = weakref.WeakSet()


def _renew_locks() -> None:
    for lock in _LOCKS:
        lock.inner = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)

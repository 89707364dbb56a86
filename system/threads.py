"""How many threads to use, and a lock that a forked child can take."""

import math
import operator
import os
import threading
import weakref
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import windows

MAX_THREADS = 1024


def thread_count(threads: Any) -> int:
    if threads is None:
        return min(_cores(), MAX_THREADS, *cpu_quotas())
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return (windows.allowed_cores() if os.name == "nt" else None) or os.cpu_count() or 1


@cache
def cpu_quotas(root: Path = Path("/")) -> list[int]:
    """The cores' worth of time that Linux's control groups allow: that of this process, and each one around it."""
    quotas = []
    for line in _words(root / "proc/self/cgroup", "\n") if os.name == "posix" else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see its own group at the top, under a name that is the host's.
        for name in (own := Path(group.lstrip("/")), *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / name
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match [word for file in files for word in _words(folder / file, " ")]:
                case [quota, period] if quota.isdigit():
                    quotas.append(math.ceil(int(quota) / int(period)))
    return quotas


def _words(path: Path, separator: str) -> list[str]:
    try:
        return [word for word in os.fsdecode(path.read_bytes()).strip().split(separator) if word]
    except OSError:
        return []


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

"""Keeps Python's garbage collector out of a compilation's way.

IR is a great many objects in cycles, which the collector would walk again and again. So it is paused while a model
compiles, and sweeps once at the end.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LARGE_WEIGHTS = 8 << 20  # bytes, from which dead copies of the weights are freed as early as can be

# The threads that have paused the collector, each with whether its model's weights are known to be small.
_pausing: dict[int, bool] = {}
_is_first, _left_garbage = True, False


@contextmanager
def paused_collector() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    _pausing[thread := threading.get_ident()] = False
    try:
        gc.disable()
        yield
    finally:
        _sweep(_pausing.get(thread, False))
        gc.enable()
        _pausing.pop(thread, None)


def before_copying_weights(size: int) -> None:
    """Dead IR holds earlier forms of the weights. Freeing those before one more is made lowers the peak of memory."""
    if (thread := threading.get_ident()) in _pausing:
        _pausing[thread] = size < LARGE_WEIGHTS
        if size >= LARGE_WEIGHTS:
            gc.collect(0)


def _sweep(is_small: bool) -> None:
    """Most processes compile one model, and sweeping after a small one gives the system no memory back.

    So the first compilation may leave its garbage in the oldest generation, and the second sweeps that too.
    """
    global _is_first, _left_garbage
    if _is_first and is_small and not gc.get_freeze_count():  # what the program has frozen must stay so
        gc.freeze()  # this pair moves every object to the oldest generation without visiting it
        gc.unfreeze()
        _is_first, _left_garbage = False, True
    else:
        gc.collect(2 if _left_garbage else 1)
        _is_first = _left_garbage = False


def _resume_collector() -> None:
    """A forked child lacks the threads that were compiling."""
    if _pausing:
        _pausing.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)

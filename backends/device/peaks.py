"""How every device's greatest speeds are timed."""

from collections.abc import Callable

CHAINS = 12  # of multiply-adds that do not wait for each other
LARGEST_FOOTPRINT = 1 << 28  # beyond the caches
_SECONDS, _TRIES = 0.01, 5


def rounds_per_second(seconds: Callable[[int], float]) -> float:
    """`seconds` times a kernel that goes round its loop so often. This is the best of a few tries."""
    rounds = 1
    while (taken := min(seconds(rounds), seconds(rounds))) < _SECONDS / 2 and rounds < 1 << 26:
        rounds = int(rounds * min(_SECONDS / taken, 16))
    return rounds / min(seconds(rounds) for _ in range(_TRIES))

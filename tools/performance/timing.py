"""Measuring latency."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

ROUNDS = 4
_SPIN_DOWN_SECONDS = 0.15  # a runtime's idle threads spin for a while, and would slow the next one


@dataclass(frozen=True)
class Latency:
    """In seconds."""

    median: float
    best: float
    p90: float
    runs: int


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = run()
    return result, time.perf_counter() - start


def measure(runners: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, Latency]:
    """Times each runner for `seconds`, in alternation, so that background load affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            time.sleep(min(_SPIN_DOWN_SECONDS, seconds) if len(runners) > 1 else 0)
            run()
            stop = time.perf_counter() + seconds / ROUNDS
            times[name].append(timed(run)[1])
            while time.perf_counter() < stop:
                times[name].append(timed(run)[1])
    return {
        name: Latency(float(np.median(samples)), min(samples), float(np.quantile(samples, 0.9)), len(samples))
        for name, samples in times.items()
    }

"""Times each kernel of a compiled model, and sets its speed against the machine's measured peaks."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

from ...errors import InputError
from ...machines import target_named
from ...runtime import Model
from ...symbolic import sizes
from .timing import timed

_FEWEST_RUNS, _MOST_RUNS = 3, 2000
_SMALLEST_FOOTPRINT = 1 << 15
_BEYOND_CACHES = 1 << 25
_IMPOSSIBLE = 4  # times the peak, which shows that the data ended a loop long before its bound


class Peaks(Protocol):
    def operations(self, arithmetic_kind: str) -> float: ...

    def bandwidth(self, footprint: int) -> float: ...


@dataclass
class Kernel:
    """The measurements of one launch site. Its operations and bytes are None if they depend on data."""

    position: int
    name: str
    strategy: str
    arithmetic: str
    nodes: tuple[str, ...]
    launches: int  # in one run
    seconds: float  # summed over those launches
    share: float = 0.0
    operations: int | None = None
    bytes: int | None = None
    operations_per_second: float | None = None
    bytes_per_second: float | None = None
    bound: str | None = None  # "compute" or "memory": the peak that it comes closer to
    peak: float | None = None
    share_of_peak: float | None = None

    def compare(self, bound: str, rate: float, peak: float) -> None:
        if rate / peak > (self.share_of_peak or 0):
            self.bound, self.peak, self.share_of_peak = bound, peak, rate / peak


@dataclass(frozen=True)
class Profile:
    run_seconds: float  # a whole call from Python, without the per-kernel timers
    kernel_seconds: float
    runs: int
    peak_operations_per_second: dict[str, float]  # by the kind of arithmetic
    peak_bytes_per_second: dict[int, float]  # by the size of the working set
    kernels: list[Kernel]


def profile(model: Model, inputs: Mapping[str, Any], target: str, seconds: float) -> Profile:
    executable, arguments = _native_call(model, inputs)
    samples, calls, stop = [], [], time.perf_counter() + seconds
    while len(samples) < _FEWEST_RUNS or (time.perf_counter() < stop and len(samples) < _MOST_RUNS):
        calls.append(timed(lambda: executable(arguments))[1])
        samples.append(executable.timed(arguments))
    times, counts = np.median([sample[:, 0] for sample in samples], axis=0) / 1e9, samples[-1][:, 1].tolist()
    program, measured = executable.program, target_named(target).peaks(executable)
    values = {size: n for kind, x in zip(program.inputs, arguments) for size, n in zip(kind.shape, x.shape)}
    computing, moving, total = {}, {}, float(times.sum())
    compute_peak = cache(lambda kind: computing.setdefault(kind, measured.operations(kind)))
    memory_peak = cache(lambda size: moving.setdefault(size, measured.bandwidth(size)))
    kernels = []
    for position, (launch, taken, count) in enumerate(zip(program.launches, times.tolist(), counts)):
        operations, moved = (_evaluated(text, values) for text in (launch.operations, launch.bytes))
        kernel = Kernel(position, launch.kernel, launch.strategy, launch.arithmetic, launch.nodes, count, taken)
        kernel.share = taken / (total or 1)
        if operations and taken and operations * count / taken > _IMPOSSIBLE * compute_peak(launch.arithmetic):
            operations = None
        if operations is not None:
            kernel.operations = operations * count
            kernel.operations_per_second = kernel.operations / taken if taken else None
        if moved is not None:
            kernel.bytes = moved * count
            kernel.bytes_per_second = kernel.bytes / taken if taken else None
        if kernel.operations_per_second:
            kernel.compare("compute", kernel.operations_per_second, compute_peak(launch.arithmetic))
        if kernel.bytes_per_second and moved:
            kernel.compare("memory", kernel.bytes_per_second, memory_peak(_footprint(moved)))
        kernels.append(kernel)
    if (touched := bytes_touched(kernels)) >= _BEYOND_CACHES:
        memory_peak(touched)  # a small kernel's weights then come from memory too, though they would fit a cache
    return Profile(float(np.median(calls)), total, len(samples), computing, dict(sorted(moving.items())), kernels)


def bytes_touched(kernels: Sequence[Kernel]) -> int:
    return sum(kernel.bytes or 0 for kernel in kernels)


def _native_call(model: Model, inputs: Mapping[str, Any]) -> tuple[Any, Sequence[Any]]:
    """The executable that runs these inputs, and the arguments that it gets for them."""
    model, inputs = model._code_for(inputs)
    if not hasattr(model.executable, "timed"):
        raise InputError("the interpreter has no kernels to profile", "choose another --target")
    return model.executable, model.first_arguments(inputs)


def _evaluated(text: str, values: Mapping[Any, int]) -> int | None:
    try:
        amount = sizes.substitute(sizes.parse(text), values)
    except ValueError:
        return None
    return amount if isinstance(amount, int) else None


def _footprint(moved: int) -> int:
    """The working set rounded down to a factor-of-four step, so that few bandwidth measurements are needed."""
    return max(_SMALLEST_FOOTPRINT, 2 << (max(moved, 2).bit_length() - 2) // 2 * 2)


def trace_of(result: Profile, title: str) -> dict[str, Any]:
    """In Chrome's trace format: the kernels' median times end to end, with a counter of their speed."""
    place = {"pid": 1, "tid": 1}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": title}, **place}]
    events.append({"ph": "M", "name": "thread_name", "args": {"name": "kernels"}, **place})
    nanoseconds = 0
    for kernel in (kernel for kernel in result.kernels if kernel.launches):
        length, at = round(kernel.seconds * 1e9), {"ts": nanoseconds / 1000, **place}
        facts = {key: value for key, value in vars(kernel).items() if value is not None}
        name = " + ".join(kernel.nodes) or kernel.name
        events.append(
            {"ph": "X", "name": name, "cat": kernel.strategy or "map", "dur": length / 1000, "args": facts, **at}
        )
        for counter, rate in (("GFLOP/s", kernel.operations_per_second), ("GB/s", kernel.bytes_per_second)):
            events.append({"ph": "C", "name": counter, "args": {"value": (rate or 0) / 1e9}, **at})
        nanoseconds += length
    return {"traceEvents": events, "displayTimeUnit": "ns"}

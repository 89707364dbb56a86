"""Searches the schedules of a model's slowest kernels.

A round compiles the model once, with a new schedule for each of several kernels, and their own times pick the winners.
Those are kept only if the whole model is then faster.
"""

import random
import statistics
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...dialects import loop
from ...dialects.loop import SCHEDULE_KEY, MapOp, ScheduleAttr
from ...dialects.program import target_of
from ...driver import Compilation
from ...errors import InputError, LowerdeckError
from ...extensions import full_context
from ...frontends.options import ImportOptions
from ...frontends.sources import open_source
from ...passes.groups import ChooseSchedules
from ...passes.kernels.tuned import kernel_key, machine_key, tunable
from ...runtime.model import CompiledModel
from ...tensors import dtypes
from .neighbours import neighbour

_LEAST_SHARE = 0.01  # of a run, for a kernel to be worth a search
_LEAST_GAIN = 0.96  # a candidate's time, as a share of the kernel's best so far
_PAIRS, _WINS = 24, 18  # of runs; by chance alone, one model would win that many about once in ninety times
_SETTLING_SECONDS = 0.003  # longer than another model's threads go on spinning
_TOLERANCE = 1e-3  # of the largest element of an output, since sums may be taken in another order


@dataclass
class Kernel:
    """Maps that have one key."""

    example: MapOp
    schedule: ScheduleAttr
    sites: set[tuple[str, ...]]  # the nodes of the launches that it is part of
    tried: set[str]


def agree(got: Any, want: Any) -> bool:
    if isinstance(want, list):
        return len(got) == len(want) and all(map(agree, got, want))
    if want is None:
        return got is None
    if got.shape != want.shape or not dtypes.is_float(want.dtype):
        return np.array_equal(got, want)
    share = max(_TOLERANCE, 2.0 ** (-3 * want.dtype.itemsize))
    got, want = got.astype(np.float64), want.astype(np.float64)
    return np.allclose(got, want, 0, share * np.abs(want[np.isfinite(want)]).max(initial=0), equal_nan=True)


def is_clearly_faster(new: Sequence[float], old: Sequence[float]) -> bool:
    """From times that were taken in turns."""
    return sum(a < b for a, b in zip(new, old, strict=True)) * _PAIRS >= _WINS * len(new)


class Search:
    def __init__(self, compilation: Compilation) -> None:
        compilation.lower(module := compilation.imported(), "loops")
        if not target_of(module).planning_passes():
            raise InputError(f"the target '{compilation.target}' has no schedules", "choose another --target")
        options = ImportOptions(compilation.source.label)
        self._lowered = replace(compilation, source=open_source(module), options=options, steps=(), extra={})
        self.machine, self.chance = machine_key(target_of(module)), random.Random(0)
        ChooseSchedules().apply(full_context(), planned := module.clone())
        self.kernels: dict[str, Kernel] = {}
        for kernel in tunable(planned):
            schedule, band = kernel.attributes[SCHEDULE_KEY], kernel.parent_op()
            assert isinstance(schedule, ScheduleAttr)
            found = self.kernels.setdefault(kernel_key(kernel), Kernel(kernel, schedule, set(), {str(schedule)}))
            found.sites.add((band if isinstance(band, loop.MapOp) else kernel).nodes)
        self.kept: dict[str, ScheduleAttr] = {}
        self.first = self.best = self._compiled({})
        self.candidates = 0

    def _compiled(self, changes: Mapping[str, ScheduleAttr]) -> CompiledModel:
        rows = tuple((self.machine, key, str(schedule)) for key, schedule in {**self.kept, **changes}.items())
        model = replace(self._lowered, options=replace(self._lowered.options, schedules=rows)).model()
        assert isinstance(model, CompiledModel)
        return model

    def start(self, inputs: Mapping[str, Any]) -> None:
        self.inputs, self.wanted = inputs, self.first.run(inputs)

    def _seconds(self, model: CompiledModel) -> float:
        model.reset()
        start = time.perf_counter()
        model.run(self.inputs)
        return time.perf_counter() - start

    def _settle(self, model: CompiledModel) -> None:
        """Runs it until it has the caches and the cores."""
        stop = time.perf_counter() + _SETTLING_SECONDS
        while time.perf_counter() < stop:
            self._seconds(model)

    def _in_turns(self, a: CompiledModel, b: CompiledModel) -> list[list[float]]:
        times: list[list[float]] = [[], []]
        for model, own in [*zip((a, b), times)] * _PAIRS:
            self._settle(model)
            own.append(self._seconds(model))
        return times

    def _by_kernel(self, models: Sequence[CompiledModel]) -> list[dict[str, float]]:
        def timed(model: CompiledModel) -> list[Any]:
            self._settle(model)
            executable: Any = model.executable
            return [executable.timed(model.first_arguments(self.inputs))[:, 0] for _ in range(2)]

        runs = [[timed(model) for model in models] for _ in range(3)]
        found = []
        for at, model in enumerate(models):
            times, sites = np.min([own for run in runs for own in run[at]], 0), Counter[tuple[str, ...]]()
            for launch, nanoseconds in zip(model.saved_form().program.launches, times):
                sites[launch.nodes] += int(nanoseconds)
            found.append({key: float(sum(sites[site] for site in own.sites)) for key, own in self.kernels.items()})
        return found

    def _proposed(self) -> dict[str, ScheduleAttr]:
        """No two of them are part of one launch, so that each has a time of its own."""
        (times,), changes, taken = self._by_kernel([self.best]), dict[str, ScheduleAttr](), set[tuple[str, ...]]()
        slow = [key for key in self.kernels if times[key] >= _LEAST_SHARE * sum(times.values())]
        for key in self.chance.sample(slow, len(slow)):
            kernel = self.kernels[key]
            if taken.isdisjoint(kernel.sites) and (
                new := neighbour(kernel.example, kernel.schedule, kernel.tried, self.chance)
            ):
                changes[key], taken = new, taken | kernel.sites
                kernel.tried.add(str(new))
        return changes

    def _checked(self, changes: Mapping[str, ScheduleAttr]) -> CompiledModel | None:
        """None if the device cannot take them, or if they change a result by more than rounding would."""
        try:
            model = self._compiled(changes)
            return model if agree(model.run(self.inputs), self.wanted) else None
        except LowerdeckError:
            return None

    def step(self) -> bool:
        """One round. Gives whether there was anything left to try."""
        self.candidates += len(changes := self._proposed())
        if changes and (trial := self._checked(changes)) is not None:
            new, old = self._by_kernel([trial, self.best])
            winners = {key: schedule for key, schedule in changes.items() if new[key] < _LEAST_GAIN * old[key]}
            model = trial if winners == changes else self._checked(winners) if winners else None
            if model is not None and is_clearly_faster(*self._in_turns(model, self.best)):
                self.best, self.kept = model, self.kept | winners
                for key, schedule in winners.items():
                    self.kernels[key].schedule = schedule
        return bool(changes)

    def speedup(self) -> float:
        new, old = self._in_turns(self.best, self.first) if self.kept else ([1.0], [1.0])
        return statistics.median(a / b for a, b in zip(old, new))

"""What open sizes cost, and how time grows with them.

    python benchmarks/open_sizes.py MODEL 1x128 10x128 1x1280 [--threads 2]

Every input takes each shape in turn. The model is compiled once with its sizes open and once for each shape. All of
those take turns, and a figure is the median call. Growth is against the first shape, beside that of the arithmetic.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import lowerdeck
import numpy as np
from lowerdeck.tools.performance.costs import cost_of

_ROUNDS = 10


def medians(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, own in zip(calls, times):
            time.sleep(0.005)  # until the threads of the one before are asleep
            call()
            end = time.perf_counter() + seconds / _ROUNDS
            while (start := time.perf_counter()) < end:
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def inputs_for(model: lowerdeck.Model, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Ones serve as tokens and as a mask."""
    numbers = np.random.default_rng(0).random(shape)
    return {
        x.name: (numbers if np.dtype(x.dtype).kind == "f" else np.ones(shape)).astype(x.dtype) for x in model.inputs
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("shapes", nargs="+", type=lambda text: tuple(map(int, text.split("x"))))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    flags = parser.parse_args()
    any_size = lowerdeck.compile(flags.model, threads=flags.threads)
    calls, work = [], []
    for shape in flags.shapes:
        inputs = inputs_for(any_size, shape)
        shapes = dict.fromkeys(inputs, shape)
        fixed = lowerdeck.compile(flags.model, shapes=shapes, threads=flags.threads)
        calls += [partial(fixed.run, inputs), partial(any_size.run, inputs)]
        work.append(cost_of(lowerdeck.import_model(flags.model, shapes=shapes)).by_node.total())
    times = medians(calls, flags.seconds)
    print("| Shape | Fixed, ms | Open, ms | Open / fixed | Growth of open time | Growth of work |")
    print("| --- |" + " ---: |" * 5)
    for shape, fixed_time, open_time, operations in zip(flags.shapes, times[::2], times[1::2], work):
        cells = [" × ".join(map(str, shape)), f"{fixed_time * 1e3:.3g}", f"{open_time * 1e3:.3g}"]
        cells += [f"{open_time / fixed_time:.2f}", f"{open_time / times[1]:.1f}", f"{operations / max(work[0], 1):.1f}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

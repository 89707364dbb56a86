"""`lowerdeck profile`: where the time of a run goes, kernel by kernel."""

import json
from argparse import Namespace
from collections import Counter
from dataclasses import asdict, replace

from ....system.files import replacing
from ...console.display import duration, print_json, progress, table
from ...data.feeding import inputs_for
from ...flags.opening import fed_signature, open_model, protect_model
from ...performance.profiling import Kernel, Profile, bytes_touched, profile, trace_of

_NODES_WIDTH = 70


def run(flags: Namespace) -> int:
    protect_model(flags.model, flags.trace)
    opened = open_model(flags)
    inputs = inputs_for(fed_signature(opened, flags), flags)
    with progress("timing the kernels"):
        result = profile(opened.model, inputs, opened.target, flags.seconds)
    if flags.trace:
        with replacing(flags.trace) as file:
            file.write(json.dumps(trace_of(result, opened.heading)).encode())
    shown = sorted(result.kernels, key=lambda kernel: -kernel.seconds)[: flags.top] if flags.top else result.kernels
    if flags.json:
        print_json({"target": opened.target, "threads": opened.threads, **asdict(replace(result, kernels=shown))})
        return 0
    print(opened.heading)
    heading = ("#", "strategy", "launches", "time", "share", "speed", "of peak", "nodes")
    rows = [heading, *map(_row, shown)]
    if all(kernel.launches == 1 for kernel in shown):
        print(table([(*row[:2], *row[3:]) for row in rows], right=(0, 2, 3, 4, 5)))
    else:
        print(table(rows, right=(0, 2, 3, 4, 5, 6)))
    print(*_summary(result), *([f"wrote {flags.trace}"] if flags.trace else []), sep="\n")
    return 0


def _speed(rate: float, unit: str) -> str:
    return f"{rate / 1e9:.{0 if rate >= 1e11 else 1 if rate >= 1e9 else 2}f} G{unit}/s"


def _unit(arithmetic: str) -> str:
    return "FLOP" if "f" in arithmetic else "OP"


def _row(kernel: Kernel) -> tuple[object, ...]:
    speed = reached = "-"
    if kernel.peak and kernel.share_of_peak is not None:
        unit = "B" if kernel.bound == "memory" else _unit(kernel.arithmetic)
        speed, reached = _speed(kernel.share_of_peak * kernel.peak, unit), f"{kernel.share_of_peak:.0%}"
    timing = kernel.launches, duration(kernel.seconds), f"{kernel.share:.1%}"
    return kernel.position, kernel.strategy or "map", *timing, speed, reached, _nodes(kernel.nodes)


def _nodes(names: tuple[str, ...]) -> str:
    """As many node names as fit the column. A long name keeps its end, which is the distinctive part."""
    names, count = tuple(name if len(name) <= _NODES_WIDTH else f"…{name[1 - _NODES_WIDTH :]}" for name in names), 1
    while count < len(names) and len(", ".join(names[: count + 1])) <= _NODES_WIDTH:
        count += 1
    return ", ".join(names[:count]) + (f" and {len(names) - count} more" if count < len(names) else "")


def _summary(result: Profile) -> list[str]:
    shares: Counter[str] = Counter()
    for kernel in result.kernels:
        shares[kernel.strategy or "map"] += kernel.share  # pyright: ignore[reportArgumentType]
    size = lambda count: f"{count >> 20} MB" if count >> 20 else f"{count >> 10} KB"
    computing = [f"{_speed(rate, _unit(kind))} in {kind}" for kind, rate in result.peak_operations_per_second.items()]
    moving = [f"{_speed(rate, 'B')} over {size(count)}" for count, rate in result.peak_bytes_per_second.items()]
    touched, seconds = bytes_touched(result.kernels), result.kernel_seconds
    lines = {
        "by strategy": [f"{name} {share:.0%}" for name, share in shares.most_common()],
        "all kernels touch": [f"{size(touched)}, at {_speed(touched / seconds, 'B')}"] if touched and seconds else [],
        "measured peak": computing,
        "measured reading": moving,
    }
    return [
        f"a call takes {duration(result.run_seconds)}; its {len(result.kernels)} kernels take "
        f"{duration(result.kernel_seconds)} (medians of {result.runs} runs)",
        *(f"{title}: {', '.join(items)}" for title, items in lines.items() if items),
    ]

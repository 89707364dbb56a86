"""Times products, convolutions and whole networks on one device, beside PyTorch if it is there, as a Markdown table.

    python benchmarks/gpu_speed.py --target cuda [--device 0] [--torch PYTHON] [--small]

A call takes its input from the host and brings its result back. The kernels' time is the sum of lowerdeck's launches,
and for PyTorch that of a run whose operands stay on the device. A ratio above 1 is in lowerdeck's favour.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lowerdeck
import numpy as np
from gpu_cases import CASES, SMALL_CASES, Network

_TOLERANCES = {"float32": 1e-3, "float16": 1e-2}  # as a share of the largest result


def repeats(run: Callable[[], Any], seconds: float) -> int:
    return max(3, int(seconds / min(timeit.repeat(run, number=1, repeat=3))))


def in_torch(net: Network, flags: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "steps.json").write_text(json.dumps(net.steps), encoding="utf-8")
        np.savez(Path(folder, "in.npz"), **net.arrays)
        peer = Path(__file__).with_name("torch_peer.py")
        subprocess.run([flags.torch, peer, folder, flags.torch_device, str(flags.seconds)], check=True)
        return dict(np.load(Path(folder, "out.npz")))


def row(net: Network, flags: argparse.Namespace) -> tuple[list[str], bool]:
    """The cells, and whether the results agree."""
    model: Any = lowerdeck.compile(net.model(), flags.target, device=flags.device)
    x = net.arrays["x"]
    count = repeats(lambda: model(x), flags.seconds)
    own = {
        "call": statistics.median(timeit.repeat(lambda: model(x), number=1, repeat=count)),
        "kernels": statistics.median(model.executable.timed([x])[:, 0].sum() for _ in range(min(count, 20))) / 1e9,
    }
    peer = in_torch(net, flags) if flags.torch else {"y": lowerdeck.compile(net.model())(x)}
    want = peer["y"].astype("float32")
    error = np.abs(model(x) - want).max() / np.abs(want).max()
    cells = [
        f"{1e3 * seconds:.3f} | " + (f"{1e3 * peer[what]:.3f} | {peer[what] / seconds:.2f}×" if what in peer else " | ")
        for what, seconds in own.items()
    ]
    reference = f"PyTorch {peer['version']}" if flags.torch else "the target cpu"
    return [*cells, f"{error:.0e} from {reference}"], bool(error <= _TOLERANCES[net.dtype])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--device")
    parser.add_argument("--torch", metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure (default: 0.3)")
    parser.add_argument("--small", action="store_true", help="tiny cases, to try this script")
    flags, is_right = parser.parse_args(), True
    print("| Case | Call, ms | PyTorch | Ratio | Kernels, ms | PyTorch | Ratio | Difference |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |")
    for name, case in (SMALL_CASES if flags.small else CASES).items():
        cells, agrees = row(case(), flags)
        print(f"| {name} | {' | '.join(cells)}{'' if agrees else ': **WRONG**'} |", flush=True)
        is_right &= agrees
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())

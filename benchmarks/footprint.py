"""Measures what a model costs besides its latency: memory, CPU time while idle, and compile time against depth.

    python benchmarks/footprint.py [MODEL…]   # on Linux; the models need fixed shapes

Each figure has a process of its own.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lowerdeck
import numpy as np

DEPTHS = (1, 10, 100, 400)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text("ascii"))[0]) / 1024


def run_once(model: lowerdeck.Model) -> None:
    model.run({x.name: np.ones([n if isinstance(n, int) else 1 for n in x.shape], x.dtype) for x in model.inputs})


def compiling(source: Path, saved: Path) -> float:
    (model := lowerdeck.compile(source)).save(saved)
    run_once(model)
    return megabytes("VmHWM")


def serving(saved: Path) -> tuple[float, float]:
    """Resident memory, and the milliseconds of CPU time in the second after a call."""
    model = lowerdeck.load(saved)
    for _ in range(10):
        run_once(model)
    start = time.process_time()
    time.sleep(1)
    return megabytes("VmRSS"), 1e3 * (time.process_time() - start)


def compile_seconds(depth: int, are_equal: bool) -> float:
    """For that many layers, whose widths are all the same or all different."""
    import onnx

    widths = [64 + at * (not are_equal) for at in range(depth + 1)]
    nodes = " ".join(f"p{at} = MatMul(x{at}, w{at}) x{at + 1} = Tanh(p{at})" for at in range(depth))
    text = f'<ir_version: 10, opset_import: ["": 20]> m (float[32, 64] x0) => (float[?, ?] x{depth}) {{ {nodes} }}'
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for at in range(depth):
        weights = random.standard_normal(widths[at : at + 2], np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{at}"))
    start = time.perf_counter()
    lowerdeck.compile(model)
    return time.perf_counter() - start


def apart(measure: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    paths = parser.parse_args().models
    print("| Model | File, MB | Peak while compiling | Resident from `.ldk` | CPU in an idle second, ms |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            peak = apart(compiling, path, saved := Path(folder, "model.ldk"))
            resident, idle = apart(serving, saved)
        print(f"| {path.stem} | {path.stat().st_size / 2**20:.0f} | {peak:.0f} | {resident:.0f} | {idle:.1f} |")
    print(f"\n| Layers | {' | '.join(map(str, DEPTHS))} |\n| --- |{' ---: |' * len(DEPTHS)}")
    for name, are_equal in (("Equal", True), ("All different", False)):
        print(f"| {name} | {' | '.join(f'{apart(compile_seconds, n, are_equal):.1f} s' for n in DEPTHS)} |")


if __name__ == "__main__":
    main()

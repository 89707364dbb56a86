"""Times code for `x86-64-v3`, as most laptops are, beside OpenVINO held to AVX2, as a Markdown table.

python benchmarks/avx2.py MODEL…   # on any x86-64 processor that has AVX2; an open size is taken as 1

OpenVINO gives some fully connected layers to MLAS, which ignores that limit. The table says how long those take.
Where the processor has AVX-512, only a row with none is a fair comparison.
"""

import argparse
import os
from pathlib import Path

import lowerdeck
import numpy as np
from operators import best_seconds


def milliseconds(path: Path, threads: int, seconds: float) -> list[float]:
    import openvino

    model, random = lowerdeck.compile(path, cpu="x86-64-v3", threads=threads), np.random.default_rng(0)
    shapes = {x.name: [n if isinstance(n, int) else 1 for n in x.shape] for x in model.inputs}
    inputs = {x.name: random.uniform(0, 100, shapes[x.name]).astype(x.dtype) for x in model.inputs}
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    runs = [lambda: model.run(inputs), lambda: request.infer([*inputs.values()], share_inputs=True)]
    counted = openvino.Core().compile_model(path, "CPU", options | {"PERF_COUNT": True}).create_infer_request()
    counted.infer([*inputs.values()])
    in_mlas = sum(node.real_time.total_seconds() for node in counted.profiling_info if "mlas" in node.exec_type)
    return [1e3 * best for best in (*best_seconds(runs, seconds), in_mlas)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2)
    flags = parser.parse_args()
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # OpenVINO reads it when it loads
    print("| Model | lowerdeck, ms | OpenVINO, ms | Of that in MLAS | Speed-up |\n| --- | ---: | ---: | ---: | ---: |")
    for path in flags.models:
        own, other, in_mlas = milliseconds(path, flags.threads, flags.seconds)
        print(f"| {path.stem} | {own:.3g} | {other:.3g} | {in_mlas:.3g} | {other / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()

"""How long `lowerdeck.load` takes, beside opening an ONNX Runtime session on the source.

    python benchmarks/loading.py MODEL.onnx… [--target opencl] [--processes 7]

A new process does its imports, and then opens the model twice. The two runtimes' processes take turns, and each figure
is the least processor time among them. The files are in the page cache.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

LOWERDECK = {
    "cpu": "import lowerdeck.runtime.native; open_model = lowerdeck.load",
    "opencl": "import lowerdeck.runtime.opencl, pyopencl; open_model = lowerdeck.load",
}
ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3  # more threads would count their spinning
open_model = lambda path: onnxruntime.InferenceSession(path, options)
"""
TIMING = """
import sys, time
for _ in range(2):
    start = time.process_time()
    model = open_model(sys.argv[1])
    print(time.process_time() - start)
    del model
"""


def seconds_to_open(imports: str, path: Path) -> list[float]:
    """The first time and the second. A fork would not do: it would time the faults on its parent's pages."""
    return list(map(float, subprocess.check_output([sys.executable, "-c", imports + TIMING, path]).split()))


def figures_for(source: Path, target: str, processes: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "model.ldk")
        command = [sys.executable, "-m", "lowerdeck", "compile", source, "--target", target, "-o", saved]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rounds = [
            seconds_to_open(LOWERDECK[target], saved) + seconds_to_open(ONNX_RUNTIME, source) for _ in range(processes)
        ]
        ours, ours_again, theirs, theirs_again = (min(column) * 1e3 for column in zip(*rounds))
        times = [f"{milliseconds:.1f}" for milliseconds in (ours, theirs, ours_again, theirs_again)]
        return [f"{saved.stat().st_size / 1e6:.2f}", *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", choices=LOWERDECK, default="cpu")
    parser.add_argument("--processes", type=int, default=7, help="how many to start for each runtime and model")
    flags = parser.parse_args()
    print("| Model | `.ldk`, MB | First load, ms | ONNX Runtime | Second load, ms | ONNX Runtime |")
    print("| --- " * 6 + "|")
    for source in flags.models:
        print(f"| {source.stem} | {' | '.join(figures_for(source, flags.target, flags.processes))} |", flush=True)


if __name__ == "__main__":
    main()

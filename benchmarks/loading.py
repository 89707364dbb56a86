"""How long `lowerdeck.load` takes, beside opening an ONNX Runtime session on the source.

    python benchmarks/loading.py MODEL.onnx…

Each figure is the first use in a process that has done its imports, in processor time, and the least of five.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import lowerdeck.runtime.native
import onnxruntime


def first_use(open_model: Callable[[Path], object], path: Path) -> float:
    def child() -> None:
        start = time.process_time()
        model = open_model(path)
        sender.send(time.process_time() - start)
        del model

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    process.join()
    return receiver.recv()


def session(path: Path) -> object:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3  # more threads would count their spinning
    return onnxruntime.InferenceSession(path, options)


def main() -> None:
    print("| Model | `.ldk` file | `lowerdeck.load` | ONNX Runtime |\n| --- | --- | --- | --- |")
    for source in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "model.ldk")
            command = [sys.executable, "-m", "lowerdeck", "compile", source, "-o", saved]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times = [min(first_use(*way) for _ in range(5)) for way in ((lowerdeck.load, saved), (session, source))]
            figures = [f"{saved.stat().st_size / 1e6:.3g} MB", *(f"{seconds * 1e3:.3g} ms" for seconds in times)]
        print(f"| {source.name} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()

"""Runs a model on every .npy or .npz file of a folder, on a Dask cluster, and saves an .npz of outputs for each.

    python score_folder.py model.onnx inputs/ outputs/ [--scheduler tcp://HOST:8786 --cpu x86-64-v3]

It needs `pip install 'dask[distributed]'`. The workers need lowerdeck and both folders, but they compile nothing.
"""

import argparse
from pathlib import Path

import lowerdeck
import numpy as np
from dask.distributed import Client, LocalCluster, as_completed


def score(model: lowerdeck.Model, source: Path, folder: Path) -> None:
    """An .npy file is the model's one input. An .npz file has the inputs by name."""
    content = np.load(source)
    inputs = {model.inputs[0].name: content} if isinstance(content, np.ndarray) else dict(content)
    outputs = {info.name: value for info, value in zip(model.outputs, model.run(inputs))}
    np.savez(folder / f"{source.name}.npz", **outputs)


def score_folder(client: Client, model: lowerdeck.Model, inputs: Path, outputs: Path) -> int:
    """How many files failed. One that fails does not stop the others."""
    sources = sorted(path.resolve() for path in inputs.iterdir() if path.suffix in (".npy", ".npz"))
    outputs.mkdir(parents=True, exist_ok=True)
    # Each worker gets the model once, and its threads share it. As a plain argument it would travel with every task.
    (shared,) = client.scatter([model], broadcast=True, hash=False)
    tasks = {client.submit(score, shared, source, outputs.resolve(), pure=False): source for source in sources}
    failed = [task for task in as_completed(tasks) if task.status != "finished"]
    for task in failed:
        print(f"{tasks[task].name}: {task.exception()}")
    print(f"scored {len(sources) - len(failed)} of {len(sources)} files")
    return len(failed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scheduler", help="the cluster's address (default: start processes on this machine)")
    parser.add_argument("--workers", type=int, help="how many processes to start")
    parser.add_argument("--cpu", default="host", help="the oldest processor among the workers")
    flags = parser.parse_args()
    if flags.model.suffix == ".ldk":
        model = lowerdeck.load(flags.model, threads=1)
    else:
        model = lowerdeck.compile(flags.model, threads=1, cpu=flags.cpu)  # Dask already keeps every core busy
    if flags.scheduler:
        with Client(flags.scheduler) as client:
            return int(score_folder(client, model, flags.inputs, flags.outputs) > 0)
    with LocalCluster(n_workers=flags.workers, dashboard_address=None) as cluster, Client(cluster) as client:
        client.amm.stop()  # Dask's memory manager would drop a worker's copy whenever that has no task
        return int(score_folder(client, model, flags.inputs, flags.outputs) > 0)


if __name__ == "__main__":
    raise SystemExit(main())

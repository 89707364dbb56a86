"""Runs a network of gpu_cases.py in PyTorch's eager mode, whose products and convolutions are the vendor's libraries.

    python torch_peer.py FOLDER DEVICE SECONDS

It needs only torch and numpy, so that any environment's Python can run it.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Attention": functional.scaled_dot_product_attention,
    "Conv": lambda x, w, b, strides, pads: functional.conv2d(x, w, b, strides, pads[0]),
    "Flatten": lambda x: x.flatten(1),
    "Gelu": functional.gelu,
    "Gemm": lambda x, w, b, **_: functional.linear(x, w, b),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "LayerNormalization": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(x, kernel_shape, strides, pads[0]),
    "Relu": torch.relu,
    "Reshape": torch.reshape,
    "Transpose": lambda x, perm: x.permute(perm),
}


def median_seconds(run: Callable[[], Any], seconds: float) -> float:
    times, stop = list[float](), time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < stop:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@torch.inference_mode()
def main(folder: Path, device: torch.device, seconds: float) -> None:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False  # lowerdeck keeps float32 too
    steps, arrays = json.loads((folder / "steps.json").read_text(encoding="utf-8")), dict(np.load(folder / "in.npz"))
    values = {k: v.tolist() if v.dtype.kind == "i" else torch.from_numpy(v).to(device) for k, v in arrays.items()}
    x = torch.from_numpy(arrays["x"])

    def run() -> Any:
        for operator, inputs, name, attributes in steps:
            values[name] = OPERATORS[operator](*(values[one] for one in inputs), **attributes)
        return values[steps[-1][2]]

    def call() -> Any:
        values["x"] = x.to(device)
        return run().cpu()

    def ten_runs() -> None:
        for _ in range(10):
            run()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    y = call().numpy()
    times = {"call": median_seconds(call, seconds), "kernels": median_seconds(ten_runs, seconds) / 10}
    np.savez(folder / "out.npz", y=y, version=str(torch.__version__), **times)


if __name__ == "__main__":
    main(Path(sys.argv[1]), torch.device(sys.argv[2]), float(sys.argv[3]))

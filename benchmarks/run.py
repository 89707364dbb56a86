"""Measures lowerdeck beside ONNX Runtime, OpenVINO and LiteRT, and prints a Markdown table.

    python benchmarks/run.py                     the public models below, which it fetches or exports once
    python benchmarks/run.py resnet50 my.onnx    some of them, and files or folders of your own

It needs `pip install '.[benchmarks]'`. Each model runs in a process of its own, as in `lowerdeck bench`.
"""

import argparse
import json
import platform
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from chart import chart

HERE = Path(__file__).parent
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "litert": "LiteRT"}


@dataclass(frozen=True)
class Public:
    """A model on Hugging Face: its ONNX `file`, or else weights to export through this class of transformers."""

    repository: str
    file: str = ""
    auto_class: str = "AutoModelForImageClassification"
    input: str = "pixel_values"
    shape: tuple[int, ...] = (1, 3, 224, 224)


MODELS = {
    "resnet18": Public("microsoft/resnet-18"),
    "resnet50": Public("microsoft/resnet-50"),
    "vit": Public("google/vit-base-patch16-224"),
    "minilm": Public("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "distilgpt2": Public("distilbert/distilgpt2", "", "AutoModelForCausalLM", "input_ids", (1, 128)),
    "whisper_encoder": Public("openai/whisper-tiny", "", "AutoModel", "input_features", (1, 80, 3000)),
}


def obtain(name: str, cache: Path) -> Path:
    public, path = MODELS[name], cache / f"{name}.onnx"
    if not path.exists():
        print(f"getting {public.repository}", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        if public.file:
            from huggingface_hub import hf_hub_download

            draft.write_bytes(Path(hf_hub_download(public.repository, public.file)).read_bytes())
        else:
            export(public, draft)
        draft.replace(path)
    return path


def export(public: Public, path: Path) -> None:
    import torch
    import transformers

    network = getattr(transformers, public.auto_class).from_pretrained(public.repository)
    network.config.use_cache = False
    network = network.get_encoder() if network.config.is_encoder_decoder else network
    network.register_forward_hook(lambda module, inputs, outputs: outputs[0])
    example = torch.zeros(public.shape, dtype=torch.int64 if public.input == "input_ids" else torch.float32)
    options = {"input_names": [public.input], "dynamo": True, "external_data": False, "verbose": False}
    torch.onnx.export(network.eval(), (), path, kwargs={public.input: example}, **options)


def subjects(names: Sequence[str], cache: Path) -> Iterator[Path]:
    for name in names or MODELS:
        if name in MODELS:
            yield obtain(name, cache)
        elif Path(name).is_dir():
            yield from sorted(path for path in Path(name).iterdir() if path.suffix in (".onnx", ".tflite"))
        else:
            yield Path(name)


def output_of(*arguments: object) -> dict[str, Any]:
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def fixed_shapes(path: Path) -> Iterator[str]:
    """A batch of 1, and 128 for any other open size."""
    for port in output_of("-m", "lowerdeck", "inspect", path, "--json")["inputs"]:
        sizes = [size if isinstance(size, int) else 128 if axis else 1 for axis, size in enumerate(port["shape"] or ())]
        if sizes and sizes != port["shape"]:
            yield f"--shape={port['name']}={'x'.join(map(str, sizes))}"


def machine(threads: int) -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    parts = [named[1] if named else platform.machine(), f"{threads} threads"]
    for package in ("lowerdeck", "onnxruntime", "openvino", "ai-edge-litert"):
        try:
            parts.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return ", ".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"files, folders, or any of {', '.join(MODELS)}")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/lowerdeck/benchmarks")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3, help="for each model on each runtime")
    parser.add_argument("--open-sizes", action="store_true", help="compile for any shape, not for the timed one")
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups in this SVG file")
    flags = parser.parse_args()
    try:
        paths = list(subjects(flags.models, flags.cache))
    except ImportError as error:
        parser.exit(1, f"error: getting the models needs {error.name}: pip install '.[benchmarks]'\n")
    print(f"{machine(flags.threads)}\n")
    print(f"| Model | lowerdeck | {' | '.join(PEERS.values())} | Speed-up | First result, s |")
    print("| --- |" + " ---: |" * (len(PEERS) + 3))
    speedups, failed = {}, False
    for path in paths:
        try:
            options = [f"--{key}={getattr(flags, key)}" for key in ("target", "threads", "seconds")]
            result = output_of(HERE / "one_model.py", path, *options, *([] if flags.open_sizes else fixed_shapes(path)))
        except subprocess.CalledProcessError as error:
            print(f"{path}: {error.stderr.strip() or f'status {error.returncode}'}", file=sys.stderr)
            failed = True
            continue
        times = {name: latency["median"] * 1e3 for name, latency in result["runtimes"].items()}
        if peers := [times[name] for name in PEERS if name in times]:
            speedups[path.stem] = min(peers) / times["lowerdeck"]
        cells = [path.stem + " (outputs differ)" * (result["outputs_agree"] is False)]
        cells += [f"{times[name]:.3g}" if name in times else "" for name in ("lowerdeck", *PEERS)]
        cells += [
            f"{speedups[path.stem]:.2f}" if peers else "",
            f"{result['runtimes']['lowerdeck']['first_result']:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    if speedups:
        print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups.values()):.2f}")
        if flags.chart:
            flags.chart.write_text(chart(speedups))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

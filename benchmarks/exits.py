"""Takes each model of a folder through the two exits, and has other people's tools judge what comes out.

    python benchmarks/exits.py onnx FOLDER [--after legalize] [--seconds 1]
    python benchmarks/exits.py upstream FOLDER [--run REGEX] [--iree FOLDER_OF_ITS_PROGRAMS]

The folder's `manifest.json` gives each input's `test_shape` and `range`, and images are its
`images/astronaut.png`. The exit status is 1 if a result differs.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lowerdeck
import numpy as np
import onnx
import onnxruntime
from lowerdeck.backends.onnx.graphs import all_nodes
from lowerdeck.extensions import full_context
from lowerdeck.passes.pipeline import expanded
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "tests/helpers"))
import mlir_tools

TOLERANCE = 1e-4  # of an output's largest magnitude
Feeds = dict[str, np.ndarray]


def feeds_for(entry: dict[str, Any], picture: Path) -> Feeds:
    """A colour image is the picture, since a detector finds nothing in noise."""
    random, feeds = np.random.default_rng(0), {}
    for item in entry["inputs"]:
        shape, (low, high) = item["test_shape"], item["range"]
        shares = random.random(shape)
        if len(shape) == 4 and 3 in (shape[1], shape[3]):
            height, width = shape[1:3] if shape[3] == 3 else shape[2:]
            pixels = np.asarray(Image.open(picture).convert("RGB").resize((width, height))) / 255
            shares = np.broadcast_to(pixels if shape[3] == 3 else pixels.transpose(2, 0, 1), shape)
        feeds[item["name"]] = np.array(low + shares * (high - low), item["dtype"], order="C")
    return feeds


def with_state(feeds: Feeds, inputs: Sequence[tuple[str, Sequence[Any], Any]]) -> Feeds:
    """State is an input once it is exported, and starts as zeros."""
    zeros = lambda shape, dtype: np.zeros([size if isinstance(size, int) else 1 for size in shape], dtype)
    return {name: feeds[name] if name in feeds else zeros(shape, dtype) for name, shape, dtype in inputs}


def error_of(got: Sequence[Any], want: Sequence[Any]) -> float:
    """The largest, relative to its output's largest magnitude. Integers must be equal."""
    errors = [0.0]
    for have, right in zip(got, want):
        if (have.dtype, have.shape) != (right.dtype, right.shape):
            return np.inf
        if right.dtype.kind != "f":
            errors.append(0 if np.array_equal(have, right) else np.inf)
            continue
        distance = np.abs(have.astype(float) - right).max(initial=0) / np.abs(right).max(initial=1e-30).astype(float)
        errors.append(np.nan_to_num(distance, nan=np.inf))
    return max(errors)


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def best_times(runs: Sequence[Callable[[], Any]], seconds: float) -> list[float]:
    """They take turns, so that a busy machine slows them alike."""
    best, end = [np.inf] * len(runs), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for at, run in enumerate(runs):
            start = time.perf_counter()
            run()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


def through_onnx(path: Path, feeds: Feeds, options: argparse.Namespace) -> tuple[float, str]:
    """An ONNX model is compared with itself in ONNX Runtime, and any other with the interpreter."""
    module = lowerdeck.import_model(path)
    for step in expanded(module, (), options.after):
        step.apply(full_context(), module)
    model = lowerdeck.export_onnx(module)
    onnx.checker.check_model(model, full_check=True)
    session, count = session_of(model), lambda own: sum(1 for _ in all_nodes(own.graph.node))
    dtype = lambda value: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    given = with_state(feeds, [(x.name, x.shape, dtype(y)) for x, y in zip(session.get_inputs(), model.graph.input)])
    got, notes = session.run(None, given), f"{count(model)} nodes"
    if path.suffix != ".onnx":
        return error_of(got, lowerdeck.compile(path, "interp").run(feeds)), notes
    former = session_of(original := onnx.load(path))
    notes += f" ({count(model) / count(original):.2f}×)"
    if options.seconds:
        new, old = best_times([lambda: session.run(None, feeds), lambda: former.run(None, feeds)], options.seconds)
        notes += f", {new * 1e3:.3f} ms ({new / old:.2f}×)"
    return error_of(got, former.run(None, feeds)), notes


def through_upstream(path: Path, feeds: Feeds, options: argparse.Namespace) -> tuple[float, str]:
    text = mlir_tools.text_of(lowerdeck.import_model(path))
    notes = f"{text.count('linalg.generic')} linalg.generic, {text.count('scf.for ') + text.count('scf.while ')} loops"
    if not re.search(options.run, path.name):
        mlir_tools.lowered(text)
        return 0, f"{notes}, verified and lowered"
    shape = lambda kind: [int(size) if size != "?" else size for size in re.findall(r"(\d+|\?)x", kind)]
    arrays = [
        *with_state(feeds, [(name, shape(kind), dtype) for kind, name, dtype in mlir_tools.ports(text)[0]]).values()
    ]
    got = mlir_tools.run_in_iree(text, arrays, options.iree) if options.iree else mlir_tools.run_text(text, arrays)[0]
    # `legalize` makes integer products of a QDQ model's float ones, which round a few values the other way.
    return error_of(got, lowerdeck.compile(path, "interp", passes="legalize").run(feeds)), f"{notes}, run"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("exit", choices=["onnx", "upstream"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="the models to take")
    parser.add_argument("--after", default="import", metavar="PHASE", help="the phase after which ONNX is written")
    parser.add_argument("--seconds", type=float, default=0, help="how long to time each ONNX model for")
    parser.add_argument("--run", default="", metavar="REGEX", help="the models to run; the others are only lowered")
    parser.add_argument("--iree", type=Path, metavar="FOLDER", help="run with the IREE in this folder")
    options, status = parser.parse_args(), 0
    for entry in json.loads((options.folder / "manifest.json").read_text()):
        if re.search(options.only, entry["file"]):
            through = through_onnx if options.exit == "onnx" else through_upstream
            error, notes = through(
                options.folder / entry["file"], feeds_for(entry, options.folder / "images/astronaut.png"), options
            )
            verdict = "ok" if error <= TOLERANCE else "DIFFERS"
            print(f"{entry['file']:36} {verdict:8} {notes}" + f", off by {error:.1e}" * bool(error), flush=True)
            status |= error > TOLERANCE
    return int(status)


if __name__ == "__main__":
    sys.exit(main())

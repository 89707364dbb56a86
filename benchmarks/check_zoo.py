"""Compares the models that export_zoo.py wrote with ONNX Runtime: each compiles once, and runs at two sizes."""

import argparse
import sys
from pathlib import Path
from typing import Any

import lowerdeck
import numpy as np
import onnxruntime

TOLERANCE = 1e-3  # relative L2 error


def distance(got: np.ndarray, want: Any) -> float:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return np.inf
    return float(np.linalg.norm(got.astype(float) - want) / max(np.linalg.norm(want.astype(float)), 1e-30))


def worst_error(path: Path, target: str) -> float:
    session, model = onnxruntime.InferenceSession(path), lowerdeck.compile(path, target=target)
    errors = []
    for size in range(2):
        stored = np.load(path.with_name(f"{path.name.split('.')[0]}.{size}.npz"))
        feeds = {info.name: stored[info.name] for info in model.inputs}
        errors += [distance(*pair) for pair in zip(model.run(feeds), session.run(None, feeds), strict=True)]
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--only", default="", help="keep the files whose name contains this")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    paths, matches = sorted(args.folder.glob(f"*{args.only}*.onnx" if args.only else "*.onnx")), 0
    for path in paths:
        try:
            error = worst_error(path, args.target)
            matches += error <= TOLERANCE
            print(f"{path.stem:36}{'ok' if error <= TOLERANCE else 'WRONG':8}{error:.0e}", flush=True)
        except Exception as failure:
            print(f"{path.stem:36}{type(failure).__name__}: {str(failure)[:600]}", flush=True)
    print(f"{matches} of {len(paths)} match ONNX Runtime on {args.target}")
    sys.exit(0 if paths and matches == len(paths) else 1)


if __name__ == "__main__":
    main()

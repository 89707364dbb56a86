"""Outputs as summaries, top classes and `.npz` files."""

import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...runtime.binding import show_shape, show_type
from ...support import dtypes
from ...support.errors import InputError
from ...support.files import read_file, replacing
from ...support.interface import Quantization, TensorInfo
from ..terminal import printable, table

SHOWN_VALUES = 12


def tensors_of(infos: Sequence[TensorInfo], values: Sequence[Any]) -> Iterator[tuple[str, TensorInfo, Any]]:
    """The item `i` of the sequence `s` is named `s[i]`."""
    for info, value in zip(infos, values, strict=True):
        if isinstance(value, list) and value:
            yield from ((f"{info.name}[{position}]", info, item) for position, item in enumerate(value))
        else:
            yield info.name, info, value


def describe_quantization(quantization: Quantization | None) -> dict[str, Any] | None:
    return quantization and vars(quantization).copy()


def summarize(name: str, info: TensorInfo, value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray):
        return {"name": name, "dtype": None, "shape": None, "values": value}
    summary: dict[str, Any] = {"name": name, "dtype": str(value.dtype), "shape": list(value.shape)}
    summary["quantization"] = describe_quantization(info.quantization)
    numbers = (
        value if value.dtype.kind in "iub" else value.astype(np.float64 if dtypes.is_float(value.dtype) else np.int64)
    )
    if (finite := numbers[np.isfinite(numbers)]).size:
        with np.errstate(over="ignore"):
            summary |= {"min": finite.min().item(), "max": finite.max().item(), "mean": float(finite.mean())}
    summary["not_finite"] = value.size - finite.size
    if value.size <= SHOWN_VALUES:
        summary["values"] = numbers.tolist()
    return summary


def show_summaries(summaries: Sequence[dict[str, Any]]) -> str:
    def number(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(number, value))}]"
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    rows = []
    for item in summaries:
        if item["dtype"] is None:
            rows.append((item["name"], "absent" if item["values"] is None else "an empty sequence", ""))
            continue
        if "values" in item:
            content = number(item["values"]) if all(item["shape"]) else "empty"
        else:
            parts = [f"{key} {number(item[key])}" for key in ("min", "mean", "max") if key in item]
            content = ", ".join(parts + [f"{item['not_finite']} NaN or infinite"] * bool(item["not_finite"]))
        rows.append((item["name"], show_type(item["dtype"], item["shape"]), content))
    return table(rows, indent="")


def read_labels(path: Path) -> list[str]:
    """One on each line, or JSON: a list, a dict from numbers, or a Hugging Face config."""
    text = read_file(path).decode("utf-8-sig", errors="replace")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, dict):
        content = content.get("id2label", content)
        if not isinstance(content, dict) or set(content) != set(map(str, range(len(content)))):
            raise InputError(f"the keys of {path} must be the numbers of the classes, from 0")
        content = [content[str(position)] for position in range(len(content))]
    if not isinstance(content, list):
        content = [line.strip() for line in text.rstrip().splitlines()]
    if not content:
        raise InputError(f"{path} has no labels")
    return [str(label[-1] if isinstance(label, list) and label else label) for label in content]


def top_classes(info: TensorInfo, value: Any, labels: Sequence[str], count: int) -> list[list[dict[str, Any]]]:
    """For each item of the batch. Empty if the output is not one score for each label."""
    if not isinstance(value, np.ndarray) or len(labels) not in value.shape:
        return []
    if value.size not in (len(labels), math.prod(value.shape[:1]) * len(labels)) or (
        value.size > len(labels) and len(labels) not in value.shape[1:]
    ):
        return []
    scores = value.astype(np.float64).reshape(-1, len(labels))
    if info.quantization and len(info.quantization.scales) == 1:
        scores = (scores - info.quantization.zero_points[0]) * info.quantization.scales[0]
    return [
        [{"index": int(i), "label": labels[i], "score": float(row[i])} for i in np.argsort(-row, kind="stable")[:count]]
        for row in scores
    ]


def show_top_classes(summaries: Sequence[dict[str, Any]]) -> Iterator[str]:
    for item in summaries:
        for position, best in enumerate(item.get("top", ())):
            yield f"\ntop classes of {printable(item['name'])}" + (f", item {position}" if item["top"][1:] else "")
            yield table([(f"{c['score']:.4g}", c["index"], c["label"]) for c in best], right=(0, 1))


def no_output_for_labels(path: Path, count: int, summaries: Sequence[dict[str, Any]]) -> InputError:
    shapes = [item["shape"] for item in summaries if item["shape"]]
    off_by_one = any(abs(shape[-1] - count) == 1 for shape in shapes)
    return InputError(
        f"{path} has {count} labels, but no output is a list of as many scores: {', '.join(map(show_shape, shapes))}",
        "one of the two has a 'background' class, usually first, that the other lacks" if off_by_one else None,
    )


def write_outputs(path: Path, tensors: Sequence[tuple[str, TensorInfo, Any]]) -> None:
    """Not with `numpy.savez`, whose own keywords would clash with some names."""
    arrays = {_entry_name(name): value for name, _, value in tensors if isinstance(value, np.ndarray)}
    if path.suffix.lower() == ".npy" and len(arrays) != 1:
        raise InputError(f"{path} can hold one array, but there are {len(arrays)}", "name an .npz file")
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            return np.save(file, next(iter(arrays.values())))
        with zipfile.ZipFile(file, "w") as archive:
            for name, value in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, value)


def _entry_name(name: str) -> str:
    """An archive may be unpacked, so no entry may lead out of its folder."""
    return "/".join("%2E%2E" if part == ".." else part for part in printable(name).split("/"))

"""Outputs as summaries and `.npz` files."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.binding import show_type
from ...system.files import replacing
from ...tensors import dtypes
from ...tensors.interface import Quantization, TensorInfo
from ..console.display import printable, table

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
    """Makes a tensor's name safe as a ZIP entry, so that unpacking cannot write outside the folder."""
    return "/".join("%2E%2E" if part == ".." else part for part in printable(name).split("/"))

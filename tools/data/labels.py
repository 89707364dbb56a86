"""Class names from a file, and the classes that score highest."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.binding import show_shape
from ...system.files import read_file
from ...tensors.interface import TensorInfo
from ..console.display import printable, table
from .files import decoded, refuse_placeholder


def read_labels(path: Path) -> list[str]:
    """One on each line, or JSON: a list, a dict from numbers, or a Hugging Face config."""
    data = read_file(path)
    refuse_placeholder(path, data)
    text = decoded(data).rstrip()
    if "\0" in text:
        raise InputError(f"{path} is not text", "give a label on each line, or a JSON list")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        if re.match(r'\s*[\[{]\s*"', text):  # a bracket alone may start a label, such as [PAD]
            raise InputError(f"{path} is not valid JSON: {error}") from None
        content = None
    if isinstance(content, dict):
        content = content.get("id2label", content)
        if not isinstance(content, dict) or set(content) != set(map(str, range(len(content)))):
            raise InputError(f"the keys of {path} must be the numbers of the classes, from 0")
        content = [content[str(position)] for position in range(len(content))]
    if text and not isinstance(content, list):
        # Not `splitlines`, which also breaks at characters that a vocabulary has as tokens.
        content = [line.strip() for line in re.split(r"\r\n?|\n", text)]
    if not content:
        raise InputError(f"{path} has no labels")
    return [str(label[-1] if isinstance(label, list) and label else label) for label in content]


def top_classes(info: TensorInfo, value: Any, labels: Sequence[str], count: int) -> list[list[dict[str, Any]]]:
    """The `count` best classes for each item of the batch. Empty unless the output has one score per label."""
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

"""The files beside an ONNX model that hold its weights: which it names, and which it may. This needs no `onnx`."""

import os
import re
from pathlib import Path
from typing import Any

# The key "location" as protobuf encodes it, and the length of the value that follows.
_LOCATION = re.compile(rb"\x0a\x08location(\x12[\x00-\x7f]|\x12[\x80-\xff][\x00-\x7f])?")


def external_path(model: Path, location: str) -> Path | None:
    """The real file, or None if it lies outside the model's own place.

    That place is the model's folder. Where the model and its data are both links, as in Hugging Face's cache, it is
    also the one folder that they lead to.
    """
    path = (model.parent / location).resolve()
    if path.is_relative_to(model.parent.resolve()):
        return path
    is_named_inside = not Path(location).anchor and ".." not in Path(location).parts
    return path if is_named_inside and path.parent == model.resolve().parent else None


def external_files(model: Path, data: Any) -> list[Path | None]:
    """The external files that the model's bytes name, found without parsing the model.

    None stands for one that is missing or not allowed, and for what only looks like a location, such as a name.
    """
    locations = set()
    for end, field in [(match.end(), match[1]) for match in _LOCATION.finditer(data)]:
        length = field[1] & 127 | (field[2] << 7 if field[2:] else 0) if field else 0
        locations.add(os.fsdecode(data[end : end + length]))
    return [_usable_path(model, location) for location in sorted(locations)]


def _usable_path(model: Path, location: str) -> Path | None:
    try:
        path = external_path(model, location)
        return path if path is not None and path.is_file() else None
    except (OSError, ValueError, RuntimeError):  # not a path, or links in a circle
        return None

"""A source that is kept for compiling again later, when its file may have changed or gone."""

import mmap
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from .external_data import external_files
from .sources import Source

_LARGEST_COPY = 4 << 20  # a larger file is not held in memory

Stamp = tuple[Path, int, int] | None


@dataclass(frozen=True)
class KeptSource:
    source: Source
    stamps: tuple[tuple[Path, Stamp], ...] = ()  # the path, size and time of each file that it still needs

    def unchanged(self) -> Source:
        for path, stamp in self.stamps:
            if _stamp(path) != stamp:
                raise InputError(f"{path} has changed or gone since the model was compiled")
        return self.source


def keep(source: Source) -> KeptSource | None:
    """Keeps an ONNX source for recompiling. None if that is not possible."""
    if (path := source.path) is None:
        content = source.serialized()
        return None if content is None else KeptSource(replace(source, content=content))
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            others = external_files(path, data)
            if not others and len(data) <= _LARGEST_COPY:
                return KeptSource(replace(source, content=data[:]))
    except (OSError, ValueError):
        return None
    return KeptSource(source, tuple((needed, _stamp(needed)) for needed in (path, *others) if needed))


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return path.resolve(), status.st_size, status.st_mtime_ns

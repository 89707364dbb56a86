"""Keeps compiled models as `.ldk` files for later processes. A hit does not load the compiler.

The cache is only ever a short cut: whatever goes wrong with it, the model is compiled.
"""

import hashlib
import mmap
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .errors import LowerdeckError
from .frontends.external_data import external_files
from .frontends.options import ImportOptions
from .frontends.sources import Source
from .machines import Target
from .runtime import CompiledModel, Model
from .runtime.saved import checked_path, open_saved
from .system.files import replacing

MAX_BYTES, MAX_ENTRIES = 2 << 30, 500

_DEPENDENCIES = ("xdsl", "llvmlite", "numpy", "ml_dtypes", "onnx", "tflite")
_ENTRY = re.compile(r"[0-9a-f]{64}\.ldk")
_DRAFT = re.compile(r"\.[0-9a-f]{12}\.part")  # as `system.files.replacing` names them
_ABANDONED_SECONDS = 3600


class _Uncacheable(Exception):
    pass


_OBSTACLES = (_Uncacheable, OSError, ValueError, LowerdeckError)


@dataclass(frozen=True)
class Request:
    """All that the caller decides of a compilation."""

    source: Source
    options: ImportOptions
    target: Target

    def key(self) -> str:
        if self.target.program_type() is None or self.source.format in ("module", "ldk") or _is_extended():
            raise _Uncacheable
        if not type(self.target).__module__.startswith(f"{__package__}."):
            raise _Uncacheable  # the key would not cover its code
        options = self.options
        constants = [(name, _value_digest(value)) for name, value in sorted(options.constants.items())]
        facts = (
            self.target.kind,
            self.target.threads,
            self.target.fingerprint(),
            sorted(options.shapes.items()),
            constants,
            options.precision,
            options.schedules,
        )
        return _digest(
            repr((_compiler(), _source_digests(self.source), facts, options.outputs, options.state)).encode()
        )


def default_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    if sys.platform == "win32":
        usual = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    return Path(base if os.path.isabs(base) else os.path.expanduser(usual), "lowerdeck")


@dataclass(frozen=True)
class Cache:
    """Entries appear whole and are checked as they are read, so processes need no lock."""

    folder: Path

    def model(self, request: Request, compile: Callable[[], Model]) -> Model:
        try:
            path = self._entry(request)
        except _OBSTACLES:
            return compile()
        with suppress(LowerdeckError):
            saved, label = open_saved(path)
            with suppress(OSError):
                os.utime(path)
            found = CompiledModel.from_saved(saved, label, request.target.threads, request.target.device)
            found.source_name = request.source.name
            return found
        model = compile()
        with suppress(*_OBSTACLES):
            if isinstance(model, CompiledModel) and path == self._entry(request):  # the file may have changed meanwhile
                self._store(model, path)
        return model

    def _entry(self, request: Request) -> Path:
        if self.folder.parts[:1] == ("~",):
            raise _Uncacheable  # a user with no home, for whom a folder of that name would appear here
        key = request.key()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self.folder.stat()
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o002):
            raise _Uncacheable  # others could put their code in it
        return self.folder / f"{key}.ldk"

    def _store(self, model: CompiledModel, path: Path) -> None:
        pieces = model.saved_form().pieces()
        if (size := sum(map(len, pieces))) <= MAX_BYTES:
            self._make_room(size)
            with replacing(path) as file:  # with no wait for the disk, since a damaged entry is only a miss
                file.writelines(pieces)

    def _make_room(self, size: int) -> None:
        """Those that were used longest ago go. Files that are not the cache's own stay."""
        entries = []
        for path in self.folder.iterdir():
            with suppress(OSError):
                status = path.stat()
                if _ENTRY.fullmatch(path.name):
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif _DRAFT.fullmatch(path.name) and status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink()
        for count, (_, length, path) in enumerate(sorted(entries, reverse=True), 2):
            if (size := size + length) > MAX_BYTES or count > MAX_ENTRIES:
                with suppress(OSError):
                    path.unlink()


def cache_at(choice: object) -> Cache:
    """For the option `cache`, unless that is False."""
    folder = default_folder() if choice is True else checked_path(choice, "cache is True, False or a folder")
    return Cache(Path(os.path.expanduser(folder)))


def _digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def _value_digest(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, _digest(value.tobytes())
    return None if value is None else [_value_digest(item) for item in value]


def _source_digests(source: Source) -> list[str]:
    """IR needs no more than its text, which has the digests of the weights beside it."""
    if source.path is None:
        if (content := source.serialized()) is None:
            raise _Uncacheable
        return [_digest(content)]
    with open(source.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        digests, paths = [_digest(data)], external_files(source.path, data) if source.format == "onnx" else []
    for path in paths:
        if path is None:
            raise _Uncacheable
        with open(path, "rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


@cache
def _compiler() -> list[tuple[str, int, int]]:
    """The files themselves, since a checkout changes while its version stays."""
    root, paths = Path(__file__).parent, []
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if os.path.exists(os.path.join(folder, name, "__init__.py")))
        paths += [os.path.join(folder, name) for name in sorted(names) if name.endswith((".py", ".ll", ".cl"))]
    paths += [spec.origin for spec in map(find_spec, _DEPENDENCIES) if spec and spec.origin]
    return [(path, (status := os.stat(path)).st_size, status.st_mtime_ns) for path in paths]


@cache
def _has_plugins() -> bool:
    return bool(entry_points(group="lowerdeck.plugins"))


def _is_extended() -> bool:
    """Whether users' converters or ops could take part. Their code may do anything, so no key covers it."""

    def table(module: str, name: str) -> Any:
        return getattr(sys.modules.get(f"{__package__}.{module}"), name, {})

    return bool(
        table("frontends.onnx.registry", "_CUSTOM")
        or table("dialects.custom", "CUSTOM_OPS")
        or table("frontends.tflite.registry", "_USERS")
        or _has_plugins()
    )

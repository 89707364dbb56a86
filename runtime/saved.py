"""What an `.ldk` file holds. A pickle holds the same bytes."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import InputError, UnsupportedError, no_memory
from ..machines.target import Executable, target_named
from ..system.files import read_file, replacing
from ..system.threads import MAX_THREADS, thread_count
from . import container, records
from .signature import Signature, check_signature


@dataclass(frozen=True)
class Saved:
    """What a file holds."""

    target: str
    source: str  # the name of the file that it was compiled from, or ""
    threads: int  # how many it was planned for
    signature: Signature
    program: Any

    @property
    def threads_here(self) -> int:
        return min(self.threads, thread_count(None))

    def pieces(self) -> list[Any]:
        sections: list[Any] = []
        return container.pieces_of(records.encoded(self, sections), sections)

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.writelines(self.pieces())
            if os.path.isfile(file.name):  # without a sync, a power cut could leave an empty file
                file.flush()
                os.fsync(file.fileno())

    def executable(self, label: str, threads: int | None = None, device: str = "") -> Executable:
        if device and not target_named(self.target).takes_device:
            raise InputError(f"{label} is compiled for the target '{self.target}', which takes no device")
        try:
            return target_named(self.target).load(self.program, threads or self.threads_here, device)
        except UnsupportedError as error:
            raise UnsupportedError(f"{label} cannot run here: {error.message}", error.way_out) from None
        except ValueError as error:
            raise container.damaged(label, error) from None


def _program_type(target: str, label: str) -> type:
    with suppress(InputError):
        if found := target_named(target).program_type():
            return found
    raise UnsupportedError(
        f"{label} is for the unknown target {target!r:.40}", "upgrade lowerdeck, or install that target"
    )


def read_saved(file: BinaryIO, label: str) -> Saved:
    try:
        description, sections = container.read(file, label)
        fields = {"target": str, "source": str, "threads": int, "signature": Signature}
        if description.keys() != {*fields, "program"}:
            raise ValueError("its description is not that of the format")
        head = {name: records.decoded(kind, description[name], sections) for name, kind in fields.items()}
        program_class = _program_type(head["target"], label)
        saved = Saved(**head, program=records.decoded(program_class, description["program"], sections))
        if not 1 <= saved.threads <= MAX_THREADS:
            raise ValueError(f"it is planned for {saved.threads} threads")
        saved.program.check()
        check_signature(saved.signature, saved.program.inputs, saved.program.outputs)
    except ValueError as error:
        raise container.damaged(label, error) from None
    except MemoryError:
        raise no_memory(f"to load {label}") from None
    return saved


def open_saved(source: Any, label: str = "") -> tuple[Saved, str]:
    """The file's contents, and its name for error messages."""
    if isinstance(source, bytes | bytearray | memoryview):
        return read_saved(io.BytesIO(source), label := label or "the model"), label
    path = checked_path(source, "load takes a path or bytes")
    label = label or str(path)
    if not os.path.isfile(path):  # a pipe has no length to ask for
        return open_saved(read_file(path), label)
    try:
        with open(path, "rb") as file:
            return read_saved(file, label), label
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror}") from None


def checked_path(path: Any, expectation: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{expectation}, not {type(path).__name__}")
    if "\0" in (text := os.fsdecode(path)):
        raise InputError(f"{text!r:.300} is not a valid path")
    return Path(text)

"""A compiled model as an `.ldk` file or as a pickle, which holds the same bytes."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import InputError, UnsupportedError, no_memory
from ..machines import target_named, target_names
from ..machines.gpus import device_named
from ..system.files import read_file, replacing
from ..system.threads import MAX_THREADS, thread_count
from . import container, records
from .model import CompiledModel, Model
from .signature import Signature, check_signature
from .variants import Recipe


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

    def model(self, label: str, threads: int | None = None, device: str = "") -> CompiledModel:
        if device and not target_named(self.target).takes_device:
            raise InputError(f"{label} is compiled for the target '{self.target}', which takes no device")
        try:
            executable = target_named(self.target).load(self.program, threads or self.threads_here, device)
        except UnsupportedError as error:
            raise UnsupportedError(f"{label} cannot run here: {error.message}", error.way_out) from None
        except ValueError as error:
            raise container.damaged(label, error) from None
        model = CompiledModel(self.signature, executable, self.source, self.threads, self.target)
        model.chosen_threads = threads
        return model


def saved_form(model: CompiledModel) -> Saved:
    if (program := getattr(model.executable, "program", None)) is None:
        others = " or ".join(name for name in target_names() if target_named(name).program_type())
        raise UnsupportedError("an interpreted model has no code to save or to pickle", f"compile it for {others}")
    return Saved(model.target, model.source_name, model.planned_threads, model.signature, program)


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


def load(
    source: "str | os.PathLike[str] | bytes", *, threads: int | None = None, device: int | str | None = None
) -> Model:
    """Opens a model that `save` or `lowerdeck compile` wrote. The file holds native code: trust it like a program.

    `threads=None` uses as many as it was compiled for, or the cores that the process may run on if those are fewer.
    `device` chooses among OpenCL devices, as for `compile`.
    """
    count = None if threads is None else thread_count(threads)
    saved, label = open_saved(source)
    return saved.model(label, count, device_named(device))


def pickled(model: CompiledModel) -> tuple[Any, ...]:
    device = getattr(model.executable, "device", None)
    content = b"".join(saved_form(model).pieces())
    recipe = model.variants.pickled_recipe()
    return unpickled, (content, model.state, device.name if device else "", model.chosen_threads, recipe)


def unpickled(
    content: bytes, state: list[np.ndarray], device: str, threads: int | None = None, recipe: Recipe | None = None
) -> CompiledModel:
    """Loads a pickled model, on a device of the same name if there is one, with no more threads than cores."""
    saved = read_saved(io.BytesIO(content), label := "the pickled model")
    if device:
        from .opencl_devices import all_devices

        device = next((str(found.number) for found in all_devices() if found.name == device), "")
    model = saved.model(label, threads and min(threads, thread_count(None)), device)
    model.state = [np.array(array, order="C") for array in state]
    model.variants.recipe = recipe
    return model

"""Decides which file is for which input, and makes up inputs when there are no files."""

import os
from argparse import Namespace
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...runtime.binding import show_type
from ...runtime.signature import Signature, Slot
from ...tensors import dtypes
from ..console.display import report
from .files import DataFile, read_data
from .fitting import fitted
from .pictures import picture_input

OPEN_SIZE = 128  # for made-up inputs, on every open axis but the first


def inputs_for(signature: Signature, flags: Namespace) -> dict[str, Any]:
    if flags.input:
        return read_inputs(_fed(signature), flags.input, flags, signature.defaults)
    if inputs := made_up_inputs(signature, flags.seed):
        made = [f"{name}: {show_type(x.dtype, x.shape)}" for name, x in inputs.items() if not isinstance(x, list)]
        report("note", "no --input was given, so the inputs are random" + (f" ({', '.join(made)})" if made else ""))
    return inputs


def _fed(signature: Signature) -> dict[str, Slot]:
    return {slot.name: slot for slot in signature.inputs if slot.form in ("tensor", "sequence")}


def read_inputs(
    needed: Mapping[str, Slot], given: Sequence[str], flags: Namespace, defaults: Sequence[Slot] = ()
) -> dict[str, Any]:
    """Each of `given` is `NAME=FILE`, or a file that names its arrays, or the file for the only input left.

    An input that has a default is fed only by its name.
    """
    slots = {**needed, **{slot.name: slot for slot in defaults}}
    found: dict[str, tuple[DataFile, Any]] = {}
    nameless: list[DataFile] = []

    def assign(name: str, file: DataFile, value: Any) -> None:
        if name in found:
            raise InputError(f"the input '{name}' is given twice: by {found[name][0].path} and by {file.path}")
        found[name] = file, value

    for text in given:
        name, path = split_assignment(text, slots)
        file = read_data(path)
        if name is not None:
            assign(name, file, value_for(name, file))
        elif known := [key for key in file.values if key in slots]:
            for key in known:
                assign(key, file, file.values[key])
            if unused := [key for key in file.values if key not in slots]:
                report("note", f"{path} also has {_listed(unused)}, which the model does not take")
        elif len(needed) > 1 and list(file.values) == [f"arr_{position}" for position in range(len(needed))]:
            for key, value in zip(needed, file.values.values()):  # `numpy.savez(path, a, b)`
                assign(key, file, value)
        else:
            nameless.append(file)
    left = [name for name in needed if name not in found]
    if len(nameless) == len(left) == 1:
        assign(left[0], nameless[0], value_for(left[0], nameless[0]))
    elif nameless:
        names = [key for key in nameless[0].values if key]
        raise InputError(
            f"cannot tell which input {nameless[0].path} is for" + (f": it has {_listed(names)}" if names else ""),
            f"write --input NAME=FILE; the model takes {_listed(slots)}",
        )
    if not any(file.picture for file, _ in found.values()):
        unused = [f"--{name}" for name in ("range", "mean", "std", "bgr", "layout") if getattr(flags, name)]
        if unused:
            report("note", f"no input is a picture, so nothing uses {', '.join(unused)}")
    return {
        name: picture_input(slots[name], file, flags) if file.picture else fitted(slots[name], x, file, flags.quantize)
        for name, (file, x) in found.items()
    }


def split_assignment(text: str, names: Collection[str]) -> tuple[str | None, Path]:
    """Splits NAME=FILE, where both the name and the path may contain '='."""
    if matching := [name for name in names if text.startswith(f"{name}=")]:
        name = max(matching, key=len)
        return name, Path(os.path.expanduser(text[len(name) + 1 :]))
    if "=" in text and not os.path.exists(text):
        raise InputError(f"the model has no input named '{text.partition('=')[0]}'", f"it takes {_listed(names)}")
    return None, Path(text)


def value_for(name: str, file: DataFile) -> Any:
    if name in file.values or file.picture:
        return file.values.get(name)
    if len(file.values) > 1:
        raise InputError(
            f"{file.path} has {_listed(file.values)}, and none is named '{name}'", "rename one, or save it alone"
        )
    return next(iter(file.values.values()))


def _listed(names: Collection[str]) -> str:
    return ", ".join([*(f"'{name}'" for name in list(names)[:12]), *(["…"] if len(names) > 12 else [])]) or "no inputs"


def made_up_inputs(signature: Signature, seed: int = 0) -> dict[str, Any]:
    """Random inputs. Integers wider than 8 bits are 0 or 1, as they are often indices or masks."""
    rng, symbols = np.random.default_rng(seed), {}

    def make(slot: Slot) -> np.ndarray:
        if slot.shape is None or slot.dtype is None or slot.dtype not in dtypes.NAMES:
            raise InputError(
                f"cannot make up the input '{slot.name}', whose type is not declared in full", "give --input"
            )
        shape = [
            size if isinstance(size, int) else symbols.setdefault(size or (slot.name, axis), OPEN_SIZE if axis else 1)
            for axis, size in enumerate(slot.shape)
        ]
        try:
            if dtypes.is_float(slot.dtype):
                return np.asarray(rng.random(shape, np.float32) * 2 - 1).astype(slot.dtype)
            whole_range = slot.dtype.itemsize == 1 or slot.quantization
            low, high = dtypes.extremes(slot.dtype) if whole_range else (0 if np.prod(shape) > 4 else 1, 1)
            return np.asarray(rng.integers(int(low), int(high), shape, endpoint=True)).astype(slot.dtype)
        except (MemoryError, ValueError):
            raise InputError(
                f"the input '{slot.name}' is too large to make up: {show_type(slot.dtype, shape)}"
            ) from None

    slots = _fed(signature).values()
    return {slot.name: [make(slot), make(slot)] if slot.form == "sequence" else make(slot) for slot in slots}

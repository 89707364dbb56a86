"""From any source to a module."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ..errors import InputError, LowerdeckError, ModelError
from ..runtime.saved import checked_path
from ..tensors import dtypes
from .ir_text import read_module
from .options import ImportOptions
from .outline import Outline
from .sources import Source
from .tuning_file import read_schedules
from .weights import weights_beside


def import_source(source: Source, options: ImportOptions, context: Context | None = None) -> ModuleOp:
    """Returns a new module, which the caller may change. It is not yet verified."""
    if source.format == "ldk":
        raise InputError(f"{source.label} is already compiled", "open it with lowerdeck.load or `lowerdeck run`")
    if source.format == "onnx":
        from .onnx import import_onnx

        return import_onnx(source.content, options)
    if source.format == "tflite":
        from .tflite import import_tflite

        return import_tflite(source.read(), options)
    if options.constants or options.outputs is not None:
        raise InputError(
            f"{source.label} is IR, whose constants and outputs are already chosen",
            "give them when the model is imported",
        )
    if source.format == "module":
        return source.content.clone()
    weights = source.path and weights_beside(source.path)
    return read_module(source.read(), source.label, context, weights if weights and weights.exists() else None)


def checked_options(
    label: str, shapes: Any = None, constants: Any = None, outputs: Any = None, state: Any = None
) -> ImportOptions:
    """Validates and normalises the options, and copies them so that the caller cannot change them later."""
    for option, value in (("shapes", shapes), ("constants", constants)):
        if value is not None and not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value)):
            raise InputError(f"{option} must be a dict whose keys are the inputs' names")
    if outputs is not None and not (
        isinstance(outputs, list | tuple) and outputs and all(isinstance(name, str) for name in outputs)
    ):
        raise InputError("outputs must be a list of one or more tensor names")
    is_named = isinstance(state, Mapping) and all(isinstance(name, str) for pair in state.items() for name in pair)
    if state is not None and not is_named:
        raise InputError("state must be a dict from the names of inputs to those of the outputs that feed them")
    return ImportOptions(
        label,
        {name: _checked_shape(name, shape) for name, shape in (shapes or {}).items()},
        {name: _checked_constant(name, value) for name, value in (constants or {}).items()},
        None if outputs is None else tuple(outputs),
        state=tuple((state or {}).items()),
    )


def _checked_shape(name: str, shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(operator.index(size) for size in shape)
        if min(sizes, default=0) >= 0:
            return sizes
    except TypeError:
        pass
    raise InputError(f"the shape of '{name}' must be whole numbers from 0 up, such as (1, 3, 224, 224), not {shape!r}")


def _checked_constant(name: str, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return [_checked_constant(name, item) for item in value]
    try:
        array = np.array(value, order="C")
        array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        if array.dtype in dtypes.NAMES or array.dtype.kind == "f":
            return array
    except (TypeError, ValueError):
        pass
    raise InputError(f"the constant '{name}' must be an array of numbers, a list of arrays, or None")


def outline_of(source: Source) -> Outline:
    try:
        if source.format == "onnx":
            from .onnx.outline import read_outline
        else:
            from .tflite.outline import read_outline
        return read_outline(source)
    except LowerdeckError:
        raise
    except Exception as error:  # nothing has checked the file yet
        raise ModelError(f"{source.label} is damaged, or is not a model", "download or export it again") from error


def with_speed(options: ImportOptions, precision: Any, schedules: Any) -> ImportOptions:
    """Adds the options that change how a model is computed, and not what it takes and gives."""
    if not isinstance(precision, str) or precision not in ("f32", "bf16"):
        raise InputError(f"{precision!r} is not a precision", "choose f32 or bf16")
    entries = () if schedules is None else read_schedules(checked_path(schedules, "schedules is the path of a file"))
    return replace(options, precision=precision, schedules=entries)

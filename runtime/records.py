"""Records of plain data to JSON values and back.

The annotations of the type that is asked for decide what is built, so a file cannot name a class or a function.
"""

import dataclasses
import types
import typing
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from ..tensors import dtypes

Reader = Callable[[Any, Sequence[np.ndarray]], Any]  # raises ValueError


def encoded(value: Any, sections: list[Any]) -> Any:
    """Converts a record to JSON values. Binary data is appended to `sections`, and replaced by its index there."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | np.ndarray):
        sections.append(value if isinstance(value, bytes) else value.data)
        return len(sections) - 1
    if isinstance(value, np.dtype):
        return dtypes.NAMES[value]
    if isinstance(value, np.generic):
        return value.item()
    if names := _field_names(type(value)):
        return {name: encoded(getattr(value, name), sections) for name in names}
    return [encoded(item, sections) for item in (sorted(value) if isinstance(value, frozenset) else value)]


def decoded(kind: Any, value: Any, sections: Sequence[np.ndarray]) -> Any:
    """The inverse of `encoded`. Raises ValueError unless every part has its declared type."""
    try:
        return _reader(kind)(value, sections)
    except RecursionError:
        raise ValueError("it nests too deeply") from None


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())


def _mismatch(value: Any, wanted: str) -> ValueError:
    return ValueError(f"{value!r:.60} is not {wanted}")


def _checked(holds: Callable[[Any], bool], wanted: str, convert: Reader = lambda value, sections: value) -> Reader:
    def read(value: Any, sections: Sequence[np.ndarray]) -> Any:
        if not holds(value):
            raise _mismatch(value, wanted)
        return convert(value, sections)

    return read


def _section(value: Any, sections: Sequence[np.ndarray]) -> np.ndarray:
    if type(value) is not int or not 0 <= value < len(sections):
        raise _mismatch(value, "the number of a section")
    return sections[value]


_SIMPLE: dict[Any, Reader] = {
    str: _checked(lambda value: type(value) is str, "text"),
    int: _checked(lambda value: type(value) is int, "a whole number"),
    float: _checked(lambda value: type(value) in (int, float), "a number"),
    bool: _checked(lambda value: type(value) is bool, "true or false"),
    type(None): _checked(lambda value: value is None, "null"),
    np.dtype: _checked(lambda v: type(v) is str and v in dtypes.BY_NAME, "a type", lambda v, _: dtypes.BY_NAME[v]),
    np.ndarray: _section,
    bytes: lambda value, sections: _section(value, sections).tobytes(),
}


@cache
def _reader(kind: Any) -> Reader:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in _SIMPLE:
        return _SIMPLE[origin]
    if origin is Literal:
        return _checked(lambda value: value in parts, f"one of {parts}")
    if origin in (types.UnionType, typing.Union):
        return _first_of([_reader(part) for part in parts])
    if origin is frozenset or (origin is tuple and parts[-1] is ...):
        item = _reader(parts[0])
        return _checked(lambda v: type(v) is list, "a list", lambda v, sections: origin([item(x, sections) for x in v]))
    if origin is tuple:
        items = [_reader(part) for part in parts]
        fits = lambda value: type(value) is list and len(value) == len(items)
        return _checked(fits, f"a list of {len(items)}", lambda v, s: tuple(read(x, s) for read, x in zip(items, v)))
    # Resolved lazily, since record types may be recursive.
    return lambda value, sections: _record(kind, value, sections)


def _first_of(readers: Sequence[Reader]) -> Reader:
    def read(value: Any, sections: Sequence[np.ndarray]) -> Any:
        for reader in readers[:-1]:
            try:
                return reader(value, sections)
            except ValueError:
                continue
        return readers[-1](value, sections)

    return read


@cache
def _field_readers(kind: type) -> dict[str, Reader]:
    hints = kind.__annotations__
    if any(isinstance(hint, str | typing.ForwardRef) for hint in hints.values()):  # else this only slows loading
        hints = typing.get_type_hints(kind)
    return {name: _reader(hints[name]) for name in _field_names(kind)}


def _record(kind: type, value: Any, sections: Sequence[np.ndarray]) -> Any:
    """A field that has a default may be missing, so that a later release can add one and still read older files."""
    readers = _field_readers(kind)
    if type(value) is not dict or not value.keys() <= readers.keys():
        raise _mismatch(value, f"a record of the kind {kind.__name__}")
    fields = {name: readers[name](item, sections) for name, item in value.items()}
    try:
        return kind(**fields)
    except TypeError:
        raise _mismatch(value, f"a whole record of the kind {kind.__name__}") from None

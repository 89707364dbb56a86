"""Classes that only hold fields, and are quick to define and to make."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False)
def record(cls: type[T]) -> type[T]:
    """A dataclass with `__init__` alone. Each further method would be compiled anew in every process."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would spend as long again on making one up
    return dataclass(eq=False, repr=False)(cls)

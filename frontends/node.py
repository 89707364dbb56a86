"""What the converters of every format can ask of a node."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from ..dialects.nn import Graph, Value
from ..errors import LowerdeckError, ModelError, UnsupportedError
from ..symbolic import sizes
from ..symbolic.sizes import Size
from ..tensors import dtypes

REQUIRED: Any = object()
AttributeKind = Literal["INT", "INTS", "FLOAT", "FLOATS", "STRING"]


class BaseNode(ABC):
    """One operator of a model file. Inputs are read by position, and attributes by name.

    An attribute with no default is required. One that the converter never reads makes the import fail, since ignoring
    it could give a wrong result. The importer adds the file and the node to any error that a converter raises.
    """

    op_type: str
    name: str
    graph: Graph
    _unread: set[str | int]  # attributes by name, and inputs by position

    # Inputs and outputs

    @property
    @abstractmethod
    def input_count(self) -> int: ...

    @property
    @abstractmethod
    def output_count(self) -> int: ...

    @abstractmethod
    def input_name(self, position: int) -> str: ...

    @abstractmethod
    def has_input(self, position: int) -> bool: ...

    @abstractmethod
    def optional_input(self, position: int) -> Value | None:
        """A tensor, or None if the input is omitted."""

    def input(self, position: int, rank: int | None = None) -> Value:
        if (value := self.optional_input(position)) is None:
            raise self.invalid(f"its input {position} is missing")
        if rank is not None and value.rank != rank:
            raise self.invalid(f"its input {position} has rank {value.rank}, not {rank}")
        return value

    def inputs(self, start: int = 0) -> list[Value]:
        return [self.input(position) for position in range(start, self.input_count)]

    def integer_input(self, position: int) -> Value:
        value = self.input(position)
        if not dtypes.is_integer(value.dtype):
            raise self.invalid(f"its input '{self.input_name(position)}' must hold integers, not {value.dtype}")
        return value

    @abstractmethod
    def sizes_input(self, position: int, signed: bool = False) -> list[Size]:
        """An integer input's elements as sizes, which may be dynamic. Unless `signed`, a negative one fails the run."""

    def size_input(self, position: int) -> Size:
        found = self.sizes_input(position)
        self.expect(len(found) == 1, f"its input {position} must be one integer, not {len(found)}")
        return found[0]

    # What must be known at compile time. If a model input decides it, the model is specialised on that input.

    def constant_input(self, position: int) -> np.ndarray | None:
        """None if the input is omitted."""
        if (value := self.optional_input(position)) is None:
            return None
        if value.array is None:
            self.specialize(f"it needs the value of '{self.input_name(position)}' when compiling", value)
        return value.array

    def constant_integers(self, position: int, default: Any = REQUIRED) -> list[int]:
        """`constant_input`, as a flat list."""
        if default is not REQUIRED and not self.has_input(position):
            return default
        value = self.integer_input(position)
        array: Any = self.constant_input(position) if value.array is None else value.array
        return [int(item) for item in array.flat]

    def constant_integer(self, position: int) -> int:
        found = self.constant_integers(position)
        self.expect(len(found) == 1, f"its input {position} must be one integer, not {len(found)}")
        return found[0]

    def fixed(self, size: Size, what: str) -> int:
        """The size as a number. `what` names it in an error."""
        if not isinstance(size, int):
            self.specialize(f"it needs {what} when compiling", size)
        return size

    def fixed_shape(self, shape: Sequence[Size], what: str) -> tuple[int, ...]:
        if not sizes.is_static(shape):
            self.specialize(f"it needs {what} when compiling", *shape)
        return sizes.static(shape)

    @abstractmethod
    def specialize(self, cause: str, *needed: Value | Size) -> NoReturn:
        """Raises `NeedsInputs` for the model inputs that decide `needed`, or refuses the node if data decides it."""
        raise NotImplementedError

    # Attributes

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether the node has this attribute."""

    @abstractmethod
    def _typed(self, name: str, kind: AttributeKind, default: Any) -> Any:
        """Marks the attribute as read, checks its type and gives it as a Python value."""

    def integer(self, name: str, default: Any = REQUIRED) -> int:
        return self._typed(name, "INT", default)

    def integers(self, name: str, default: Any = REQUIRED) -> list[int]:
        return self._typed(name, "INTS", default)

    def flag(self, name: str, default: bool = False) -> bool:
        """Only 0 and 1 are accepted, since runtimes disagree on what other numbers mean."""
        value = self.integer(name, default)
        self.expect(value in (0, 1), f"its attribute '{name}' must be 0 or 1, not {value}")
        return bool(value)

    def real(self, name: str, default: Any = REQUIRED) -> float:
        """The default is rounded to float32, as it would be if the file stated it."""
        return self._typed(name, "FLOAT", float(np.float32(default)) if isinstance(default, float) else default)

    def reals(self, name: str, default: Any = REQUIRED) -> list[float]:
        return self._typed(name, "FLOATS", default)

    def string(self, name: str, default: Any = REQUIRED) -> str:
        return self._typed(name, "STRING", default)

    def ignore(self, *keys: str | int) -> None:
        """Marks as read the attributes, or inputs by position, that cannot change the result."""
        self._unread.difference_update(keys)

    @abstractmethod
    def check_all_read(self) -> None:
        """The importer calls this after the converter."""

    # Errors

    def invalid(self, cause: str, way_out: str | None = None) -> LowerdeckError:
        """The error to raise for a node that breaks the operator's rules."""
        return ModelError(self._message(cause), way_out)

    def unsupported(self, cause: str, way_out: str | None = None) -> LowerdeckError:
        """The error to raise for a valid node that cannot be compiled."""
        return UnsupportedError(self._message(cause), way_out)

    def expect(self, condition: object, cause: str) -> None:
        if not condition:
            raise self.invalid(cause)

    def _message(self, cause: str) -> str:
        return cause

"""The types and attributes that our dialects share."""

from __future__ import annotations

import hashlib
import math
import re
from abc import ABCMeta
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from xdsl.ir import Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..symbolic import sizes
from ..symbolic.sizes import Shape, Size
from ..tensors import dtypes
from ..tensors.dtypes import DType
from . import syntax

T = TypeVar("T")
ShapedT = TypeVar("ShapedT", bound="ShapedType")


class PlainChecks(ABCMeta):
    """No op or attribute is a virtual subclass, and `isinstance` is several times faster for not asking."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class SpanAttr(Data[T], metaclass=PlainChecks):
    """An attribute whose parameter is one span of text in angle brackets."""

    @staticmethod
    def read(text: str) -> Any:
        raise NotImplementedError

    def text(self) -> str:
        raise NotImplementedError

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        return syntax.parse_span(parser, "<", cls.read)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text()}>")


class SizedAttr(SpanAttr[T]):
    """An attribute that may mention the open sizes around its op."""

    def mentioned_sizes(self) -> tuple[Size, ...]:
        raise NotImplementedError

    def with_sizes(self, values: Mapping[str, Size]) -> Self:
        raise NotImplementedError


@irdl_attr_definition
class Param(SpanAttr[Any]):
    """A parameter of an op: a number, size, string, element type or None, or a tuple of them."""

    name = "nn.param"
    read = staticmethod(syntax.read_literal)

    def __init__(self, data: Any) -> None:
        vars(self)["data"] = data  # there is nothing to verify, and a great many are made

    def text(self) -> str:
        return syntax.show(self.data)

    def _key(self) -> Any:
        """By its text, a float keeps the sign of its zero, and NaN equals itself."""
        return (float, repr(self.data)) if isinstance(self.data, float) else self.data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Param) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(repr(self.data) if isinstance(self.data, float) else self.data)  # `_key`, without the call


class ShapedType(SpanAttr[tuple[DType, Shape]], TypeAttribute):
    """An element type and a shape, written `2x{batch}xf32`."""

    @classmethod
    def of(cls, dtype: Any, shape: Iterable[Any] = ()) -> Self:
        return _shaped_type(cls, np.dtype(dtype), *syntax.normalized(tuple(shape)))

    @cached_property
    def dtype(self) -> DType:
        return self.data[0]

    @cached_property
    def shape(self) -> Shape:
        return self.data[1]

    @property
    def rank(self) -> int:
        return len(self.data[1])

    @cached_property
    def count(self) -> Size:
        return sizes.product(self.shape)

    def with_shape(self, shape: Iterable[Size]) -> Self:
        return self.of(self.dtype, shape)

    def with_dtype(self, dtype: Any) -> Self:
        return self.of(dtype, self.shape)

    def text(self) -> str:
        dims = ["?" if size is None else str(size) if isinstance(size, int) else f"{{{size}}}" for size in self.shape]
        return "x".join([*dims, dtypes.NAMES[self.dtype]])

    @staticmethod
    def read(text: str) -> tuple[DType, Shape]:
        shape: list[Any] = []
        while match := re.match(r"\s*(?:(\d+)|\{([^}]*)\}|(\?))x", text):
            shape.append(None if match[3] else sizes.parse(match[1] or match[2]))
            text = text[match.end() :]
        return syntax.read_dtype(text.strip()), tuple(shape)


@lru_cache(maxsize=1 << 12, typed=True)
def _shaped_type(kind: type[ShapedT], dtype: DType, *shape: Size) -> ShapedT:
    return kind((dtype, shape))


@irdl_attr_definition
class TensorType(ShapedType):
    """A tensor of static rank. An open size is an expression: `tensor<{batch}x3x{(h + 1) // 2}xf32>`."""

    name = "nn.tensor"

    @staticmethod
    def read(text: str) -> tuple[DType, Shape]:
        if "?" in text:
            raise ValueError("an open size needs a name, such as {batch}")
        return ShapedType.read(text)


class Array:
    """An ndarray that can be hashed and compared, as attributes are."""

    INLINE_LIMIT = 64  # elements; larger arrays print as a reference

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.dtype, self.shape = array, array.dtype, array.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def source(self) -> np.ndarray:
        """What its elements are read from."""
        return self.array

    def elements(self, step: int) -> np.ndarray:
        """Every `step`-th, in row-major order."""
        return self.array.flat[::step]

    def write_to(self, zeros: np.ndarray) -> None:
        zeros[...] = self.array

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(f"{self.array.dtype}{self.array.shape}".encode())
        digest.update(np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:24]

    @cached_property
    def _sample(self) -> bytes:
        return self.elements(max(1, math.prod(self.shape) // self.INLINE_LIMIT) | 1).tobytes()

    def __hash__(self) -> int:
        return hash((self.shape, self._sample))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Array):
            return False
        alike = self is other or (self.dtype, self.shape, self._sample) == (other.dtype, other.shape, other._sample)
        return alike and (self is other or self.array is other.array or same_bits(self.array, other.array))


class Derived(Array):
    """Made from `origin` only when it is needed, so that one that is packed is never held whole beside the others."""

    def __init__(self, origin: np.ndarray, shape: tuple[int, ...]) -> None:
        self.origin, self.dtype, self.shape = origin, origin.dtype, shape

    def make(self) -> np.ndarray:
        raise NotImplementedError

    def at(self, offsets: np.ndarray) -> np.ndarray:
        """Some elements, by their positions in row-major order."""
        raise NotImplementedError

    @cached_property
    def array(self) -> np.ndarray:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.make()

    @property
    def source(self) -> np.ndarray:
        return self.origin

    def elements(self, step: int) -> np.ndarray:
        return self.at(np.arange(0, math.prod(self.shape), step))

    def write_to(self, zeros: np.ndarray) -> None:
        zeros[...] = self.make()


class Scaled(Derived):
    """A matrix times a factor for each row and one for each column."""

    def __init__(self, matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        super().__init__(matrix, matrix.shape)
        self.rows, self.columns = rows, columns

    def make(self) -> np.ndarray:
        return np.multiply(scaled := self.origin * self.rows[:, None], self.columns, scaled)

    def at(self, offsets: np.ndarray) -> np.ndarray:
        row, column = np.divmod(offsets, self.shape[1])
        return self.origin[row, column] * self.rows[row] * self.columns[column]


def same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """In slabs, so that a large pair takes no memory to compare."""
    if a.__array_interface__ == b.__array_interface__:
        return True
    a, b = (np.atleast_1d(x).view(dtypes.unsigned_like(x.dtype)) for x in (a, b))
    if not np.array_equal(a[:1], b[:1]):  # as most pairs differ at once
        return False
    step = max(1, (len(a) << 20) // max(a.size, 1))
    return all(np.array_equal(a[at : at + step], b[at : at + step]) for at in range(0, len(a), step))


# Where printing leaves large arrays and parsing finds them. By default, those that are alive in this process.
# With None, printing spells out their bytes.
_ALIVE: MutableMapping[str, Array] = WeakValueDictionary()
_store: ContextVar[MutableMapping[str, Array] | None] = ContextVar("store", default=_ALIVE)


@contextmanager
def array_store(store: MutableMapping[str, Array] | None) -> Iterator[None]:
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


@irdl_attr_definition
class ArrayData(SpanAttr[Array]):
    """Weights: `2xf32 = [1.0, 2.0]`, or for a large array `64x64xf32 = "<its digest>"`."""

    name = "nn.array"

    def __init__(self, data: Array) -> None:
        vars(self)["data"] = data

    def text(self) -> str:
        array = self.data.array
        if array.size > Array.INLINE_LIMIT and (store := _store.get()) is not None:
            store[self.data.digest] = self.data
            content = f'"{self.data.digest}"'
        elif array.size > Array.INLINE_LIMIT:
            content = f'"0x{array.tobytes().hex()}"'
        elif array.dtype == dtypes.F32:
            content = syntax.show([syntax.short_float(item) for item in array.flat])
        else:
            content = syntax.show(array.reshape(-1).tolist())
        return f"{TensorType.of(array.dtype, array.shape).text()} = {content}"

    @staticmethod
    def read(text: str) -> Array:
        kind, _, content = text.partition("=")
        (dtype, shape), value = TensorType.read(kind), syntax.read_literal(content)
        if not isinstance(value, str):
            return Array(np.array(value, dtype).reshape(shape))  # pyright: ignore
        if value.startswith("0x"):
            return Array(np.frombuffer(bytes.fromhex(value[2:]), dtype).reshape(shape))  # pyright: ignore
        found = (_store.get() or {}).get(value)
        if found is None or (found.array.dtype, found.array.shape) != (dtype, shape):
            raise ValueError(
                f"the weights '{value}' are missing: write IR with -o, and keep its .weights file beside it"
            )
        return found

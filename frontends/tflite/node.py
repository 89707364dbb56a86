"""One operator, as its converter sees it."""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from flatbuffers import flexbuffers
from xdsl.ir import Operation, SSAValue

from ...dialects.base import expect
from ...dialects.nn import Graph, Value
from ...dialects.nn.quantization import centered
from ...support import dtypes
from ...support.dtypes import I32, I64, DType
from ...support.errors import ModelError, NeedsInputs, UnsupportedError
from ...support.sizes import Size
from .model import Operator, Tensor

if TYPE_CHECKING:
    from .importer import Scope

MAX_ELEMENTS = 4096  # of an input that is read as sizes


@dataclass(frozen=True, eq=False)
class Operand(Tensor):
    """An input's description, with its value."""

    value: Value

    def holding(self, value: Value) -> Operand:
        return replace(self, value=value)

    def centered(self, dtype: DType = I32) -> Value:
        """The stored integers less the zero point."""
        zero_point = self.zero_point
        if zero_point and self.value.dtype.itemsize >= dtype.itemsize and self.value.dtype != I32:
            raise UnsupportedError(f"its 16-bit tensor '{self.name}' has a zero point", "quantise it symmetrically")
        return centered(self.value, zero_point, dtype)


class Node:
    """An error that a converter raises needs only the cause: the importer adds the file and the node."""

    def __init__(self, scope: Scope, operator: Operator) -> None:
        self.scope, self.operator = scope, operator
        self.graph: Graph = scope.importer.graph
        self.kind = operator.kind
        self.unread = set(operator.chosen)

    @property
    def input_count(self) -> int:
        return len(self.operator.inputs)

    @property
    def output_count(self) -> int:
        return len(self.operator.outputs)

    def has_input(self, position: int) -> bool:
        return position < self.input_count and self.operator.inputs[position] != -1

    def tensor_index(self, position: int) -> int:
        expect(self.has_input(position), f"its input {position} is missing")
        return self.operator.inputs[position]

    def input(self, position: int, rank: int | None = None) -> Value:
        value = self.scope.read(self.tensor_index(position))
        if not isinstance(value, Value):
            raise ModelError(f"its input {position} is a resource, not a tensor")
        expect(rank in (None, value.rank), f"its input {position} has rank {value.rank}, not {rank}")
        return value

    def optional_input(self, position: int) -> Value | None:
        return self.input(position) if self.has_input(position) else None

    def inputs(self) -> list[Value]:
        return [self.input(position) for position in range(max(self.input_count, 1))]

    def input_tensor(self, position: int) -> Tensor:
        return self.scope.subgraph.tensors[self.tensor_index(position)]

    def output_tensor(self, position: int = 0) -> Tensor:
        expect(position < self.output_count, f"its output {position} is missing")
        return self.scope.subgraph.tensors[self.operator.outputs[position]]

    def output_dtype(self, position: int = 0) -> DType:
        dtype = self.output_tensor(position).dtype
        expect(dtype is not None, f"its output {position} is not a tensor of numbers")
        return np.dtype(dtype)

    def operand(self, position: int, rank: int | None = None) -> Operand:
        return Operand(**vars(self.input_tensor(position)), value=self.input(position, rank))

    def integer_input(self, position: int) -> Value:
        value = self.input(position)
        expect(dtypes.is_integer(value.dtype), f"its input {position} must hold integers, not {value.dtype}")
        return value

    def elements(self, position: int) -> list[Size | Value]:
        """An integer input's elements: sizes where they follow from shapes and constants, and else int64 scalars."""
        value = self.integer_input(position)
        if not isinstance(value.count, int):
            raise self.needs_shapes(f"the length of '{self.input_tensor(position).name}' decides a rank")
        expect(value.count <= MAX_ELEMENTS, f"its input {position} has {value.count} elements, too many for sizes")
        if (known := value.known_sizes if value.array is None else value.array) is not None:
            return known.ravel().tolist()
        scalars = [value.element(index) for index in range(value.count)]
        return [x.cast(I64) if x.known_sizes is None else x.known_sizes.item() for x in scalars]

    def sizes(self, position: int, signed: bool = False) -> list[Size]:
        """An input's elements as sizes, which the model may compute. Unless `signed`, a negative one is a fault."""
        found = [self.graph.bind_size(x, signed=signed) if isinstance(x, Value) else x for x in self.elements(position)]
        for size in () if signed else found:
            self.graph.require(0, size, "a size cannot be negative, but is {1}")
        return found

    def size(self, position: int) -> Size:
        found = self.sizes(position)
        expect(len(found) == 1, f"its input {position} must be one integer, not {len(found)}")
        return found[0]

    def ints(self, position: int) -> list[int]:
        """An input that decides a rank or an axis, so that it must be known when compiling."""
        array = self.integer_input(position).array
        if array is None:
            raise self._needs_value(position)
        return array.ravel().tolist()

    def integer(self, position: int) -> int:
        values = self.ints(position)
        expect(len(values) == 1, f"its input {position} must be one integer, not {len(values)}")
        return values[0]

    def needs_shapes(self, cause: str) -> UnsupportedError:
        """The error for an open size that decides a rank. The model then compiles for the shapes of each call."""
        if names := self.scope.importer.open_inputs():
            return NeedsInputs(cause, f"fix {list(names)} with shapes=", shapes=names)
        return UnsupportedError(cause, "convert the model with fixed shapes")

    def _needs_value(self, position: int) -> UnsupportedError:
        cause = f"'{self.input_tensor(position).name}' decides a rank or an axis, but is only known at run time"
        if names := self.scope.importer.integer_inputs(_arguments_behind(self.input(position).ssa)):
            return NeedsInputs(cause, f"fix {list(names)} with constants=", values=names)
        return self.needs_shapes(cause)

    def option(self, name: str, default: Any = 0) -> Any:
        """A builtin option by its name in the schema. The default is for an operator that has no options at all."""
        self.unread.discard(name)
        return self.operator.options.get(name, default)

    def ignore(self, *names: str) -> None:
        """Options that repeat what the tensors say, or that do not change the result."""
        self.unread.difference_update(names)

    @property
    def custom_options(self) -> bytes:
        return self.operator.custom_options

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The custom options, read as a FlexBuffer map."""
        try:
            values = flexbuffers.Loads(self.custom_options) if self.custom_options else {}
        except (ValueError, TypeError, IndexError, KeyError, AssertionError, RecursionError, struct.error):
            values = None
        if not isinstance(values, dict):
            raise ModelError("its custom options are not a FlexBuffer map")
        return values


def _arguments_behind(value: SSAValue) -> set[SSAValue]:
    seen, waiting = {value}, [value]
    while waiting:
        if isinstance(owner := waiting.pop().owner, Operation):
            fresh = {operand for op in owner.walk() for operand in op.operands} - seen
            seen |= fresh
            waiting += fresh
    return {item for item in seen if not isinstance(item.owner, Operation)}

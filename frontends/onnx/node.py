"""What a converter sees of one node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto

from ...dialects.nn import Value
from ...support import dtypes, sizes
from ...support.dtypes import DType
from ...support.errors import LowerdeckError, ModelError, NeedsInputs, UnsupportedError
from ...support.sizes import Size
from . import limits
from .tensors import element_type

if TYPE_CHECKING:
    from .scope import Scope

REQUIRED: Any = object()
Subgraph = Callable[[Sequence[Value | None]], list[Value | None]]


class Node:
    """Inputs go by position and attributes by name. One that the converter never reads makes the import fail.

    An attribute with no default is required. A broken shape rule in an `nn` op becomes an error that names this node.
    """

    def __init__(self, proto: NodeProto, scope: Scope, opset: int, name: str) -> None:
        self.op_type: str = proto.op_type
        self.name, self.opset = name, opset
        self.proto, self._scope, self.producer = proto, scope, scope.model.producer
        self.in_standard_body = scope.is_standard_body
        self._input_names: list[str] = list(proto.input)
        self._attributes = scope.attributes_of(proto)
        self._unread: set[str | int] = {*self._attributes, *(i for i, name in enumerate(self._input_names) if name)}

    # Inputs and outputs

    @property
    def input_count(self) -> int:
        return len(self._input_names)

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def input_name(self, position: int) -> str:
        return self._input_names[position] if position < self.input_count else ""

    def wants_output(self, position: int) -> bool:
        return position < self.output_count and bool(self.proto.output[position])

    def value(self, position: int) -> Value | None:
        """A tensor or a sequence, or None for an omitted input or an optional that holds nothing."""
        self._unread.discard(position)
        return self._scope.value(name) if (name := self.input_name(position)) else None

    def optional_input(self, position: int) -> Value | None:
        value = self.value(position)
        if value is not None and not value.is_tensor:
            raise self.invalid(f"its input '{self.input_name(position)}' must be a tensor, not a sequence")
        return value

    def input(self, position: int) -> Value:
        """A tensor."""
        if (value := self.optional_input(position)) is None:
            raise self.invalid(f"its input {position} is missing")
        return value

    def inputs(self, start: int = 0) -> list[Value]:
        return [self.input(position) for position in range(start, self.input_count)]

    def sequence(self, position: int) -> Value:
        value = self.value(position)
        if value is None or value.is_tensor:
            raise self.invalid(f"its input {position} must be a sequence")
        return value

    def constant_input(self, position: int) -> np.ndarray | None:
        """An input that must be known when compiling; None if omitted. The model is specialised on it if need be."""
        if (value := self.optional_input(position)) is None:
            return None
        if value.array is None:
            self.specialize(f"it needs the value of '{self.input_name(position)}' when compiling", value)
        return value.array

    def constant_integers(self, position: int, default: Any = REQUIRED) -> list[int]:
        """`constant_input`, as a flat list."""
        if default is not REQUIRED and self.value(position) is None:
            return default
        self._integer_input(position)
        array: Any = self.constant_input(position)
        return [int(item) for item in array.flat]

    def sizes_input(self, position: int, signed: bool = False) -> list[Size]:
        """An integer tensor's elements as sizes, which may be open. Unless `signed`, a negative one is a fault."""
        value = self._integer_input(position)
        length = self.fixed(value.count, f"the length of '{self.input_name(position)}'")
        self.expect(length <= limits.UNROLLING, f"'{self.input_name(position)}' is too long, at {length} elements")
        return value.graph.bind_sizes(value, self.input_name(position), signed)

    def _integer_input(self, position: int) -> Value:
        value = self.input(position)
        if not dtypes.is_integer(value.dtype):
            raise self.invalid(f"its input '{self.input_name(position)}' must hold integers, not {value.dtype}")
        return value

    def fixed(self, size: Size, what: str) -> int:
        """A size that must be known when compiling. The model is specialised on it if need be."""
        if not isinstance(size, int):
            self.specialize(f"it needs {what} when compiling", size)
        return size

    def fixed_shape(self, shape: Sequence[Size], what: str) -> tuple[int, ...]:
        if not sizes.is_static(shape):
            self.specialize(f"it needs {what} when compiling", *shape)
        return sizes.static(shape)

    def specialize(self, cause: str, *needed: Value | Size) -> NoReturn:
        """Asks for the model inputs that decide `needed`, or refuses the node if the model's data decides it."""
        raise self._scope.model.needs_inputs(self._message(cause), needed)

    def specialize_if_possible(self, cause: str, *needed: Value | Size) -> None:
        """As `specialize`, but it returns if the model's data decides `needed`."""
        if isinstance(error := self._scope.model.needs_inputs(self._message(cause), needed), NeedsInputs):
            raise error

    def draw_identity(self) -> list[Value]:
        """For random operators: uint64 scalars that together never repeat."""
        return self._scope.model.draw_identity()

    # Attributes

    def has(self, name: str) -> bool:
        return name in self._attributes

    def ignore(self, *keys: str | int) -> None:
        """Marks attributes, or inputs by position, that cannot change the result."""
        self._unread.difference_update(keys)

    def attribute(self, name: str, kind: int, default: Any, read: Callable[[AttributeProto], Any]) -> Any:
        self._unread.discard(name)
        if (attribute := self._attributes.get(name)) is None:
            if default is REQUIRED:
                raise self.invalid(f"its attribute '{name}' is missing")
            return default
        if attribute.type not in (kind, AttributeProto.UNDEFINED):  # the oldest files state no type
            expected = AttributeProto.AttributeType.Name(kind)
            raise self.invalid(f"its attribute '{name}' must be of type {expected}")
        return read(attribute)

    def integer(self, name: str, default: Any = REQUIRED) -> int:
        return self.attribute(name, AttributeProto.INT, default, lambda found: found.i)

    def flag(self, name: str, default: bool = False) -> bool:
        """Runtimes disagree on what any other number means."""
        value = self.integer(name, default)
        self.expect(value in (0, 1), f"its attribute '{name}' must be 0 or 1, not {value}")
        return bool(value)

    def integers(self, name: str, default: Any = REQUIRED) -> list[int]:
        return self.attribute(name, AttributeProto.INTS, default, lambda found: list(found.ints))

    def real(self, name: str, default: Any = REQUIRED) -> float:
        """Attributes are float32, and so is the default."""
        default = float(np.float32(default)) if isinstance(default, float) else default
        return self.attribute(name, AttributeProto.FLOAT, default, lambda found: found.f)

    def reals(self, name: str, default: Any = REQUIRED) -> list[float]:
        return self.attribute(name, AttributeProto.FLOATS, default, lambda found: list(found.floats))

    def string(self, name: str, default: Any = REQUIRED) -> str:
        return self.attribute(name, AttributeProto.STRING, default, lambda found: found.s.decode(errors="replace"))

    def strings(self, name: str, default: Any = REQUIRED) -> list[str]:
        read = lambda found: [item.decode(errors="replace") for item in found.strings]
        return self.attribute(name, AttributeProto.STRINGS, default, read)

    def choice(self, name: str, *choices: str) -> str:
        """One of some strings, of which the first is the default."""
        if (chosen := self.string(name, choices[0])) not in choices:
            raise self.unsupported(f"its {name} is {chosen!r}, which is not one of {', '.join(choices)}")
        return chosen

    def only_default(self, name: str, default: int | float) -> None:
        """For an attribute whose other values are not supported."""
        if (self.integer(name, default) if isinstance(default, int) else self.real(name, default)) != default:
            raise self.unsupported(f"lowerdeck handles its attribute '{name}' only with the value {default}")

    def dtype(self, name: str, default: Any = REQUIRED) -> DType:
        """An element type. 0 stands for the default."""
        code = self.integer(name, REQUIRED if default is REQUIRED else 0)
        return element_type(code) if code or default is REQUIRED else default

    def tensor(self, name: str, default: Any = REQUIRED) -> np.ndarray:
        read = lambda found: self._scope.model.reader.read(found.t)
        return self.attribute(name, AttributeProto.TENSOR, default, read)

    def sparse_tensor(self, name: str) -> np.ndarray:
        read = lambda found: self._scope.model.reader.read_sparse(found.sparse_tensor)
        return self.attribute(name, AttributeProto.SPARSE_TENSOR, REQUIRED, read)

    def graph_proto(self, name: str) -> GraphProto:
        return self.attribute(name, AttributeProto.GRAPH, REQUIRED, lambda found: found.g)

    def subgraph(self, name: str) -> Subgraph:
        """A function from the subgraph's inputs to its outputs, which builds its nodes wherever it is called."""
        proto = self.graph_proto(name)
        return lambda arguments: self._scope.call_subgraph(proto, arguments)

    # Errors

    def invalid(self, cause: str, way_out: str | None = None) -> LowerdeckError:
        """For a node that breaks the operator's rules."""
        return ModelError(self._message(cause), way_out)

    def unsupported(self, cause: str, way_out: str | None = None) -> LowerdeckError:
        """For a valid node that cannot be compiled."""
        return UnsupportedError(self._message(cause), way_out)

    def expect(self, condition: object, cause: str) -> None:
        if not condition:
            raise self.invalid(cause)

    def check_all_read(self) -> None:
        # `consumed_inputs` was a hint about memory, and ONNX leaves names with a leading `__` to tools.
        unread = [key for key in self._unread if key != "consumed_inputs" and not str(key).startswith("__")]
        unread = [key for key in unread if isinstance(key, str) or self.value(key) is not None]
        if unread:
            names = [f"attribute '{key}'" if isinstance(key, str) else f"input {key}" for key in unread]
            raise self.unsupported(f"lowerdeck does not handle its {' and '.join(sorted(names))}")

    def _message(self, cause: str) -> str:
        where = f"node '{self.name}' ({self.op_type}, opset {self.opset})"
        return f"{self._scope.model.label}: {where} cannot be compiled:\n  {cause}"

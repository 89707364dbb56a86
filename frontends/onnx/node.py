"""What a converter sees of one ONNX node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto

from ...dialects.nn import Value
from ...errors import NeedsInputs
from ...symbolic.sizes import Size
from ...tensors.dtypes import DType
from ..node import REQUIRED, AttributeKind, BaseNode
from . import limits
from .tensors import element_type

if TYPE_CHECKING:
    from .scope import Scope

Subgraph = Callable[[Sequence[Value | None]], list[Value | None]]

_READERS: dict[AttributeKind, tuple[int, Callable[[AttributeProto], Any]]] = {
    "INT": (AttributeProto.INT, lambda found: found.i),
    "INTS": (AttributeProto.INTS, lambda found: list(found.ints)),
    "FLOAT": (AttributeProto.FLOAT, lambda found: found.f),
    "FLOATS": (AttributeProto.FLOATS, lambda found: list(found.floats)),
    "STRING": (AttributeProto.STRING, lambda found: found.s.decode(errors="replace")),
}


class Node(BaseNode):
    """Adds what only ONNX has: opsets, sequences, optionals, and attributes that are tensors or graphs.

    An input that the converter never reads makes the import fail, as an attribute does.
    """

    def __init__(self, proto: NodeProto, scope: Scope, opset: int, name: str) -> None:
        self.op_type, self.graph = proto.op_type, scope.model.graph
        self.name, self.opset = name, opset
        self.proto, self._scope, self.producer = proto, scope, scope.model.producer
        self.in_standard_body = scope.is_standard_body
        self._input_names: list[str] = list(proto.input)
        self._attributes = scope.attributes_of(proto)
        self._unread = {*self._attributes, *(i for i, name in enumerate(self._input_names) if name)}

    # Inputs and outputs

    @property
    def input_count(self) -> int:
        return len(self._input_names)

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def input_name(self, position: int) -> str:
        return self._input_names[position] if position < self.input_count else ""

    def has_input(self, position: int) -> bool:
        return self.value(position) is not None

    def wants_output(self, position: int) -> bool:
        return position < self.output_count and bool(self.proto.output[position])

    def value(self, position: int) -> Value | None:
        """A tensor or a sequence. None for an omitted input or an empty optional."""
        self._unread.discard(position)
        return self._scope.value(name) if (name := self.input_name(position)) else None

    def optional_input(self, position: int) -> Value | None:
        value = self.value(position)
        if value is not None and not value.is_tensor:
            raise self.invalid(f"its input '{self.input_name(position)}' must be a tensor, not a sequence")
        return value

    def sequence(self, position: int) -> Value:
        value = self.value(position)
        if value is None or value.is_tensor:
            raise self.invalid(f"its input {position} must be a sequence")
        return value

    def sizes_input(self, position: int, signed: bool = False) -> list[Size]:
        value = self.integer_input(position)
        length = self.fixed(value.count, f"the length of '{self.input_name(position)}'")
        self.expect(length <= limits.UNROLLING, f"'{self.input_name(position)}' is too long, at {length} elements")
        return value.graph.bind_sizes(value, self.input_name(position), signed)

    def specialize(self, cause: str, *needed: Value | Size) -> NoReturn:
        raise self._scope.model.needs_inputs(self._message(cause), needed)

    def specialize_if_possible(self, cause: str, *needed: Value | Size) -> None:
        """As `specialize`, but returns normally if `needed` depends on the model's data."""
        if isinstance(error := self._scope.model.needs_inputs(self._message(cause), needed), NeedsInputs):
            raise error

    def draw_identity(self) -> list[Value]:
        """Counters for a random operator: uint64 scalars whose combination never repeats."""
        return self._scope.model.draw_identity()

    # Attributes

    def has(self, name: str) -> bool:
        return name in self._attributes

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

    def _typed(self, name: str, kind: AttributeKind, default: Any) -> Any:
        code, read = _READERS[kind]
        return self.attribute(name, code, default, read)

    def strings(self, name: str, default: Any = REQUIRED) -> list[str]:
        read = lambda found: [item.decode(errors="replace") for item in found.strings]
        return self.attribute(name, AttributeProto.STRINGS, default, read)

    def choice(self, name: str, *choices: str) -> str:
        """A string attribute that must be one of `choices`. The first is the default."""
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

    def check_all_read(self) -> None:
        # `consumed_inputs` was a hint about memory, and ONNX leaves names with a leading `__` to tools.
        unread = [key for key in self._unread if key != "consumed_inputs" and not str(key).startswith("__")]
        unread = [key for key in unread if isinstance(key, str) or self.has_input(key)]
        if unread:
            names = [f"attribute '{key}'" if isinstance(key, str) else f"input {key}" for key in unread]
            raise self.unsupported(f"lowerdeck does not handle its {' and '.join(sorted(names))}")

    def _message(self, cause: str) -> str:
        where = f"node '{self.name}' ({self.op_type}, opset {self.opset})"
        return f"{self._scope.model.label}: {where} cannot be compiled:\n  {cause}"

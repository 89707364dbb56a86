"""Converts the nodes of one graph, subgraph or function body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from ...dialects.naming import name_after
from ...dialects.nn import Graph, Value
from ...dialects.nn.folding import LONGEST_FORMULA
from ...errors import LowerdeckError, ModelError, UnsupportedError
from ..limits import check_shape
from . import functions, limits, registry
from .loading import Weights
from .node import Node
from .ordering import display_name, needed_in_order

if TYPE_CHECKING:
    from .importer import ModelImporter

# What ordinary Python raises when a node has too few values, or values of the wrong kind, somewhere.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AssertionError, StopIteration, RuntimeError)


@dataclass
class Scope:
    model: ModelImporter
    opsets: Mapping[str, int]
    parent: Scope | None = None  # whose names a subgraph may use
    depth: int = 0
    caller: str = ""  # the node whose body this is
    is_standard_body: bool = False  # the body of an ONNX schema, whose nodes are reported under the caller's name
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    names: dict[str, Value | Callable[[], np.ndarray] | np.ndarray | None] = field(default_factory=dict)
    _constants: dict[tuple[str, Block], Value] = field(default_factory=dict)

    def value(self, name: str) -> Value | None:
        scope = self
        while name not in scope.names:
            if scope.parent is None:
                raise ModelError(f"nothing defines the tensor '{name}'")
            scope = scope.parent
        found = scope.names[name]
        if found is None or isinstance(found, Value):
            return found
        if not isinstance(found, np.ndarray):
            found = scope.names[name] = found()
        # An initializer becomes a constant op at its first use in each block, so that it dominates its uses.
        key = (name, self.model.graph.builder.insertion_point.block)
        if key not in scope._constants:
            scope._constants[key] = self.model.graph.constant(found)
            name_after(scope._constants[key].ssa, name)
        return scope._constants[key]

    def attributes_of(self, node: NodeProto) -> dict[str, AttributeProto]:
        """In a function body, an attribute that refers to one of the call takes its value, or is dropped."""
        found = (
            (own.name, self.arguments.get(own.ref_attr_name) if own.ref_attr_name else own) for own in node.attribute
        )
        return {name: attribute for name, attribute in found if attribute is not None}

    def store(self, graph: GraphProto, weights: Weights) -> None:
        """Declares the graph's initializers. Each is read at its first use."""
        for position, tensor in enumerate(graph.initializer):
            self.names[tensor.name] = partial(self.model.reader.read, tensor, weights.get(position))
        for sparse in graph.sparse_initializer:
            self.names[sparse.values.name] = partial(self.model.reader.read_sparse, sparse)

    def run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value | None]:
        if self.depth > limits.NESTING:
            raise UnsupportedError(f"subgraphs and functions are nested more than {limits.NESTING} deep")
        location = self.model.graph.location
        for node in needed_in_order(nodes, outputs):
            self._convert(node)
        self.model.graph.location = location
        return [self.value(name) if name else None for name in outputs]

    def call_subgraph(self, graph: GraphProto, arguments: Sequence[Value | None]) -> list[Value | None]:
        inner = replace(self, parent=self, depth=self.depth + 1, names={}, _constants={})
        inner.store(graph, {})
        names = [value.name for value in graph.input]
        if len(arguments) > len(names) or any(name not in inner.names for name in names[len(arguments) :]):
            raise ModelError(f"the subgraph '{graph.name}' takes {len(names)} inputs, not {len(arguments)}")
        inner.names.update(zip(names, arguments))
        return inner.run(graph.node, [value.name for value in graph.output])

    def _convert(self, proto: NodeProto) -> None:
        name = display_name(proto)
        if self.caller:
            name = self.caller if self.is_standard_body else f"{self.caller}/{name}"
        domain = registry.plain_domain(proto.domain)
        node = Node(proto, self, self.opsets.get(domain, 1), name)
        self.model.graph.at_node(name)
        try:
            self.model.count_node()
            results = self._results(domain, node)
            node.check_all_read()
            self._define(node, results)
        except VerifyException as error:
            raise node.invalid(str(error)) from None
        except LowerdeckError as error:
            if error.message.startswith(f"{self.model.label}: "):
                raise
            explain = node.invalid if isinstance(error, ModelError) else node.unsupported
            raise explain(error.message, error.way_out) from None
        except MemoryError:
            raise node.unsupported("there is not enough memory") from None
        except _MALFORMED as error:
            raise node.invalid(f"its inputs or attributes are malformed ({type(error).__name__}: {error})") from error

    def _results(self, domain: str, node: Node) -> Iterable[Value | None]:
        definition = self.model.definition(node.proto, node.opset)
        if definition is None:
            raise node.unsupported("the operator is not supported")
        if callable(definition):
            results = definition(self.model.graph, node)
            return [results] if results is None or isinstance(results, Value) else results
        inputs = [node.value(position) for position in range(node.input_count)]
        attributes = {name: _renamed(found, name) for name, found in self.attributes_of(node.proto).items()}
        is_standard = not isinstance(definition, FunctionProto)
        if not isinstance(definition, FunctionProto):
            definition = functions.standard_body(definition, node.opset, node.proto, attributes.values(), inputs)
        node.expect(len(inputs) <= len(definition.input), f"it takes at most {len(definition.input)} inputs")
        defaults = {attribute.name: attribute for attribute in definition.attribute_proto}
        node.ignore(*definition.attribute, *defaults)
        opsets = {**self.opsets, **functions.opsets_of(definition.opset_import)}
        body = Scope(self.model, opsets, None, self.depth + 1, node.name, is_standard, defaults | attributes)
        body.names = dict.fromkeys(definition.input) | dict(zip(definition.input, inputs))
        outputs = [name if node.wants_output(position) else "" for position, name in enumerate(definition.output)]
        return body.run(definition.node, outputs)

    def _define(self, node: Node, results: Iterable[Value | None]) -> None:
        values = list(results)
        for position, name in enumerate(node.proto.output):
            if not name:
                continue
            if position >= len(values):
                raise node.unsupported(f"it has no output {position} ('{name}')")
            value = values[position]
            if value is not None and value.is_tensor:
                value = _checked(self.model.graph, value, name)
            if value is not None and not self.is_standard_body:
                name_after(value.ssa, name)
            self.names[name] = value


def _checked(graph: Graph, value: Value, name: str) -> Value:
    check_shape(value.shape, value.dtype, f"'{name}'")
    # Long size formulas become new symbols, or they could double in length with each node.
    if any(len(str(size)) > LONGEST_FORMULA for size in value.shape):
        return value.reshape(graph.named(size) if len(str(size)) > LONGEST_FORMULA else size for size in value.shape)
    return value


def _renamed(attribute: AttributeProto, name: str) -> AttributeProto:
    if attribute.name == name:
        return attribute
    copy = AttributeProto()
    copy.CopyFrom(attribute)
    copy.name = name
    return copy

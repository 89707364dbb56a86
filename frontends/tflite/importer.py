"""Walks a model's operators, and turns what goes wrong into an error that names the node."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from ...dialects import program
from ...dialects.base import expect
from ...dialects.naming import name_after
from ...dialects.nn import Graph, Value
from ...errors import InputError, LowerdeckError, ModelError, UnsupportedError
from ...symbolic import sizes
from ...tensors import dtypes
from ...tensors.interface import Port
from ..blocks import dequantized_rows
from ..limits import check_shape
from ..options import ImportOptions
from ..unused import erase_unused
from .entry import Entry, choose_entry, input_value, resizing
from .model import Model, Operator, Subgraph, Tensor
from .node import Node
from .reading import read_model
from .registry import Converter, find_converter
from .state import Item, State

MAX_NESTING = 32


def import_tflite(data: bytes, options: ImportOptions) -> ModuleOp:
    model = read_model(data, options.label)
    entry = choose_entry(model, options)
    try:
        with np.errstate(all="ignore"):
            return Importer(model).module(entry)
    except (VerifyException, ModelError, UnsupportedError) as error:
        explained = _explained(error, f"{options.label}: ")
    if isinstance(explained, ModelError) and (change := resizing(model, entry)):
        raise InputError(explained.message, f"in the file, {change}: keep that, or convert the model for the new shape")
    raise explained


def _explained(error: Exception, prefix: str) -> LowerdeckError:
    error = error if isinstance(error, LowerdeckError) else ModelError(str(error))
    error.message = prefix + error.message
    error.args = (error.message, error.way_out)
    return error


class Importer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.body = Block()
        self.graph = Graph.at_end(self.body)
        self.state = State(self.body)
        self.arguments: dict[SSAValue, str] = {}
        self.active: list[int] = []  # the subgraphs being converted, outermost first

    def module(self, entry: Entry) -> ModuleOp:
        tensors = self.model.subgraphs[entry.subgraph].tensors
        inputs, values = self.inputs(entry, tensors)
        for subgraph in self.reachable([entry.subgraph]):
            for tensor in subgraph.tensors:
                if tensor.is_variable and tensor.dtype is not None and not tensor.obstacle:
                    check_shape(tensor.shape, tensor.dtype, f"the variable '{tensor.name}'")
                    start = tensor.zero_point if tensor.dtype == dtypes.I8 else 0
                    self.state.keep(tensor, tensor.name, self.graph.full(tensor.shape, start, tensor.dtype))
        for _, index in entry.outputs:
            _check_port(tensors[index], "output")
        outputs = [Port(name, quantization=tensors[index].quantization) for name, index in entry.outputs]
        results = self.call(entry.subgraph, values, [index for _, index in entry.outputs])
        kept = self.state.outputs()
        state = [Port(name, "state") for name, _ in kept]
        returned = [value.ssa for value in (*results, *(value for _, value in kept)) if isinstance(value, Value)]
        module = program.build_module(self.body, returned, inputs + state, outputs + state)
        self.state.drop_unchanged()
        program.main_function(module).update_function_type()
        erase_unused(self.body)
        return module

    def inputs(self, entry: Entry, tensors: Sequence[Tensor]) -> tuple[list[Port], list[Value]]:
        ports, values = [], []
        for name, index in entry.inputs:
            _check_port(tensors[index], "input")
            values.append(input_value(self.graph, self.body, name, tensors[index], entry))
            if name not in entry.constants:
                self.arguments[values[-1].ssa] = name
                ports.append(Port(name, quantization=tensors[index].quantization))
        return ports, values

    def open_inputs(self) -> tuple[str, ...]:
        return tuple(name for ssa, name in self.arguments.items() if not sizes.is_static(self.graph.wrap(ssa).shape))

    def integer_inputs(self, arguments: Collection[SSAValue]) -> tuple[str, ...]:
        """The names of these inputs, if all are integer scalars or vectors. Others are too costly to specialise on."""
        values = [self.graph.wrap(argument) for argument in arguments]
        fit = all(
            value.ssa in self.arguments and dtypes.is_integer(value.dtype) and value.rank <= 1 for value in values
        )
        return tuple(sorted(self.arguments[argument] for argument in arguments)) if fit else ()

    def subgraph(self, index: int) -> Subgraph:
        count = len(self.model.subgraphs)
        expect(0 <= index < count, f"an operator refers to subgraph {index}, but there are {count}")
        return self.model.subgraphs[index]

    def reachable(self, indices: Sequence[int]) -> Iterator[Subgraph]:
        found = list(dict.fromkeys(indices))
        for index in found:
            yield (subgraph := self.subgraph(index))
            called = (index for operator in subgraph.operators for index in _called(operator))
            found += [index for index in dict.fromkeys(called) if index not in found]

    def changes_state(self, operator: Operator, owner: Subgraph) -> bool:
        pairs = [(operator, owner)]
        pairs += [(inner, subgraph) for subgraph in self.reachable(_called(operator)) for inner in subgraph.operators]
        return any(
            inner.kind == "ASSIGN_VARIABLE" or any(subgraph.tensors[i].is_variable for i in inner.inputs if i >= 0)
            for inner, subgraph in pairs
        )

    def call(self, index: int, arguments: Sequence[Item], outputs: Sequence[int] | None = None) -> list[Item]:
        """Converts a subgraph in place, leaving out the operators that nothing needs."""
        subgraph = self.subgraph(index)
        if index in self.active or len(self.active) > MAX_NESTING:
            raise UnsupportedError(f"subgraph {index} calls itself, or is nested too deeply")
        expect(len(arguments) == len(subgraph.inputs), f"subgraph {index} takes {len(subgraph.inputs)} inputs")
        outputs = subgraph.outputs if outputs is None else outputs
        needed, operators = set(outputs), []
        for operator in reversed(subgraph.operators):
            if not needed.isdisjoint(operator.outputs) or self.changes_state(operator, subgraph):
                needed.update(operator.inputs)
                operators.append(operator)
        scope, location = Scope(self, subgraph), self.graph.location
        for position, argument in zip(subgraph.inputs, arguments):
            scope.write(position, argument)
        self.active.append(index)
        for operator in reversed(operators):
            scope.convert(operator)
        self.active.pop()
        self.graph.location = location
        return [scope.read(position) for position in outputs]


class Scope:
    """The values of one subgraph's tensors."""

    def __init__(self, importer: Importer, subgraph: Subgraph) -> None:
        self.importer, self.subgraph = importer, subgraph
        self.values: dict[int, Item] = {}

    def read(self, index: int) -> Item:
        if index in self.values:
            return self.values[index]
        tensor, graph = self.subgraph.tensors[index], self.importer.graph
        _check_usable(tensor)
        if tensor in self.importer.state.values:
            return self.importer.state.values[tensor]
        if tensor.data is not None and tensor.block_scales is not None:
            return _dequantized(graph, tensor.data, tensor.block_scales, tensor.type_name)
        if tensor.data is not None:
            return graph.constant(tensor.data)
        expect(0 in tensor.shape, f"the tensor '{tensor.name}' has no data, and no earlier operator computes it")
        return graph.constant(np.zeros(tensor.shape, tensor.dtype))

    def write(self, index: int, item: Item) -> None:
        tensor = self.subgraph.tensors[index]
        if isinstance(item, Value):
            _check_usable(tensor)
            fits = item.dtype == tensor.dtype
            expect(fits, f"the tensor '{tensor.name}' is declared as {tensor.type_name}, but gets {item.dtype}")
        else:
            expect(tensor.dtype is None, f"the tensor '{tensor.name}' is declared as numbers, but gets a resource")
        if isinstance(item, Value) and tensor in self.importer.state.values:
            self.importer.state.values[tensor] = item
        else:
            self.values[index] = item

    def convert(self, operator: Operator) -> None:
        name = self.subgraph.name_of(operator)
        self.importer.graph.at_node(name)
        where = f"node '{name if len(name) <= 120 else name[:117] + '...'}' ({operator.kind})"
        try:
            self._run(Node(self, operator, name), _converter_for(operator))
        except InputError:
            raise
        except UnsupportedError as error:
            raise _explained(error, f"{where} cannot be compiled:\n  ") from None
        except (VerifyException, ModelError) as error:
            raise _explained(error, f"{where} is not valid:\n  ") from None
        except MemoryError:
            raise UnsupportedError(f"{where} needs more memory than there is") from None

    def _run(self, node: Node, entry: Converter) -> None:
        operator = node.operator
        for tensor in (self.subgraph.tensors[index] for index in operator.inputs + operator.outputs if index >= 0):
            if tensor.type_name != "RESOURCE":
                _check_usable(tensor)
            if tensor.is_quantized and not entry.quantized:
                raise UnsupportedError(f"its tensor '{tensor.name}' is quantised", "keep this operator in float")
            if tensor.is_complex and not entry.complex:
                raise UnsupportedError(f"its tensor '{tensor.name}' is complex")
        results = entry.function(self.importer.graph, node)
        results = [results] if isinstance(results, Item) else results
        if not isinstance(results, list | tuple) or not all(isinstance(result, Item) for result in results):
            raise InputError(f"the converter of {operator.kind} must return a Value, or a list of them")
        node.check_all_read()
        expect(len(results) == node.output_count, f"it has {len(results)} results but lists {node.output_count}")
        for index, result in zip(operator.outputs, results):
            self.write(index, result)
            if isinstance(result, Value) and index >= 0:
                name_after(result.ssa, self.subgraph.tensors[index].name)


def _called(operator: Operator) -> list[int]:
    single = [index for name, index in operator.options.items() if name.endswith("subgraph_index")]
    return [*single, *operator.options.get("branch_subgraph_indices", ())]


def _check_usable(tensor: Tensor) -> None:
    if tensor.obstacle:
        raise UnsupportedError(f"the tensor '{tensor.name}' {tensor.obstacle}, which is not supported")


def _check_port(tensor: Tensor, side: str) -> None:
    _check_usable(tensor)
    if tensor.is_complex:
        raise UnsupportedError(f"the {side} '{tensor.name}' is complex", "pass its real and imaginary parts instead")


def _converter_for(operator: Operator) -> Converter:
    if found := find_converter((operator.kind, operator.is_custom)):
        return found
    if not operator.is_custom:
        raise UnsupportedError("this operator is not supported", "name the tensors before it with outputs=")
    if operator.kind.startswith("Flex"):
        raise UnsupportedError(
            f"it is a Flex operator, which runs TensorFlow's own {operator.kind[4:]}",
            "convert the model without SELECT_TF_OPS",
        )
    if operator.kind == "edgetpu-custom-op":
        raise UnsupportedError("it is code for an Edge TPU", "use the model as it was before edgetpu_compiler")
    raise UnsupportedError(
        "it is a custom operator that has no converter",
        "register one with lowerdeck.frontends.tflite.converter, or name the tensors before it with outputs=",
    )


def _dequantized(graph: Graph, numbers: np.ndarray, scales: np.ndarray, type_name: str) -> Value:
    block = numbers.shape[1] // max(scales.shape[1], 1)
    narrow = numbers.astype(ml_dtypes.int4) if type_name == "INT4" else numbers
    rows = dequantized_rows(graph, narrow, scales, None, block) if block and dtypes.is_integer(narrow.dtype) else None
    return graph.constant(numbers.astype(scales.dtype) * scales.repeat(block, 1)) if rows is None else rows

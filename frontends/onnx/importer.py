"""From an ONNX file to a module of `nn` ops."""

from __future__ import annotations

import difflib
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, defs
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ...dialects import program
from ...dialects.attributes import Param
from ...dialects.nn import TensorType, Value
from ...errors import InputError, LowerdeckError, ModelError, NeedsInputs, UnsupportedError
from ...symbolic.sizes import Size
from ...tensors.dtypes import NAMES, U64
from ...tensors.interface import Port
from ..options import ImportOptions
from ..unused import erase_unused
from . import functions, limits, registry
from .float16 import CarryingGraph
from .inputs import Inputs, replaced_initializer
from .loading import Weights, load_model
from .ordering import display_name, needed_in_order, stored_names, subgraphs
from .outline import inputs_with_defaults, metadata_of
from .scope import Scope
from .tensors import TensorReader
from .tracing import deciding_inputs


def import_onnx(source: Path | bytes | ModelProto, options: ImportOptions) -> ModuleOp:
    """Raises NeedsInputs if the module depends on the shapes or values of inputs that `options` leaves open."""
    try:
        proto, weights = load_model(source, options.borrow_weights)
        return ModelImporter(proto, source if isinstance(source, Path) else None, options).run(weights)
    except LowerdeckError as error:
        if not error.message.startswith(f"{options.label}: "):
            error.message = f"{options.label}: {error.message}"
            error.args = (error.message, error.way_out)
        raise


class ModelImporter:
    """What all the graphs and function bodies of one model share."""

    def __init__(self, proto: ModelProto, path: Path | None, options: ImportOptions) -> None:
        self.label, self.reader = options.label, TensorReader(path)
        self.producer = proto.producer_name
        self._proto, self._options, self._block = proto, options, Block()
        self.graph = CarryingGraph(self._block)
        self._opsets = {"": 1} | functions.opsets_of(proto.opset_import)
        self._functions = {(registry.plain_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self._ports: list[Port] = []
        self._converted = 0
        self._calls: Value | None = None

    def run(self, weights: Weights) -> ModuleOp:
        proto, outputs = self._proto.graph, self._output_names()
        self._check_operators(outputs)
        scope = Scope(self, self._opsets)
        scope.store(proto, weights)
        for name in sorted(self._options.constants.keys() & scope.names.keys()):
            declared = next((value for value in proto.input if value.name == name), None)
            stored = scope.value(name)
            assert stored is not None and stored.array is not None
            array = replaced_initializer(name, self._options.constants[name], stored.array, declared)
            scope.names[name] = self.graph.constant(array)
        inputs = Inputs(proto, self._options, self.graph, self._block)
        self._ports = inputs.ports
        scope.names.update(inputs.values)
        values = scope.run(proto.node, outputs)
        scope.names.clear()  # the scope is in a cycle, and would keep every weight until the collector runs
        ports = [
            Port(name, "absent" if value is None else "tensor" if value.is_tensor else "sequence")
            for name, value in zip(outputs, values)
        ]
        results = [value.ssa for value in values if value is not None]
        if self._calls is not None:
            ports.append(self._ports[-1])
            results.append((self._calls + 1).ssa)
        module = program.build_module(self._block, results, inputs.ports, ports)
        if inputs.optional:
            module.attributes[program.OPTIONAL_KEY] = Param(inputs.optional)
        fixed = {*self._options.shapes, *self._options.constants}
        if defaults := [slot for slot in inputs_with_defaults(self._proto) if slot.name not in fixed]:
            rows = tuple((slot.name, NAMES[np.dtype(slot.dtype)], slot.shape) for slot in defaults)
            module.attributes[program.DEFAULTS_KEY] = Param(rows)
        if metadata := metadata_of(self._proto):
            module.attributes[program.METADATA_KEY] = Param(metadata)
        erase_unused(self._block)
        return module

    def definition(self, node: NodeProto, opset: int) -> registry.Convert | FunctionProto | defs.OpSchema | None:
        """A converter, a function of the model's, or a schema that has a body."""
        key = (registry.plain_domain(node.domain), node.op_type)
        found = registry.find_custom(*key, opset) or registry.find_built_in(*key, opset)
        found = found or self._functions.get((*key, node.overload))
        return found or (schema if functions.has_standard_body(schema := registry.schema(*key, opset)) else None)

    def count_node(self) -> None:
        self._converted += 1
        if self._converted > limits.NODES:
            raise UnsupportedError(f"the model expands to more than {limits.NODES:,} nodes")

    def draw_identity(self) -> list[Value]:
        """Counters for a random operator: uint64 scalars that are unique per node, model call and loop iteration."""
        if self._calls is None:
            self._calls = self.graph.wrap(self._block.insert_arg(TensorType.of(U64), len(self._block.args)))
            self._ports.append(Port("random calls", "state"))
        trips = [self.graph.lift(counter, U64) for counter in self.graph.counters]
        return [self.graph.constant(self._converted, U64), self._calls, *trips]

    def needs_inputs(self, message: str, needed: Iterable[Value | Size]) -> LowerdeckError:
        names: dict[SSAValue, str] = {
            argument: port.name for argument, port in zip(self._block.args, self._ports) if port.form != "state"
        }
        found = deciding_inputs(needed, [self._block, *self.graph.open_blocks], names)
        if found is None:
            way_out = "export the model with that as a constant, or store it as an initializer"
            return UnsupportedError(f"{message}, but the model computes that from its data", way_out)
        options = [
            f"{', '.join(map(repr, names))} with {how}" for names, how in zip(found, ("shapes=", "constants=")) if names
        ]
        return NeedsInputs(message, f"pin {' and '.join(options)}", *found)

    def _output_names(self) -> list[str]:
        proto = self._proto.graph
        if self._options.outputs is None:
            if not all(value.name and isinstance(value.name, str) for value in proto.output):
                raise ModelError("each output needs a name")
            return [value.name for value in proto.output]
        known = stored_names(proto).union((value.name for value in proto.input), *(node.output for node in proto.node))
        for name in self._options.outputs:
            if not name or name not in known:
                close = difflib.get_close_matches(name, [item for item in known if isinstance(item, str)], 3)
                way_out = f"did you mean {' or '.join(map(repr, close))}?" if close else None
                raise InputError(f"there is no tensor '{name}'", way_out)
        return list(self._options.outputs)

    def _check_operators(self, outputs: Sequence[str]) -> None:
        newest = max(defs.onnx_opset_version(), registry.NEWEST_OPSET)
        if self._opsets[""] > newest:
            way_out = f"upgrade lowerdeck and onnx, or export the model for opset {newest} or lower"
            raise UnsupportedError(f"it uses opset {self._opsets['']}, and the newest known is {newest}", way_out)
        missing: dict[str, str] = {}
        for node, opset in self._unsupported(needed_in_order(self._proto.graph.node, outputs), self._opsets, {}, 0):
            operator = f"{node.domain}.{node.op_type}" if registry.plain_domain(node.domain) else node.op_type
            missing.setdefault(f"{operator} (opset {opset})", display_name(node))
        if missing:
            rows = "".join(f"\n  {operator}, in node '{name}'" for operator, name in sorted(missing.items()))
            way_out = "export the model without them, or register a converter: see lowerdeck.frontends.onnx.converter"
            raise UnsupportedError(f"it uses operators that lowerdeck does not support:{rows}", way_out)

    def _unsupported(
        self, nodes: Iterable[NodeProto], opsets: Mapping[str, int], sizes: dict[int, int | None], depth: int
    ) -> Generator[tuple[NodeProto, int], None, int]:
        """Yields unsupported nodes. `sizes` memoises each function's node count, and is None during its visit."""
        if depth > limits.NESTING:
            raise UnsupportedError(f"subgraphs and functions are nested more than {limits.NESTING} deep")
        total = 0
        for node in nodes:
            opset = opsets.get(registry.plain_domain(node.domain), 1)
            definition = self.definition(node, opset)
            total += 1
            if definition is None:
                yield node, opset
            elif isinstance(definition, FunctionProto):
                if id(definition) not in sizes:
                    sizes[id(definition)] = None
                    body = needed_in_order(definition.node, definition.output)
                    inner = {**opsets, **functions.opsets_of(definition.opset_import)}
                    sizes[id(definition)] = yield from self._unsupported(body, inner, sizes, depth + 1)
                if (size := sizes[id(definition)]) is None:
                    raise ModelError(f"the function '{definition.name}' calls itself")
                total += size
            for graph in subgraphs(node):
                body = needed_in_order(graph.node, [value.name for value in graph.output])
                total += yield from self._unsupported(body, opsets, sizes, depth + 1)
        if total > limits.NODES:
            raise UnsupportedError(f"the model expands to more than {limits.NODES:,} nodes")
        return total

"""The model around the graph: its inputs, outputs, metadata and weights, and the files that hold them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, defs, helper, numpy_helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import metadata, nn, program
from ...errors import InputError, UnsupportedError
from ...system.files import replacing
from ...tensors.interface import Port
from .graphs import Names, Scope, all_nodes, declared, needed
from .schemas import check_port
from .writers import write_block

OLDEST_OPSET, DEFAULT_OPSET = 13, 20
_LARGEST_MESSAGE = 2**31 - 2**26  # bytes of weights; protobuf stops at 2 GiB in all
_LEAST_EXTERNAL = 1024  # bytes. Shape inference cannot read a small tensor, such as a shape, from another file
_PAGE = 4096  # weights start on one, so that they can be mapped


def checked_opset(opset: object) -> int:
    if opset is None:
        return DEFAULT_OPSET
    if type(opset) is not int or not OLDEST_OPSET <= opset <= defs.onnx_opset_version():
        raise InputError(f"opset {opset!r} cannot be written", f"choose {OLDEST_OPSET} to {defs.onnx_opset_version()}")
    return opset


def _interface(name: str, value: SSAValue) -> ValueInfoProto:
    info = declared(name, value.type, with_names=True)
    if isinstance(value.type, nn.SequenceType):
        element = declared(name, nn.TensorType.of(value.type.dtype, value.type.shape), with_names=True)
        info.type.sequence_type.elem_type.CopyFrom(element.type)
    return info


def to_model(module: ModuleOp, opset: int) -> ModelProto:
    """It uses the module up, which `passes/export` must have prepared."""
    main, notes = program.main_function(module), metadata.read(module)
    write_block(main.body.block, opset)
    results, ports = program.returned(main).operands, [program.ports(main, side) for side in ("inputs", "outputs")]
    inputs, outputs = program.value_names(main, "inputs"), program.value_names(main, "outputs")
    if not outputs:
        raise UnsupportedError("a model with no output cannot be written as ONNX", "return a tensor from main")
    for name, value in zip([*inputs, *outputs], [*main.args, *results]):
        check_port(name, nn.type_of(value).dtype, opset)
    scope = Scope(opset, Names([*inputs, *outputs]))
    for argument, name in zip(main.args, inputs):
        scope.define(argument, name)
    made, renamed = scope.write_block(main.body.block), {}
    from_nodes = {name for node in scope.nodes for name in node.output}
    for name, (own, value) in dict(zip(outputs, zip(made, results))).items():
        if name in inputs and name != own:
            raise InputError(f"ONNX cannot have both an input and an output named '{name}'", "rename one of them")
        if own in from_nodes and own not in renamed:
            renamed[own] = name
        elif name != own:
            scope.copy(own, value.type, name)
    for node in all_nodes(scope.nodes):
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    (nodes, used), node_names = needed(scope.nodes, outputs), Names()
    for node in all_nodes(nodes):
        node.name = node_names.fresh(node.name)
    sides = ([*map(_interface, *side)] for side in ((inputs, main.args), (outputs, results)))
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(nodes, notes.name or "main", next(sides), next(sides)),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="lowerdeck",
    )
    for array, name in scope.constants.items():
        if name in used:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(np.asarray(array.array, order="C"), name))
    _describe(model, notes, [*ports[0], *ports[1]])
    return model


def _describe(model: ModelProto, notes: metadata.Metadata, ports: Sequence[Port]) -> None:
    for field in ("doc_string", "domain", "model_version"):
        if value := getattr(notes, field):
            setattr(model, field, value)
    scales = {f"quantization.{x.name}": json.dumps(asdict(x.quantization)) for x in ports if x.quantization}
    helper.set_model_props(model, dict(notes.properties) | scales)


def is_too_large(model: ModelProto) -> bool:
    """For one file."""
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_MESSAGE


def write_model(model: ModelProto, path: Path, external: bool) -> None:
    """With `external`, the weights move to `<path>.data`."""
    weights = [tensor for tensor in model.graph.initializer if len(tensor.raw_data) >= _LEAST_EXTERNAL]
    with replacing(path) as file:
        if weights and external:
            with replacing(beside := data_beside(path)) as data:
                for tensor in weights:
                    data.write(bytes(-data.tell() % _PAGE))
                    place = {"location": beside.name, "offset": data.tell(), "length": data.write(tensor.raw_data)}
                    for key, value in place.items():
                        tensor.external_data.add(key=key, value=str(value))
                    tensor.data_location = TensorProto.EXTERNAL
                    tensor.ClearField("raw_data")
        file.write(model.SerializeToString())


def data_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")

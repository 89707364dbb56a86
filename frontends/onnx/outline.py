"""The outline of an ONNX file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper

from ...dialects.metadata import Metadata
from ...runtime.signature import Slot
from ...tensors.dtypes import NAMES, DType
from ..outline import Node, Outline
from ..sources import Source
from .ordering import display_name, needed_in_order, stored_names, subgraphs, used_names
from .registry import plain_domain


def read_outline(source: Source) -> Outline:
    model = source.content if isinstance(source.content, ModelProto) else ModelProto.FromString(source.read())
    if not model.HasField("graph"):
        raise ValueError("there is no graph")
    graph, stored = model.graph, stored_names(model.graph)
    inputs = [value for value in graph.input if value.name not in stored]
    opsets = [f"opset {entry.version}" for entry in model.opset_import if not plain_domain(entry.domain)]
    producer = f"{_text(model.producer_name)} {_text(model.producer_version)}".strip()
    return Outline(
        ", ".join(["ONNX", *opsets[:1], *([f"from {producer}"] if producer else [])]),
        tuple(_declared(value.name, value.type) for value in inputs),
        tuple(_declared(value.name, value.type) for value in graph.output),
        frozenset(_text(value.name) for value in inputs if value.type.HasField("optional_type")),
        {slot.name: slot for slot in _weights(graph)},
        tuple(_nodes(graph)),
        defaults=inputs_with_defaults(model),
        metadata=metadata_of(model).properties,
    )


def inputs_with_defaults(model: ModelProto) -> tuple[Slot, ...]:
    """Before IR version 4, every initializer had to be listed as an input, so being one meant nothing."""
    stored = stored_names(model.graph) if model.ir_version >= 4 else ()
    slots = (_declared(value.name, value.type) for value in model.graph.input if value.name in stored)
    return tuple(slot for slot in slots if slot.form == "tensor" and slot.dtype in NAMES)


def metadata_of(model: ModelProto) -> Metadata:
    properties = tuple((_text(entry.key), _text(entry.value)) for entry in model.metadata_props)
    places = (x.value for tensor in model.graph.initializer for x in tensor.external_data if x.key == "location")
    texts = _text(model.graph.name), _text(model.doc_string), _text(model.domain)
    return Metadata(*texts, model.model_version, properties, _distinct(places))


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_text(name) for name in names if name))


def _dtype(code: int) -> DType | None:
    return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if code in helper.get_all_tensor_dtypes() else None


def _declared(name: str, kind: TypeProto) -> Slot:
    if kind.HasField("optional_type"):
        return _declared(name, kind.optional_type.elem_type)
    if kind.HasField("sequence_type"):
        return replace(_declared(name, kind.sequence_type.elem_type), form="sequence")
    tensor = kind.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return Slot(_text(name), "tensor", _dtype(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _weights(graph: GraphProto) -> Iterator[Slot]:
    def stored(name: str, tensor: TensorProto, shape: Iterable[int]) -> Slot:
        return Slot(_text(name), "tensor", _dtype(tensor.data_type), tuple(shape))

    yield from (stored(tensor.name, tensor, tensor.dims) for tensor in graph.initializer)
    yield from (stored(sparse.values.name, sparse.values, sparse.dims) for sparse in graph.sparse_initializer)
    for node in graph.node:
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            yield stored(node.output[0], node.attribute[0].t, node.attribute[0].t.dims)
        for subgraph in subgraphs(node):
            yield from _weights(subgraph)


def _nodes(graph: GraphProto) -> Iterator[Node]:
    for node in needed_in_order(graph.node, [name for item in graph.node for name in item.output]):
        operator = (f"{_text(node.domain)}." if plain_domain(node.domain) else "") + _text(node.op_type)
        inputs = _distinct([*node.input, *sorted(used_names(node), key=_text)])
        inner = tuple(item for subgraph in subgraphs(node) for item in _nodes(subgraph))
        yield Node(display_name(node), operator, inputs, _distinct(node.output), inner)

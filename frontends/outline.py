"""What a model file declares, read without converting it: so it also serves models that cannot be imported yet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..runtime.signature import Signature, Slot
from ..support.errors import LowerdeckError, ModelError
from .options import ImportOptions
from .sources import Source


@dataclass(frozen=True)
class Node:
    name: str
    operator: str
    inputs: tuple[str, ...]  # with the outer tensors that its subgraphs read
    outputs: tuple[str, ...]
    inner: tuple["Node", ...] = ()  # the nodes of its subgraphs


@dataclass(frozen=True)
class Outline:
    """What is unknown of a type is None."""

    description: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    optional: frozenset[str]  # the inputs that may be absent
    weights: Mapping[str, Slot]
    nodes: tuple[Node, ...]  # in an order in which they can run

    def signature(self, options: ImportOptions) -> Signature:
        inputs = [
            replace(slot, shape=tuple(None if size < 0 else size for size in options.shapes[slot.name]))
            if slot.name in options.shapes
            else slot
            for slot in self.inputs
            if slot.name not in options.constants
        ]
        known = {slot.name: slot for slot in self.outputs}
        outputs = self.outputs if options.outputs is None else [known.get(name, Slot(name)) for name in options.outputs]
        return Signature(tuple(inputs), tuple(outputs), optional=self.optional - options.constants.keys())


def outline_of(source: Source) -> Outline:
    try:
        return _from_onnx(source) if source.format == "onnx" else _from_tflite(source)
    except LowerdeckError:
        raise
    except Exception as error:  # nothing has checked the file yet
        raise ModelError(f"{source.label} is damaged, or is not a model", "download or export it again") from error


def _text(value: str | bytes | None) -> str:
    return value if isinstance(value, str) else (value or b"").decode(errors="replace")


def _from_onnx(source: Source) -> Outline:
    import onnx

    from .onnx.ordering import display_name, needed_in_order, stored_names, subgraphs, used_names

    def dtype_of(code: int) -> Any:
        known = code in onnx.helper.get_all_tensor_dtypes()
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) if known else None

    def slot(name: str, kind: Any) -> Slot:
        if kind.HasField("optional_type"):
            return slot(name, kind.optional_type.elem_type)
        if kind.HasField("sequence_type"):
            return replace(slot(name, kind.sequence_type.elem_type), form="sequence")
        tensor = kind.tensor_type
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        return Slot(_text(name), "tensor", dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)

    weights: dict[str, Slot] = {}

    def note(name: str, tensor: Any, dims: Any) -> None:
        weights[_text(name)] = Slot(_text(name), "tensor", dtype_of(tensor.data_type), tuple(dims))

    def nodes(graph: Any) -> Iterator[Node]:
        for tensor in graph.initializer:
            note(tensor.name, tensor, tensor.dims)
        for sparse in graph.sparse_initializer:
            note(sparse.values.name, sparse.values, sparse.dims)
        for node in needed_in_order(graph.node, [name for item in graph.node for name in item.output]):
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                note(node.output[0], node.attribute[0].t, node.attribute[0].t.dims)
            inner = tuple(item for subgraph in subgraphs(node) for item in nodes(subgraph))
            read = [*node.input, *sorted(used_names(node), key=_text)]
            inputs, outputs = (tuple(dict.fromkeys(_text(n) for n in names if n)) for names in (read, node.output))
            operator = ("" if node.domain in ("", "ai.onnx") else f"{_text(node.domain)}.") + _text(node.op_type)
            yield Node(display_name(node), operator, inputs, outputs, inner)

    model = source.content if isinstance(source.content, onnx.ModelProto) else onnx.load_from_string(source.read())
    if not model.HasField("graph"):
        raise ValueError("there is no graph")
    graph = model.graph
    given = stored_names(graph)
    inputs = [value for value in graph.input if value.name not in given]
    opsets = [f"opset {entry.version}" for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    producer = f"{_text(model.producer_name)} {_text(model.producer_version)}".strip()
    return Outline(
        ", ".join(["ONNX", *opsets[:1], *([f"from {producer}"] if producer else [])]),
        tuple(slot(value.name, value.type) for value in inputs),
        tuple(slot(value.name, value.type) for value in graph.output),
        frozenset(_text(value.name) for value in inputs if value.type.HasField("optional_type")),
        weights,
        tuple(nodes(graph)),
    )


def _from_tflite(source: Source) -> Outline:
    from .tflite.entry import choose_entry
    from .tflite.reading import read_model

    model = read_model(source.read(), source.label)
    entry = choose_entry(model, ImportOptions(source.label))
    main = model.subgraphs[entry.subgraph]
    names = [tensor.name or f"tensor{index}" for index, tensor in enumerate(main.tensors)]
    for name, index in (*entry.outputs, *entry.inputs):
        names[index] = name

    def slot(name: str, tensor: Any) -> Slot:
        shape = tuple(None if axis in tensor.open_axes else size for axis, size in enumerate(tensor.shape))
        return Slot(name, "tensor", tensor.dtype, shape, tensor.quantization)

    def node(operator: Any) -> Node:
        inputs, outputs = (tuple(names[i] for i in side if i >= 0) for side in (operator.inputs, operator.outputs))
        name = (operator.outputs and main.tensors[operator.outputs[0]].name) or operator.kind
        return Node(name, operator.kind, inputs, outputs)

    return Outline(
        "TFLite",
        tuple(slot(name, main.tensors[index]) for name, index in entry.inputs),
        tuple(slot(name, main.tensors[index]) for name, index in entry.outputs),
        frozenset(),
        {name: slot(name, tensor) for name, tensor in zip(names, main.tensors) if tensor.data is not None},
        tuple(map(node, main.operators)),
    )

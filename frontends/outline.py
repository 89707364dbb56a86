"""What a model file declares, read without converting it: so it also serves models that cannot be imported yet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..runtime.signature import Signature, Slot
from ..support.errors import LowerdeckError, ModelError
from ..support.interface import Quantization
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
    nodes: tuple[Node, ...]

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
        return Signature(tuple(inputs), tuple(outputs))


def outline_of(source: Source) -> Outline:
    try:
        return _from_onnx(source) if source.format == "onnx" else _from_tflite(source)
    except LowerdeckError:
        raise
    except Exception as error:  # the generated readers check nothing, and raise whatever they trip over
        raise ModelError(f"{source.label} is damaged, or is not a model", "download or export it again") from error


def _text(value: str | bytes | None) -> str:
    return value if isinstance(value, str) else (value or b"").decode(errors="replace")


def _from_onnx(source: Source) -> Outline:
    import onnx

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
        for node in graph.node:
            if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
                note(node.output[0], node.attribute[0].t, node.attribute[0].t.dims)
            subgraphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            inner = tuple(item for subgraph in subgraphs for item in nodes(subgraph))
            read = [*node.input, *(name for item in inner for name in item.inputs)]
            read += [value.name for subgraph in subgraphs for value in subgraph.output]
            inputs, outputs = (tuple(dict.fromkeys(_text(n) for n in names if n)) for names in (read, node.output))
            operator = ("" if node.domain in ("", "ai.onnx") else f"{_text(node.domain)}.") + _text(node.op_type)
            yield Node(_text(node.name) or next(iter(outputs), operator), operator, inputs, outputs, inner)

    model = source.content if isinstance(source.content, onnx.ModelProto) else onnx.load_from_string(source.read())
    if not model.HasField("graph"):
        raise ValueError("there is no graph")
    graph = model.graph
    given = {tensor.name for tensor in graph.initializer} | {item.values.name for item in graph.sparse_initializer}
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
    import tflite

    data = source.read()
    model: Any = tflite.Model.GetRootAs(data)
    graph = model.Subgraphs(0)
    types = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}
    operators = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
    budget = len(data)

    def items(table: Any, field: str) -> list[Any]:
        nonlocal budget
        count = getattr(table, f"{field}Length")()
        if (budget := budget - count) < 0:
            raise ValueError("the lists are longer than the file")
        return [getattr(table, field)(position) for position in range(count)]

    def slot(index: int, tensor: Any) -> Slot:
        kind, given, quantization = types.get(tensor.Type(), ""), tensor.Quantization(), None
        shape = tuple(n if n >= 0 else None for n in items(tensor, "ShapeSignature") or items(tensor, "Shape"))
        if given is not None and given.ScaleLength() == given.ZeroPointLength() == 1 and "int" in kind:
            quantization = Quantization((given.Scale(0),), (given.ZeroPoint(0),))
        dtype = np.dtype(kind) if kind in np.sctypeDict else None
        return Slot(_text(tensor.Name()) or f"tensor{index}", "tensor", dtype, shape, quantization)

    def has_data(tensor: Any) -> bool:
        buffer = model.Buffers(tensor.Buffer()) if tensor.Buffer() < model.BuffersLength() else None
        return buffer is not None and bool(buffer.DataLength() or buffer.Size())

    def node(operator: Any) -> Node:
        code = codes[operator.OpcodeIndex()]
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = _text(code.CustomCode()) or operators.get(number, f"operator {number}")
        inputs, outputs = (
            tuple(slots[i].name for i in items(operator, side) if i >= 0) for side in ("Inputs", "Outputs")
        )
        return Node(next(iter(outputs), kind), kind, inputs, outputs)

    tensors, codes = items(graph, "Tensors"), items(model, "OperatorCodes")
    slots = [slot(index, tensor) for index, tensor in enumerate(tensors)]
    return Outline(
        "TFLite",
        tuple(slots[index] for index in items(graph, "Inputs")),
        tuple(slots[index] for index in items(graph, "Outputs")),
        frozenset(),
        {item.name: item for item, tensor in zip(slots, tensors) if has_data(tensor)},
        tuple(map(node, items(graph, "Operators"))),
    )

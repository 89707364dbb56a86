"""The inputs and outputs that a file declares, for a model that cannot be imported until it is called."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.signature import Signature, Slot
from .options import ImportOptions
from .sources import Source


def declared_signature(source: Source, options: ImportOptions) -> tuple[Signature, frozenset[str]]:
    """The signature, with what is unknown as None, and the names of the optional inputs."""
    inputs, outputs, optional = _from_onnx(source) if source.format == "onnx" else _from_tflite(source)
    inputs = [
        replace(slot, shape=tuple(None if size < 0 else size for size in options.shapes[slot.name]))
        if slot.name in options.shapes
        else slot
        for slot in inputs
        if slot.name not in options.constants
    ]
    if options.outputs is not None:
        known = {slot.name: slot for slot in outputs}
        outputs = [known.get(name, Slot(name)) for name in options.outputs]
    return Signature(tuple(inputs), tuple(outputs)), frozenset(optional) - options.constants.keys()


def _from_onnx(source: Source) -> tuple[list[Slot], list[Slot], Sequence[str]]:
    import onnx

    def slot(name: str, kind: Any) -> Slot:
        if kind.HasField("optional_type"):
            return slot(name, kind.optional_type.elem_type)
        if kind.HasField("sequence_type"):
            return replace(slot(name, kind.sequence_type.elem_type), form="sequence")
        tensor = kind.tensor_type
        known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if known else None
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        return Slot(name, "tensor", dtype, shape if tensor.HasField("shape") else None)

    model = source.content if isinstance(source.content, onnx.ModelProto) else onnx.load_from_string(source.read())
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer} | {item.values.name for item in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    return (
        [slot(value.name, value.type) for value in inputs],
        [slot(value.name, value.type) for value in graph.output],
        [value.name for value in inputs if value.type.HasField("optional_type")],
    )


def _from_tflite(source: Source) -> tuple[list[Slot], list[Slot], Sequence[str]]:
    import tflite

    graph: Any = tflite.Model.GetRootAs(source.read()).Subgraphs(0)
    types = {code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()}

    def slot(index: int) -> Slot:
        tensor = graph.Tensors(index)
        sizes = [tensor.ShapeSignature(axis) for axis in range(tensor.ShapeSignatureLength())]
        sizes = sizes or [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
        kind = types.get(tensor.Type(), "")
        dtype = np.dtype(kind) if kind in np.sctypeDict else None
        name = (tensor.Name() or b"").decode(errors="replace")
        return Slot(name, "tensor", dtype, tuple(size if size >= 0 else None for size in sizes))

    inputs = [slot(graph.Inputs(position)) for position in range(graph.InputsLength())]
    return inputs, [slot(graph.Outputs(position)) for position in range(graph.OutputsLength())], ()

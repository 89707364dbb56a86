"""The outline of a TFLite file's first subgraph."""

from ...runtime.signature import Slot
from ..options import ImportOptions
from ..outline import Node, Outline
from ..sources import Source
from .entry import choose_entry
from .model import Operator, Tensor
from .reading import read_model


def read_outline(source: Source) -> Outline:
    model = read_model(source.read(), source.label)
    entry = choose_entry(model, ImportOptions(source.label))
    main = model.subgraphs[entry.subgraph]
    names = [tensor.name or f"tensor{index}" for index, tensor in enumerate(main.tensors)]
    for name, index in (*entry.outputs, *entry.inputs):
        names[index] = name

    def slot(name: str, tensor: Tensor) -> Slot:
        shape = tuple(None if axis in tensor.open_axes else size for axis, size in enumerate(tensor.shape))
        return Slot(name, "tensor", tensor.dtype, shape, tensor.quantization)

    def node(operator: Operator) -> Node:
        inputs, outputs = (tuple(names[i] for i in side if i >= 0) for side in (operator.inputs, operator.outputs))
        return Node(main.name_of(operator), operator.kind, inputs, outputs)

    return Outline(
        "TFLite",
        tuple(slot(name, main.tensors[index]) for name, index in entry.inputs),
        tuple(slot(name, main.tensors[index]) for name, index in entry.outputs),
        frozenset(),
        {name: slot(name, tensor) for name, tensor in zip(names, main.tensors) if tensor.data is not None},
        tuple(map(node, main.operators)),
        entry.aliases,
    )

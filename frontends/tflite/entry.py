"""Which subgraph is compiled, what its inputs and outputs are called, and what the caller has fixed of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block

from ...dialects.nn import Graph, TensorType, Value
from ...errors import InputError
from ..options import ImportOptions
from ..pinning import pinned_array
from .model import Model, Subgraph, Tensor

Named = list[tuple[str, int]]  # tensors, each with the name that the caller sees


class Entry(NamedTuple):
    subgraph: int
    inputs: Named
    outputs: Named
    shapes: dict[str, tuple[int, ...]]
    constants: dict[str, Any]
    aliases: dict[str, str]  # every name that an input goes by, with the one that the caller sees


def choose_entry(model: Model, options: ImportOptions) -> Entry:
    """The first subgraph, unless `outputs` names tensors that only another signature has."""
    index, outputs = 0, _named(model.subgraphs[0], model.subgraphs[0].outputs, "output")
    if options.outputs is not None:
        index, outputs = _find_outputs(model, options.outputs, options.label)
    subgraph = model.subgraphs[index]
    inputs = _named(subgraph, subgraph.inputs, "input")
    own = {tensor: name for name, tensor in inputs}
    names = {alias: own[tensor] for alias, tensor in _aliases(model, index, "inputs").items() if tensor in own}
    names |= {name: name for name, _ in inputs}

    def by_tensor_name(given: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := given.keys() - names.keys():
            listed = [name for name, _ in inputs]
            raise InputError(f"{options.label} has no input named '{min(unknown)}'", f"its inputs are {listed}")
        return {names[name]: value for name, value in given.items()}

    return Entry(index, inputs, outputs, by_tensor_name(options.shapes), by_tensor_name(options.constants), names)


def _named(subgraph: Subgraph, indices: Sequence[int], side: str) -> Named:
    """Stripped files have no names, and nothing keeps two tensors from sharing one."""
    named: dict[str, int] = {}
    for position, index in enumerate(indices):
        name = subgraph.tensors[index].name or f"{side}{position}"
        while name in named:
            name = f"{name}_{position}"
        named[name] = index
    return list(named.items())


def _aliases(model: Model, subgraph: int, side: str) -> dict[str, int]:
    return {
        alias: tensor
        for signature in model.signatures
        if signature.subgraph == subgraph
        for name, tensor in getattr(signature, side).items()
        for alias in (name, f"{signature.key}/{name}")
    }


def _find_outputs(model: Model, wanted: Sequence[str], label: str) -> tuple[int, Named]:
    missing = set(wanted)
    for index in dict.fromkeys([0, *(signature.subgraph for signature in model.signatures)]):
        subgraph = model.subgraphs[index]
        known = {tensor.name: position for position, tensor in enumerate(subgraph.tensors)}
        known |= _aliases(model, index, "outputs") | dict(_named(subgraph, subgraph.outputs, "output"))
        if known.keys() >= set(wanted):
            return index, [(name, known[name]) for name in wanted]
        missing -= known.keys()
    if not missing:
        raise InputError(f"the outputs {list(wanted)} belong to different signatures of {label}", "compile each apart")
    listed = [f"{signature.key}/{name}" for signature in model.signatures for name in signature.outputs]
    way_out = f"its signatures give {listed}" if listed else None
    raise InputError(f"{label} has no tensor named '{min(missing)}'", way_out)


def input_value(graph: Graph, body: Block, name: str, tensor: Tensor, entry: Entry) -> Value:
    """A new argument of the function, or the constant that the caller pinned the input to.

    A shape that the caller gives replaces the file's, fixed or not, as `resize_tensor_input` does in LiteRT.
    """
    shape = entry.shapes.get(name)
    if shape is not None:
        tensor = replace(tensor, shape=shape, open_axes=(), has_rank=True)
    if name in entry.constants:
        return graph.constant(_pinned(name, tensor, entry.constants[name]))
    shape = [
        graph.fresh_symbol(f"{name}_{axis}" if axis else "batch") if axis in tensor.open_axes else size
        for axis, size in enumerate(tensor.shape)
    ]
    return graph.wrap(body.insert_arg(TensorType.of(tensor.dtype, shape), len(body.args)))


def resizing(model: Model, entry: Entry) -> str | None:
    """Says how `shapes=` contradicts the file, if it does."""
    tensors = model.subgraphs[entry.subgraph].tensors
    given = ((name, tensors[index], entry.shapes[name]) for name, index in entry.inputs if name in entry.shapes)
    return next(filter(None, (_mismatch(*item) for item in given)), None)


def _mismatch(name: str, tensor: Tensor, shape: Sequence[int]) -> str | None:
    declared = ["?" if axis in tensor.open_axes else size for axis, size in enumerate(tensor.shape)]
    fits = len(shape) == len(declared) and all(want in ("?", have) for have, want in zip(shape, declared))
    if fits or not tensor.has_rank:
        return None
    return f"the input '{name}' has the shape [{', '.join(map(str, declared))}], not {list(shape)}"


def _pinned(name: str, tensor: Tensor, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise InputError(f"the constant '{name}' must be an array")
    if mismatch := _mismatch(name, tensor, value.shape):
        raise InputError(mismatch)
    return pinned_array(name, value, np.dtype(tensor.dtype))

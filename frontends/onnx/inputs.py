"""The model's inputs, as arguments of `main` or as the constants that the caller pinned."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto
from xdsl.ir import Block

from ...dialects import nn
from ...dialects.nn import Graph, Value
from ...errors import InputError, ModelError, NeedsInputs, UnsupportedError
from ...symbolic.sizes import Size
from ...tensors.interface import Port
from ..limits import check_shape
from ..options import ImportOptions
from ..pinning import pinned_array
from .ordering import stored_names
from .tensors import element_type

# Exporters' placeholders for "any size". Two axes with the same placeholder need not be equal.
_NO_NAME = re.compile(r"\W*|-1|none|null|unk|unknown|dyn|dynamic|any", re.IGNORECASE)
Dim = int | str | None


class Declared:
    """What a `ValueInfoProto` says."""

    def __init__(self, name: str, kind: TypeProto) -> None:
        self.name, self.is_optional = name, kind.HasField("optional_type")
        kind = kind.optional_type.elem_type if self.is_optional else kind
        self.is_sequence = kind.HasField("sequence_type")
        kind = kind.sequence_type.elem_type if self.is_sequence else kind
        if not kind.HasField("tensor_type"):
            raise UnsupportedError(f"the input '{name}' is neither a tensor nor a sequence of tensors")
        try:
            self.dtype = element_type(kind.tensor_type.elem_type)
        except (ModelError, UnsupportedError) as error:
            raise type(error)(f"the input '{name}' cannot be compiled: {error.message}") from None
        self.shape = [_dim(dim) for dim in kind.tensor_type.shape.dim] if kind.tensor_type.HasField("shape") else None

    def check(self, shape: tuple[int, ...]) -> None:
        if self.shape is None:
            return
        fits = all(want == have or not isinstance(want, int) for want, have in zip(self.shape, shape))
        if not fits or len(shape) != len(self.shape):
            shown = ", ".join("?" if dim is None else str(dim) for dim in self.shape)
            raise InputError(f"the input '{self.name}' has the shape [{shown}], which {list(shape)} does not fit")


def _dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if not isinstance(dim.dim_param, str) or _NO_NAME.fullmatch(dim.dim_param) else dim.dim_param


def replaced_initializer(name: str, value: Any, stored: np.ndarray, declared: ValueInfoProto | None) -> np.ndarray:
    if value is None or isinstance(value, list):
        raise InputError(f"the constant '{name}' must be an array")
    array = pinned_array(name, np.asarray(value), stored.dtype)
    if declared is not None and declared.type.HasField("tensor_type"):
        Declared(name, declared.type).check(array.shape)
    elif array.shape != stored.shape:
        raise InputError(f"the constant '{name}' must have the shape {list(stored.shape)}, not {list(array.shape)}")
    return array


class Inputs:
    def __init__(self, proto: GraphProto, options: ImportOptions, graph: Graph, block: Block) -> None:
        self._options, self._graph, self._block = options, graph, block
        self._sizes: dict[tuple[str, int], Size] = {}
        self._groups = {(name, axis): group for name, axis, group in options.split_sizes}
        self.ports: list[Port] = []
        self.values: dict[str, Value | None] = {}

        # An input with an initializer is a constant, unless `shapes` names it.
        stored = stored_names(proto) - (options.shapes.keys() - options.constants.keys())
        declared = [Declared(value.name, value.type) for value in proto.input if value.name not in stored]
        names = [item.name for item in declared]
        if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
            raise ModelError("each input needs a name of its own")
        for name in (*options.shapes, *(name for name in options.constants if name not in stored)):
            if name not in names:
                way_out = f"the inputs are {', '.join(map(repr, names)) or 'none'}"
                raise InputError(f"there is no input '{name}'", way_out)
        free = [item for item in declared if item.name not in options.constants]
        self.optional = tuple(item.name for item in free if item.is_optional)
        if unranked := tuple(item.name for item in free if item.shape is None and item.name not in options.shapes):
            message = f"no rank is declared for the input {', '.join(map(repr, unranked))}"
            raise NeedsInputs(message, "give the shape with shapes= or --shape", shapes=unranked)
        if doubtful := tuple(item.name for item in free if item.is_optional and item.name not in options.shapes):
            message = f"the input {', '.join(map(repr, doubtful))} may be absent"
            raise NeedsInputs(message, "give its shape with shapes=, or None with constants=", shapes=doubtful)
        for item in declared:
            self.values[item.name] = self._pinned(item) if item.name in options.constants else self._argument(item)

    def _pinned(self, item: Declared) -> Value | None:
        value = self._options.constants[item.name]
        if value is None:
            if not item.is_optional:
                raise InputError(f"the input '{item.name}' is not optional, so it cannot be None")
            return None
        if item.is_sequence != isinstance(value, list) and (item.is_sequence or len(value)):
            form = "a list of arrays" if item.is_sequence else "an array"
            raise InputError(f"the constant '{item.name}' must be {form}")
        arrays = [pinned_array(item.name, np.asarray(x), item.dtype) for x in (value if item.is_sequence else [value])]
        tensors = [self._graph.constant(array) for array in arrays]
        if not item.is_sequence:
            item.check(arrays[0].shape)
            return tensors[0]
        if not tensors:
            return self._graph.build(nn.SequenceEmptyOp, dtype=item.dtype)
        if len({array.ndim for array in arrays}) > 1:
            raise InputError(f"the elements of '{item.name}' must all have one rank")
        return self._graph.build(nn.SequenceConstructOp, *tensors)

    def _argument(self, item: Declared) -> Value:
        shape: Any = item.shape
        # An empty sequence has no element to take a shape from.
        is_empty = item.is_sequence and shape and self._options.shapes.get(item.name) == ()
        if item.name in self._options.shapes and not is_empty:
            item.check(shape := self._options.shapes[item.name])
            shape = [None if size is None or size < 0 else size for size in shape]
        check_shape(shape, item.dtype, f"the input '{item.name}'")
        if item.is_sequence:  # its elements may differ wherever no number is given
            kind = nn.SequenceType.of(item.dtype, [dim if isinstance(dim, int) else None for dim in shape])
        else:
            kind = nn.TensorType.of(item.dtype, [self._size(dim, item.name, axis) for axis, dim in enumerate(shape)])
        self.ports.append(Port(item.name, "sequence" if item.is_sequence else "tensor"))
        return self._graph.wrap(self._block.insert_arg(kind, len(self._block.args)))

    def _size(self, dim: Dim, name: str, axis: int) -> Size:
        """A formula such as `h/2` is an opaque name, since exporters' formulas often hold only for one size."""
        if isinstance(dim, int):
            return dim
        if dim is None:
            return self._graph.fresh_symbol(f"{name}_{axis}")
        if (key := (dim, self._groups.get((name, axis), 0))) not in self._sizes:
            self._sizes[key] = self._graph.fresh_symbol(dim)
        return self._sizes[key]

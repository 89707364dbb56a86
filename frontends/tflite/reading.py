"""Reads the flatbuffer. Nothing after this module sees the `tflite` package, its numpy integers or its exceptions."""

from __future__ import annotations

import importlib
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ...support import dtypes
from ...support.errors import ModelError, UnsupportedError
from ...support.interface import Quantization
from .. import limits
from .buffers import Level, densified, elements
from .model import Model, Operator, Signature, Subgraph, Tensor

SCHEMA_VERSION = 3


def _names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int) and name[0] != "_"}


OPERATOR_NAMES = _names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
TYPE_NAMES = _names(tflite.TensorType) | {19: "INT2", 20: "UINT4"}
_OPTION_TABLES = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
_DTYPES = {dtype.name.upper(): dtype for dtype in dtypes.NAMES if dtype not in dtypes.STORAGE_ONLY}
_DTYPES |= {"INT4": dtypes.I8, "INT2": dtypes.I8, "UINT4": dtypes.U8}
_DTYPES["COMPLEX64"] = dtypes.U64  # both parts in one element, so that the ops which move data need not know
# These are newer than the `tflite` package.
_EXTERNAL_BUFFER_FIELD = 10  # of Tensor
_BLOCKWISE = 2  # of QuantizationDetails
_CASE_OPTIONS = 23  # of BuiltinOptions2
MAX_DENSE_BYTES = 1 << 31  # of a sparse tensor


def read_model(data: bytes, label: str) -> Model:
    try:
        return _Reader(data, label).model()
    except _Corrupt as error:
        cause = str(error)
    except (struct.error, IndexError, ValueError, TypeError, OverflowError, MemoryError):
        cause = "an offset or a length in it points outside the file"
    raise ModelError(f"{label} is truncated or corrupt: {cause}", "download or convert it again")


class _Corrupt(Exception):
    pass


def _index(index: int, count: int, owner: str, what: str) -> int:
    if not 0 <= index < count:
        raise _Corrupt(f"{owner} refers to {what} {index}, but there are {count}")
    return index


def _array(table: Any, field: str) -> np.ndarray:
    vector = getattr(table, f"{field}AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.empty(0, np.uint8)


def _numbers(table: Any, field: str) -> tuple[Any, ...]:
    return tuple(_array(table, field).tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _has_field(table: Any, position: int) -> bool:
    return bool(table.Offset(4 + 2 * position))


def _view(kind: Any, table: Any) -> Any:
    view = kind()
    view.Init(table.Bytes, table.Pos)
    return view


def _option_values(kind: Any, table: Any) -> dict[str, Any]:
    view, values = _view(kind, table), {}
    for field in vars(kind):
        if field[0].isupper() and not re.search(r"^(Init$|GetRootAs)|(Identifier|AsNumpy|Length|IsNone)$", field):
            value = _numbers(view, field) if hasattr(kind, f"{field}AsNumpy") else getattr(view, field)()
            values[re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower()] = _text(value) if isinstance(value, bytes) else value
    return values


@cache
def _option_layout(name: str) -> tuple[dict[str, Any], int]:
    """The defaults of an options table, and the number of fields that the schema gives it."""
    builder = flatbuffers.Builder(0)
    importlib.import_module(f"tflite.{name}").Start(builder)
    count = len(builder.current_vtable or ())
    builder.Finish(builder.EndObject())
    kind = getattr(tflite, name)
    return _option_values(kind, kind.GetRootAs(builder.Output())._tab), count


def _options(operator: Any) -> tuple[dict[str, Any], frozenset[str]]:
    code, table, names = operator.BuiltinOptionsType(), operator.BuiltinOptions(), _OPTION_TABLES[0]
    if not code:
        code, table, names = operator.BuiltinOptions2Type(), operator.BuiltinOptions2(), _OPTION_TABLES[1]
    if not code or table is None:
        return {}, frozenset()
    if names is _OPTION_TABLES[1] and code == _CASE_OPTIONS:
        field = table.Offset(4)
        branches = table.GetVectorAsNumpy(Int32Flags, field).tolist() if field else ()
        return {"branch_subgraph_indices": tuple(branches)}, frozenset({"branch_subgraph_indices"})
    if code not in names:
        return {}, frozenset({f"table {code}"})
    (defaults, count), values = _option_layout(names[code]), _option_values(getattr(tflite, names[code]), table)
    newer = {f"field {position}" for position in range(count, count + 8) if _has_field(table, position)}
    return values, frozenset(name for name, value in values.items() if value != defaults[name]) | newer


def _quantization(parameters: Any) -> Quantization | None:
    if parameters is None or not any(scales := _numbers(parameters, "Scale")):
        return None
    points = _numbers(parameters, "ZeroPoint") or (0,)
    if len(points) not in (1, len(scales)):
        raise _Corrupt(f"a tensor has {len(scales)} scales and {len(points)} zero points")
    axis = parameters.QuantizedDimension() if len(scales) > 1 else None
    return Quantization(scales, points * (len(scales) // len(points)), axis)


def _without_blocks(tensor: Tensor, parameters: Any, tensors: list[Tensor]) -> Tensor:
    """Weights with a scale for each block of a row become floats. The scales are another tensor."""
    if parameters is None or not parameters.DetailsType() or tensor.obstacle:
        return tensor
    details, stored = parameters.Details(), tensor.data
    by_blocks = parameters.DetailsType() == _BLOCKWISE
    if not by_blocks or details is None or _has_field(details, 3) or stored is None or stored.ndim != 2:
        return replace(tensor, obstacle="is quantised in a custom way")
    scale_index, zero_index, block = (details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8))
    scales = tensors[_index(scale_index, len(tensors), f"the tensor '{tensor.name}'", "tensor")].data
    if zero_index != -1:
        return replace(tensor, obstacle="has a zero point for each block")
    if scales is None or block < 1 or stored.shape[1] % block or scales.size * block != stored.size:
        raise _Corrupt(f"the scales of the tensor '{tensor.name}' do not fit its blocks")
    data = (stored.reshape(-1, block) * scales.reshape(-1, 1).astype(dtypes.F32)).reshape(stored.shape)
    return replace(tensor, dtype=dtypes.F32, quantization=None, data=data.astype(dtypes.F32, copy=False))


def _index_vector(code: int, table: Any) -> np.ndarray:
    if code not in (1, 2, 3) or table is None:
        raise _Corrupt("a sparse tensor has no indices")
    kind = (tflite.Int32Vector, tflite.Uint16Vector, tflite.Uint8Vector)[code - 1]
    return _array(_view(kind, table), "Values").astype(np.int64)


def _level(metadata: Any) -> Level:
    if metadata.Format() == tflite.DimensionType.DENSE:
        return metadata.DenseSize()
    segments = _index_vector(metadata.ArraySegmentsType(), metadata.ArraySegments())
    return segments, _index_vector(metadata.ArrayIndicesType(), metadata.ArrayIndices())


class _Reader:
    def __init__(self, data: bytes, label: str) -> None:
        self.data, self.label = data, label
        self.root: Any = tflite.Model.GetRootAs(data)
        self.buffers = [self.buffer(buffer) for buffer in self.tables(self.root, "Buffers")]
        self.codes = [self.code(code) for code in self.tables(self.root, "OperatorCodes")]

    def model(self) -> Model:
        if (version := self.root.Version()) != SCHEMA_VERSION:
            raise UnsupportedError(f"{self.label} has version {version} of the TFLite schema", "convert it again")
        subgraphs = [self.subgraph(subgraph) for subgraph in self.tables(self.root, "Subgraphs")]
        if not subgraphs:
            raise _Corrupt("it has no subgraph")
        return Model(subgraphs, [self.signature(entry, subgraphs) for entry in self.tables(self.root, "SignatureDefs")])

    def tables(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, f"{field}Length")()
        if 4 * count > len(self.data):
            raise _Corrupt(f"a table in it claims {count} entries")
        return map(getattr(owner, field), range(count))

    def span(self, offset: int, size: int) -> np.ndarray:
        """Bytes that are stored after the flatbuffer."""
        if offset + size > len(self.data):
            raise _Corrupt(f"a buffer ends at byte {offset + size} of {len(self.data)}")
        return np.frombuffer(self.data, np.uint8, size, offset)

    def buffer(self, buffer: Any) -> np.ndarray:
        return self.span(buffer.Offset(), buffer.Size()) if buffer.Offset() > 1 else _array(buffer, "Data")

    def code(self, code: Any) -> tuple[str, bool]:
        # Old files have only the 8-bit field. The package's own accessor trusts that one for every small code.
        wide = code._tab.GetSlot(10, 0, Int32Flags)
        number = max(wide, code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return _text(code.CustomCode()), True
        return OPERATOR_NAMES.get(number, f"builtin operator {number}"), False

    def subgraph(self, subgraph: Any) -> Subgraph:
        tables = list(self.tables(subgraph, "Tensors"))
        tensors = [self.tensor(table) for table in tables]
        tensors = [_without_blocks(tensor, table.Quantization(), tensors) for tensor, table in zip(tensors, tables)]
        inputs, outputs = (
            tuple(_index(index, len(tensors), "a subgraph", "tensor") for index in _numbers(subgraph, side))
            for side in ("Inputs", "Outputs")
        )
        operators = enumerate(self.tables(subgraph, "Operators"))
        return Subgraph(tensors, inputs, outputs, [self.operator(*entry, len(tensors)) for entry in operators])

    def operator(self, position: int, operator: Any, tensor_count: int) -> Operator:
        owner = f"operator {position}"
        kind, is_custom = self.codes[_index(operator.OpcodeIndex(), len(self.codes), owner, "operator code")]
        inputs, outputs, intermediates = (_numbers(operator, side) for side in ("Inputs", "Outputs", "Intermediates"))
        for index in (*(index for index in inputs if index != -1), *outputs, *intermediates):
            _index(index, tensor_count, owner, "tensor")
        custom = _array(operator, "CustomOptions")
        if operator.LargeCustomOptionsOffset() > 1:
            custom = self.span(operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize())
        options, chosen = ({}, frozenset()) if is_custom else _options(operator)
        return Operator(kind, is_custom, inputs, outputs, intermediates, options, chosen, custom.tobytes())

    def tensor(self, tensor: Any) -> Tensor:
        name, type_name = _text(tensor.Name()), TYPE_NAMES.get(tensor.Type(), f"number {tensor.Type()}")
        shape, signature = _numbers(tensor, "Shape"), _numbers(tensor, "ShapeSignature")
        shape = shape if len(shape) == len(signature) or not signature else signature
        open_axes = tuple(axis for axis, size in enumerate(shape) if min(size, (signature or shape)[axis]) < 0)
        parameters, index = tensor.Quantization(), tensor.Buffer()
        raw = self.buffers[_index(index, len(self.buffers), f"the tensor '{name}'", "buffer")] if index else None
        dtype, data, obstacle = _DTYPES.get(type_name), None, None
        if dtype is None:
            obstacle = f"has the type {type_name}"
        elif len(shape) > limits.RANK:
            obstacle = f"has more than {limits.RANK} axes"
        elif tensor.IsVariable() and raw is not None and raw.any():
            obstacle = "is a variable that has data"
        elif _has_field(tensor._tab, _EXTERNAL_BUFFER_FIELD):
            obstacle = "is stored in another file"
        elif raw is not None and raw.size and not tensor.IsVariable():
            data = self.constant(tensor, name, raw, dtype, _PACKED_BITS.get(type_name), shape)
        elif type_name in _PACKED_BITS:
            obstacle = f"has the type {type_name} but is not a constant"
        quantization = _quantization(parameters) if dtype is not None and dtypes.is_integer(dtype) else None
        if quantization and quantization.axis is not None and len(shape) == 1:  # old converters misnumber a bias's
            quantization = Quantization(quantization.scales, quantization.zero_points, 0)
        if quantization and quantization.axis is not None:
            channels = shape[_index(quantization.axis, len(shape), f"the tensor '{name}'", "axis")]
            if channels != len(quantization.scales):
                raise _Corrupt(f"the tensor '{name}' has {len(quantization.scales)} scales for {channels} channels")
        shape = tuple(size if size >= 0 else 1 for size in shape)
        has_rank, is_variable = bool(shape or tensor.HasRank()), bool(tensor.IsVariable())
        return Tensor(name, type_name, dtype, shape, open_axes, has_rank, quantization, data, is_variable, obstacle)

    def constant(
        self, tensor: Any, name: str, raw: np.ndarray, dtype: np.dtype, bits: int | None, shape: tuple[int, ...]
    ) -> np.ndarray:
        try:
            if (sparsity := tensor.Sparsity()) is None:
                return elements(raw, dtype, bits, shape)
            limits.check_shape(shape, dtype, f"{self.label}: the sparse tensor '{name}'", MAX_DENSE_BYTES)
            levels = [_level(metadata) for metadata in self.tables(sparsity, "DimMetadata")]
            order, block_map = _numbers(sparsity, "TraversalOrder"), _numbers(sparsity, "BlockMap")
            return densified(elements(raw, dtype, bits), shape, order, block_map, levels)
        except ValueError as error:
            raise _Corrupt(f"the data of the tensor '{name}' does not fit its shape ({error})") from None

    def signature(self, entry: Any, subgraphs: list[Subgraph]) -> Signature:
        index = _index(entry.SubgraphIndex(), len(subgraphs), "a signature", "subgraph")
        inputs, outputs = (
            {
                _text(item.Name()): _index(item.TensorIndex(), len(subgraphs[index].tensors), "a signature", "tensor")
                for item in self.tables(entry, side)
            }
            for side in ("Inputs", "Outputs")
        )
        return Signature(_text(entry.SignatureKey()), index, inputs, outputs)

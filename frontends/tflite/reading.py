"""Reads a TFLite file into the records of `model.py`, and checks every index in it."""

from __future__ import annotations

import re
import struct
from dataclasses import replace
from functools import cache
from typing import Any

import flatbuffers
import numpy as np

from ...errors import ModelError, UnsupportedError
from ...tensors import dtypes
from ...tensors.interface import Quantization
from .. import limits
from .buffers import Level, densified, elements
from .flatbuffer import Table, generated_module
from .model import Model, Operator, Signature, Subgraph, Tensor

SCHEMA_VERSION = 3


def _names(enumeration: str) -> dict[int, str]:
    members = vars(getattr(generated_module(enumeration), enumeration))
    return {code: name for name, code in members.items() if isinstance(code, int) and name[0] != "_"}


OPERATOR_NAMES = _names("BuiltinOperator") | {209: "STABLEHLO_CASE"}
TYPE_NAMES = _names("TensorType") | {19: "INT2", 20: "UINT4"}
_OPTION_TABLES = _names("BuiltinOptions"), _names("BuiltinOptions2")
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
_DTYPES = {dtype.name.upper(): dtype for dtype in dtypes.NAMES if dtype not in dtypes.STORAGE_ONLY}
_DTYPES |= {"INT4": dtypes.I8, "INT2": dtypes.I8, "UINT4": dtypes.U8}
_DTYPES["COMPLEX64"] = dtypes.U64  # real and imaginary parts packed, so data movement needs no special case
_DENSE = 0  # of DimensionType
# These are newer than the `tflite` package.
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


@cache
def _option_fields(name: str) -> dict[str, tuple[Any, bool]]:
    """For each field of an options table: its generated accessor, and whether it is a vector."""
    members, fields = vars(getattr(generated_module(name), name)), {}
    for field in members:
        if field[0].isupper() and not re.search(r"^(Init$|GetRootAs)|(Identifier|AsNumpy|Length|IsNone)$", field):
            vector = members.get(f"{field}AsNumpy")
            fields[re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower()] = vector or members[field], vector is not None
    return fields


def _option_values(name: str, table: Table) -> dict[str, Any]:
    view, values = getattr(generated_module(name), name)(), {}
    view.Init(table.data, table.position)
    for field, (accessor, is_vector) in _option_fields(name).items():
        value = accessor(view)
        if is_vector:
            value = tuple(value.tolist()) if isinstance(value, np.ndarray) else ()
        values[field] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return values


@cache
def _option_layout(name: str) -> tuple[dict[str, Any], int]:
    """The defaults of an options table, and the number of fields that the schema gives it."""
    builder = flatbuffers.Builder(0)
    generated_module(name).Start(builder)
    count = len(builder.current_vtable or ())
    builder.Finish(builder.EndObject())
    return _option_values(name, Table.root(bytes(builder.Output()), "Options")), count


def _options(operator: Table) -> tuple[dict[str, Any], frozenset[str]]:
    """The builtin options, and the names of those that differ from their defaults or are unknown."""
    first = operator.scalar("builtin_options_type", "B")
    code, names = first or operator.scalar("builtin_options_2_type", "B"), _OPTION_TABLES[not first]
    if not code or (table := operator.table("builtin_options" if first else "builtin_options_2", "Options")) is None:
        return {}, frozenset()
    if not first and code == _CASE_OPTIONS:
        return {"branch_subgraph_indices": table.numbers("first")}, frozenset({"branch_subgraph_indices"})
    if code not in names:
        return {}, frozenset({f"table {code}"})
    (defaults, count), values = _option_layout(names[code]), _option_values(names[code], table)
    newer = {f"field {slot}" for slot, offset in enumerate(table.offsets[count:], count) if offset}
    return values, frozenset(name for name, value in values.items() if value != defaults[name]) | newer


def _quantization(parameters: Table | None) -> Quantization | None:
    if parameters is None or not any(scales := parameters.numbers("scale", "f")):
        return None
    points = parameters.numbers("zero_point", "q") or (0,)
    if len(points) not in (1, len(scales)):
        raise _Corrupt(f"a tensor has {len(scales)} scales and {len(points)} zero points")
    axis = parameters.scalar("quantized_dimension", "i") if len(scales) > 1 else None
    return Quantization(scales, points * (len(scales) // len(points)), axis)


def _with_blocks(tensor: Tensor, parameters: Table | None, tensors: list[Tensor]) -> Tensor:
    """Block-wise quantised weights count as float32. Their scales are stored in another tensor."""
    if parameters is None or not (kind := parameters.scalar("details_type", "B")) or tensor.obstacle:
        return tensor
    details, stored = parameters.table("details", "BlockwiseQuantization"), tensor.data
    if kind != _BLOCKWISE or details is None or any(details.offsets[3:]) or stored is None or stored.ndim != 2:
        return replace(tensor, obstacle="is quantised in a custom way")
    scale_index, zero_index, block = (details.scalar(field, "i") for field in ("scales", "zero_points", "block_size"))
    scales = tensors[_index(scale_index, len(tensors), f"the tensor '{tensor.name}'", "tensor")].data
    if zero_index != -1:
        return replace(tensor, obstacle="has a zero point for each block")
    if scales is None or block < 1 or stored.shape[1] % block or scales.size * block != stored.size:
        raise _Corrupt(f"the scales of the tensor '{tensor.name}' do not fit its blocks")
    by_row = scales.reshape(len(stored), stored.shape[1] // block).astype(dtypes.F32)
    return replace(tensor, dtype=dtypes.F32, quantization=None, block_scales=by_row)


def _index_vector(metadata: Table, field: str) -> np.ndarray:
    code, table = metadata.scalar(f"{field}_type", "B"), metadata.table(field, "SparseIndexVector")
    if code not in (1, 2, 3) or table is None:
        raise _Corrupt("a sparse tensor has no indices")
    return table.array("values", "iHB"[code - 1]).astype(np.int64)  # int32, uint16 or uint8


def _level(metadata: Table) -> Level:
    if metadata.scalar("format", "b") == _DENSE:
        return metadata.scalar("dense_size", "i")
    return _index_vector(metadata, "array_segments"), _index_vector(metadata, "array_indices")


class _Reader:
    def __init__(self, data: bytes, label: str) -> None:
        self.data, self.label = data, label
        self.root = Table.root(data, "Model")
        self.buffers = [self.buffer(buffer) for buffer in self.root.tables("buffers", "Buffer")]
        self.codes = [self.code(code) for code in self.root.tables("operator_codes", "OperatorCode")]

    def model(self) -> Model:
        if (version := self.root.scalar("version", "I")) != SCHEMA_VERSION:
            raise UnsupportedError(f"{self.label} has version {version} of the TFLite schema", "convert it again")
        subgraphs = [self.subgraph(subgraph) for subgraph in self.root.tables("subgraphs", "SubGraph")]
        if not subgraphs:
            raise _Corrupt("it has no subgraph")
        signatures = self.root.tables("signature_defs", "SignatureDef")
        return Model(subgraphs, [self.signature(entry, subgraphs) for entry in signatures])

    def span(self, offset: int, size: int) -> np.ndarray:
        """Bytes that are stored after the flatbuffer."""
        if offset + size > len(self.data):
            raise _Corrupt(f"a buffer ends at byte {offset + size} of {len(self.data)}")
        return np.frombuffer(self.data, np.uint8, size, offset)

    def buffer(self, buffer: Table) -> np.ndarray:
        offset = buffer.scalar("offset", "Q")
        return self.span(offset, buffer.scalar("size", "Q")) if offset > 1 else buffer.array("data")

    def code(self, code: Table) -> tuple[str, bool]:
        """The operator's name, and whether it is a custom one. Old files have only the 8-bit code."""
        number = max(code.scalar("builtin_code", "i"), code.scalar("deprecated_builtin_code", "b"))
        if OPERATOR_NAMES.get(number) == "CUSTOM":
            return code.text("custom_code"), True
        return OPERATOR_NAMES.get(number, f"builtin operator {number}"), False

    def subgraph(self, subgraph: Table) -> Subgraph:
        tables = subgraph.tables("tensors", "Tensor")
        tensors = [self.tensor(table) for table in tables]
        tensors = [
            _with_blocks(tensor, table.table("quantization", "QuantizationParameters"), tensors)
            for tensor, table in zip(tensors, tables)
        ]
        inputs, outputs = (
            tuple(_index(index, len(tensors), "a subgraph", "tensor") for index in subgraph.numbers(side))
            for side in ("inputs", "outputs")
        )
        operators = enumerate(subgraph.tables("operators", "Operator"))
        return Subgraph(tensors, inputs, outputs, [self.operator(*entry, len(tensors)) for entry in operators])

    def operator(self, position: int, operator: Table, tensor_count: int) -> Operator:
        owner = f"operator {position}"
        kind, is_custom = self.codes[
            _index(operator.scalar("opcode_index", "I"), len(self.codes), owner, "operator code")
        ]
        inputs, outputs, intermediates = map(operator.numbers, ("inputs", "outputs", "intermediates"))
        for index in (*(index for index in inputs if index != -1), *outputs, *intermediates):
            _index(index, tensor_count, owner, "tensor")
        custom = operator.array("custom_options")
        if (offset := operator.scalar("large_custom_options_offset", "Q")) > 1:
            custom = self.span(offset, operator.scalar("large_custom_options_size", "Q"))
        options, chosen = ({}, frozenset()) if is_custom else _options(operator)
        return Operator(kind, is_custom, inputs, outputs, intermediates, options, chosen, custom.tobytes())

    def tensor(self, tensor: Table) -> Tensor:
        name, code = tensor.text("name"), tensor.scalar("type", "b")
        type_name, is_variable = TYPE_NAMES.get(code, f"number {code}"), bool(tensor.scalar("is_variable", "B"))
        shape, signature = tensor.numbers("shape"), tensor.numbers("shape_signature")
        shape = shape if len(shape) == len(signature) or not signature else signature
        open_axes = tuple(axis for axis, size in enumerate(shape) if min(size, (signature or shape)[axis]) < 0)
        parameters, index = tensor.table("quantization", "QuantizationParameters"), tensor.scalar("buffer", "I")
        raw = self.buffers[_index(index, len(self.buffers), f"the tensor '{name}'", "buffer")] if index else None
        dtype, data, obstacle = _DTYPES.get(type_name), None, None
        if dtype is None:
            obstacle = f"has the type {type_name}"
        elif len(shape) > limits.RANK:
            obstacle = f"has more than {limits.RANK} axes"
        elif is_variable and raw is not None and raw.any():
            obstacle = "is a variable that has data"
        elif tensor.has("external_buffer"):
            obstacle = "is stored in another file"
        elif raw is not None and raw.size and not is_variable:
            data = self.constant(tensor, name, raw, dtype, _PACKED_BITS.get(type_name), shape)
        elif type_name in _PACKED_BITS:
            obstacle = f"has the type {type_name} but is not a constant"
        quantization = _quantization(parameters) if dtype is not None and dtypes.is_integer(dtype) else None
        if quantization and quantization.axis is not None and len(shape) == 1:  # old converters get a bias's axis wrong
            quantization = Quantization(quantization.scales, quantization.zero_points, 0)
        if quantization and quantization.axis is not None:
            channels = shape[_index(quantization.axis, len(shape), f"the tensor '{name}'", "axis")]
            if channels != len(quantization.scales):
                raise _Corrupt(f"the tensor '{name}' has {len(quantization.scales)} scales for {channels} channels")
        shape = tuple(size if size >= 0 else 1 for size in shape)
        has_rank = bool(shape or tensor.scalar("has_rank", "B"))
        return Tensor(
            name, type_name, dtype, shape, open_axes, has_rank, quantization, data, is_variable, obstacle, None
        )

    def constant(
        self, tensor: Table, name: str, raw: np.ndarray, dtype: np.dtype, bits: int | None, shape: tuple[int, ...]
    ) -> np.ndarray:
        try:
            if (sparsity := tensor.table("sparsity", "SparsityParameters")) is None:
                return elements(raw, dtype, bits, shape)
            limits.check_shape(shape, dtype, f"{self.label}: the sparse tensor '{name}'", MAX_DENSE_BYTES)
            levels = [_level(metadata) for metadata in sparsity.tables("dim_metadata", "DimensionMetadata")]
            order, block_map = sparsity.numbers("traversal_order"), sparsity.numbers("block_map")
            return densified(elements(raw, dtype, bits), shape, order, block_map, levels)
        except ValueError as error:
            raise _Corrupt(f"the data of the tensor '{name}' does not fit its shape ({error})") from None

    def signature(self, entry: Table, subgraphs: list[Subgraph]) -> Signature:
        index = _index(entry.scalar("subgraph_index", "I"), len(subgraphs), "a signature", "subgraph")
        inputs, outputs = (
            {
                item.text("name"): _index(
                    item.scalar("tensor_index", "I"), len(subgraphs[index].tensors), "a signature", "tensor"
                )
                for item in entry.tables(side, "TensorMap")
            }
            for side in ("inputs", "outputs")
        )
        return Signature(entry.text("signature_key"), index, inputs, outputs)

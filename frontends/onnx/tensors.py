"""Reads the tensors that a file stores: inline, in external files, or sparse."""

from __future__ import annotations

import math
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from ...errors import ModelError, UnsupportedError
from ...system.memory import MappedFile
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, DType
from ..external_data import external_path
from ..limits import check_shape
from . import limits


def element_type(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} is not an ONNX element type")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if dtype not in dtypes.NAMES:
        raise UnsupportedError(f"tensors of type {TensorProto.DataType.Name(code).lower()} are not supported")
    return dtype


def _bits(dtype: DType) -> int:
    if dtype not in dtypes.STORAGE_ONLY:
        return 8 * dtype.itemsize
    return (ml_dtypes.finfo if dtypes.is_float(dtype) else ml_dtypes.iinfo)(dtype).bits


class TensorReader:
    """External data is memory-mapped, and comes only from where `external_path` allows for the file `model`."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._files: dict[str, memoryview] = {}

    def read(self, tensor: TensorProto, raw_data: np.ndarray | None = None) -> np.ndarray:
        """`raw_data` is the field of that name, if it was cut out of the message."""
        dtype, shape, what = element_type(tensor.data_type), tuple(tensor.dims), f"the tensor '{tensor.name}'"
        check_shape(shape, dtype, what)
        count, bits = math.prod(shape), _bits(dtype)
        length = (count * bits + 7) // 8
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, length, what)
        elif not len(data := tensor.raw_data if raw_data is None else raw_data) and count:
            try:
                return numpy_helper.to_array(tensor)
            except (ValueError, TypeError, IndexError, OverflowError):
                raise ModelError(f"the data of {what} does not fit its shape {list(shape)}") from None
        if len(data) != length:
            raise ModelError(f"{what} has {len(data)} bytes of data, but its shape {list(shape)} needs {length}")
        if bits < 8:
            stream = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
            return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").view(dtype).reshape(shape)
        if dtype == BOOL:
            return np.frombuffer(data, np.uint8).astype(BOOL).reshape(shape)
        return np.frombuffer(data, dtype).reshape(shape)

    def read_sparse(self, sparse: SparseTensorProto) -> np.ndarray:
        values, indices, shape = self.read(sparse.values), self.read(sparse.indices), tuple(sparse.dims)
        what = f"the sparse tensor '{sparse.values.name}'"
        check_shape(shape, values.dtype, what, limits.SPARSE_BYTES)
        dense = np.zeros(shape, values.dtype)
        target, key = (dense.reshape(-1), indices[:, None]) if indices.ndim == 1 else (dense, indices)
        fits = values.ndim == 1 and key.shape == (values.size, target.ndim) and key.dtype.kind == "i"
        if not fits or ((key < 0) | (key >= target.shape)).any():
            raise ModelError(f"the indices of {what} do not fit its shape {list(shape)}")
        target[tuple(key.T)] = values
        return dense

    def _external(self, tensor: TensorProto, length: int, what: str) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or length)
        except ValueError:
            raise ModelError(f"the offset and the length of {what} must be numbers") from None
        if location not in self._files:
            self._files[location] = self._map(location, what)
        data = self._files[location]
        if not 0 <= offset <= offset + length <= len(data):
            raise ModelError(f"{what} lies beyond the end of '{location}'", "download or export that file again")
        return data[offset : offset + length]

    def _map(self, location: str, what: str) -> memoryview:
        if self._model is None:
            raise ModelError(f"{what} is stored in the file '{location}'", "pass the model's path, not its content")
        try:
            if (path := external_path(self._model, location)) is None:
                way_out = "keep the file itself beside the model, not a link to it"
                raise ModelError(f"{what} is stored in '{location}', which is outside the model's folder", way_out)
            if not path.is_file():
                raise ModelError(f"{what} is stored in '{location}', which is missing", "put it beside the model")
            with open(path, "rb") as file:
                return memoryview(MappedFile.of(file) if path.stat().st_size else b"")
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ModelError(f"{what} is stored in '{location}', which cannot be read: {error}") from None

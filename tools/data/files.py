"""Reads arrays from `.npy`, `.npz`, ONNX `.pb`, JSON and CSV files. It goes by their content."""

import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...system.files import read_file
from .tables import read_table

_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|P[1-6]\s", re.DOTALL)
_OTHER_FILES = (
    (rb"PK\x03\x04.{26}[^/]*/data\.pkl|\x80[\x02-\x05]", "a PyTorch or pickle file", "save the array with numpy.save"),
    (
        rb"PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)|\xd0\xcf\x11\xe0",
        "a workbook",
        "save it as CSV",
    ),
    (rb"....ftyp(avif|hei[cx]|mif1)", "an AVIF or HEIC picture", "convert it to PNG or JPEG"),
)


@dataclass(frozen=True)
class DataFile:
    """`values` holds arrays by their names in the file, with '' for an unnamed one. Lists are sequences or JSON."""

    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    is_text: bool = False  # text has no element type, and may be reshaped to fit an input
    picture: bytes | None = None


def read_data(path: Path) -> DataFile:
    data = read_file(path)
    if not data.strip():
        raise InputError(f"{path} is empty")
    refuse_placeholder(path, data)
    for pattern, kind, way_out in _OTHER_FILES:
        if re.match(pattern, data[:512], re.DOTALL):
            raise InputError(f"{path} is {kind}", way_out)
    if _PICTURE.match(data) and not re.match(rb"P\d\s+[A-Za-z]", data):
        return DataFile(path, picture=data)
    if data.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return DataFile(path, _read_numpy(path, data))
    text = decoded(data)
    if re.search(r"[\x00-\x08\x0e-\x1f]", text) or not text.strip():
        return DataFile(path, _read_protobuf(path, data))
    values = _read_json(path, text) if text.lstrip()[0] in "[{" else {"": read_table(path, text)}
    return DataFile(path, values, is_text=True)


def refuse_placeholder(path: Path, data: bytes) -> None:
    """Refuses a Git LFS pointer or a web page that was saved in place of the real file."""
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer", "run `git lfs pull` to fetch the real file")
    if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html)", data):
        raise InputError(f"{path} is an HTML page", "download the raw file")


def decoded(data: bytes) -> str:
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return data.decode(encoding, errors="replace")  # names may be in any code page


def _read_numpy(path: Path, data: bytes) -> dict[str, Any]:
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        values = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # numpy, zipfile and zlib each have their own
        if "pickle" in str(error):
            raise InputError(f"{path} holds Python objects, not numbers", "save arrays of a numeric type") from None
        raise InputError(f"{path} is damaged: {error or type(error).__name__}") from None
    if not values or not all(isinstance(value, np.ndarray) for value in values.values()):
        raise InputError(f"{path} is an archive, but not one of numpy arrays", "save a tensor with numpy.save")
    return values


def _read_protobuf(path: Path, data: bytes) -> dict[str, Any]:
    import onnx

    for kind in (onnx.TensorProto, onnx.SequenceProto):
        try:
            message: Any = kind.FromString(data)
            tensors = [message] if kind is onnx.TensorProto else message.tensor_values
            if tensors and not any(tensor.data_location for tensor in tensors):
                arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors]
                return {str(message.name): arrays[0] if kind is onnx.TensorProto else arrays}
        except Exception:  # protobuf has no magic number, so the only test is to parse it
            continue
    raise InputError(
        f"{path} is not a .npy, .npz, ONNX .pb, JSON or CSV file, or a picture",
        "raw bytes have no type or shape: wrap them with numpy.save",
    )


def _read_json(path: Path, text: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if isinstance(content, dict) and len(content) == 1 and isinstance(content.get("inputs"), dict):
        content = content["inputs"]
    named = content if isinstance(content, dict) and not _is_shaped(content) else {"": content}
    if not named:
        raise InputError(f"{path} holds no data")
    return {name: _shaped(path, value) if _is_shaped(value) else value for name, value in named.items()}


def _is_shaped(value: Any) -> bool:
    """`{"shape": [2, 2], "data": [1, 2, 3, 4]}`, as inference servers and JavaScript write a tensor."""
    return isinstance(value, dict) and "data" in value and ("shape" in value or "dims" in value)


def _shaped(path: Path, value: dict[str, Any]) -> np.ndarray:
    try:
        return np.reshape(value["data"], value["dims" if "dims" in value else "shape"])
    except (TypeError, ValueError) as error:
        raise InputError(f"the data in {path} do not have the shape that it gives: {error}") from None

"""Reads arrays from `.npy`, `.npz`, ONNX `.pb`, JSON and CSV files. It goes by their content."""

import csv
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...support.errors import InputError
from ...support.files import read_file
from ..terminal import report

_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*|P[1-6]\s", re.DOTALL)
_KINDS = "a .npy, .npz, ONNX .pb, JSON or CSV file, or a picture"
_WORDS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class DataFile:
    """`values` are by the names that the file gives them, and '' is no name. A list is a sequence or JSON's nesting."""

    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    is_text: bool = False  # so its numbers have no type of their own, and its shape is loose
    picture: bytes | None = None


def read_data(path: Path) -> DataFile:
    data = read_file(path)
    if not data.strip():
        raise InputError(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer", "run `git lfs pull` to fetch the real file")
    if _PICTURE.match(data) and not re.match(rb"P\d\s+[A-Za-z]", data):
        return DataFile(path, picture=data)
    if data.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return DataFile(path, _read_numpy(path, data))
    if (text := _as_text(data)) is not None:
        return DataFile(
            path, _read_json(path, text) if text.lstrip()[:1] in "[{" else {"": _read_csv(path, text)}, True
        )
    return DataFile(path, _read_protobuf(path, data))


def _as_text(data: bytes) -> str | None:
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = data.decode(encoding, errors="replace")  # a header may be in any code page
    return None if re.search(r"[\x00-\x08\x0e-\x1f]", text) or not text.strip() else text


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
        except Exception:  # protobuf has no mark, so the only test is to try
            continue
    raise InputError(f"{path} is not {_KINDS}", "raw bytes have no type or shape: wrap them with numpy.save")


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


def _number(cell: str, decimal_comma: bool) -> int | float | None:
    cell = cell.replace(",", ".") if decimal_comma else cell
    for kind in (int, float):
        try:
            return kind(cell) if "_" not in cell else None
        except ValueError:
            continue
    return _WORDS.get(cell.lower())


# A row of empty cells, Excel's hint, or a comment. A spreadsheet's error, such as #N/A or #DIV/0!, is not a comment.
_NO_DATA = re.compile(r"[\s,;]*|sep=.|\s*#(?!N/A|[A-Z/0]+[!?]|#+\s*[,;\t]).*")


def _read_csv(path: Path, text: str) -> list[list[Any]]:
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if not _NO_DATA.fullmatch(line)]
    last = re.sub(r'"[^"]*"', "", lines[-1][1]) if lines else ""
    delimiter = next((mark for mark in ";\t," if mark in last), None)
    try:
        split = [next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split() for _, line in lines]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from None
    rows = [[cell.strip().strip('"') for cell in row] for row in split]
    if all(len(row) > 1 and not row[-1] for row in rows):  # each line ends with a delimiter
        rows = [row[:-1] for row in rows]
    comma = delimiter in (";", "\t")
    if rows and _is_header(path, rows, comma):
        indexed = len(rows[0]) > 1 and not rows[0][0]  # pandas writes its index under an empty heading
        lines, rows = lines[1:], [row[indexed:] for row in rows[1:]]
    if not rows:
        raise InputError(f"{path} holds no numbers", f"give {_KINDS}")
    table = [[_number(cell, comma) for cell in row] for row in rows]
    for (line, _), cells, numbers in zip(lines, rows, table):
        if len(cells) != len(rows[0]):
            raise InputError(f"{path}, line {line}: {len(cells)} values, but the first row has {len(rows[0])}")
        if None in numbers:
            cell = cells[numbers.index(None)]
            raise InputError(
                f"{path}, line {line}: " + (f"'{cell[:40]}' is not a number" if cell else "a value is missing")
            )
    return table


def _is_header(path: Path, rows: list[list[str]], comma: bool) -> bool:
    first = rows[0]
    counted = [str(column) for column in range(len(first))]
    if all(_number(cell, comma) is None for cell in first) or (len(rows) > 1 and first == ["", *counted[:-1]]):
        return True
    if len(rows) == 1 or first != counted:
        return False
    # pandas numbers the columns that have no names. Whole numbers above decimals give that away.
    is_header = all(isinstance(_number(cell, comma), float) for cell in rows[1])
    if is_header or len(first) > 1:
        report("note", f"the first line of {path} counts from 0, and is taken as {'a header' if is_header else 'data'}")
    return is_header

"""Tells what a source is by its content, and says what to do with one that is not a model."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError, ModelError
from ..runtime.container import MAGIC
from ..system.files import read_file

Format = Literal["onnx", "tflite", "mlir", "module", "ldk"]

_HEAD = 4096
_IR = re.compile(rb'(\xef\xbb\xbf)?\s*(//|"?(builtin\.module|module|func\.func|pdl\.pattern)\b|[%#!]\w+\s*=)')
_FROM_TORCH = "export it with torch.onnx.export, and pass the .onnx file"
_FROM_KERAS = "convert it with tf.lite.TFLiteConverter or model.export(format='onnx'), and pass the result"
_UNPACK = "unpack it, and pass the .onnx or .tflite file inside"
_OTHER_FILES = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model", "run `git lfs pull` to fetch the real file"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", "an HTML or XML page", "download the raw model file"),
    (rb"PK\x03\x04.*(data\.pkl|constants\.pkl)|\x80[\x02-\x05]", "a PyTorch or pickle file", _FROM_TORCH),
    (rb"PK\x03\x04.*(metadata\.json|config\.json)|\x89HDF", "a Keras file", _FROM_KERAS),
    (rb"PK\x03\x04.*\.npy|\x93NUMPY", "a numpy data file", "name the model first, and give data with --input"),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh|.{257}ustar\W", "an archive", _UNPACK),
    (rb'....\0\0\0\0\{"|GGUF', "a file of weights with no graph", "export the model to ONNX, and pass that file"),
    (rb"\x89PNG|\xff\xd8\xff", "a picture", "name the model first, and give the picture with --input"),
    (rb"....ORTM", "in ONNX Runtime's own format", "pass the .onnx file that it was made from"),
    (rb'\s*\{\s*"', "JSON text", "pass an .onnx or .tflite file"),
)


@dataclass(frozen=True)
class Source:
    format: Format
    label: str  # how errors name it
    content: Any  # a Path, bytes, an onnx.ModelProto or a ModuleOp

    @property
    def path(self) -> Path | None:
        return self.content if isinstance(self.content, Path) else None

    @property
    def name(self) -> str:
        return self.path.name if self.path else ""

    @property
    def is_ir(self) -> bool:
        return self.format in ("mlir", "module")

    def read(self) -> bytes:
        return read_file(self.content) if self.path else self.content

    def serialized(self) -> bytes | None:
        """The model as bytes, from bytes or an onnx.ModelProto. None past protobuf's limit of 2 GB."""
        try:
            return self.content if isinstance(self.content, bytes) else self.content.SerializeToString()
        except Exception:  # each protobuf implementation raises a different exception
            return None


def open_source(source: Any, label: str = "the model") -> Source:
    if isinstance(source, Source):
        return source
    if "xdsl.dialects.builtin" in sys.modules and isinstance(source, sys.modules["xdsl.dialects.builtin"].ModuleOp):
        return Source("module", "the module", source)
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        return Source(_format_of(data[:_HEAD], label), label, data)
    if isinstance(source, str | os.PathLike):
        path = Path(os.fsdecode(source))
        if os.path.isdir(path):
            raise _folder_error(path)
        if not os.path.isfile(path):  # a pipe can be read only once
            return open_source(read_file(path), str(path))
        return Source(_format_of(read_file(path, _HEAD), str(path)), str(path), path.absolute())
    if "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
        return Source("onnx", label, source)
    raise InputError(
        f"a model is a path, bytes, an onnx.ModelProto or an xDSL ModuleOp, not {type(source).__name__}",
        _FROM_TORCH if hasattr(source, "state_dict") else None,
    )


def _format_of(head: bytes, label: str) -> Format:
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith(MAGIC[:4]):
        return "ldk"
    if not head.strip():
        raise ModelError(f"{label} is empty", "download or export it again")
    if _IR.match(head):
        return "mlir"
    for pattern, kind, way_out in _OTHER_FILES:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"{label} is {kind}; lowerdeck reads ONNX, TFLite and its own IR", way_out)
    return "onnx"  # ONNX files have no magic number


def _folder_error(folder: Path) -> InputError:
    inside = sorted(path for suffix in ("onnx", "tflite") for path in folder.glob(f"*.{suffix}"))
    way_out = f"pass a model file, such as {inside[0]}" if inside else "pass an .onnx or .tflite file"
    if not inside and (folder / "saved_model.pb").exists():
        way_out = f"it holds a TensorFlow SavedModel: {_FROM_KERAS}"
    return InputError(f"{folder} is a folder", way_out)

"""`-t onnx`: where the model and its weights go."""

import sys
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects import metadata
from ...errors import InputError
from ...exporting import to_onnx


def write_onnx(module: ModuleOp, opset: int | None, source: str, output: Path | None) -> None:
    """Weights that came from files of their own go to one again, unless the output is a pipe."""
    from ...backends.onnx import data_beside, is_too_large, write_model

    to_file, held = output is not None and str(output) != "-", metadata.read(module).external_data
    if not to_file and sys.stdout.isatty():
        raise InputError("an ONNX model is not text", "name a file with -o, or use a pipe")
    model = to_onnx(module, opset)
    if output is None or not to_file:
        if is_too_large(model):
            raise InputError("a model of 2 GB or more cannot go through a pipe", "name a file with -o")
        sys.stdout.buffer.write(model.SerializeToString())
        return
    weights = {(Path(source).parent / location).resolve() for location in held}
    for written in (output, data_beside(output)):
        if written.resolve() in weights:
            raise InputError(f"{written} holds the model's weights", "give the output another name")
    write_model(model, output, is_too_large(model) or (bool(held) and (output.is_file() or not output.exists())))

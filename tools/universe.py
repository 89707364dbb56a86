"""The plug-in that shows our dialects, passes and importers to plain `xdsl-opt`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend

from ..api import import_model
from ..dialects import DIALECTS
from ..passes.registry import own_passes


@dataclass(frozen=True)
class OnnxFrontend(Frontend):
    name = "onnx"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return import_model(input.read())


@dataclass(frozen=True)
class TfliteFrontend(OnnxFrontend):
    name = "tflite"


UNIVERSE = Universe(
    all_dialects=dict(DIALECTS),
    all_passes={name: lambda kind=kind: kind for name, kind in own_passes().items()},
    all_frontends={"onnx": lambda: OnnxFrontend, "tflite": lambda: TfliteFrontend},
)

"""The plug-in that shows our dialects, passes and importers to plain `xdsl-opt`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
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


def _loop_with_schedules() -> Dialect:
    """xDSL has a dialect named `gpu` of its own, so ours loads with the maps that its attributes are on."""
    loop, gpu = DIALECTS["loop"](), DIALECTS["gpu"]()
    return Dialect(loop.name, list(loop.operations), [*loop.attributes, *gpu.attributes])


UNIVERSE = Universe(
    all_dialects={name: load for name, load in DIALECTS.items() if name != "gpu"} | {"loop": _loop_with_schedules},
    all_passes={name: lambda kind=kind: kind for name, kind in own_passes().items()},
    all_frontends={"onnx": lambda: OnnxFrontend, "tflite": lambda: TfliteFrontend},
)

"""The plug-in that shows our dialects, passes and importers, and those of our own plug-ins, to plain `xdsl-opt`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend

from ..api import import_model
from ..dialects import DIALECTS
from ..dialects.custom import CUSTOM_OPS
from ..extensions import installed_rewrites
from ..passes.registry import Registry, Rewrite, own_passes
from ..passes.rewriting import PatternPass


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


def _as_pass(name: str, kind: type[Rewrite]) -> type[ModulePass]:
    """`xdsl-opt` knows only passes, so a pattern becomes one that takes the pattern's options."""
    if issubclass(kind, ModulePass):
        return kind
    from_spec = classmethod(lambda cls, spec: Registry({name: kind}).parse(str(spec))[0])
    return type(kind.__name__, (PatternPass,), {"name": name, "from_spec": from_spec, "__doc__": kind.__doc__})


def _plug_ins() -> tuple[dict[str, type[ModulePass]], dict[str, Callable[[], Dialect]]]:
    """Their passes and their ops, but for those whose names xDSL has taken."""
    passes = {name: _as_pass(name, kind) for name, kind in installed_rewrites().items() if name not in get_all_passes()}
    names = {op.dialect_name() for op in CUSTOM_OPS.values()} - get_all_dialects().keys()
    ops_of = lambda name: [op for op in CUSTOM_OPS.values() if op.dialect_name() == name]
    return passes, {name: lambda name=name: Dialect(name, [*ops_of(name)], []) for name in names}


_THEIR_PASSES, _THEIR_DIALECTS = _plug_ins()
_DIALECTS = {name: load for name, load in DIALECTS.items() if name != "gpu"} | {"loop": _loop_with_schedules}
UNIVERSE = Universe(
    all_dialects=_DIALECTS | _THEIR_DIALECTS,
    all_passes={name: lambda kind=kind: kind for name, kind in (own_passes() | _THEIR_PASSES).items()},
    all_frontends={"onnx": lambda: OnnxFrontend, "tflite": lambda: TfliteFrontend},
)

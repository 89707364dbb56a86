"""From a command's flags to a model that runs: loaded, found in the cache, or compiled. Only the last loads xDSL."""

import os
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...cache import Cache, Request, default_folder
from ...errors import InputError
from ...frontends.options import ImportOptions
from ...frontends.sources import Source, open_source
from ...machines import DEFAULT_TARGET, target_named
from ...runtime import CompiledModel, Model, Signature, binding
from ...runtime.saved import open_saved
from ...system.threads import thread_count
from ..console.display import printable
from .arguments import wants_remarks

if TYPE_CHECKING:
    from ...driver import Compilation


@dataclass(frozen=True)
class Opened:
    model: Model
    label: str
    target: str
    threads: int
    seconds: float
    how: str  # "compiled", "loaded" or "cached"
    compilation: "Compilation | None" = None  # if this process set one up

    @property
    def heading(self) -> str:
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" * (not target_named(self.target).takes_device)
        return f"{printable(self.label)} on {self.target}{threads}"


def open_model(flags: Namespace, use_cache: bool = False, on_stage: Callable[[str, Any], None] | None = None) -> Opened:
    source = open_source(flags.model)
    if source.format == "ldk":
        return load_model(source, flags)
    target, threads, start = flags.target or DEFAULT_TARGET, thread_count(flags.threads), time.perf_counter()
    compilation, how = None, "cached"

    def set_up() -> "Compilation":
        from .compiling import compilation_of

        return compilation or compilation_of(flags, source)

    def compile() -> Model:
        nonlocal compilation, how, start
        from .compiling import compiled

        compilation, how, start = set_up(), "compiled", time.perf_counter()
        return compiled(replace(compilation, on_stage=on_stage) if on_stage else compilation)[0]

    if use_cache and not flags.load and not flags.passes and flags.conv_strategy is None and not wants_remarks(flags):
        if flags.constant or flags.state or flags.precision or flags.schedules:
            options = (compilation := set_up()).options
        else:
            options = ImportOptions(source.label, dict(flags.shape), {}, tuple(flags.expose) or None)
        request = Request(
            source, options, target_named(target)("host", threads, flags.device or "", flags.device_profile or "")
        )
        model = Cache(default_folder()).model(request, compile)
        if how == "cached" and isinstance(model, CompiledModel) and source.format == "onnx":
            model.variants.recipe = lambda departure: set_up().variant(departure)
    else:
        model = compile()
        target = set_up().target
    return Opened(model, source.label, target, threads, time.perf_counter() - start, how, compilation)


def protect_model(model: str | None, output: Path | None) -> None:
    if model and output and os.path.isfile(model) and os.path.isfile(output) and os.path.samefile(model, output):
        raise InputError(f"{output} is the model itself", "give the output another name")


def refuse_compile_flags(source: Source, flags: Namespace) -> None:
    """Refuses compile flags on an `.ldk` file, but for `--shape` on random inputs and `--constant` on its source."""
    refused = ["expose", "state", "load", "passes", "remarks", "count_patterns", "conv_strategy", "device_profile"]
    refused += ["precision", "schedules"]
    refused += [] if hasattr(flags, "source") else ["constant"]
    if given := [name.replace("_", "-") for name in refused if getattr(flags, name, None)]:
        raise InputError(
            f"{source.label} is already compiled, so --{given[0]} cannot apply",
            "give it to `lowerdeck compile`",
        )


def load_model(source: Source, flags: Namespace) -> Opened:
    refuse_compile_flags(source, flags)
    start = time.perf_counter()
    saved, _ = open_saved(source.content, source.label)
    if flags.target not in (None, saved.target):
        raise InputError(f"{source.label} is compiled for the target '{saved.target}', not '{flags.target}'")
    threads = getattr(flags, "threads", None) or saved.threads_here
    model = CompiledModel.from_saved(saved, source.label, threads, getattr(flags, "device", None) or "")
    return Opened(model, source.label, saved.target, threads, time.perf_counter() - start, "loaded")


def fed_signature(opened: Opened, flags: Namespace) -> Signature:
    """The signature that input files and random inputs are fitted to."""
    signature = opened.model.signature
    if opened.how != "loaded" or not flags.shape:
        return signature
    slots, symbols = {slot.name: slot for slot in signature.inputs if slot.form == "tensor"}, binding.Symbols()
    for name, shape in flags.shape:
        if name not in slots:
            raise InputError(f"the model has no input named '{name}'", f"its inputs are {list(slots)}")
        binding.check_shape(slots[name], f"the input '{name}'", shape, symbols)
    sized = lambda shape: shape and tuple(symbols[size][0] if size in symbols else size for size in shape)
    return replace(signature, inputs=tuple(replace(slot, shape=sized(slot.shape)) for slot in signature.inputs))


def reference_for(opened: Opened, flags: Namespace) -> "Compilation | None":
    """The compilation to check against. An `.ldk` file needs its source: `--source`, or the file that it names."""
    if opened.how != "loaded":
        if flags.source:
            raise InputError(f"--source is for an .ldk file, and {opened.label} is not one")
        return opened.compilation
    assert isinstance(opened.model, CompiledModel)
    name = Path(opened.model.source_name).name
    nearby = (path for path in (Path(flags.model).parent / name, Path(name)) if path.is_file())
    if (path := flags.source or next(nearby, None)) is None:
        return None
    from ...frontends.importing import outline_of
    from .compiling import compilation_of

    compilation = replace(compilation_of(flags, open_source(path)), target=opened.target, threads=opened.threads)
    names = tuple(info.name for info in opened.model.outputs)
    if compilation.source.is_ir or names == tuple(slot.name for slot in outline_of(compilation.source).outputs):
        return compilation
    return replace(compilation, options=replace(compilation.options, outputs=names))

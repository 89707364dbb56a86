"""From a command's flags to a compiled model."""

import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...driver import Compilation, forced_strategy
from ...errors import InputError
from ...extensions import installed_rewrites, load_files
from ...frontends.importing import checked_options, outline_of, with_speed
from ...frontends.options import ImportOptions
from ...frontends.sources import Source, open_source
from ...machines import DEFAULT_TARGET
from ...passes.pipeline import Step
from ...passes.target import SetTarget
from ...runtime import Model
from ...system.threads import thread_count
from ..console.display import progress, report
from ..data.feeding import split_assignment, value_for
from ..data.files import read_data
from ..data.fitting import fitted


def import_options(flags: Namespace, source: Source) -> ImportOptions:
    constants = dict(_constant(text, source) for text in flags.constant)
    options = checked_options(source.label, dict(flags.shape), constants, flags.expose or None, dict(flags.state))
    return with_speed(options, vars(flags).get("precision") or "f32", vars(flags).get("schedules"))


def _constant(text: str, source: Source) -> tuple[str, Any]:
    if source.is_ir:
        raise InputError(
            f"{source.label} is IR, whose constants are already chosen", "give them when the model is imported"
        )
    outline = outline_of(source)
    slots = {slot.name: slot for slot in (*outline.inputs, *outline.weights.values())}
    name, path = split_assignment(text, slots)
    if name is None or (file := read_data(path)).picture:
        raise InputError(f"--constant takes NAME=FILE with a file of numbers, not '{text}'")
    return name, fitted(slots[name], value_for(name, file), file)


def pipeline_of(flags: Namespace) -> list[Step]:
    registry = load_files(flags.load)
    if flags.load and not flags.passes and (unused := [x for x in registry.users if x not in installed_rewrites()]):
        report("note", f"--load only registers passes; to run them, add -p {','.join(unused)}")
    return registry.parse(",".join(flags.passes))


def target_of_flags(flags: Namespace, steps: Sequence[Step]) -> str:
    """That of `--target`, or else the one that the pipeline sets."""
    return flags.target or next((step.kind for step in steps if isinstance(step, SetTarget)), DEFAULT_TARGET)


def compilation_of(flags: Namespace, source: Source | None = None) -> Compilation:
    steps = pipeline_of(flags)
    source = source or open_source(flags.model)
    if source.format == "ldk":
        raise InputError(f"{source.label} is already compiled", "give the model that it was compiled from")
    extra = {} if flags.conv_strategy is None else {"optimize": [forced_strategy(flags.conv_strategy)]}
    compilation = Compilation(
        source, import_options(flags, source), target_of_flags(flags, steps), thread_count(flags.threads), extra
    )
    return replace(compilation, steps=steps, device=flags.device or "", device_profile=flags.device_profile or "")


@contextmanager
def reporting(compilation: Compilation) -> Iterator[Compilation]:
    """The same compilation, with a progress line."""
    label = compilation.source.label
    with progress(f"importing {label}") as show:

        def on_stage(stage: str, module: Any) -> None:
            show(f"compiling {label}: {stage} is done")
            compilation.on_stage(stage, module)

        yield replace(compilation, on_stage=on_stage)


def compiled(compilation: Compilation) -> tuple[Model, float]:
    """The model and the seconds that it took."""
    start = time.perf_counter()
    with reporting(compilation) as reported:
        return reported.model(), time.perf_counter() - start

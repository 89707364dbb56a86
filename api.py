"""`compile`, `import_model` and `export_onnx`: what callers may pass, and what they get."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from .cache import Request, cache_at
from .driver import Compilation, forced_strategy
from .extensions import registry
from .frontends.importing import checked_options, with_speed
from .frontends.sources import open_source
from .machines.cpus import cpu_named
from .machines.gpus import check_profile, device_named
from .runtime import CompiledModel, Model
from .system.threads import thread_count

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | ModuleOp"
Rewrites: TypeAlias = str | Sequence[ModulePass | RewritePattern | str]


def compile(
    source: ModelSource,
    target: str = "cpu",
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    threads: int | None = None,
    passes: Rewrites | Mapping[str, Rewrites] | None = None,
    cpu: str = "host",
    device: int | str | None = None,
    device_profile: str | None = None,
    conv_strategy: str | None = None,
    precision: str = "f32",
    schedules: "str | os.PathLike[str] | None" = None,
    cache: "bool | str | os.PathLike[str]" = False,
) -> Model:
    """Compiles an ONNX or TFLite model, or IR from any phase.

    `shapes` fixes inputs' open sizes, `constants` pins inputs or replaces initializers, and `outputs` names the
    tensors to return in place of the model's own. `state` maps inputs to the outputs that feed them from call to call.
    `threads=None` uses the cores that the process may run on.
    `passes` is a pipeline, as a list or as `-p` takes it. A dict puts passes after the phases that are its keys.
    `cpu` names the least processor that a saved or pickled model must run on. `cache` keeps the result for later
    processes, in the user's cache folder or in the one given.
    On a GPU, `device` is a number or a name from `lowerdeck devices`, and `device_profile` overrides its profile,
    which for "cuda" and "rocm" is an architecture.
    `conv_strategy` forces one way to compute every convolution. With `precision="bf16"`, products may round their
    factors to bfloat16. `schedules` is a file that `lowerdeck tune` wrote.
    """
    opened = open_source(source)
    options = with_speed(checked_options(opened.label, shapes, constants, outputs, state), precision, schedules)
    steps, extra = ((), {}) if passes is None else registry().placed(passes)
    if conv_strategy is not None:
        extra = {**extra, "optimize": [forced_strategy(conv_strategy), *extra.get("optimize", ())]}
    threads, cpu, device = thread_count(threads), cpu_named(cpu), device_named(device)
    profile = "" if device_profile is None else device_profile
    check_profile(profile)
    compilation = Compilation(
        opened, options, target, threads, extra, cpu=cpu, device=device, device_profile=profile, steps=steps
    )
    if cache is False or compilation.users_passes:
        return compilation.model()
    request = Request(opened, options, compilation.wanted)
    model = cache_at(cache).model(request, compilation.model)
    return compilation.with_recipe(model) if isinstance(model, CompiledModel) and not model.variants.recipe else model


def import_model(
    source: ModelSource,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
) -> ModuleOp:
    """The model as a verified module of the `nn` dialect. The options are those of `compile`."""
    opened = open_source(source)
    return Compilation(opened, checked_options(opened.label, shapes, constants, outputs, state)).imported()


def export_onnx(module: ModelSource, *, opset: int | None = None) -> "onnx.ModelProto":
    """A module of the `nn` dialect, or any other source of `compile`, as a standard ONNX model of this opset."""
    from .exporting import to_onnx

    return to_onnx(import_model(module), opset)

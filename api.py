"""`compile` and `import_model`: what callers may pass, and what they get."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from .driver import Compilation
from .frontends.importing import checked_options
from .frontends.sources import open_source
from .passes.rewriting import as_passes
from .runtime import Model
from .support.errors import InputError

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | ModuleOp"
Rewrites: TypeAlias = Sequence[ModulePass | RewritePattern]

MAX_THREADS = 1024


def compile(
    source: ModelSource,
    target: str = "cpu",
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    passes: Rewrites | Mapping[str, Rewrites] | None = None,
) -> Model:
    """Compiles an ONNX or TFLite model, or IR from any phase.

    `shapes` fixes inputs' open sizes, `constants` pins inputs or replaces initializers, and `outputs` names the
    tensors to return in place of the model's own. `threads=None` uses the cores that the process may run on.
    `passes` run on the imported module; a dict places each list after the phase that is its key.
    """
    opened = open_source(source)
    options = checked_options(opened.label, shapes, constants, outputs)
    placed = passes if isinstance(passes, Mapping) else {None: () if passes is None else passes}
    extra = {phase: as_passes(rewrites) for phase, rewrites in placed.items()}
    return Compilation(opened, options, target, thread_count(threads), extra).model()


def import_model(
    source: ModelSource,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
) -> ModuleOp:
    """The model as a verified module of the `nn` dialect. The options are those of `compile`."""
    opened = open_source(source)
    return Compilation(opened, checked_options(opened.label, shapes, constants, outputs)).imported()


def thread_count(threads: Any) -> int:
    if threads is None:
        return min(
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_THREADS
        )
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)

"""The back end of `torch.compile`. PyTorch finds it by its entry point, and nothing else imports it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError
from .compiled import CompiledGraph
from .graphs import Graph

_OPTIONS = ("threads", "conv_strategy", "cache")


def backend(
    module: Any, examples: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> CompiledGraph:
    """`module` is one graph that TorchDynamo has captured. `mode` tunes Inductor, and means nothing here."""
    if unknown := sorted(set(options or ()) - set(_OPTIONS)):
        raise InputError(f"the back end has no option '{unknown[0]}'", f"its options are {', '.join(_OPTIONS)}")
    return CompiledGraph(Graph(module, examples), dict(options or {}))

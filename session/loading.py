"""Gets a session's model. One that is in the cache loads without the compiler."""

import os
from functools import partial
from typing import TYPE_CHECKING

from ..cache import Request, cache_at
from ..frontends.kept_source import KeptSource, keep
from ..frontends.sources import Source
from ..runtime import CompiledModel, Model
from ..runtime.variants import Departure, may_depart

if TYPE_CHECKING:
    from ..driver import Compilation


def model_for(request: Request, cache: "bool | str | os.PathLike[str]") -> Model:
    def compile() -> Model:
        return _compilation(request, request.source).model()

    model = compile() if cache is False else cache_at(cache).model(request, compile)
    is_hit = isinstance(model, CompiledModel) and not model.variants.recipe
    if is_hit and request.source.format == "onnx" and may_depart(model.signature) and (kept := keep(request.source)):
        assert isinstance(model, CompiledModel)
        model.variants.recipe = partial(_variant, Request(kept.source, request.options, request.target), kept)
    return model


def _compilation(request: Request, source: Source) -> "Compilation":
    from ..driver import Compilation

    target = request.target
    return Compilation(source, request.options, target.kind, target.threads, device=target.device)


def _variant(request: Request, kept: KeptSource, departure: Departure) -> Model:
    return _compilation(request, kept.unchanged()).variant(departure)

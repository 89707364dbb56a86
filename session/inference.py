"""The session itself."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from ..cache import Request
from ..errors import InputError, RunError
from ..frontends.options import ImportOptions
from ..frontends.sources import open_source
from ..machines.target import target_named
from ..system.threads import thread_count
from .declarations import ModelMetadata, NodeArg, completed, read_declarations, size_names
from .loading import model_for
from .options import RunOptions, SessionOptions
from .providers import CPU, Providers, chosen_provider
from .values import IOBinding, OrtValue, as_values, known


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. `cache` is as for `compile`, but it is on by default."""

    def __init__(
        self,
        path_or_bytes: "str | os.PathLike[str] | bytes",
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        cache: "bool | str | os.PathLike[str]" = True,
        **ignored: Any,
    ) -> None:
        self._source, self._cache = open_source(path_or_bytes), cache
        if self._source.format != "onnx":
            raise InputError(f"{self._source.label} is not an ONNX model", "use lowerdeck.compile or lowerdeck.load")
        if not isinstance(sess_options, SessionOptions | None):
            given = f"{type(sess_options).__module__}.{type(sess_options).__name__}"
            raise InputError(f"sess_options cannot be a {given}", "make it with lowerdeck.onnxruntime.SessionOptions")
        self._options = options = sess_options or SessionOptions()
        self._threads = thread_count(options.intra_op_num_threads or None)
        self._declared = declared = read_declarations(self._source)
        self._inputs = [options._overridden(arg) for arg in declared.inputs]
        shapes = {
            new.name: tuple(dim if isinstance(dim, int) else -1 for dim in new.shape)
            for new, old in zip(self._inputs, declared.inputs)
            if new != old
        }
        constants = {name: np.array(array) for name, array in options._initializers.items()}
        self._import_options = ImportOptions(self._source.label, shapes, constants)
        self._positions = {arg.name: at for at, arg in enumerate(declared.outputs)}
        self._provider = None
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        if (provider := chosen_provider(providers, provider_options)) != self._provider:
            target = target_named(provider.target)("host", self._threads, provider.device)
            self._model = model_for(Request(self._source, self._import_options, target), self._cache)
            self._provider = provider

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them for None."""
        if run_options is None and output_names is None:
            return self._model.run(input_feed)
        return self._run(output_names, input_feed, run_options)

    def _run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None, out: Any = None
    ) -> list[Any]:
        if options is not None and options.terminate:
            raise RunError("the run was not started, since its options say to terminate")
        if isinstance(names, str | dict):
            raise InputError("output_names must be a list of names, or None", "call run(None, feed) for every output")
        positions = [self._positions[known(name, self._positions, "output")] for name in names or ()]
        results = self._model.run(feed, out)
        return [results[at] for at in positions] if positions else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = output_names or list(self._positions)
        return as_values(names, self._run(names, input_dict_ort_values, run_options))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not (names := list(iobinding._outputs)):
            raise InputError("no output is bound", "call bind_output for each that you want")
        out = {name: array for name, array in iobinding._outputs.items() if array is not None}
        iobinding._results = as_values(names, self._run(names, iobinding._inputs, run_options, out or None))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_copy, self._inputs))

    def get_outputs(self) -> list[NodeArg]:
        names = size_names(self._inputs, self._model.inputs)
        return [_copy(completed(arg, info, names)) for arg, info in zip(self._declared.outputs, self._model.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_copy, self._declared.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return replace(self._declared.about, custom_metadata_map=self._model.metadata)

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        assert self._provider
        return {self._provider.name: deepcopy(self._provider.options)} | {CPU: {}}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def end_profiling(self) -> str:
        """No profile is written, so there is no file to name."""
        return ""

    def disable_fallback(self) -> None:
        """A session never changes its provider by itself."""

    enable_fallback = disable_fallback


def _copy(arg: NodeArg) -> NodeArg:
    """Programs fill in the open sizes of a shape that they are given."""
    return NodeArg(arg.name, arg.type, list(arg.shape))

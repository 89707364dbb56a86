# pyright: reportMissingImports=false
"""Runs a captured graph. It compiles at the first call, with the weights as constants, and again if they change."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from .. import api
from ..errors import UnsupportedError
from ..runtime import Model
from ..runtime.signature import states_of
from ..system.threads import Lock
from .exporting import Export, input_name
from .graphs import RUN_EAGERLY, Graph
from .tensors import as_array, as_tensor
from .weights import stamp

_MOST_VALUES = 3  # that a weight may have before it becomes an input
_MOST_EXPORTS, _MOST_MODELS, _MOST_SHAPES = 8, 8, 4096
_NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)


class CompiledGraph:
    """TorchDynamo calls one of these for every instance of a module's class, each with its own weights."""

    def __init__(self, graph: Graph, options: dict[str, Any]) -> None:
        self._graph, self._options, self._lock = graph, options, Lock()
        self._exports: list[Export] = []
        self._models: dict[Hashable, Model] = {}
        self._seen: dict[int, set[Hashable]] = {at: set() for at in graph.weights}  # for those that are constants
        self._inputs = [at for at in graph.operands if at not in self._seen]
        self._chosen: dict[Hashable, Export] = {}  # by the sizes and settings of earlier calls

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        graph = self._graph
        results: list[Any] = [None] * len(graph.results)
        with self._lock:
            export = self._export_for(arguments)
            model, inputs = self._model_for(export, arguments) if graph.computed else None, self._inputs
        if model:
            outputs = model.run({input_name(at): as_array(arguments[at]) for at in inputs})
            for at, output in zip(graph.computed, outputs, strict=True):
                results[at] = output.item() if isinstance(graph.results[at], _NUMBERS) else as_tensor(output)
        for at, view in zip(graph.viewed, graph.views(*arguments) if graph.views else ()):
            results[at] = view
        if graph.final_grad_mode is not None:
            torch.set_grad_enabled(graph.final_grad_mode)
        return tuple(results)

    def _export_for(self, arguments: Sequence[Any]) -> Export:
        key = [getattr(arguments[at], "shape", arguments[at]) for at in self._inputs]
        key = (*key, *(arguments[at].item() for at in self._graph.settings))
        if key in self._chosen:
            return self._chosen[key]
        export = next((export for export in self._exports if export.suits(arguments)), None)
        if export is None:
            self._exports = [export := Export(self._graph, arguments), *self._exports][:_MOST_EXPORTS]
            self._chosen.clear()
        if len(self._chosen) < _MOST_SHAPES:
            self._chosen[key] = export
        return export

    def _model_for(self, export: Export, arguments: Sequence[Any]) -> Model:
        stamps = {at: stamp(arguments[at]) for at in self._seen}
        if (model := self._models.get((export, *stamps.values()))) is None:
            self._release_restless(stamps)
            constants = {input_name(at): as_array(arguments[at]) for at in self._seen}
            options = {"threads": torch.get_num_threads(), **self._options}
            model = api.compile(export.model, constants=constants, **options)
            if states_of(model.signature.inputs):
                raise UnsupportedError(
                    "the graph draws random numbers, which would not follow PyTorch's generator",
                    f"call .eval() on the module, or {RUN_EAGERLY}",
                )
            self._models[export, *(stamps[at] for at in self._seen)] = model
            if len(self._models) > _MOST_MODELS:
                del self._models[next(iter(self._models))]
        return model

    def _release_restless(self, stamps: dict[int, Hashable]) -> None:
        """Makes inputs of the weights that cannot be watched, or that would have the graph compile again and again."""
        for at, value in stamps.items():
            self._seen[at].add(value)
        if released := [at for at, seen in self._seen.items() if None in seen or len(seen) > _MOST_VALUES]:
            warnings.warn(
                f"{len(released)} weights keep changing, or share their memory with something other than PyTorch, so "
                "lowerdeck reads them in every call, which is slower. copy.deepcopy gives a module memory of its own",
                stacklevel=2,
            )
            self._seen = {at: seen for at, seen in self._seen.items() if at not in released}
            self._inputs, self._models = self._inputs + released, {}

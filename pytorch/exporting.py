# pyright: reportMissingImports=false
"""A captured graph as an ONNX model, through PyTorch's own exporter."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch

from ..errors import UnsupportedError
from .graphs import RUN_EAGERLY, Graph, open_axes

_OPSET = 21


def input_name(position: int) -> str:
    return f"argument_{position}"


class Export:
    """Weights are inputs of `model`, so one export serves any values of them."""

    def __init__(self, graph: Graph, arguments: Sequence[Any]) -> None:
        if not find_spec("onnxscript"):
            raise UnsupportedError("PyTorch's exporter to ONNX needs onnxscript", "pip install onnxscript")
        self._settings = {at: arguments[at].item() for at in graph.settings}
        self._graph, program = graph, _exported(graph, arguments, self._settings)
        if changed := program.exported_program.graph_signature.user_inputs_to_mutate:
            raise UnsupportedError(
                f"the graph changes {len(changed)} of its inputs, parameters or buffers in place",
                f"call .eval() on the module, or {RUN_EAGERLY}",
            )
        self.model = program.model_proto
        # The exporter may assume more of the sizes than TorchDynamo checks, and ONNX does not record that.
        traced = [node.meta["val"] for node in program.exported_program.graph.find_nodes(op="placeholder")]
        self._sizes = _sizes(traced[len(traced) - len(graph.operands) :])  # constants come first
        symbols = [size for size in self._sizes if isinstance(size, torch.SymInt)]
        self._shapes = symbols[0].node.shape_env if symbols else None
        self._guards = self._shapes and self._shapes.produce_guards_expression(symbols)
        asserted = self._shapes.deferred_runtime_asserts.values() if self._shapes else ()
        self._assertions = [item.expr for group in asserted for item in group]  # which the exporter drops

    def suits(self, arguments: Sequence[Any]) -> bool:
        pairs = list(zip(self._sizes, _sizes([arguments[at] for at in self._graph.operands]), strict=True))
        if any(arguments[at].item() != value for at, value in self._settings.items()):
            return False
        if any(isinstance(traced, int) and traced != size for traced, size in pairs):
            return False
        sizes = [size for traced, size in pairs if not isinstance(traced, int)]
        values = {traced.node.expr: size for traced, size in pairs if not isinstance(traced, int)}
        current = (self._shapes.replace(assertion) for assertion in self._assertions if self._shapes)
        if not all(assertion.subs(values) for assertion in current if assertion.free_symbols <= values.keys()):
            return False
        return not self._shapes or not self._guards or self._shapes.evaluate_guards_expression(self._guards, sizes)


def _sizes(values: Sequence[Any]) -> list[Any]:
    return [size for value in values for size in (value.shape if isinstance(value, torch.Tensor) else [value])]


def _exported(graph: Graph, arguments: Sequence[Any], settings: dict[int, float]) -> Any:
    class Computed(torch.nn.Module):
        def forward(self, *operands: Any) -> list[Any]:
            values = dict(zip(graph.operands, operands))
            values |= {at: values[owner].shape[axis] for at, (owner, axis) in graph.sizes.items()}
            values |= {at: SimpleNamespace(item=lambda value=value: value) for at, value in settings.items()}
            results = graph.module.forward(*(values[at] for at in range(len(values))))
            return [results[at] for at in graph.computed]

    def freedom(example: Any) -> Any:
        free = torch.export.Dim.AUTO
        return dict.fromkeys(open_axes(example), free) if isinstance(example, torch.Tensor) else free

    operands = [arguments[at] for at in graph.operands]
    try:
        with _quiet(), torch.inference_mode(False), torch.no_grad():
            return torch.onnx.export(
                Computed().eval(),
                tuple(x.detach().contiguous() if isinstance(x, torch.Tensor) else x for x in operands),
                input_names=list(map(input_name, graph.operands)),
                dynamic_shapes=(tuple(freedom(graph.arguments[at]) for at in graph.operands),) if operands else None,
                opset_version=_OPSET,
                dynamo=True,
                optimize=False,  # lowerdeck does the same folding much sooner
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot export the graph to ONNX: {reason:.300}", RUN_EAGERLY) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about a call that the user did not make."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.setLevel(level)

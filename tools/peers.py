"""ONNX Runtime and LiteRT, for `bench` and `check`. They are optional, and the compiler never uses them."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from ..frontends.sources import Source
from ..support.errors import InputError, LowerdeckError

# By format: the peer's name, its module, and what pip calls it.
PEERS = {
    "onnx": ("onnxruntime", "onnxruntime", "onnxruntime"),
    "tflite": ("litert", "ai_edge_litert", "ai-edge-litert"),
}

Runner = Callable[[], list[Any]]


class PeerError(LowerdeckError):
    """The other runtime cannot run the model."""


def installed_peer(source: Source) -> str | None:
    return PEERS[source.format][0] if source.format in PEERS and find_spec(PEERS[source.format][1]) else None


def require_peer(name: str, source: Source) -> None:
    if source.format not in PEERS or PEERS[source.format][0] != name:
        raise InputError(f"{name} cannot read the format of {source.label}", "leave out --against")
    if not installed_peer(source):
        raise InputError(f"{name} is not installed", f"pip install {PEERS[source.format][2]}")


def peer_runner(
    source: Source,
    inputs: Mapping[str, Any],
    threads: int = 1,
    outputs: Sequence[str] | None = None,
    plain: bool = False,
) -> Runner:
    """A function that runs the model on these inputs, whose first result is ready. `plain` avoids fast kernels."""
    try:
        with _quiet(), warnings.catch_warnings(action="ignore"):
            run = (_onnxruntime if source.format == "onnx" else _litert)(source, inputs, threads, outputs, plain)
            first = [run()]
    except Exception as error:  # they have no common base
        cause = " ".join(str(error).split())[:400]
        raise PeerError(f"{PEERS[source.format][0]} cannot run {source.label}: {cause}") from None
    return lambda: first.pop() if first else run()


@contextmanager
def _quiet() -> Iterator[None]:
    """Both log to the process's standard error from native code."""
    sys.stderr.flush()
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)


def _onnxruntime(
    source: Source, inputs: Mapping[str, Any], threads: int, outputs: Sequence[str] | None, plain: bool
) -> Runner:
    import onnx
    import onnxruntime

    ort: Any = onnxruntime
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if plain:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = str(source.path) if source.path else source.read()
    if outputs is not None:
        model = onnx.load(source.path, format="protobuf") if source.path else onnx.load_from_string(source.read())
        declared = {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in declared)
        content = model.SerializeToString()
    session = ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    feeds = {name: value for name, value in inputs.items() if value is not None}
    return lambda: session.run(outputs and list(outputs), feeds)


def _litert(
    source: Source, inputs: Mapping[str, Any], threads: int, outputs: Sequence[str] | None, plain: bool
) -> Runner:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def load(kernels: Any) -> Any:
        loaded = Interpreter(
            model_content=source.read(),
            num_threads=threads,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=outputs is not None,
        )
        for detail in loaded.get_input_details():
            loaded.resize_tensor_input(detail["index"], inputs[detail["name"]].shape)
        loaded.allocate_tensors()
        return loaded

    try:
        model = load(OpResolverType.BUILTIN_REF if plain else OpResolverType.AUTO)
    except RuntimeError:  # some custom operators exist only in the default delegate
        model = load(OpResolverType.AUTO)
    feeds = {detail["index"]: inputs[detail["name"]] for detail in model.get_input_details()}
    indices = [detail["index"] for detail in model.get_output_details()]
    if outputs is not None:
        by_name = {detail["name"]: detail["index"] for detail in model.get_tensor_details()}
        indices = [by_name[name] for name in outputs]

    def run() -> list[Any]:
        for index, array in feeds.items():
            model.set_tensor(index, array)
        model.invoke()
        return [model.get_tensor(index) for index in indices]

    return run

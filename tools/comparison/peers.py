"""ONNX Runtime and LiteRT, for `bench` and `check`. They are optional, and the compiler never uses them."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...errors import InputError, LowerdeckError
from ...frontends.options import ImportOptions
from ...frontends.sources import Source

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
    source: Source, options: ImportOptions, inputs: Mapping[str, Any], threads: int = 1, plain: bool = False
) -> Runner:
    """A function that runs the model on these inputs, whose first result is ready. `plain` avoids fast kernels."""
    try:
        with _quiet(), warnings.catch_warnings(action="ignore"):
            run = (_onnxruntime if source.format == "onnx" else _litert)(source, options, inputs, threads, plain)
            first = [run()]
    except Exception as error:  # the runtimes' exceptions have no common base class
        cause = " ".join(str(error).split())[:400]
        raise PeerError(f"{PEERS[source.format][0]} cannot run {source.label}: {cause}") from None
    return lambda: first.pop() if first else run()


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences standard error, to which both runtimes log from native code."""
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
    source: Source, options: ImportOptions, inputs: Mapping[str, Any], threads: int, plain: bool
) -> Runner:
    import onnx
    import onnxruntime

    ort: Any = onnxruntime
    ort.disable_telemetry_events()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 4
    if plain:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    feeds = {name: value for name, value in {**options.constants, **inputs}.items() if value is not None}
    content, outputs = str(source.path) if source.path else source.read(), list(options.outputs or ())
    if outputs or options.constants:
        model = _with_external_data(source.path) if source.path else onnx.load_from_string(source.read())
        declared = {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in declared)
        for stored in model.graph.initializer:  # most initializers cannot be fed as inputs
            if stored.name in feeds:
                stored.CopyFrom(onnx.numpy_helper.from_array(feeds.pop(stored.name), stored.name))
        content = model.SerializeToString()
    session = ort.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
    return lambda: session.run(outputs or None, feeds)


def _with_external_data(path: Path) -> Any:
    """Loads external weights with our own reader, since `onnx` refuses the symlinks in Hugging Face's cache."""
    import onnx

    from ...frontends.onnx.tensors import TensorReader

    model, reader = onnx.load(path, format="protobuf", load_external_data=False), TensorReader(path)
    for stored in model.graph.initializer:
        if stored.data_location == onnx.TensorProto.EXTERNAL:
            stored.CopyFrom(onnx.numpy_helper.from_array(reader.read(stored), stored.name))
    onnx.load_external_data_for_model(model, str(path.parent))  # for tensors in attributes and subgraphs
    return model


def _litert(source: Source, options: ImportOptions, inputs: Mapping[str, Any], threads: int, plain: bool) -> Runner:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    inputs, outputs = {**options.constants, **inputs}, options.outputs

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

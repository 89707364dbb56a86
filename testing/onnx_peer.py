"""A module's ONNX form as a subject of a property test: run in ONNX Runtime, or imported again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper
from xdsl.dialects.builtin import ModuleOp

from .. import api
from ..errors import RunError, UnsupportedError
from ..passes.interface import signature_of
from ..tensors import dtypes
from .counterexamples import NothingCompared, Recorder, Run, Subject
from .oracle import run_interpreted
from .values import Inputs, trial_inputs

_NOT_NUMPYS = dtypes.STORAGE_ONLY | {dtypes.BF16}  # which ONNX Runtime neither takes nor gives
# It has few kernels for float64, and some of those keep fewer digits.
TYPES = tuple(dtype for dtype in dtypes.NAMES if dtype not in _NOT_NUMPYS and dtype != dtypes.F64)


def _seen(module: ModuleOp, inputs: Inputs) -> list[np.ndarray]:
    """Every tensor that the interpreter takes or computes. It raises RunError for a fault."""
    run_interpreted(module, inputs, recorder := Recorder())
    values = [*inputs.values(), *recorder.seen.values()]
    return [np.asarray(x) for value in values for x in (value if isinstance(value, list) else [value])]


def finite_trials(module: ModuleOp, count: int, seed: int) -> Iterator[Inputs]:
    """ONNX leaves many operators' results on NaN and infinities unspecified, and those of all on a fault."""
    for inputs in trial_inputs(module, count, seed):
        try:
            arrays = _seen(module, inputs)
        except RunError:
            continue
        if all(np.isfinite(array.astype(float)).all() for array in arrays):
            yield inputs


def exported(module: ModuleOp, opset: int | None = None) -> onnx.ModelProto:
    """It raises NothingCompared for a module that is refused."""
    try:
        model = api.export_onnx(module, opset=opset)
    except UnsupportedError as refusal:
        raise NothingCompared(refusal) from refusal
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise RunError(f"onnx.checker rejects the model: {error}") from None
    return model


def _spell_out_sigmoids(graph: onnx.GraphProto) -> None:
    """By the operator's definition, since ONNX Runtime's own kernel loses the digits of a small result."""
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _spell_out_sigmoids(attribute.g)
        if node.op_type != "Sigmoid":
            nodes.append(node)
            continue
        (x,), (y,) = node.input, node.output
        steps = [("Neg", [x]), ("Exp", [f"{y}/0"]), ("Sub", [x, x]), ("Exp", [f"{y}/2"]), ("Add", [f"{y}/1", f"{y}/3"])]
        nodes += [helper.make_node(kind, inputs, [f"{y}/{at}"]) for at, (kind, inputs) in enumerate(steps)]
        nodes.append(helper.make_node("Reciprocal", [f"{y}/4"], [y]))
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def in_onnxruntime(opset: int | None = None) -> Subject:
    """Nothing is compared where ONNX Runtime lacks a kernel for a type, or refuses an empty tensor."""
    import onnxruntime

    def subject(module: ModuleOp) -> Run:
        options, model = onnxruntime.SessionOptions(), exported(module, opset)
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        _spell_out_sigmoids(model.graph)
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:
            if "NOT_IMPLEMENTED" in str(error):
                raise NothingCompared(error) from error
            raise RunError(f"ONNX Runtime rejects the model: {error}") from None

        signature = signature_of(module)
        if any(slot.dtype in _NOT_NUMPYS for slot in (*signature.inputs, *signature.outputs)):
            raise NothingCompared(None)

        def run(inputs: Inputs) -> list[Any]:
            try:
                return list(session.run(None, inputs))
            except Exception as error:
                if any(not array.size for array in _seen(module, inputs)):
                    raise NothingCompared(error) from error
                raise RunError(f"ONNX Runtime fails: {error}") from None

        return run

    return subject


def imported_again(opset: int | None = None, target: str = "interp", threads: int = 1) -> Subject:
    return lambda module: api.compile(exported(module, opset), target, threads=threads).run

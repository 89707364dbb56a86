"""Builds small ONNX models and compares lowerdeck with ONNX Runtime on them."""

import lowerdeck
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


class Fed:
    """An input that arrives at run time. The listed axes are declared open."""

    def __init__(self, array, open_axes=()):
        self.array, self.open_axes = np.asarray(array), open_axes

    def declared(self, name):
        shape = [f"{name}_{axis}" if axis in self.open_axes else size for axis, size in enumerate(self.array.shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.array.dtype), shape)


def noise(*shape, dtype=np.float32, scale=1.0):
    return (np.random.default_rng([7, *shape]).normal(size=shape) * scale).astype(dtype)


def fed(*shape, open_axes=(), **options):
    return Fed(noise(*shape, **options), open_axes)


def floats(*values):
    return np.array(values, np.float32)


def one_node(op_type, *inputs, opset=18, outputs=1, domain="", **attributes):
    """The model and its feeds. An input is a `Fed`, a constant, or None where it is omitted."""
    names = ["" if value is None else f"in{position}" for position, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs) if name}
    results = [f"out{position}" for position in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "the_node", domain=domain, **attributes)],
        "test",
        [value.declared(name) for name, value in given.items() if isinstance(value, Fed)],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in given.items() if not isinstance(x, Fed)],
    )
    imports = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return model, {name: value.array for name, value in given.items() if isinstance(value, Fed)}


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def peer(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(got, want, tolerance=1e-4):
    assert len(got) == len(want)
    for ours, theirs in zip(got, want):
        if isinstance(theirs, list):
            assert_close(ours, theirs, tolerance)
        elif theirs.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance)


def assert_matches_peer(model, *runs, target, tolerance=1e-4):
    compiled = lowerdeck.compile(model, target=target)
    for feeds in runs:
        assert_close(compiled.run(feeds), peer(model, feeds), tolerance)


def op_names(model, **options):
    return [op.name for op in lowerdeck.import_model(model, **options).walk() if op.name.startswith("nn.")]

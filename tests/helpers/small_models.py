"""Small ONNX models for the tests of the API and the commands."""

import numpy as np
import onnx

ADD = "m (float[n, 3] a, float[n, 3] b) => (float[n, 3] y) { y = Add(a, b) }"
CLASSIFIER = """m (float[batch, 3, 8, 8] image) => (float[batch, 5] scores) {
    [conv1] c1 = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
    [relu1] r1 = Relu(c1)
    [conv2] c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2)
    [skip] joined = Add(c2, r1)
    [squash] squashed = Tanh(joined)
    [pool] pooled = GlobalAveragePool(squashed)
    [flatten] flat = Flatten(pooled)
    [dense] logits = Gemm(flat, w3)
    [softmax] scores = Softmax(logits)
}"""


def from_text(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "my.ops" : 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def classifier():
    rng = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 3, 3), "w3": (8, 5)}
    return from_text(CLASSIFIER, **{name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()})


def saved(model, path):
    path.write_bytes((from_text(model) if isinstance(model, str) else model).SerializeToString())
    return path


def image(batch=1):
    return np.random.default_rng(1).uniform(-1, 1, (batch, 3, 8, 8)).astype(np.float32)


def onnxruntime_outputs(model, feeds, names=None):
    import onnxruntime

    copy = onnx.ModelProto.FromString(model.SerializeToString())
    known = {value.name for value in copy.graph.output}
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names or () if name not in known)
    return onnxruntime.InferenceSession(copy.SerializeToString()).run(names, feeds)

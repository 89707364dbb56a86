"""Writes layer.onnx, one dense layer."""

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    layer (float[96, 256] x) => (float[96, 512] y) {
        [dense] sums = MatMul(x, weights)
        [activate] y = Relu(sums)
    }
""")
weights = np.random.default_rng(0).normal(0, 0.1, (256, 512)).astype(np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
onnx.save(model, "layer.onnx")

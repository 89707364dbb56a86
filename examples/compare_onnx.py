"""Runs two ONNX models of one float input in ONNX Runtime, and compares their outputs."""

import sys

import numpy as np
import onnx
import onnxruntime

results = []
for path in sys.argv[1:]:
    print(f"{path}:", *(node.op_type for node in onnx.load(path).graph.node))
    session = onnxruntime.InferenceSession(path)
    (x,) = session.get_inputs()
    results.append(session.run(None, {x.name: np.random.default_rng(0).random(x.shape, np.float32)}))
np.testing.assert_allclose(*results, rtol=1e-4)
print("the outputs agree")

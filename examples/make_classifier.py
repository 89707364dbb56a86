"""Writes classifier.onnx, which tells horizontal, vertical and diagonal lines apart."""

import numpy as np
import onnx

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 18]>
classifier (float[batch, 1, 16, 16] image) => (float[batch, 3] scores) {
    matches = Conv(image, lines)
    strongest = GlobalMaxPool(matches)
    logits = Flatten(strongest)
    scores = Softmax(logits)
}""")
lines = np.zeros((3, 1, 3, 3), np.float32)
lines[0, 0, 1, :] = lines[1, 0, :, 1] = 2
lines[2, 0] = 2 * np.eye(3)
model.graph.initializer.append(onnx.numpy_helper.from_array(lines, "lines"))
onnx.save(model, "classifier.onnx")

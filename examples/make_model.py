"""Writes head.onnx, the end of a language model: it scores 4000 words for each of 64 tokens, and keeps the last row."""

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    head (float[64, 256] hidden) => (float[1, 4000] next_word) <int64[1] last = {-1}, int64[1] end = {64}> {
        [activate] active = Relu(hidden)
        [score] scores = MatMul(active, words)
        [keep_last] row = Slice(scores, last, end)
        [normalize] next_word = Softmax(row)
    }
""")
words = np.random.default_rng(0).normal(0, 0.1, (256, 4000)).astype(np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(words, "words"))
onnx.save(model, "head.onnx")

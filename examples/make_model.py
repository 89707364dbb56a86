"""Writes head.onnx, the end of a language model: it scores 4000 words for each of 64 tokens, and keeps 250."""

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    head (float[64, 256] hidden) => (float[64, 250] next_word)
    <int64[1] start = {0}, int64[1] end = {250}, int64[1] axis = {1}> {
        [activate] active = Relu(hidden)
        [score] scores = MatMul(active, words)
        [shortlist] common = Slice(scores, start, end, axis)
        [normalize] next_word = Softmax(common)
    }
""")
words = np.random.default_rng(0).normal(0, 0.1, (256, 4000)).astype(np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(words, "words"))
onnx.save(model, "head.onnx")

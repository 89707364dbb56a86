"""Writes product.onnx, which transposes two large matrices to get a small product."""

import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    product (float[512, 8] a, float[16, 512] b) => (float[8, 16] y) {
        left = Transpose(a)
        right = Transpose(b)
        [multiply] y = MatMul(left, right)
    }
""")
onnx.save(model, "product.onnx")

"""Writes clouds.onnx, which measures how far each of 2048 points is from a cloud of as many."""

import onnx

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18, "my.ops" : 1]>
    clouds (float[2048, 3] points, float[2048, 3] cloud) => (float[2048] distances) {
        [search] squares = my.ops.Nearest(points, cloud)
        [root] distances = Sqrt(squares)
    }
""")
onnx.save(model, "clouds.onnx")

"""An op with a kernel of its own: each point's squared distance to the nearest point of a cloud."""

import numpy as np
from lowerdeck.frontends import onnx
from lowerdeck.loops import Body, Loops, Scalar
from lowerdeck.rewriting import CustomOp, Graph, SSAValue, TensorType, Value, custom_op, expect, operand_def, result_def


@custom_op
class NearestOp(CustomOp):
    """%y = points.nearest %points, %cloud : tensor<{n}xf32>"""

    name = "points.nearest"
    points = operand_def(TensorType)
    cloud = operand_def(TensorType)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(points: TensorType, cloud: TensorType) -> TensorType:
        expect(points.dtype == cloud.dtype and points.dtype.kind == "f", "it needs floats of one type")
        expect(points.shape[1:] == cloud.shape[1:] == (3,), "it needs two lists of points in three dimensions")
        return points.with_shape(points.shape[:1])

    @staticmethod
    def evaluate(points: np.ndarray, cloud: np.ndarray) -> np.ndarray:
        return np.square(points[:, None] - cloud).sum(2).min(1, initial=np.inf)

    @staticmethod
    def expand(points: Value, cloud: Value) -> Value:
        gaps = points.reshape([points.shape[0], 1, 3]) - cloud
        return (gaps * gaps).reduce("add", [2]).reduce("min", [1])

    @staticmethod
    def build_kernel(loops: Loops, points: SSAValue, cloud: SSAValue) -> SSAValue:
        def element(body: Body, index: list) -> Scalar:
            point = [body.read(points, [index[0], axis]) for axis in range(3)]

            def distance(other: int) -> Scalar:
                x, y, z = (point[axis] - body.read(cloud, [other, axis]) for axis in range(3))
                return x * x + y * y + z * z

            return body.reduce("min", [cloud.type.shape[0]], distance)

        return loops.tabulate(NearestOp.infer_type(points.type, cloud.type), element)


@onnx.converter("Nearest", domain="my.ops")
def nearest_from_onnx(graph: Graph, node: onnx.Node) -> Value:
    return node.input(0).apply(NearestOp, node.input(1))

"""A new op with its lowering, and converters that make it from custom ONNX and TFLite operators."""

import numpy as np
from lowerdeck.frontends import onnx, tflite
from lowerdeck.rewriting import (
    CustomOp,
    Graph,
    TensorType,
    Value,
    custom_op,
    expect,
    nn,
    operand_def,
    param,
    result_def,
)


@custom_op
class SnakeOp(CustomOp):
    """x + sin²(alpha x) / alpha, an activation of audio models.

    %y = audio.snake %x <alpha=0.5> : tensor<4xf32>
    """

    name = "audio.snake"
    input = operand_def(TensorType)
    alpha: float = param(1.0)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(x: TensorType, *, alpha: float) -> TensorType:
        expect(x.dtype.kind == "f" and alpha != 0, "it needs floats, and an alpha other than 0")
        return x

    @staticmethod
    def evaluate(x: np.ndarray, *, alpha: float) -> np.ndarray:
        return x + np.sin(alpha * x) ** 2 / alpha

    @staticmethod
    def expand(x: Value, *, alpha: float) -> Value:
        wave = (x * alpha).apply(nn.SinOp)
        return x + wave * wave / alpha


@onnx.converter("Snake", domain="my.ops")
def snake_from_onnx(graph: Graph, node: onnx.Node) -> Value:
    return node.input(0).apply(SnakeOp, alpha=node.real("alpha", 1.0))


@tflite.converter("Snake", custom=True)
def snake_from_tflite(graph: Graph, node: tflite.Node) -> Value:
    return node.input(0).apply(SnakeOp, alpha=node.real("alpha", 1.0))

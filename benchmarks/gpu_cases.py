"""Products, convolutions and two whole networks with random weights, as lists of ONNX operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)


class Network:
    """Its input is the array `x`, and its output is the last step's."""

    def __init__(self, *shape: int, dtype: str = "float32") -> None:
        self.dtype, self.steps = dtype, list[tuple[str, list[str], str, dict[str, Any]]]()
        self.arrays = {"x": RANDOM.standard_normal(shape, np.float32).astype(dtype)}

    def constant(self, array: np.ndarray) -> str:
        self.arrays[name := f"w{len(self.arrays)}"] = array
        return name

    def weights(self, *shape: int, terms: int = 100) -> str:
        return self.constant((RANDOM.standard_normal(shape, np.float32) / terms**0.5).astype(self.dtype))

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.steps.append((operator, list(inputs), name := f"v{len(self.steps)}", attributes))
        return name

    def conv(self, x: str, inputs: int, outputs: int, window: int, stride: int = 1) -> str:
        weights = self.weights(outputs, inputs, window, window, terms=inputs * window**2)
        return self("Conv", x, weights, self.weights(outputs), strides=[stride] * 2, pads=[window // 2] * 4)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self("Gemm", x, self.weights(outputs, inputs, terms=inputs), self.weights(outputs), transB=1)

    def model(self) -> onnx.ModelProto:
        (_, x), *weights = self.arrays.items()
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph = helper.make_graph(
            [helper.make_node(operator, inputs, [name], **rest) for operator, inputs, name, rest in self.steps],
            "case",
            [helper.make_tensor_value_info("x", kind, x.shape)],
            [helper.make_tensor_value_info(self.steps[-1][2], kind, None)],
            [numpy_helper.from_array(array, name) for name, array in weights],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def matmul(rows: int, terms: int, columns: int, dtype: str = "float32") -> Network:
    net = Network(rows, terms, dtype=dtype)
    net("MatMul", "x", net.weights(terms, columns, terms=terms))
    return net


def convolution(batch: int, side: int, inputs: int, outputs: int, window: int) -> Network:
    net = Network(batch, inputs, side, side)
    net.conv("x", inputs, outputs, window)
    return net


def resnet(side: int, blocks: tuple[int, ...]) -> Network:
    """Of bottleneck blocks, with batch normalisation folded away."""
    net, channels = Network(1, 3, side, side), 64
    x = net("MaxPool", net("Relu", net.conv("x", 3, channels, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, count in enumerate(blocks):
        for block in range(count):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = net("Relu", net.conv(net("Relu", net.conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else net.conv(x, channels, 4 * width, 1, stride)
            x, channels = net("Relu", net("Add", net.conv(y, width, 4 * width, 1), shortcut)), 4 * width
    net.linear(net("Flatten", net("GlobalAveragePool", x)), channels, 1000)
    return net


def transformer(tokens: int, width: int, layers: int) -> Network:
    """An encoder with heads of 64."""
    net, x = Network(tokens, width), "x"
    reshaped = lambda x, *shape: net("Reshape", x, net.constant(np.array(shape)))
    swapped = lambda x: net("Transpose", x, perm=[0, 2, 1, 3])
    normalized = lambda x: net("LayerNormalization", x, net.weights(width, terms=1), net.weights(width))
    for _ in range(layers):
        heads = [swapped(reshaped(net.linear(x, width, width), 1, tokens, -1, 64)) for _ in "qkv"]
        attended = reshaped(swapped(net("Attention", *heads)), tokens, width)
        x = normalized(net("Add", x, net.linear(attended, width, width)))
        x = normalized(net("Add", x, net.linear(net("Gelu", net.linear(x, width, 4 * width)), 4 * width, width)))
    return net


CASES: dict[str, Callable[[], Network]] = {
    "matmul 4096³": partial(matmul, 4096, 4096, 4096),
    "matmul 4096³, float16": partial(matmul, 4096, 4096, 4096, "float16"),
    "matmul 1×4096×4096": partial(matmul, 1, 4096, 4096),
    "conv 3×3, 1×56², 64→64": partial(convolution, 1, 56, 64, 64, 3),
    "conv 3×3, 32×14², 256→256": partial(convolution, 32, 14, 256, 256, 3),
    "conv 1×1, 32×28², 512→128": partial(convolution, 32, 28, 512, 128, 1),
    "ResNet-50, batch 1": partial(resnet, 224, (3, 4, 6, 3)),
    "BERT-base, 128 tokens": partial(transformer, 128, 768, 12),
}
SMALL_CASES: dict[str, Callable[[], Network]] = {
    "matmul 64³, float16": partial(matmul, 64, 64, 64, "float16"),
    "a small ResNet": partial(resnet, 16, (1,)),
    "a small transformer": partial(transformer, 16, 128, 1),
}

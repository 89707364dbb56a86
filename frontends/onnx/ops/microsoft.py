"""The fused operators that ONNX Runtime's optimisers leave in a file, apart from attention."""

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....support.dtypes import I32
from ... import activations
from ..node import Node
from ..registry import converter
from .normalization import inverse_deviation, moments, normalized
from .products import gemm, scaled_matmul, swapped
from .windows import convolution

DOMAIN = "com.microsoft"


def plus(x: Value, addend: Value | None) -> Value:
    return x if addend is None else x + addend.cast(x.dtype)


@converter("Gelu", "BiasGelu", "FastGelu", domain=DOMAIN)
def gelu(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return activations.gelu(plus(x.widened(), node.optional_input(1)), node.op_type == "FastGelu").cast(x.dtype)


@converter("QuickGelu", domain=DOMAIN)
def quick_gelu(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return activations.swish(x.widened(), node.real("alpha", 1.702)).cast(x.dtype)


@converter("BiasSplitGelu", domain=DOMAIN)
def gated_gelu(graph: Graph, node: Node) -> Value:
    x = plus(node.input(0).widened(), node.input(1))
    halves = x.reshape([*x.shape[:-1], 2, x.shape[-1] // 2])
    return (halves.take(-2, 0) * activations.gelu(halves.take(-2, 1), False)).cast(node.input(0).dtype)


@converter("BiasAdd", domain=DOMAIN)
def bias_add(graph: Graph, node: Node) -> Value:
    return node.input(0) + node.input(1) + node.input(2)


@converter("FusedMatMul", "TransposeMatMul", domain=DOMAIN)
def fused_matmul(graph: Graph, node: Node) -> Value:
    def operand(position: int, letter: str) -> Value:
        x = node.input(position)
        x = x.move_axis(0, -2) if node.flag(f"transBatch{letter}") and x.rank > 2 else x
        return swapped(x, node.flag(f"trans{letter}"))

    return scaled_matmul(node, operand(0, "A"), operand(1, "B"))


def _activated(node: Node, x: Value, settings: list[float]) -> Value:
    match node.string("activation", ""):
        case "":
            return x
        case "Relu":
            return x.maximum(0)
        case "Sigmoid" | "Tanh" as name:
            return x.apply(nn.SigmoidOp if name == "Sigmoid" else nn.TanhOp)
        case "LeakyRelu":
            return activations.leaky_relu(x, settings[0])
        case "HardSigmoid":
            return activations.hard_sigmoid(x, settings[0], settings[1])
        case "Clip":
            return x.clip(settings[0], settings[1])
        case name:
            raise node.unsupported(f"its activation {name!r} is not supported")


@converter("FusedConv", domain=DOMAIN)
def fused_convolution(graph: Graph, node: Node) -> Value:
    return _activated(node, plus(convolution(graph, node), node.optional_input(3)), node.reals("activation_params", []))


@converter("FusedGemm", domain=DOMAIN)
def fused_gemm(graph: Graph, node: Node) -> Value:
    settings = [node.real(name) for name in ("activation_alpha", "activation_beta") if node.has(name)]
    return _activated(node, gemm(graph, node), settings)


@converter("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_layer_normalization(graph: Graph, node: Node) -> list[Value]:
    x, center = node.input(0), node.op_type == "SkipLayerNormalization"
    total = plus(plus(x.widened(), node.input(1)), node.optional_input(4 if center else 3))
    y = normalized(node, total, [total.rank - 1], center, 1e-12) * node.input(2).cast(total.dtype)
    mean, variance = moments(total, [-1]) if center else (total.mean([-1]), (total * total).mean([-1]))
    statistics = [mean, inverse_deviation(variance, node.real("epsilon", 1e-12))]
    return [plus(y, node.optional_input(3) if center else None).cast(x.dtype), *statistics, total.cast(x.dtype)]


@converter("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(graph: Graph, node: Node) -> list[Value]:
    tokens, segments, segment_table = node.input(0), node.optional_input(1), node.optional_input(4)
    mask, positions, dtype = node.optional_input(7), node.optional_input(8), node.input(2).dtype
    node.expect(tokens.rank == 2, "its tokens must be [batch, sequence]")
    node.ignore("mask_index_type")
    total = plus(
        node.input(2).gather(tokens).widened(),
        node.input(3).gather(graph.iota(tokens.shape[1]) if positions is None else positions),
    )
    if segments is not None and segment_table is not None:
        total = plus(total, segment_table.gather(segments))
    y = plus(normalized(node, total, [2], epsilon=1e-12) * node.input(5).cast(total.dtype), node.input(6))
    if mask is None:
        lengths = graph.full(tokens.shape[:1], 0, I32)
    else:
        lengths = mask.equal(1).cast(I32).reduce("add", [1], keep=False)
    return [y.cast(dtype), lengths, total.cast(dtype)]

"""The fused operators that ONNX Runtime's optimisers leave in a file, apart from attention."""

from collections.abc import Callable, Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.windows import spans
from ....symbolic import sizes
from ....tensors.dtypes import I32
from ... import activations
from ..node import Node
from ..registry import converter
from .activations import NAMED_ACTIVATIONS
from .generators import triangle
from .indexing import gather_tuples
from .normalization import inverse_deviation, moments, normalized
from .products import gemm, numpy_matmul, scaled_matmul, swapped
from .sampling import grid_sample
from .windows import channels_last, convolution, convolved, geometry

DOMAIN = "com.microsoft"

# These began as Microsoft operators, and joined the standard unchanged.
converter("GatherND", domain=DOMAIN)(gather_tuples)
converter("GridSample", domain=DOMAIN)(grid_sample)
converter("Trilu", domain=DOMAIN)(triangle)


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


@converter("GatedAdd", domain=DOMAIN)
def gated_add(graph: Graph, node: Node) -> Value:
    return node.input(0) + node.input(1) * node.input(2)


@converter("GemmFastGelu", domain=DOMAIN)
def matmul_with_gelu(graph: Graph, node: Node) -> Value:
    y = plus(numpy_matmul(node, node.input(0).widened(), node.input(1).widened()), node.optional_input(2))
    return activations.gelu(y, approximate=True).cast(node.input(0).dtype)


@converter("FusedMatMul", "TransposeMatMul", domain=DOMAIN)
def fused_matmul(graph: Graph, node: Node) -> Value:
    def operand(position: int, letter: str) -> Value:
        x = node.input(position)
        x = x.move_axis(0, -2) if node.flag(f"transBatch{letter}") and x.rank > 2 else x
        return swapped(x, node.flag(f"trans{letter}"))

    return scaled_matmul(node, operand(0, "A"), operand(1, "B"))


def _activated(node: Node, x: Value, settings: Sequence[float]) -> Value:
    name = node.string("activation", "")
    if not name:
        return x
    if name == "Clip":
        node.expect(len(settings) == 2, "its Clip needs two bounds")
        return x.clip(*settings)
    if name.lower() not in NAMED_ACTIVATIONS:
        raise node.unsupported(f"its activation {name!r} is not supported")
    function, defaults = NAMED_ACTIVATIONS[name.lower()]
    return function(x.widened(), *settings[: len(defaults)], *defaults[len(settings) :]).cast(x.dtype)


@converter("FusedConv", domain=DOMAIN)
def fused_convolution(graph: Graph, node: Node) -> Value:
    return _activated(node, plus(convolution(graph, node), node.optional_input(3)), node.reals("activation_params", []))


@converter("FusedGemm", domain=DOMAIN)
def fused_gemm(graph: Graph, node: Node) -> Value:
    name = node.string("activation", "").lower()
    defaults = NAMED_ACTIVATIONS[name][1] if name in NAMED_ACTIVATIONS else ()
    keys = ("activation_alpha", "activation_gamma" if name == "selu" else "activation_beta")
    node.ignore("activation_alpha", "activation_beta", "activation_gamma")
    return _activated(node, gemm(graph, node), [node.real(key, default) for key, default in zip(keys, defaults)])


@converter("NhwcConv", domain=DOMAIN)
def channels_last_convolution(graph: Graph, node: Node) -> Value:
    return plus(convolved(node, node.input(0), node.input(1).move_axis(-1, 1)), node.optional_input(2))


def pooled(node: Node, x: Value, kind: str) -> Value:
    """Channels-last, with ONNX Runtime's reading of `auto_pad`, which differs from the standard's in two corners."""
    window = node.integers("kernel_shape")
    node.expect(len(window) == x.rank - 2, f"its kernel_shape does not fit an input of rank {x.rank}")
    how = geometry(node, len(window))
    if how["pads"] == "valid":  # ONNX Runtime applies ceil_mode even here
        how["pads"] = [(0, 0)] * len(window)
    elif isinstance(how["pads"], str):  # ONNX Runtime centres windows that leave pixels over
        for axis, (span, stride) in enumerate(zip(spans(tuple(window), how["dilations"]), how["strides"]), 1):
            spare = (x.shape[axis] - 1) % stride + 1 - span - (how["pads"] == "same_lower")
            skipped = sizes.maximum(spare, 0) // 2 if sizes.at_most(span + 2, stride) else 0
            x = x.slice(axis, skipped, x.shape[axis] - skipped)
    return x.apply(nn.PoolOp, kind=kind, window=window, ceil_mode=node.flag("ceil_mode"), **how)


@converter("NhwcMaxPool", domain=DOMAIN)
def channels_last_max_pool(graph: Graph, node: Node) -> Value:
    return pooled(node, node.input(0), "max")


@converter("GroupNorm", "SkipGroupNorm", domain=DOMAIN)
def group_normalization(graph: Graph, node: Node) -> list[Value]:
    given, groups, is_last = node.input(0), node.integer("groups"), node.flag("channels_last", True)
    node.expect(given.rank == 4 and groups >= 1, "it takes an image of rank 4 and at least one group")
    x = given.widened() if is_last else channels_last(node, given.widened())
    batch, height, width, channels = x.shape
    if (skip := node.optional_input(3)) is not None:
        x = plus(x, skip.unsqueeze([1, 2]) if skip.rank == 2 else skip if is_last else skip.move_axis(1, -1))
    x = plus(x, node.optional_input(4))
    y = normalized(node, x.reshape([batch, height * width, groups, channels // groups]), [1, 3]).reshape(x.shape)
    y = plus(y * node.input(1).cast(y.dtype), node.input(2))
    y = activations.swish(y, 1.0) if node.flag("activation") else y
    return [(result if is_last else result.move_axis(-1, 1)).cast(given.dtype) for result in (y, x)]


@converter("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_layer_normalization(graph: Graph, node: Node) -> list[Value | None]:
    x, center = node.input(0), node.op_type == "SkipLayerNormalization"
    total = plus(plus(x.widened(), node.input(1)), node.optional_input(4 if center else 3))
    y = normalized(node, total, [total.rank - 1], center, 1e-12) * node.input(2).cast(total.dtype)
    statistics: list[Value | None] = [None, None]
    if node.wants_output(1) or node.wants_output(2):
        zeros = graph.full([*total.shape[:-1], 1], 0, total.dtype)
        mean, variance = moments(total, [-1]) if center else (zeros, (total * total).mean([-1]))
        statistics = [mean, inverse_deviation(variance, node.real("epsilon", 1e-12))]
    return [plus(y, node.optional_input(3) if center else None).cast(x.dtype), *statistics, total.cast(x.dtype)]


def embedded(node: Node, real: Callable[[int, Value], Value], positions: Value | None) -> list[Value]:
    """Computes EmbedLayerNormalization. `real` dequantises values that come from the input at a given position."""
    tokens, segments, mask = node.input(0), node.optional_input(1), node.optional_input(7)
    graph = tokens.graph
    node.expect(tokens.rank == 2, "its tokens must be [batch, sequence]")

    def rows(position: int, indices: Value) -> Value:
        graph.require_all(indices >= 0, "an index is out of range")
        return real(position, node.input(position).gather(indices))

    total = rows(2, tokens) + rows(3, graph.iota(tokens.shape[1]) if positions is None else positions)
    if node.has_input(4) and segments is not None:
        total = total + rows(4, segments)
    y = normalized(node, total, [2], epsilon=1e-12) * real(5, node.input(5)) + real(6, node.input(6))
    if mask is None:
        return [y, graph.full(tokens.shape[:1], 0, I32), total]
    return [y, mask.equal(1).cast(I32).reduce("add", [1], keep=False), total]


@converter("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(graph: Graph, node: Node) -> list[Value]:
    node.ignore("mask_index_type")
    y, lengths, total = embedded(node, lambda _, x: x.widened(), node.optional_input(8))
    return [y.cast(node.input(2).dtype), lengths, total.cast(node.input(2).dtype)]

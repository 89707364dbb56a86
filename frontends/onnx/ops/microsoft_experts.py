"""ONNX Runtime's mixtures of experts: a loop over the experts that some token chose, each on its own tokens."""

from collections.abc import Callable

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Expr, Size
from ....tensors.dtypes import F32, I64, U8
from ... import activations
from ...compositions import along_rows, sorted_positions
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, plus
from .microsoft_blocks import bit_width, unpacked

Layer = Callable[[Value, Size], Value]  # from rows of tokens and the number of an expert


def _layer(node: Node, weights_of: Callable[[Size], Value], bias_position: int) -> Layer:
    bias = node.optional_input(bias_position)
    return lambda x, expert: plus(
        x @ weights_of(expert).cast(x.dtype).transpose([1, 0]), None if bias is None else bias.take(0, expert)
    )


def _float_layer(node: Node, number: int, depth: Size) -> Layer:
    weights = node.input(2 * number)
    node.expect(weights.rank == 3, "its weights must have rank 3")
    shape = [weights.shape[1] * weights.shape[2] // depth, depth]  # older files state the two sizes the other way round
    return _layer(node, lambda expert: weights.take(0, expert).reshape(shape), 2 * number + 1)


def _quantized_layer(node: Node, number: int, depth: Size) -> Layer:
    packed, scales, zero_points = node.input(3 * number - 1), node.input(3 * number), node.optional_input(10 + number)
    bits = bit_width(node, f"fc{number}_expert_weight_bits", node.integer("expert_weight_bits", 4))
    node.expect(packed.dtype == U8 and scales.rank in (2, 3), "it needs bytes, and scales for each row or block")
    rows, blocks = scales.shape[1], sizes.product(scales.shape[2:])

    def weights_of(expert: Size) -> Value:
        stored = unpacked(packed.take(0, expert).reshape([rows, depth * bits // 8]), bits).cast(F32)
        zero: Value | int = 2 ** (bits - 1)
        if zero_points is not None:
            zero = unpacked(zero_points.take(0, expert), bits, scales.shape[-1]).reshape([rows, blocks, 1]).cast(F32)
        scale = scales.take(0, expert).reshape([rows, blocks, 1]).cast(F32)
        return ((stored.reshape([rows, blocks, depth // blocks]) - zero) * scale).reshape([rows, depth])

    return _layer(node, weights_of, 3 * number + 1)


def _activated(node: Node, x: Value) -> Value:
    kind, fusion = (
        node.choice("activation_type", "relu", "gelu", "silu", "identity", "swiglu"),
        node.integer("swiglu_fusion", 0),
    )
    alpha, beta = node.real("activation_alpha", 1.0), node.real("activation_beta", 0.0)
    limit = node.real("swiglu_limit", None)
    match kind:
        case "relu":
            return x.maximum(0)
        case "gelu":
            return activations.gelu(x, approximate=True)
        case "silu":
            return activations.swish(x, 1.0)
        case "identity":
            return x
    half = x.shape[1] // 2
    gate, linear = (x.slice(1, side * half, half) if fusion == 2 else x.slice(1, side, half, 2) for side in (0, 1))
    if limit is not None:
        gate, linear = gate.minimum(limit), linear.clip(-limit, limit)
    return activations.swish(gate, alpha) * (linear + beta)


def _routes(node: Node, tokens: Size) -> tuple[Value, Value]:
    """The top-k experts of each token, and their weights. Both are [tokens, k]."""
    logits, k = node.input(1).widened(), node.integer("k", 1)
    node.expect(logits.rank >= 2 and k >= 1, "it needs a row of scores for each token, and a positive k")
    logits = logits.reshape([tokens, logits.shape[-1]])
    logits.graph.require(k, logits.shape[1], "it picks {0} of only {1} experts")
    # Of experts with equal scores, ONNX Runtime takes the last.
    chosen = logits.shape[1] - 1 - sorted_positions(logits.flip(1), k, descending=True).cast(I64)
    normalize = node.flag("normalize_routing_weights")
    if node.op_type == "MoE":
        shares = along_rows(logits.apply(nn.SoftmaxOp, axis=1), chosen)
    elif (given := node.optional_input(14)) is not None:
        shares = along_rows(given.widened().reshape(logits.shape), chosen)
    else:  # QMoE's CPU kernel always normalises these
        return chosen, along_rows(logits, chosen).apply(nn.SoftmaxOp, axis=1)
    return chosen, shares / shares.reduce("add", [1]) if normalize else shares


@converter("MoE", domain=DOMAIN, limits="two layers; no sparse mixer")
@converter("QMoE", domain=DOMAIN, limits="two layers of integers; no sparse mixer")
def mixture_of_experts(graph: Graph, node: Node) -> Value:
    node.only_default("use_sparse_mixer", 0)
    node.only_default("swiglu_limit_after_activation", 0)
    if node.op_type == "QMoE":
        node.choice("quant_type", "int")
        node.ignore("accuracy_level", "block_size", "fc3_expert_weight_bits")  # the scales' shape gives the blocks
        if node.integer("weights_prepacked", -1) == 1:
            raise node.unsupported("its weights are laid out for a CUDA kernel", "build the model for the CPU")
    given, layer = node.input(0), _quantized_layer if node.op_type == "QMoE" else _float_layer
    node.expect(given.rank in (2, 3), f"its input must have rank 2 or 3, not {given.rank}")
    x = given.widened().reshape([sizes.product(given.shape[:-1]), given.shape[-1]])
    (chosen, shares), experts = _routes(node, x.shape[0]), node.input(2).shape[0]
    graph.require(node.input(1).shape[-1], experts, "there are {0} scores for {1} experts", equal=True)
    k, chosen, shares = chosen.shape[1], chosen.flatten(), shares.flatten()
    used = graph.true_positions(graph.iota(experts, 0, 2).equal(chosen).reduce("max", [1], keep=False))

    def add_expert(trip: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        expert = graph.bind_size(used.take(0, trip), "expert")
        routes = graph.true_positions(chosen.equal(expert))
        hidden = _activated(node, layer(node, 1, x.shape[1])(x.gather(routes / k, clamp=True), expert))
        y = layer(node, 2, hidden.shape[1])(hidden, expert) * shares.gather(routes, clamp=True).unsqueeze([1])
        return None, [state[0].apply(nn.ScatterOp, y, routes / k, axis=0, combine="add")], []

    (y,), _ = nn.build_loop(graph, used.count, None, [graph.full(x.shape, 0, x.dtype)], add_expert)
    return y.reshape(given.shape).cast(given.dtype)

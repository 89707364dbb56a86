"""ONNX Runtime's layers that carry a state of fixed size from call to call, as hybrid language models have them."""

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Expr
from ... import activations
from ...compositions import step_of
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, plus
from .microsoft_attention import attention_scale, heads_apart, heads_joined
from .normalization import normalized


@converter("CausalConvWithState", domain=DOMAIN, limits="one spatial axis; no window of states")
def causal_convolution(graph: Graph, node: Node) -> list[Value]:
    for name in ("state_window", "state_update_capacity", "state_length", "input_channels", "input_channel_offset"):
        node.only_default(name, 0)
    node.only_default("ndim", 1)
    node.only_default("state_channels_last", -1)
    given, weights, past, is_last = node.input(0), node.input(1), node.optional_input(3), node.flag("channels_last")
    node.expect(weights.rank == 3 and (given.rank == 3 or (is_last and given.rank > 3)), "its ranks are wrong")
    x, dilation = given if is_last else given.move_axis(1, 2), node.integer("dilation", 1)
    channels, window = node.fixed_shape([weights.shape[0], weights.shape[2]], "the size of its weights")
    node.expect(min(window, dilation) >= 1, "its window and its dilation must be positive")
    (batch, length, *features), remembered = x.shape, (window - 1) * dilation
    if past is None:
        past = graph.full([batch, remembered, *features], 0, x.dtype)
    elif not is_last:
        past = past.move_axis(1, 2)
    graph.require(past.shape[1], remembered, "its state has {0} positions, not {1}", equal=True)
    history = graph.concat([past, x], 1)
    rows = history.widened().reshape([batch, remembered + length, channels])
    how = {"groups": channels, "strides": [1], "dilations": [dilation], "pads": [(0, 0)]}
    y = plus(rows.apply(nn.ConvOp, weights.cast(rows.dtype).transpose([2, 1, 0]), **how), node.optional_input(2))
    y = y if node.choice("activation", "none", "silu", "swish") == "none" else activations.swish(y, 1.0)
    results = [y.reshape(x.shape).cast(x.dtype), history.slice(1, length, remembered)]
    return results if is_last else [result.move_axis(2, 1) for result in results]


@converter("LinearAttention", domain=DOMAIN, limits="no window of states")
def linear_attention(graph: Graph, node: Node) -> list[Value]:
    """Each head of the values has a state of [key features, value features]. Queries and keys may share heads."""
    node.only_default("state_window", 0)
    node.ignore("chunk_size", 4, 5)  # a hint, and the inputs that only some rules use
    rule, dtype = node.choice("update_rule", "gated_delta", "gated", "delta", "linear"), node.input(0).dtype
    query_heads, heads = node.integer("q_num_heads"), node.integer("kv_num_heads")
    queries, values = heads_apart(node, node.input(0), query_heads), heads_apart(node, node.input(2), heads)
    (batch, _, length, depth), width = queries.shape, values.shape[3]
    keys = heads_apart(node, node.input(1), node.fixed(node.input(1).shape[-1] // depth, "the number of heads"))

    def by_time(x: Value) -> Value:
        """As [sequence, batch, heads, rows, features], with heads repeated or grouped to match the state's."""
        own, features = node.fixed(x.shape[1], "the number of heads"), x.shape[3]
        node.expect(own % heads == 0 or heads % own == 0, "its heads must divide into groups")
        x = x.widened().move_axis(2, 0).unsqueeze([3]).broadcast([length, batch, own, max(heads // own, 1), features])
        return x.reshape([length, batch, heads, max(own // heads, 1), features])

    queries, keys, values = by_time(queries), by_time(keys), by_time(values)
    decay = by_time(heads_apart(node, node.input(4), heads)).apply(nn.ExpOp) if "gated" in rule else None
    rate = by_time(node.input(5).move_axis(2, 1).unsqueeze([3])) if "delta" in rule else None

    def step(time: Expr, states: list[Value]) -> tuple[None, list[Value], list[Value]]:
        state = states[0] if decay is None else states[0] * step_of(decay, time).move_axis(3, 2)
        key, value = step_of(keys, time), step_of(values, time)
        if rate is not None:
            value = (value - key @ state) * step_of(rate, time)
        state = state + key.move_axis(3, 2) * value
        return None, [state], [step_of(queries, time) @ state]

    shape, past = [batch, heads, depth, width], node.optional_input(3)
    first = graph.full(shape, 0, queries.dtype) if past is None else past.cast(queries.dtype).reshape(shape)
    (state,), (y,) = nn.build_loop(graph, length, None, [first], step)
    y = y.reshape([length, batch, max(query_heads, heads), width]).move_axis(0, 2) * attention_scale(node, queries)
    return [heads_joined(y).cast(dtype), state.cast(dtype if past is None else past.dtype)]


@converter("LinearAttentionGate", domain=DOMAIN)
def linear_attention_gate(graph: Graph, node: Node) -> list[Value]:
    x, rate = node.input(0), node.optional_input(3)
    decay = activations.softplus(plus(x.widened(), node.input(1)))
    results = [decay * node.input(2).cast(decay.dtype), *([] if rate is None else [rate.apply(nn.SigmoidOp)])]
    return [result.cast(x.dtype) for result in results]


@converter("GatedRMSNorm", domain=DOMAIN)
def gated_rms_normalization(graph: Graph, node: Node) -> Value:
    x, scale, gate = node.input(0), node.input(1).flatten(), node.input(2).widened()
    node.expect(x.rank >= 1, "its input needs an axis")
    heads = x.reshape([sizes.product(x.shape[:-1]), x.shape[-1] // scale.count, scale.count])
    y = (normalized(node, heads, [2], center=False) * scale.cast(gate.dtype)).reshape(x.shape)
    is_sigmoid = node.choice("activation", "silu", "swish", "sigmoid") == "sigmoid"
    return (y * (gate.apply(nn.SigmoidOp) if is_sigmoid else activations.swish(gate, 1.0))).cast(x.dtype)

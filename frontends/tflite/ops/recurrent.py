"""The walk along a sequence, plain recurrent layers and SVDF. Their state is in variable tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic.sizes import Expr
from ....tensors.dtypes import I16, I32
from ...compositions import step_of
from .. import products
from ..node import Node
from ..registry import converter
from ..results import cell_activation, ratio, real, requantized, rescaled

# Maps one step's projected inputs and the state to the new state, whose first entry is the output.
Step = Callable[[Value, list[Value]], list[Value]]


def sequence_input(node: Node, position: int) -> Value:
    """The input as [time, batch, features]. One without a time axis is a single step."""
    x = node.input(position)
    node.expect(x.rank in (2, 3), f"its input {position} has rank {x.rank}, not 2 or 3")
    return x.with_rank(3) if node.flag("time_major") or x.rank == 2 else x.transpose([1, 0, 2])


def sequence_output(node: Node, y: Value) -> Value:
    if node.input(0).rank == 2:
        return y.squeeze([0])
    return y if node.flag("time_major") else y.transpose([1, 0, 2])


def state_input(node: Node, position: int, shape: Sequence) -> Value:
    node.expect(node.input_tensor(position).is_variable, f"its input {position} must be a variable tensor")
    return node.input(position).reshape(shape)


def store_state(node: Node, position: int, value: Value) -> None:
    node.scope.write(node.tensor_index(position), value.reshape(node.input_tensor(position).shape))


def walk(node: Node, inputs: Value, states: dict[int, Value], step: Step, backward: bool = False) -> Value:
    """Runs all time steps. `states` holds the initial states, by the input position of their variables."""
    inputs, first = inputs.flip(0) if backward else inputs, list(states.values())

    def trip(counter: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        state = step(step_of(inputs, counter), state)
        return None, [new.reshape(old.shape) for new, old in zip(state, first)], state[:1]

    if inputs.shape[0] == 1:
        last = step(inputs.squeeze([0]), first)
        outputs = last[0].unsqueeze([0])
    else:
        last, (outputs,) = nn.build_loop(node.graph, inputs.shape[0], None, first, trip)
    for position, value in zip(states, last):
        store_state(node, position, value)
    return outputs.flip(0) if backward else outputs


def both_directions(node: Node, aux: int, aux_weights: int, run: Callable[[bool, Value, Value | None], Value]) -> list:
    """An auxiliary input that has no weights is what the backward layer reads in place of the main input."""
    x, extra = sequence_input(node, 0), sequence_input(node, aux) if node.has_input(aux) else None
    if extra is not None and not (node.has_input(aux_weights) and 0 not in node.input(aux_weights).shape):
        outputs = [run(False, x, None), run(True, x if 0 in extra.shape[2:] else extra, None)]
    else:
        outputs = [run(False, x, extra), run(True, x, extra)]
    outputs = [node.graph.concat(outputs, 2)] if node.flag("merge_outputs") else outputs
    return [sequence_output(node, y) for y in outputs]


def times(node: Node, x: Value, *positions: int) -> Value:
    matrices = [node.operand(position, 2) for position in positions]
    return products.dense(x, matrices, node.flag("asymmetric_quantize_inputs"))


def _rnn(node: Node, x: Value, first: int, extra: Value | None = None, backward: bool = False) -> Value:
    """From input `first` on: the weights, the recurrent weights, the bias and the state."""
    inputs = times(node, x, first) + node.input(first + 2)
    inputs = inputs if extra is None else inputs + extra
    states = {first + 3: state_input(node, first + 3, inputs.shape[1:])}
    return walk(node, inputs, states, lambda x, h: [cell_activation(node, x + times(node, h[0], first + 1))], backward)


@converter("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", quantized=True, limits="quantised: weights only")
def rnn(graph: Graph, node: Node) -> Value:
    return sequence_output(node, _rnn(node, sequence_input(node, 0), 1))


@converter("BIDIRECTIONAL_SEQUENCE_RNN", quantized=True, limits="quantised: weights only")
def bidirectional_rnn(graph: Graph, node: Node) -> list[Value]:
    def run(backward: bool, x: Value, extra: Value | None) -> Value:
        extra = None if extra is None else times(node, extra, 11 if backward else 10)
        return _rnn(node, x, 5 if backward else 1, extra, backward)

    return both_directions(node, 9, 10, run)


@converter("SVDF", quantized=True)
def svdf(graph: Graph, node: Node) -> Value:
    """Each filter keeps its latest responses, weighs them by age, and `rank` filters add up to one output."""
    x, features, ages, rank = node.operand(0, 2), node.operand(1, 2), node.operand(2, 2), node.integer("rank")
    batch, (filters, memory), kept = x.value.shape[0], ages.value.shape, node.input_tensor(4)
    node.expect(rank >= 1, "its rank must be positive")
    node.ignore("asymmetric_quantize_inputs")
    if x.is_quantized:
        sums = products.integer_sums(x, features, None, products.by_rows, 0, wide=False)
        newest = rescaled(sums, ratio(x.scale, features.scale, over=kept.scale), I16)
    else:
        newest = times(node, x.value, 1)
    older = state_input(node, 4, [batch, filters, memory]).slice(2, 1, memory - 1)
    history = graph.concat([older, newest.unsqueeze([2])], 2)
    store_state(node, 4, history)
    weighed = history.cast(I32) * ages.value.cast(I32) if x.is_quantized else history * real(ages.value, ages)
    sums = weighed.reshape([batch, filters // rank, rank * memory]).reduce("add", [2], keep=False)
    sums = sums + node.input(3) if node.has_input(3) else sums
    if not x.is_quantized:
        return cell_activation(node, sums)
    node.ignore("fused_activation_function")  # TFLite's converter has folded RELU into the output's range
    result = node.output_tensor()
    return requantized(sums, ratio(kept.scale, ages.scale, over=result.scale), result)

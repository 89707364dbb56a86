"""RNN, GRU and LSTM: one product for the inputs of all the steps, then a loop over the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic.sizes import Expr, Size
from ....tensors.dtypes import F32, I64
from ...compositions import step_of
from ..node import Node
from ..registry import converter
from .activations import NAMED_ACTIVATIONS
from .microsoft import DOMAIN as MICROSOFT
from .quantization import matmul_sums, per_column, quantized_now

Activation = Callable[[Value], Value]

_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

Step = Callable[[Value, list[Value]], list[Value]]
Product = Callable[[Value, Value], Value]


@dataclass
class Cell:
    """One direction of an RNN. A subclass gives the bias for the projected inputs, and the step function."""

    node: Node
    hidden: Size
    recurrence: Value  # [hidden, gates * hidden]
    input_bias: Value
    recurrent_bias: Value
    peepholes: Value | None
    functions: list[Activation]
    multiply: Product  # multiplies an LSTM's state by `recurrence`, which may be quantised

    def gate(self, x: Value, position: int, count: int = 1) -> Value:
        return x.slice(-1, position * self.hidden, count * self.hidden)

    def activate(self, which: int, x: Value) -> Value:
        bound = self.node.real("clip", None)
        return self.functions[which](x if bound is None else x.clip(-bound, bound))

    def plain(self) -> tuple[Value, Step]:
        def step(x: Value, state: list[Value]) -> list[Value]:
            return [self.activate(0, x + state[0] @ self.recurrence)]

        return self.input_bias + self.recurrent_bias, step

    def gated(self) -> tuple[Value, Step]:
        resets_after = self.node.flag("linear_before_reset")
        gate_weights, candidate_weights = self.gate(self.recurrence, 0, 2), self.gate(self.recurrence, 2)

        def step(x: Value, state: list[Value]) -> list[Value]:
            (h,) = state
            seen = h @ self.recurrence + self.recurrent_bias if resets_after else h @ gate_weights
            update, reset = (self.activate(0, self.gate(x, gate) + self.gate(seen, gate)) for gate in range(2))
            memory = reset * self.gate(seen, 2) if resets_after else (reset * h) @ candidate_weights
            return [(1 - update) * self.activate(1, self.gate(x, 2) + memory) + update * h]

        return self.input_bias if resets_after else self.input_bias + self.recurrent_bias, step

    def long_short_term(self) -> tuple[Value, Step]:
        coupled = self.node.flag("input_forget")

        def step(x: Value, state: list[Value]) -> list[Value]:
            h, c = state
            total = x + self.multiply(h, self.recurrence)

            def opened(gate: int, cell: Value) -> Value:
                own = self.gate(total, gate)
                return self.activate(0, own if self.peepholes is None else own + self.gate(self.peepholes, gate) * cell)

            admit = opened(0, c)
            c = (1 - admit if coupled else opened(2, c)) * c + admit * self.activate(1, self.gate(total, 3))
            return [opened(1, c) * self.functions[2](c), c]

        return self.input_bias + self.recurrent_bias, step


def _activations(node: Node, kind: str, directions: int) -> Iterator[Activation]:
    defaults = _DEFAULT_ACTIVATIONS[kind] * directions
    names = [name.lower() for name in node.strings("activations", [])] or defaults
    node.expect(len(names) >= len(defaults), f"it has {len(names)} activations, not {len(defaults)}")
    given = [iter(node.reals("activation_alpha", [])), iter(node.reals("activation_beta", []))]
    for name in names:
        if name not in NAMED_ACTIVATIONS:
            raise node.unsupported(f"its activation {name!r} is not one of {', '.join(NAMED_ACTIVATIONS)}")
        function, usual = NAMED_ACTIVATIONS[name]
        settings = [next(values, default) for values, default in zip(given, usual)]
        yield lambda x, function=function, settings=settings: function(x, *settings)


def _quantized_product(node: Node, position: int, side: int) -> Product:
    """A matmul that dynamically quantises its left operand. The weights' scales are the input at `position`."""
    scale, zero_point = (per_column(node.input(own).take(0, side)) for own in (position, position + 1))

    def multiply(x: Value, weights: Value) -> Value:
        stored, x_scale, x_zero = quantized_now(x)
        return matmul_sums(node, stored, x_zero, weights, zero_point).cast(F32) * (x_scale * scale)

    return multiply


@converter("DynamicQuantizeLSTM", domain=MICROSOFT)
@converter("RNN", "GRU", "LSTM")
def recurrent(graph: Graph, node: Node) -> list[Value]:
    kind, is_quantized = node.op_type.removeprefix("DynamicQuantize"), node.op_type == "DynamicQuantizeLSTM"
    direction, batch_first = node.choice("direction", "forward", "reverse", "bidirectional"), node.flag("layout")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    node.ignore("output_sequence")

    def operand(position: int, shape: list[Size], by_batch: bool = False) -> Value | None:
        if (value := node.optional_input(position)) is None:
            return None
        node.expect(value.rank == len(shape), f"'{node.input_name(position)}' must have rank {len(shape)}")
        value = value.move_axis(0, 1) if by_batch and batch_first else value
        for have, want in zip(value.shape, shape):
            graph.require(have, want, f"input {position} has a size of {{0}} where {{1}} is expected", equal=True)
        return value.widened().reshape(shape)

    def or_zeros(position: int, shape: list[Size], by_batch: bool = False) -> Value:
        value = operand(position, shape, by_batch)
        return graph.full(shape, 0, x.dtype) if value is None else value

    x, dtype = node.input(0).widened(), node.input(0).dtype
    node.expect(x.rank == node.input(1).rank == node.input(2).rank == 3, "its input and its weights must have rank 3")
    x = x.move_axis(0, 1) if batch_first else x
    (steps, batch, _), count, is_lstm = x.shape, len(backwards), kind == "LSTM"
    depth_axis = 1 if is_quantized else 2
    hidden = node.integer("hidden_size", node.input(2).shape[depth_axis])
    width = _GATES[kind] * hidden

    def matrices(position: int, depth: Size) -> Value:
        stored = or_zeros(position, [count, depth, width] if is_quantized else [count, width, depth])
        return stored.move_axis(depth_axis, 1)

    weights, recurrence = matrices(1, node.input(1).shape[depth_axis]), matrices(2, hidden)
    biases, lengths = or_zeros(3, [count, 2 * width]), operand(4, [batch])
    initial = [or_zeros(position, [count, batch, hidden], by_batch=True) for position in ((5, 6) if is_lstm else (5,))]
    peepholes = operand(7, [count, 3 * hidden]) if is_lstm else None
    functions = list(_activations(node, kind, count))
    if lengths is not None:
        lengths = lengths.cast(I64).unsqueeze([1])
        graph.require_all((lengths >= 0) & (lengths <= steps), "a sequence's length is out of range")

    results = []
    for side, backward in enumerate(backwards):
        bias = biases.take(0, side)
        project, recur = (_quantized_product(node, own, side) if is_quantized else Value.__matmul__ for own in (8, 10))
        cell = Cell(
            node,
            hidden,
            recurrence.take(0, side),
            bias.slice(0, 0, width),
            bias.slice(0, width, width),
            None if peepholes is None else peepholes.take(0, side),
            functions[side * len(_DEFAULT_ACTIVATIONS[kind]) :],
            recur,
        )
        bias, step = {"RNN": cell.plain, "GRU": cell.gated, "LSTM": cell.long_short_term}[kind]()
        projected = project(x, weights.take(0, side)) + bias
        results.append(_run(projected, [state.take(0, side) for state in initial], step, lengths, backward, node))
    outputs, *finals = (graph.stack(pieces, -3).cast(dtype) for pieces in zip(*results))
    if batch_first:
        return [outputs.move_axis(2, 0), *(final.move_axis(1, 0) for final in finals)]
    return [outputs, *finals]


def _run(x: Value, initial: list[Value], step: Step, lengths: Value | None, backward: bool, node: Node) -> list[Value]:
    """The hidden state at each step, then the last state. Past its length, a sequence keeps its state and outputs 0."""
    graph, steps = x.graph, x.shape[0]

    def trip(counter: Expr | int, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        time = steps - 1 - counter if backward else counter
        after = step(step_of(x, time), state)
        output = after[0]
        if lengths is not None:
            active = lengths > time
            after = [graph.select(active, new, old) for new, old in zip(after, state)]
            output = graph.select(active, output, 0)
        return None, after, [output] if node.wants_output(0) else []

    if steps == 1:  # a streaming model, which needs no loop
        _, final, items = trip(0, initial)
        stacks = [item.unsqueeze([0]) for item in items]
    else:
        final, stacks = nn.build_loop(graph, steps, None, initial, trip)
    outputs = stacks[0] if stacks else graph.full([0, *initial[0].shape], 0, x.dtype)
    final = final if lengths is None else [graph.select(lengths > 0, state, 0) for state in final]
    return [outputs.flip(0) if backward else outputs, *final]

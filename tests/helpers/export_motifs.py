"""Generators of what the ONNX exporter writes as one operator, and of near misses."""

import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import BOOL, F32, I8, I32, U8
from lowerdeck.testing.generators import GENERATORS
from motifs import weights

SLIPS = (
    *("time", "stride", "gate", "one", "stacked", "exits", "starts", "trips"),
    *("bias", "weights", "recurrence", "state", "activation", "batch"),
)


def recurrence(d):
    """An LSTM or a GRU as the importers spell it out. Half of them differ from one in a single respect."""
    slip = d.one_of(SLIPS) if d.one_in(2) else None
    unless = lambda name, right, wrong: wrong if slip == name else right
    kind, hidden, batch = d.one_of(["lstm", "gru", "gru that resets after"]), d.between(1, 3), d.between(1, 2)
    length, width, graph = d.one_of([3, 2, sizes.symbol("n")]), hidden * (4 if kind == "lstm" else 3), d.graph
    given = lambda *shape: d.input(nn.TensorType.of(F32, shape), (-1.0, 1.0))
    make = lambda name, *shape: given(*shape) if slip == name else weights(d, shape)
    projected = given(length, unless("batch", batch, 1), 2) @ make("weights", 2, width)
    projected = projected + weights(d, unless("bias", [width], [batch, width])) if not d.one_in(3) else projected
    is_backward, stacks = d.one_in(2), slip == "stacked" or d.one_in(2)
    gate = lambda x, number: x.slice(1, unless("gate", number, number % 2) * hidden, hidden)
    sigmoid, tanh = (lambda x: x.apply(nn.SigmoidOp)), lambda x: x.apply(unless("activation", nn.TanhOp, nn.SinOp))
    matrix = make("recurrence", hidden, 2 * hidden if kind == "gru" else width)

    def cell(step, h, *rest):
        if kind == "lstm":
            total = step + unless("state", h, rest[0]) @ matrix
            admit, show, keep = (sigmoid(gate(total, number)) for number in range(3))
            c = keep * rest[0] + admit * tanh(gate(total, 3))
            return [show * tanh(c), c]
        seen = h @ matrix if kind == "gru" else h @ matrix + weights(d, unless("state", [width], [1]))
        update, reset = (sigmoid(gate(step, number) + gate(seen, number)) for number in range(2))
        memory = (reset * h) @ weights(d, [hidden, hidden]) if kind == "gru" else reset * gate(seen, 2)
        return [(unless("one", 1, 2) - update) * tanh(gate(step, 2) + memory) + update * h]

    def body(trip, state):
        time = unless("time", length - 1 - trip if is_backward else trip, trip // 2)
        first, count = projected.shape[1] - 1, projected.shape[1]
        how = unless(
            "stride", {"starts": (time, 0, 0), "steps": (1, 1, 1)}, {"starts": (time, first, 0), "steps": (1, -1, 1)}
        )
        after = cell(projected.apply(nn.SliceOp, shape=(1, count, width), **how).reshape([count, width]), *state)
        return unless("exits", None, graph.sizes(trip) < 1), after, [unless("stacked", after, state)[0]] * stacks

    initial = [given(batch, hidden) for _ in range(2 if kind == "lstm" else 1)]
    starts = d.input(nn.TensorType.of(BOOL)) if slip == "starts" else None
    state, stacked = nn.build_loop(graph, unless("trips", length, length // 2), starts, initial, body)
    return [*state, *stacked]


def biased_filter(d):
    """With a vector that a `Conv` takes as its bias, or with another addend."""
    y = GENERATORS[d.one_of(["nn.conv", "nn.conv_transpose"])](d)
    rows = [size if size in (2, 3) and d.one_in(2) else 1 for size in y.shape[d.choose(y.rank) : -1]]
    addend = d.partner(y.dtype, y.shape) if d.one_in(4) else d.leaf(y.dtype, [*rows, y.shape[-1]])
    return [d.one_of([y + addend, y + addend, addend + y]), *[y] * d.one_in(6)]


def mean_of_a_window(d):
    y = GENERATORS["nn.pool"](d)
    taps = sizes.product(y.ssa.owner.window or ())
    return y / d.one_of([taps, taps, taps + 1]) if y.dtype == F32 else y


def product_of_bytes(d):
    """Its factors fit unsigned bytes with a zero point, or just fail to. Its sums may be scaled by row."""

    def factor(*shape):
        dtype = d.one_of([U8, I8])
        stored = d.leaf(dtype, shape).cast(I32)
        stretched = stored.slice(len(shape) - 1, 0, 1) - d.graph.constant(
            np.full([1] * len(shape), 128, I32)
        ).broadcast(shape)
        return d.one_of([stored, stored - d.one_of([1, 128, 255, -1, 256]), -stored, stretched])

    x = factor(2, 3, 4)
    if d.one_in(2):
        geometry = {"strides": [d.between(1, 2)], "dilations": [1], "pads": [(d.choose(3), d.choose(2))]}
        return x.apply(nn.ConvOp, factor(2, 4, 5), **geometry)
    sums = x @ factor(4, 5)
    return sums.cast(F32) * (d.leaf(F32, [3, 1]) * d.leaf(F32, [5])) if d.one_in(2) else sums

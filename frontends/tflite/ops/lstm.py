"""LSTMs in float, with quantised weights, and in integers with a 16-bit cell.

The gates are input, forget, cell and output, in that order. One with no input gate uses 1 - forget in its place.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....dialects.nn.quantization import centered, split_scale
from ....errors import UnsupportedError
from ....system.records import record
from ....tensors.dtypes import I8, I16, I32, I64
from .. import fixed_point as fx
from .. import products, tables
from ..model import Tensor
from ..node import Node
from ..registry import converter
from ..results import cell_activation, real, rescaled
from .recurrent import both_directions, sequence_input, sequence_output, state_input, times, walk

INPUT, FORGET, CELL, OUTPUT = range(4)
# Input positions, relative to a layer's first input.
WEIGHTS, RECURRENT, BIASES, PROJECTION, PROJECTION_BIAS = 0, 4, 11, 15, 16
PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}


@record
class _Layer:
    """One direction, by the positions of its inputs."""

    node: Node
    first: int
    state: int  # the position of the output state; the cell state is the next input
    norms: int | None

    @property
    def gates(self) -> range:
        return range(INPUT if self.node.has_input(self.first) else FORGET, 4)

    @property
    def normalized(self) -> bool:
        return self.norms is not None and self.node.has_input(self.norms + FORGET)

    def each_gate(self, offset: int) -> list[int]:
        return [self.first + offset + gate for gate in self.gates]

    def bias(self, gate: int) -> Value:
        return self.node.input(self.first + BIASES + gate, 1)

    def biased(self, sums: Value) -> Value:
        """Adds a gate's bias, unless the layer has layer normalisation, after which the bias is added instead."""
        return sums if self.normalized else sums + sums.graph.concat([self.bias(gate) for gate in self.gates], 0)

    def peephole(self, gate: int) -> int | None:
        position = self.first + PEEPHOLES[gate] if gate in PEEPHOLES else None
        return position if position is not None and self.node.has_input(position) else None

    def norm(self, gate: int) -> int:
        return (self.norms or 0) + gate

    def by_gate(self, sums: Value) -> dict[int, Value]:
        size = sums.shape[1] // len(self.gates)
        return {gate: sums.slice(1, position * size, size) for position, gate in enumerate(self.gates)}

    def states(self, inputs: Value) -> dict[int, Value]:
        batch, cells = inputs.shape[1], inputs.shape[2] // len(self.gates)
        projected = self.node.has_input(self.first + PROJECTION)
        outputs = self.node.input(self.first + PROJECTION, 2).shape[0] if projected else cells
        widths = {self.state: outputs, self.state + 1: cells}
        return {position: state_input(self.node, position, [batch, width]) for position, width in widths.items()}


def _clipped(x: Value, limit: float) -> Value:
    return x.clip(-limit, limit) if limit > 0 else x


def _float_layer(layer: _Layer, x: Value, extra: Value | None = None, backward: bool = False) -> Value:
    node, graph = layer.node, x.graph
    diagonal = node.flag("diagonal_recurrent_tensors")
    cell_clip, projection_clip = node.real("cell_clip"), node.real("proj_clip")
    node.ignore("fused_activation_function")

    def vector(position: int) -> Value:
        return real(node.input(position, 1), node.input_tensor(position))

    def step(inputs: Value, state: list[Value]) -> list[Value]:
        hidden, cell = state
        if diagonal:
            recurrent = graph.concat([hidden * vector(position) for position in layer.each_gate(RECURRENT)], 1)
        else:
            recurrent = times(node, hidden, *layer.each_gate(RECURRENT))
        sums = layer.by_gate(inputs + recurrent)

        def opened(gate: int, cell: Value) -> Value:
            total, peephole = sums[gate], layer.peephole(gate)
            total = total if peephole is None else total + cell * vector(peephole)
            if layer.normalized:
                normal = total.apply(nn.NormalizeOp, axes=[1], epsilon=1e-8)
                total = normal * vector(layer.norm(gate)) + layer.bias(gate)
            return cell_activation(node, total) if gate == CELL else total.apply(nn.SigmoidOp)

        forget = opened(FORGET, cell)
        admit = opened(INPUT, cell) if INPUT in sums else 1 - forget
        cell = _clipped(forget * cell + admit * opened(CELL, cell), cell_clip)
        hidden = opened(OUTPUT, cell) * cell_activation(node, cell)
        if node.has_input(layer.first + PROJECTION):
            hidden = times(node, hidden, layer.first + PROJECTION)
            bias = node.optional_input(layer.first + PROJECTION_BIAS)
            hidden = _clipped(hidden if bias is None else hidden + bias, projection_clip)
        return [hidden, cell]

    inputs = layer.biased(times(node, x, *layer.each_gate(WEIGHTS)))
    inputs = inputs if extra is None else inputs + extra
    return walk(node, inputs, layer.states(inputs), step, backward)


@cache
def _squashing(integer_bits: int | None) -> np.ndarray:
    """A gate's activation: tanh of an input with this many integer bits, or else the logistic function."""
    every = np.arange(-32768, 32768)
    return fx.logistic16(every) if integer_bits is None else fx.tanh16(every, integer_bits)


def _squashed(x: Value, integer_bits: int | None = None) -> Value:
    return tables.look_up(x, _squashing(integer_bits), I16).cast(I32)


def _short(x: Value) -> Value:
    return x.clip(-32768, 32767)


def _layer_norm(x: Value, weights: Value, scale: np.float32, bias: Value) -> Value:
    """Integer layer normalisation, with ten extra fraction bits for the mean and the normalised values."""
    x, count = x.cast(I64), x.shape[1]
    mean = x.reduce("add", [1]) * 1024 / count
    variance = ((x * x).reduce("add", [1]) * ((1 << 20) // count) - mean * mean) / (1 << 20)
    variance = x.graph.select(variance < 1, max(1, int(min(10000 * scale, 2**30))), variance)
    weighed = fx.multiply(x * 1024 - mean, *fx.inverse_sqrt(variance)) * weights.cast(I64) + bias.cast(I64)
    multiplier, shift = split_scale(scale)
    return _short(fx.multiply(fx.rounding_shift(weighed, 10), multiplier, shift + 12)).cast(I32)


def _integer_layer(layer: _Layer, x: Value) -> Value:
    node, graph = layer.node, x.graph
    if len(node.operator.intermediates) != 5 or x.dtype != I8:
        raise UnsupportedError("it is not quantised to int8 with 16-bit gates")
    node.ignore("fused_activation_function", "asymmetric_quantize_inputs")
    *gate_tensors, inner = (node.scope.subgraph.tensors[index] for index in node.operator.intermediates)
    outer, memory = node.input_tensor(layer.state), node.input_tensor(layer.state + 1)
    power = round(math.log2(memory.scale))
    expect(-15 <= power <= -9 and memory.dtype == I16, "its cell must be int16, with a scale from 2^-15 to 2^-9")
    gate_scales = {gate: gate_tensors[gate].scale if layer.normalized else np.float32(2**-12) for gate in layer.gates}
    cell_clip = int(min(np.float32(node.real("cell_clip")) / memory.scale, 32767))
    projection_clip = int(min(np.float32(node.real("proj_clip")) / node.output_tensor().scale, 127))

    def product(x: Value, source: Tensor, positions: list[int]) -> Value:
        weights = graph.concat([node.input(position, 2) for position in positions], 0)
        return products.by_rows(centered(x, source.zero_point), weights.cast(I16), I32)

    def ratios(source: Tensor, offset: int) -> np.ndarray:
        """Here LiteRT combines the scales in float32, as it does nowhere but in an LSTM."""
        matrices = [node.operand(position) for position in layer.each_gate(offset)]
        divisors = np.repeat(list(gate_scales.values()), [matrix.shape[0] for matrix in matrices])
        return products.row_scales(matrices) * source.scale / divisors

    def step(inputs: Value, state: list[Value]) -> list[Value]:
        recurrent = rescaled(product(state[0], outer, layer.each_gate(RECURRENT)), ratios(outer, RECURRENT))
        sums, cell = layer.by_gate(_short(inputs.cast(I32) + recurrent)), state[1].cast(I32)

        def opened(gate: int, cell: Value) -> Value:
            total = sums[gate]
            if (position := layer.peephole(gate)) is not None:
                weights = node.operand(position, 1)
                ratio = np.float32(2**power) * weights.scale / gate_scales[gate]
                total = _short(total + rescaled(cell * weights.value.cast(I32), ratio))
            if layer.normalized:
                weights = node.operand(layer.norm(gate), 1)
                total = _layer_norm(total, weights.value, weights.scale, layer.bias(gate))
            return _squashed(total.cast(I16), 3 if gate == CELL else None)

        forget = opened(FORGET, cell)
        admit = opened(INPUT, cell) if INPUT in sums else 32767 - forget
        added = fx.rounding_shift(admit * opened(CELL, cell), 30 + power)
        cell = _clipped(_short(fx.rounding_shift(forget * cell, 15) + added), cell_clip)
        shown = opened(OUTPUT, cell) * _squashed(cell.cast(I16), 15 + power)
        hidden = rescaled(shown, np.float32(2**-30) / inner.scale, I8, inner.zero_point)
        if node.has_input(position := layer.first + PROJECTION):
            total, bias = product(hidden, inner, [position]), node.optional_input(layer.first + PROJECTION_BIAS)
            ratio = node.input_tensor(position).scale * inner.scale / outer.scale
            projected = rescaled(total if bias is None else total + bias, ratio, I8, outer.zero_point)
            hidden = _clipped(projected, projection_clip)
        return [hidden, cell.cast(I16)]

    source = node.input_tensor(0)
    inputs = rescaled(layer.biased(product(x, source, layer.each_gate(WEIGHTS))), ratios(source, WEIGHTS), I16)
    return walk(node, inputs, layer.states(inputs), step)


@converter("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", quantized=True, limits="the full kernel; integer gates have 16 bits")
def lstm(graph: Graph, node: Node) -> Value:
    if node.integer("kernel_type"):
        raise node.unsupported("it uses the basic LSTM kernel of old converters", "convert the model again")
    layer, x = _Layer(node, first=1, state=18, norms=20), sequence_input(node, 0)
    return sequence_output(node, (_integer_layer if node.input_tensor(0).is_quantized else _float_layer)(layer, x))


@converter("BIDIRECTIONAL_SEQUENCE_LSTM", quantized=True, limits="quantised: weights only")
def bidirectional_lstm(graph: Graph, node: Node) -> list[Value]:
    def run(backward: bool, x: Value, extra: Value | None) -> Value:
        layer = _Layer(node, first=18 if backward else 1, state=37 if backward else 35, norms=None)
        if extra is not None:
            extra = times(node, extra, *((44 if backward else 40) + gate for gate in layer.gates))
        return _float_layer(layer, x, extra, backward)

    return both_directions(node, 39, 41, run)

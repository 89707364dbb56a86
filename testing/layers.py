"""A generator of equal layers, which `share-layers` makes a `loop.layers` of, and of layers that only seem equal."""

from collections.abc import Callable

from ..dialects import nn
from ..dialects.nn import Value
from ..tensors.dtypes import F32, U8
from .draft import Draft

_WEIGHTS = (-0.5, 0.5)
_FLAWS = ("none", "none", "scalar", "same weights", "longer skip", "leak", "input for weights", "computed weights")


class _Stack:
    """Each method is a step that a layer may have. The layer `odd` has the flaw."""

    def __init__(self, d: Draft, width: int, count: int) -> None:
        self.d, self.width, self.flaw, self.odd = d, width, d.one_of(_FLAWS), d.choose(count)
        self.gate, self.table = self._new(width).apply(nn.TanhOp), self._new(width, width)
        self.outputs: list[Value] = []
        self.layer, self.rounds = 0, d.one_in(2)

    def has(self, flaw: str) -> bool:
        return (self.flaw, self.odd) == (flaw, self.layer)

    def _new(self, *shape: int) -> Value:
        return self.d.constant(F32, shape, _WEIGHTS)

    def product(self, x: Value) -> Value:
        if self.has("input for weights"):
            return x @ self.d.input(nn.TensorType.of(F32, [self.width] * 2), _WEIGHTS)
        return x @ (self.table if self.has("same weights") else self._new(self.width, self.width))

    def shared_product(self, x: Value) -> Value:
        return x @ self.table

    def block_product(self, x: Value) -> Value:
        codes, scales = self.d.constant(U8, [self.width, self.width // 2]), self._new(self.width, self.width // 16)
        weights = codes.apply(nn.DequantizeBlocksOp, scales, bits=4, block=16).transpose([1, 0])
        return (x.apply(nn.RoundBlocksOp, block=16) if self.rounds else x) @ weights

    def bias(self, x: Value) -> Value:
        return x + (self.gate if self.has("computed weights") else self._new(self.width))

    def scale(self, x: Value) -> Value:
        return x * (0.25 if self.has("scalar") else 0.5)

    def gated(self, x: Value) -> Value:
        return x.apply(nn.TanhOp) * self.gate

    def cached(self, x: Value) -> Value:
        past = self.d.input(nn.TensorType.of(F32, [*x.shape[:-2], 2, self.width]), _WEIGHTS)
        self.outputs.append(present := x.graph.concat([past, x], x.rank - 2))
        return (x @ present.move_axis(-1, -2)).apply(nn.SoftmaxOp, axis=x.rank - 1) @ present


def equal_layers(d: Draft) -> list[Value]:
    count = d.one_of([3, 4, 5, 6, 32])  # the last is enough for the standard pipeline
    stack = _Stack(d, d.one_of([16, 32]), count)
    kinds = [stack.product, stack.bias, stack.scale, stack.gated, stack.shared_product, stack.block_product]
    steps: list[Callable[[Value], Value]] = [d.one_of([*kinds, stack.cached]) for _ in range(d.between(1, 5))]
    x = d.input(nn.TensorType.of(F32, [*d.shape(d.between(1, 2), 16), stack.width]), (-1.0, 1.0))
    states, shows_states = [x, x * 2], d.one_in(4)
    for stack.layer in range(count):
        y = states[-1].apply(nn.NormalizeOp, axes=[x.rank - 1], epsilon=0.1, center=False)
        for step in steps:
            y = step(y)
        stack.outputs += [-y] * stack.has("leak")
        states.append(states[-2 if stack.has("longer skip") else -1] + y)
    shown = [state.flip(0) for state in states[2:]] if shows_states else []
    return [*stack.outputs, *shown, states[-1]]

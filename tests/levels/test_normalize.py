"""Splitting and merging axes keeps every index, on maps whose indices are made of the digits of their variables."""

import math
import random

import numpy as np
from formulas import grid, python_value
from ir import function, in_map
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import loop
from lowerdeck.passes.loops import NormalizeLoops
from lowering import after


def index_of(chance, extents):
    """Digits, regrouped and cut into other digits again and again, as reshapes and transposes leave them."""
    digits = [(f"i{axis}", extent) for axis, extent in enumerate(extents)]
    for _ in range(chance.randint(1, 6)):
        at, move = chance.randrange(len(digits)), chance.choice(["cut", "cut", "join", "swap"])
        text, extent = digits[at]
        if move == "cut":
            step = chance.choice([2, 2, 3, 4, 6])
            digits[at : at + 1] = [(f"({text}) // {step}", math.ceil(extent / step)), (f"({text}) % {step}", step)]
        elif move == "join" and at:
            digits[at - 1 : at + 1] = [(f"({digits[at - 1][0]}) * {extent} + {text}", digits[at - 1][1] * extent)]
        elif move == "swap":
            digits[at - 1], digits[at] = digits[at], digits[at - 1]
    offset = "0"
    for text, extent in digits:
        offset = offset if chance.random() < 0.15 else f"({offset}) * {extent} + {text}"
    return offset


def test_every_index_is_kept():
    chance, changed, count = random.Random(0), 0, 200
    for _ in range(count):
        extents = [chance.choice([2, 3, 4, 6, 8, 12]) for _ in range(chance.randint(1, 3))]
        names, index = [f"i{axis}" for axis in range(len(extents))], index_of(chance, extents)
        result = "x".join([*map(str, extents), "i64"])
        axes = ", ".join(f"{name} < {extent}" for name, extent in zip(names, extents))
        body = f"%v = simd.index <value={index}> : i64\nloop.write %out[{', '.join(names)}], %v"
        normalized = after([NormalizeLoops()], function({}, in_map(body, axes, result), result))
        want = python_value(index, grid(**dict(zip(names, extents))))
        assert np.all(interpret(normalized, [])[0].ravel() == want), (axes, index)
        kernel = next(op for op in normalized.walk() if isinstance(op, loop.MapOp))
        changed += [extent for _, extent in kernel.axes] != extents
    assert changed > count / 4

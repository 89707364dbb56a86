"""Depthwise convolutions of bytes, in which one dot product takes a column of the window.

A dot product sums bytes that lie side by side, and here those are different channels. So the rows of the window are
packed into one word for each channel, which the windows to the left and to the right then share.
"""

import math

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn, simd
from ...dialects.loop import Body, Scalar
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import I8, I32
from .integers import factors
from .lowering import LoopBuilder
from .windows import Windows

_WORD = 4  # bytes


def depthwise_by_dots(op: nn.ConvOp, builder: LoopBuilder) -> SSAValue | None:
    """None if the convolution is of another kind, or the target has no such instruction."""
    array, byte = nn.constant_array(op.weights), builder.machine.byte_dot
    if array is None or byte is None or op.accumulator != I32 or op.groups == 1 or array.ndim < 4 or not array.size:
        return None
    height, *others, inputs, channels = array.shape
    if (inputs, channels) != (1, op.groups) or height == 1 or not np.array_equal(array, array.astype(I8)):
        return None
    if (operands := factors(builder, op.input, op.weights, op.accumulator)).group != _WORD:
        return None
    windows = Windows(builder, op, operands.x, (height, *others), operands.zero)
    count = math.ceil(height / _WORD)
    rows = math.ceil(height / count)
    # The last word ends with the window, and has weights of zero for the rows that it shares with the one before.
    first_row = lambda word: word * (height - rows) if count <= 2 else sizes.minimum(word * rows, height - rows)
    words = np.zeros((count, *others, channels, _WORD), I8)
    for row in range(height):
        words[row // rows, ..., row - sizes.fixed(first_row(row // rows))] = array[row, ..., 0, :]
    weights, correction = builder.constant(words.view(I32)[..., 0]), operands.correction(tuple(range(array.ndim - 1)))
    corrections = None if correction is None else builder.constant(correction)

    def element(body: Body, index: list[Size]) -> Scalar:
        batch, *point, channel = index

        def pair(word: Size, *tap: Size) -> tuple[Scalar, Scalar]:
            column = [windows.read(body, batch, point, [first_row(word) + row, *tap], channel) for row in range(rows)]
            return body.pure(simd.PackOp, column, I32), body.read(weights, [word, *tap, channel])

        total = body.contract(I32, [count, *others], pair, dot=(byte, I8))
        return total if corrections is None else total + body.read(corrections, [channel])

    return builder.tabulate(op.result.type, element)

"""GGUF's formats that store 32 numbers in a block of bytes, behind the block's scale."""

import math

import numpy as np

from ....dialects.nn import Graph, Value
from ....tensors.dtypes import F16, F32, I8, I32, U8, U16
from ..node import Node
from ..registry import converter

BLOCK = 32
_BYTES = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
_LEVELS = {
    "iq4_nl": [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
    "mxfp4": [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)],
}


def _half(blocks: Value, offset: int) -> Value:
    low, high = (blocks.slice(1, offset + byte, 1).cast(U16) for byte in (0, 1))
    return (low | (high << 8)).bitcast(F16).cast(F32)


def _decoded(graph: Graph, blocks: Value, name: str) -> Value:
    """A block ends with its 4-bit codes: the first half in the low nibbles, and the second in the high ones."""
    size = _BYTES[name]
    if name.startswith("q8"):
        return blocks.slice(1, size - BLOCK, BLOCK).bitcast(I8).cast(F32) * _half(blocks, 0)
    pairs = blocks.slice(1, size - 16, 16)
    codes = graph.concat([pairs & 15, pairs >> 4], 1)
    if name in _LEVELS:
        powers = graph.constant(np.ldexp(1.0, np.arange(-128, 128)), F32)
        scale = powers.gather(blocks.slice(1, 0, 1).cast(I32), clamp=True) if name == "mxfp4" else _half(blocks, 0)
        return graph.constant(_LEVELS[name], F32).gather(codes.cast(I32), clamp=True) * scale
    if name.startswith("q5"):  # the fifth bits come just before
        fifths = (blocks.slice(1, size - 20, 4).unsqueeze([2]) >> np.arange(8, dtype=U8)) & 1
        codes = codes | (fifths.reshape(codes.shape) << 4)
    if name.endswith("_1"):
        return codes.cast(F32) * _half(blocks, 0) + _half(blocks, 2)
    return (codes.cast(F32) - (16 if name == "q5_0" else 8)) * _half(blocks, 0)


@converter("DequantizePacked", limits=f"the formats {', '.join(_BYTES)}")
def dequantize_packed(graph: Graph, node: Node) -> Value:
    x, shape, written = node.input(0), node.integers("shape"), node.string("format")
    if written not in (known := [f"gguf:{name}" for name in _BYTES]):
        raise node.unsupported(f"its format is {written!r}, which is not one of {', '.join(known)}")
    node.expect(x.dtype == U8 and x.rank == 1, "its input must be a vector of bytes")
    node.expect(shape and min(shape) >= 0 and shape[-1] % BLOCK == 0, f"its last size must be a multiple of {BLOCK}")
    name = written.removeprefix("gguf:")
    blocks = x.reshape([math.prod(shape) // BLOCK, _BYTES[name]])
    return _decoded(graph, blocks, name).reshape(shape).cast(node.dtype("output_dtype", F32))

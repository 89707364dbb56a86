"""Random bits from a counter and a key: Philox 4x32-10 and Threefry 2x32-20."""

from __future__ import annotations

from collections.abc import Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....tensors.dtypes import I32, I64, U32, U64
from ...limits import check_shape
from ..node import Node
from ..registry import converter

_DEFAULT, _PHILOX, _THREEFRY = range(3)  # as the schema numbers them
_PHILOX_MULTIPLIERS, _PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_THREEFRY_ROTATIONS, _THREEFRY_PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA


def _words(x: Value) -> list[Value]:
    """The halves of a uint64, the lower first."""
    return [x.cast(U32), (x >> 32).cast(U32)]


def _joined(low: Value, high: Value) -> Value:
    return low.cast(U64) | (high.cast(U64) << 32)


def _philox(key: Sequence[Value], counter: Sequence[Value]) -> list[Value]:
    (a, b, c, d), (first, second) = counter, _PHILOX_MULTIPLIERS
    for _ in range(10):
        upper_a, upper_c = a.graph.elementwise(nn.MulHighOp, a, first), a.graph.elementwise(nn.MulHighOp, c, second)
        a, b, c, d = upper_c ^ b ^ key[0], c * second, upper_a ^ d ^ key[1], a * first
        key = [word + step for word, step in zip(key, _PHILOX_KEY_STEPS)]
    return [a, b, c, d]


def _threefry(key: Sequence[Value], counter: Sequence[Value]) -> list[Value]:
    schedule = [*key, key[0] ^ key[1] ^ _THREEFRY_PARITY]
    a, b = counter[0] + key[0], counter[1] + key[1]
    for group in range(1, 6):
        for places in _THREEFRY_ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << places) | (b >> (32 - places))) ^ a
        a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + group)
    return [a, b]


@converter("STABLEHLO_RNG_BIT_GENERATOR", limits="32 or 64 bits, in a fixed shape; the same bits as LiteRT")
def random_bits(graph: Graph, node: Node) -> list[Value]:
    """The state holds the key, the counter, and for Philox the counter's upper half, which defaults to the key."""
    state, algorithm, result = node.input(0, 1), node.integer("algorithm"), node.output_tensor(1)
    dtype, is_philox = node.output_dtype(1), algorithm in (_DEFAULT, _PHILOX)
    node.expect(is_philox or algorithm == _THREEFRY, f"{algorithm} is not the number of an algorithm")
    fits = state.dtype == U64 and state.shape[0] in ((2, 3) if is_philox else (2,))
    node.expect(fits, "its state must be two uint64, or three for Philox")
    if dtype not in (I32, U32, I64, U64) or result.open_axes:
        raise node.unsupported("its bits are not 32-bit or 64-bit integers in a fixed shape")
    check_shape(result.shape, dtype, f"the tensor '{result.name}'")

    key, counter, *rest = (state.take(0, position) for position in range(sizes.static(state.shape)[0]))
    count = sizes.product(result.shape)
    blocks = sizes.ceildiv(count * dtype.itemsize, 16 if is_philox else 8)
    counters = _words(graph.iota(blocks, 0, 2).cast(U64) + counter)
    # Each element is one formula, so that the rounds fuse. Stacking the words would make a kernel of every round.
    if is_philox:
        a, b, c, d = _philox(_words(key), [*counters, *_words(rest[0] if rest else key)])
        bits = graph.select(graph.iota(2).equal(0), _joined(a, b), _joined(c, d))
    else:
        bits = _joined(*_threefry(_words(key), counters))
    if dtype.itemsize == 4:
        bits = graph.stack(_words(bits), 2)
    bits = bits.flatten().slice(0, 0, count).reshape(result.shape).bitcast(dtype)
    return [graph.stack([key, counter + blocks, *rest], 0), bits]

"""Generators of integer arithmetic as quantised models have it, over the whole range of each parameter."""

import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.tensors import dtypes
from lowerdeck.tensors.dtypes import F32, F64, I8, I16, I32, I64, U8


def any_value(d, dtype, shape):
    return d.input(nn.TensorType.of(dtype, shape), tuple(map(int, dtypes.extremes(dtype))))


def integer_product(d):
    """Bytes, widened and moved by a zero point, times weights that may have had one too."""
    dtype, depth, columns = d.one_of([U8, I8]), d.one_of([4, 2, 2, 3, 8, 13, 37]), d.one_of([16, 1, 5, 17, 40])
    window = d.one_of([(), (), (1, 1), (3, 3), (2, 4)])
    x = any_value(d, dtype, [1, 4, 5, depth] if window else [d.size(20), depth]).cast(I16)
    low, high = map(int, dtypes.extremes(dtype))
    x = x.flip(x.rank - 1) if d.one_in(6) else x
    if not window and d.one_in(2):  # a zero point for each row, which may be too large for the shortcut
        zero = any_value(d, d.one_of([dtype, I8, U8]), d.one_of([(x.shape[0], 1), (x.shape[0], 1), (), (depth,)]))
        x = x - zero.cast(I16) * d.one_of([1, 1, -128, 128]) if d.one_in(2) else x - zero.cast(I16)
    else:
        zero = d.one_of([0, low, high, low + 131, 5, high + 9])
        x = x + -zero if d.one_in(3) else x - zero
    lift, groups = d.one_of([0, 0, 128, -127, 23]), d.one_of([1, 1, depth]) if window else 1
    shape = [*window, depth // groups, columns if groups == 1 else depth]
    weights = d.constant(I16, shape, (lift - 128, lift + d.one_of([127, 127, 127, 300])))
    if not window:
        return x.apply(nn.MatmulOp, weights, accumulator=I32)
    geometry = {"strides": [d.between(1, 2)] * 2, "pads": [(d.choose(2), d.choose(2))] * 2}
    geometry["dilations"] = [1, d.one_of([1, 1, 2]) if window[1] < 4 else 1]
    return x.apply(nn.ConvOp, weights, groups=groups, accumulator=I32, **geometry)


def byte_product(d):
    """Stored bytes of either sign, whose terms may not lie side by side or fill whole words."""
    depth, columns = d.one_of([8, 4, 6, 3, 16]), d.one_of([16, 5, 17])
    kind, other = d.one_of([(U8, I8), (I8, I8), (I16, I16)])
    x = any_value(d, kind, [d.between(1, 7), depth * d.one_of([1, 2])]).cast(I16)
    x = x.slice(1, 0, depth, x.shape[1] // depth)
    x = any_value(d, kind, [depth, d.between(2, 7)]).cast(I16).transpose([1, 0]) if d.one_in(3) else x
    weights = d.leaf(I16, [depth, columns], tuple(map(int, dtypes.extremes(other))))
    return x.apply(nn.MatmulOp, weights, accumulator=I32)


def widened_sum(d):
    length = d.one_of([4, 7, 16, 33, 64])
    a, b = (any_value(d, d.one_of([U8, I8, I16]), [3, length]).cast(I32) for _ in range(2))
    return d.one_of([lambda: a * b, lambda: abs(a - b), lambda: a])().reduce("add", [1])


def requantized_sum(d):
    """The formula depends on how large the sum can be, and few results may saturate if the rounding is to show."""
    rounding = d.one_of(["fixed31", "fixed31", "fixed31", "fixed15", "half_even", "half_away"])
    source, shape = d.one_of([I8, I16, I16, I32, I64]), [64, 3]
    sums = I64 if rounding == "fixed15" or (source == I64 and rounding != "fixed31") else I32
    bits = min(d.one_of([7, 12, 15, 24, 31, 60]), 8 * min(source.itemsize, sums.itemsize) - 1)
    bits = min(bits, 40) if rounding == "fixed15" else bits
    x = d.input(nn.TensorType.of(source, shape), (-(2**bits), 2**bits - 1)).cast(sums)
    if source == I16 and d.one_in(2):  # as a product's sum, which is large but has a known bound
        more = d.one_of([13, 9, 12, 14])
        x, bits = (x << more) + any_value(d, I8, shape).cast(sums), bits + more
    bias = d.one_of([0, 0, 100, 2**20, 2**30])
    x = x + d.constant(sums, shape[1:], (-bias, bias)) if bias else x
    stored = d.one_of([I8, U8, I16, I32])
    low, high = map(int, dtypes.extremes(stored))
    top = 1.0 if d.one_in(4) else min(2.0 ** (d.one_of([6, 8, 3, 14, 1]) - bits), 64.0)
    kind, channels = F64 if rounding.startswith("fixed") or d.one_in(2) else F32, d.one_of([(), shape[1:]])
    scale = d.one_of([d.constant, d.constant, d.leaf])(kind, channels, (top / d.one_of([2, 8]), top))
    if d.one_in(3):  # a power of two makes ties, and a decimal fraction makes products that just miss one
        scale = d.graph.constant(top * d.one_of([1, 0.3, 0.7, 1, -0.7]), kind)
    within = d.one_of([(low, low), (0, 0), (max(low, -128), min(high, 255)), (low, high)])
    zero_point = d.one_of([d.constant, d.constant, d.leaf])(stored, d.one_of([(), (), shape[1:]]), within)
    return x.apply(nn.RequantizeOp, scale, zero_point, rounding=rounding)


def near_tie(d):
    """Whether the product is a tie depends on how float64 rounds the integer, or the product itself."""
    x, low = (d.input(nn.TensorType.of(dtype, [200]), (-128, 127)).cast(I64) for dtype in (I8, I16))
    shift = d.one_of([0, 54, 0, 50])
    scale = d.graph.constant(d.one_of([0.5, 0.3, 0.7, -0.3]) * 2.0**-shift, F64)
    x = (x << shift) + low if shift else x
    return x.apply(nn.RequantizeOp, scale, d.graph.constant(0, I8), rounding="half_away")


def quantization_pair(d):
    """A dequantisation and a quantisation that may undo it, with an op between them."""
    dtype = d.one_of([I8, U8, I16, I32])
    stored = d.input(nn.TensorType.of(dtype, [1, 4, 3]), (0, 100))
    x = _real(d, stored, axes=d.one_of([(), (), (3,)]))
    scale, zero_point = map(d.graph.wrap, x.ssa.owner.operands[1:])
    line = {"window": [2], "strides": [1], "dilations": [1], "pads": [(d.choose(2), d.choose(2))]}
    between = [lambda: x, lambda: x.maximum(0), lambda: x.flip(1), lambda: x.apply(nn.PoolOp, kind="max", **line)]
    return d.one_of(between)().apply(nn.QuantizeOp, scale, zero_point)


def _real(d, stored, scale=None, axes=()):
    """`axes` is the shape of parameters that vary."""
    zero_point = d.constant(stored.dtype, d.one_of([(), axes]), (0, 0) if stored.dtype == I32 else (0, 3))
    return stored.apply(nn.DequantizeOp, _scale(d, axes) if scale is None else scale, zero_point)


def _scale(d, axes):
    """Powers of two keep the float arithmetic exact, so that integers must give just the same."""
    powers = np.array([0.25, 0.5, 2**-5], F32)
    picked = np.resize(np.roll(powers, d.choose(3)), axes)
    return d.graph.constant(-picked if d.one_in(12) else picked)


def quantized_network(d):
    """A layer of a QDQ file, with parameters along any axis, and other ops between it and its pairs."""
    rows, depth, columns = (d.between(2, 3) for _ in range(3))
    along = lambda *shapes: d.one_of([(), (), *shapes])
    stored = d.input(nn.TensorType.of(d.one_of([I8, U8]), [1, rows, depth]), (0, 20))
    scale, weight_scale = _scale(d, along((), (depth,), (rows, 1))), _scale(d, along((columns,), (depth, 1)))
    x = _real(d, stored, scale, scale.shape)
    line = {"strides": [1], "dilations": [d.one_of([1, 1, 2])], "pads": [(d.choose(3), d.choose(2))]}
    x = d.one_of(
        [
            lambda: x,
            lambda: x.flip(d.between(1, 2)),
            lambda: x.transpose([0, 2, 1]) if rows == depth else x.reshape([rows, 1, depth]),
            lambda: x.apply(nn.PoolOp, kind=d.one_of(["max", "max", "sum"]), window=[2], **line),
        ]
    )()
    is_conv = d.one_in(2)
    weights = _real(d, d.constant(I8, [*[2] * is_conv, depth, columns], (-9, 9)), weight_scale, weight_scale.shape)
    y = x.apply(nn.ConvOp, weights, **line) if is_conv else x.apply(nn.MatmulOp, weights)
    if not d.one_in(3):
        fitting = (scale.array.flat[0] * weight_scale.array).reshape(-1)[: columns if weight_scale.rank == 1 else 1]
        bias_scale = _scale(d, ()) if d.one_in(5) else d.graph.constant(fitting)
        bias = _real(d, d.constant(I32, [columns], (-50, 50)), bias_scale)
        y = bias + y if d.one_in(3) else y + bias
    y = y.maximum(d.one_of([0, 0, 1])) if d.one_in(2) else y
    y = d.graph.concat([y, _real(d, any_value(d, I8, y.shape))], d.between(1, 2)) if d.one_in(3) else y
    own = along(y.shape[-1:])
    zero_point = d.constant(d.one_of([I8, U8]), d.one_of([(), y.shape[-1:]]), (0, 9))
    return y.apply(nn.QuantizeOp, _scale(d, own), zero_point, rounding=d.one_of(["half_even", "half_away"]))


def integer_formula(d):
    """Small integers in a wide type, so that their range is less than the type's."""

    def small():
        if d.one_in(2):
            return d.constant(I32, d.one_of([(), (4,)]), d.one_of([(0, 5), (-9, 9), (-7, -1), (3, 200)]))
        return d.input(nn.TensorType.of(d.one_of([I8, U8]), [4, 4])).cast(I32)

    shift = lambda: d.constant(I32, d.one_of([(), (4,)]), d.one_of([(0, 4), (0, 4), (-2, 2), (28, 70)]))
    x = d.input(nn.TensorType.of(d.one_of([I8, U8]), [4, 4])).cast(I32)
    for _ in range(d.between(1, 3)):
        kind = d.one_of([nn.AddOp, nn.SubOp, nn.MulOp, nn.MinOp, nn.MaxOp, nn.ShlOp, nn.ShrOp, nn.MatmulOp])
        if kind is nn.MatmulOp:
            x = x.apply(kind, d.constant(I32, [4, 4], d.one_of([(3, 3), (-3, -3), (-3, 3)])))
        else:
            x = x.apply(kind, shift() if kind in (nn.ShlOp, nn.ShrOp) else small())
        x = x.cast(d.one_of([I8, I16])).cast(I32) if d.one_in(6) else x
    return x

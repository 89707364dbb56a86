"""Generators of integer arithmetic as quantised models have it, over the whole range of each parameter."""

import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.symbolic import sizes
from lowerdeck.tensors import dtypes
from lowerdeck.tensors.dtypes import F32, F64, I8, I16, I32, I64, U8


def _whole(dtype):
    return tuple(map(int, dtypes.extremes(dtype)))


def any_value(d, dtype, shape):
    return d.input(nn.TensorType.of(dtype, shape), _whole(dtype))


def integer_product(d):
    """Bytes, widened and moved by a zero point, times weights that may have had one too."""
    dtype, depth, columns = d.one_of([U8, I8]), d.one_of([4, 2, 2, 3, 8, 13, 37]), d.one_of([16, 1, 5, 17, 40])
    window = d.one_of([(), (), (1, 1), (3, 3), (2, 4)])
    x = any_value(d, dtype, [1, 4, 5, depth] if window else [d.size(20), depth]).cast(I16)
    low, high = _whole(dtype)
    x = x.flip(x.rank - 1) if d.one_in(6) else x
    zero = d.one_of([0, low, high, low + 131, 5, high + 9])
    x = x + -zero if d.one_in(3) else x - zero
    x = x.reshape(x.shape[::-1]).reshape(x.shape) if d.one_in(8) else x
    lift, groups = d.one_of([0, 0, 128, -127, 23]), d.one_of([1, 1, depth]) if window else 1
    shape = [*window, depth // groups, columns if groups == 1 else depth]
    weights = d.constant(I16, shape, (lift - 128, lift + d.one_of([127, 127, 127, 300])))
    if not window:
        batch = d.one_of([(), (), (2,), (2, 1)])
        weights = d.constant(I16, [*batch, *shape], (lift - 128, lift + 127)) if batch else weights
        return x.apply(nn.MatmulOp, weights, accumulator=I32)
    geometry = {"strides": [d.between(1, 2)] * 2, "pads": [(d.choose(2), d.choose(2))] * 2}
    geometry["dilations"] = [1, d.one_of([1, 1, 2]) if window[1] < 4 else 1]
    return x.apply(nn.ConvOp, weights, groups=groups, accumulator=I32, **geometry)


def product_with_zeros(d):
    """A zero point that only the run knows. It may vary along either axis, and leave a byte's range on either side."""
    rows, depth = d.one_of([6, 2, 9]), d.one_of([4, 2, 3, 8])
    x = any_value(d, d.one_of([U8, I8]), [d.one_of([rows, rows, rows, 1]), depth]).cast(I16)
    zero = any_value(d, d.one_of([U8, I8, I16, I16]), d.one_of([(rows, 1), (rows, 1), (rows, 1), (), (depth,)]))
    zero = d.one_of([zero.minimum, zero.maximum])(0) if zero.dtype == I16 else zero.cast(I16)
    lift = d.one_of([0, 0, 128])
    return (x - zero).apply(nn.MatmulOp, d.constant(I16, [depth, 3], (lift - 128, lift + 127)), accumulator=I32)


def stored_product(d):
    """No lowering regroups these, so a dot product meets any number of terms, at any distance from each other."""
    dtype, terms, columns = d.one_of([I8, I8, I8, I16]), d.one_of([4, 8, 4, 8, 5, 3, 6, 9]), d.one_of([4, 5, 16])
    filters = lambda *shape: d.constant(dtype, shape, _whole(dtype))
    if d.one_in(3):
        return any_value(d, dtype, [3, terms]).apply(nn.MatmulOp, filters(terms, columns), accumulator=I32)
    channels, geometry = d.one_of([1, 1, 1, 2]), {"strides": [1], "dilations": [d.between(1, 2)], "pads": [(0, 0)]}
    x = any_value(d, dtype, [1, 20, channels])
    return x.apply(nn.ConvOp, filters(terms, channels, columns), accumulator=I32, **geometry)


def wide_multiplier(d):
    """Constants that fit 32 bits, or that just fail to. In other types there is nothing to narrow."""
    if d.one_in(3):
        return any_value(d, dtype := d.one_of([I32, I16, F32]), [2, 9]) * d.constant(dtype, [9], (-9, 9))
    reach = d.one_of([2**31 - 1, 2**31, 2**40])
    return any_value(d, I32, [2, 9]).cast(I64) * d.constant(I64, [9], (-reach * d.choose(2), reach))


def byte_product(d):
    """Stored bytes of either sign, whose terms may not lie side by side or fill whole words."""
    depth, columns = d.one_of([8, 4, 6, 3, 16]), d.one_of([16, 5, 17])
    kind, other = d.one_of([(U8, I8), (I8, I8), (I16, I16)])
    x = any_value(d, kind, [d.between(1, 7), depth * d.one_of([1, 2])]).cast(I16)
    x = x.slice(1, 0, depth, x.shape[1] // depth)
    x = any_value(d, kind, [depth, d.between(2, 7)]).cast(I16).transpose([1, 0]) if d.one_in(3) else x
    weights = d.leaf(I16, [depth, columns], _whole(other))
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
    low, high = _whole(stored)
    top = 1.0 if d.one_in(4) else min(2.0 ** (d.one_of([6, 8, 3, 14, 1]) - bits), 64.0)
    kind, channels = F64 if rounding.startswith("fixed") or d.one_in(2) else F32, d.one_of([(), shape[1:]])
    scale = d.one_of([d.constant, d.constant, d.leaf])(kind, channels, (top / d.one_of([2, 8]), top))
    if d.one_in(3):  # a power of two makes ties, and a decimal fraction makes products that just miss one
        scale = d.graph.constant(top * d.one_of([1, 0.3, 0.7, 1, -0.7]), kind)
    within = d.one_of([(low, low), (0, 0), (max(low, -128), min(high, 255)), (low, high)])
    zero_point = d.one_of([d.constant, d.constant, d.leaf])(stored, d.one_of([(), (), shape[1:]]), within)
    return x.apply(nn.RequantizeOp, scale, zero_point, rounding=rounding)


def requantized_extreme(d):
    """Sums, scales and zero points that do not suit each other, so that each formula meets its limits."""
    rounding, shape = d.one_of(["fixed31", "fixed31", "fixed31", "half_even", "half_away"]), [16, 2]
    x = any_value(d, d.one_of([I8, I16, I32]), shape).cast(I32)
    bias = d.one_of([0, 0, 2**29, -(2**30), 2**31 - 2**16, 2**16 - 2**31])
    x = x + d.constant(I32, shape[1:], (bias - 99, bias + 99)) if bias else x
    top, stored = 2.0 ** d.one_of([-31, -30, -27, -24, -20, -36, -1, 1, 8]), d.one_of([I8, U8, I16, I32, I32])
    scale = d.one_of([d.constant, d.constant, d.leaf])(F64, d.one_of([(), shape[1:]]), (top / 2, top))
    low, high = _whole(stored)
    zero_point = d.constant(stored, (), d.one_of([(low, low), (high, high), (low, high), (5, 100)]))
    limits = (max(low, -20), 110) if d.one_in(5) else None
    return x.apply(nn.RequantizeOp, scale, zero_point, rounding=rounding, limits=limits)


def saturated_product(d):
    x = any_value(d, d.one_of([I64, I32]), [32]).cast(I64) >> any_value(d, U8, [32]).cast(I64) % 64
    scale = d.graph.constant(d.one_of([0.7, -0.7]) * 2.0 ** d.one_of([2, 20, 34, 70, -30, -70]), F64)
    return x.apply(nn.RequantizeOp, scale, d.graph.constant(3, I32), rounding="half_away")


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
    stored = d.input(nn.TensorType.of(dtype, [1, 4, 3]), d.one_of([(0, 100), _whole(dtype)]))
    x = _real(d, stored, axes=d.one_of([(), (), (3,)]))
    scale, zero_point = map(d.graph.wrap, x.ssa.owner.operands[1:])
    line = {"window": [2], "strides": [1], "dilations": [1], "pads": [(d.choose(2), d.choose(2))]}
    line = d.one_of([line, line, {}, line | {"pads": "same_upper"}])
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


def quantized_sum(d):
    """A sum and its bias that int32 may not hold: the sum is long, its factors are wide, or it is no product."""
    real = lambda stored, zero=0: stored.apply(
        nn.DequantizeOp, d.graph.constant(1, F32), d.graph.constant(zero, stored.dtype)
    )
    depth, left, right = d.one_of([2, 3, 2, 33100]), d.one_of([U8, U8, U8, I16]), d.one_of([U8, U8, U8, I16])
    x = d.input(nn.TensorType.of(left, [2, depth]), (_whole(left)[1] - (depth < 9) * 40, _whole(left)[1]))
    y = real(x) @ real(d.graph.constant(np.full([depth, 2], _whole(right)[1], right)))
    y = real(d.input(nn.TensorType.of(I32, [2, 2]), (0, 2**20)), d.one_of([0, 5000])) if d.one_in(3) else y
    bias = d.one_of([7, 2**31 - 1 - depth * d.one_of([1000, 40000, 65025]) % 2**30])
    bias = d.one_of([d.constant, d.constant, d.leaf])(I32, [2], (bias - 1, bias))
    if not d.one_in(3):
        y = d.graph.build(nn.AddOp, *[y, real(bias, d.one_of([0, 5000]))][:: d.one_of([1, -1])])
    y = y.maximum(0 if d.one_in(2) else d.partner(F32, y.shape)) if d.one_in(2) else y
    return y.apply(nn.QuantizeOp, d.graph.constant(64, F32), d.graph.constant(0, I16)) if d.one_in(3) else y


def quantized_pool(d):
    """Some windows hold nothing but padding: beside the image, or since it is empty."""
    x = _real(d, any_value(d, d.one_of([I8, U8]), [1, d.one_of([3, 0, sizes.symbol("n")]), 2]))
    line = {"strides": [1], "dilations": [d.one_of([1, 1, 2])], "pads": [(d.between(1, 2), d.between(1, 2))]}
    return x.apply(nn.PoolOp, kind="max", window=[d.between(2, 3)], **line)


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

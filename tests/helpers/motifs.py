"""Generators of the arrangements that optimisations look for, and of near misses, which chance rarely makes."""

import ml_dtypes
import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.dialects.nn.windows import AUTO_PADS
from lowerdeck.passes.legalize.common import NARROW
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import BF16, BOOL, F32, I32, I64, extremes, unsigned_like
from lowerdeck.testing.draft import FLOATS, kind_of
from lowerdeck.testing.generators import GENERATORS, filled
from lowerdeck.testing.near_misses import nearly
from lowerdeck.testing.plans import Recipe
from lowerdeck.testing.strategies import drafted, generators_of


def graphs_with(*motifs, ops=(), max_ops=4, dtypes=(F32,)):
    generators = [*motifs, *(generators_of(ops) if ops else ())]
    return drafted(Recipe(generators, max_ops, dtypes))


def near_misses(*motifs, dtypes=(F32,)):
    return graphs_with(*map(nearly, motifs), max_ops=1, dtypes=dtypes)


def weights(d, shape, dtype=F32):
    return d.constant(dtype, shape, (-1.0, 1.0))


def has_channels(shape):
    return isinstance(shape[-1], int) and shape[-1] > 0


def contraction(d, x):
    """A function that applies new constant weights to a tensor like `x`, always with the same geometry."""
    channels, dtype = x.shape[-1], x.dtype
    if x.rank < 3 or d.one_in(3):
        batch = [size for size in x.shape[:-2] if isinstance(size, int)] if x.rank == 3 and d.one_in(2) else []
        return lambda x: x.apply(nn.MatmulOp, weights(d, [*batch, channels, d.between(1, 5)], dtype))
    groups, window, rank = d.one_of([1, 1, channels, 2 - channels % 2]), d.between(1, 2), x.rank - 2
    geometry = {"strides": [d.between(1, 2)] * rank, "dilations": [1] * rank, "pads": [(d.choose(2), 0)] * rank}
    filters = lambda: weights(d, [*[window] * rank, channels // groups, groups * d.between(1, 3)], dtype)
    return lambda x: x.apply(nn.ConvOp, filters(), groups=groups, **geometry)


def guarded(d, x, function):
    """The function runs in one arm of a branch, so it must not fault where the other is taken."""
    return nn.build_if(d.graph, d.input(nn.TensorType.of(BOOL)), lambda: [function(x)], lambda: [x])[0]


def may_fault(x):
    return (6 / x.cast(I32)).cast(x.dtype)


def affine(d, x):
    for _ in range(d.choose(4)):
        kind = d.one_of([nn.MulOp, nn.AddOp, nn.SubOp, nn.DivOp])
        by_row = (x.shape[-2], 1) if isinstance(x.shape[-2], int) else ()
        shape = d.one_of([x.shape[-1:], (), x.shape[-1:], by_row])
        other = d.partner(x.dtype, x.shape) if d.one_in(6) else d.constant(x.dtype, shape)
        if other.array is not None and other.array.size > 1 and d.one_in(4):  # as a pruned channel has
            other = d.graph.constant(np.append(x.dtype.type(0), other.array.flat[1:]).reshape(other.shape))
        x = other.apply(kind, x) if d.one_in(4) else x.apply(kind, other)
        d.values += [x] if d.one_in(8) else []
    return x


def batch_norm(d):
    is_square = d.one_in(4)  # so that a size does not tell which axis a constant belongs to
    x = d.input(nn.TensorType.of(F32, [3] * d.between(2, 4))) if is_square else None
    x = affine(d, d.tensor(FLOATS, [2, 3, 4], has_channels) if x is None else x)
    y = contraction(d, x)(x)
    return guarded(d, y, lambda y: y * weights(d, y.shape[-1:], y.dtype)) if d.one_in(8) else affine(d, y)


def siblings(d):
    x = d.tensor(FLOATS, [2, 3, 4], has_channels)
    layer, results = contraction(d, x), []
    activations = [
        lambda y: y,
        lambda y: y.maximum(0),
        lambda y: y * y.apply(nn.SigmoidOp),
        lambda y: y.minimum(d.constant(y.dtype, d.one_of([(), y.shape[-1:]]))),
        lambda y: d.graph.select(y < 0, y * d.constant(y.dtype, ()), y),
        lambda y: guarded(d, y, may_fault),
    ]
    usual = d.one_of(activations)
    for _ in range(d.between(2, 3)):
        y = layer(x)
        y = y if d.one_in(3) else y + d.constant(y.dtype, y.shape[-1:])
        results += [y] if d.one_in(4) else []
        results.append((d.one_of(activations) if d.one_in(5) else usual)(y))
    return results


def channels_first_layer(d):
    """As the ONNX importer writes a convolution or a pool."""
    x = d.tensor(FLOATS, [4, 3], lambda shape: isinstance(shape[1], int) and shape[1] > 0)
    x, ones = x.move_axis(1, -1), [1] * (x.rank - 2)
    if d.one_in(2):
        geometry = {"strides": ones, "dilations": ones, "pads": [(d.choose(2), d.choose(2))] * len(ones)}
        y = x.apply(nn.PoolOp, kind=d.one_of(["max", "sum"]), window=[d.between(1, 2)] * len(ones), **geometry)
    else:
        y = contraction(d, x)(x)
    return y.move_axis(-1, 1)


def classifier(d):
    x = d.tensor(FLOATS, [3, 4], lambda shape: sizes.is_static(shape[1:]))
    x = x.transpose([0, *(1 + axis for axis in d.permutation(x.rank - 1))])
    x = x.reshape([x.shape[0], sizes.product(x.shape[1:])])
    return x.apply(nn.MatmulOp, d.leaf(x.dtype, [*[2, 1] * d.one_in(6), x.shape[1], 2], (-1.0, 1.0)))


def split_and_join(d):
    x = d.tensor(FLOATS, [1, 2, 3])
    axis = d.choose(x.rank)
    x = x.flip(axis) if d.one_in(4) else x
    cut = sizes.minimum(x.shape[axis], d.choose(3))
    pieces = [x.slice(axis, 0, cut), x.slice(axis, cut, x.shape[axis] - cut)]
    return d.graph.concat(pieces[:: d.one_of([1, 1, -1])], axis)


def with_scalars(d):
    """The same op several times, with numbers that may be neutral or absorbing."""
    x = d.tensor()
    kinds = (nn.AddOp, nn.SubOp, nn.MulOp, nn.DivOp, nn.PowOp, nn.MinOp, nn.MaxOp, nn.AndOp, nn.OrOp, nn.XorOp)
    kind = d.one_of([kind for kind in (*kinds, nn.NegOp, nn.NotOp) if kind_of(x.dtype) in kind.ACCEPTS])
    for _ in range(d.between(1, 3)):
        pair = [x] if issubclass(kind, nn.UnaryOp) else [x, d.constant(x.dtype, [1] * d.choose(2))]
        x = d.graph.build(kind, *pair[:: d.one_of([1, 1, -1])])
    return x


def neutral_or_nearly(d):
    """The numbers that rules single out, after ops that may give either zero. A division shows which it is."""
    x = d.tensor(FLOATS, [1, 2])
    x = d.one_of([lambda: x, lambda: -x, lambda: x * 0])()
    kind, numbers = d.one_of([(nn.AddOp, [0.0, -0.0]), (nn.SubOp, [0.0, -0.0]), (nn.PowOp, [-1, 2, 3, 4, 5, 1, -2])])
    least = float(ml_dtypes.finfo(x.dtype).smallest_subnormal)
    kind, numbers = (nn.DivOp, [2, -0.25, 3, 2.0**-14, least]) if d.one_in(4) else (kind, numbers)
    y = x.apply(kind, d.graph.constant(d.one_of(numbers), x.dtype))
    return [1 / y, *([y.apply(nn.SoftmaxOp, axis=0)] if d.one_in(2) else [])]


def integer_or_nearly(d):
    """The integers that rules single out, and their neighbours."""
    x = d.tensor("i", [1, 2])
    low, high = map(int, extremes(x.dtype))
    numbers = [number for number in (0, 1, 2, -1, -2, low, low + 1, high, high - 1) if number >= low]
    kinds = (nn.AddOp, nn.SubOp, nn.MulOp, nn.MinOp, nn.MaxOp, nn.AndOp, nn.OrOp, nn.XorOp)
    number = d.graph.constant(d.one_of(numbers), x.dtype)
    return [d.graph.build(kind, *[x, number][:: d.one_of([1, -1])]) for kind in kinds]


def twice(d):
    """One kind of op on its own result."""
    generator = GENERATORS[f"nn.{d.one_of(['cast', 'cast', 'pad', 'slice', 'broadcast', 'concat', 'transpose'])}"]
    d.values = [generator(d)]
    return generator(d)


def padded_twice(d):
    x = d.tensor(FLOATS, [1, 2], lambda shape: all(sizes.at_most(2, size) for size in shape))
    fill = d.leaf(x.dtype, [])
    for _ in range(2):
        pads = [(d.between(-sizes.at_most(2, size), 2), d.choose(2)) for size in x.shape]
        x = x.pad(pads, d.leaf(x.dtype, []) if d.one_in(4) else fill)
    return x


def regular_gather(d):
    """Positions that step evenly, and may start from the end or leave the axis."""
    x = d.tensor(FLOATS, [1, 2], filled)
    axis, count, step = d.choose(x.rank), d.between(1, 3), d.one_of([1, 2, -1])
    positions = np.repeat(d.between(-3, 3) + step * np.arange(count), d.between(1, 2))
    positions[-1] += d.one_in(4)
    length = x.shape[axis]
    leaves = isinstance(length, int) and not (-length <= positions.min() and positions.max() < length)
    return x.apply(nn.GatherOp, d.graph.constant(positions), axis=axis, clamp=bool(leaves) or d.one_in(3))


def indexed_rows(d):
    """A gather or a scatter of elements whose indices repeat along each row, or nearly do."""
    x, count = d.input(nn.TensorType.of(F32, [4, width := d.between(1, 3)])), d.between(1, 5)
    picks = d.graph.constant(np.array([[d.between(-4, 3)] for _ in range(count)]))
    rows = d.one_of([picks, d.input(picks.type) % 4]).broadcast([count, taken := width - (width > 1 and d.one_in(5))])
    columns = d.graph.iota(taken, 1, 2)
    rows, columns = (rows + columns) % 4 if d.one_in(6) else rows, columns * 0 if d.one_in(6) else columns
    if d.one_in(2):
        return x.gather(rows, columns)
    updates = d.input(nn.TensorType.of(F32, [count, taken]))
    return x.apply(nn.ScatterOp, updates, rows, columns, axis=0, combine=d.one_of(["set", "add", "max"]))


def piece_of_concat(d):
    joined = GENERATORS["nn.concat"](d)
    axis = joined.ssa.owner.axis
    start = sizes.minimum(joined.shape[axis], d.choose(5))
    count = sizes.minimum(joined.shape[axis] - start, d.between(1, 3))
    return joined.slice(axis, start + count - 1, count, -1) if d.one_in(3) else joined.slice(axis, start, count)


def padded_window(d):
    x = d.tensor(FLOATS, [3], has_channels)
    crop = -1 if sizes.at_most(1, x.shape[1]) else 0
    x = x.pad([(0, 0), (d.choose(3), d.between(crop, 2)), (0, d.one_of([0, 0, 0, 1]))], d.one_of([0, -np.inf, 1]))
    x = d.one_of([lambda: x, lambda: x - 1, lambda: x.apply(nn.LogOp)])()
    pads = d.one_of(AUTO_PADS) if d.one_in(8) else [(d.between(-1, 1), d.choose(2))]
    geometry = {"strides": [d.between(1, 2)], "dilations": [1], "pads": pads}
    if d.one_in(2):
        kind = d.one_of(["max", "sum", "max_index"])
        return x.apply(nn.PoolOp, kind=kind, window=[2], ceil_mode=d.one_in(3), **geometry)
    return x.apply(nn.ConvOp, weights(d, [2, x.shape[2], 2], x.dtype), **geometry)


def known_branch(d):
    x, known = d.tensor(FLOATS), d.graph.constant(d.one_in(2))
    (result,) = nn.build_if(d.graph, d.input(known.type), lambda: [x + 1], lambda: [-x])
    result.ssa.owner.operands[0] = known.ssa  # the builder would have taken the branch itself
    return result


def function_of_a_move(d):
    """The other operand is a constant that may vary along any axes."""
    d.values.append(x := GENERATORS[d.one_of(["nn.reshape", "nn.pad", "nn.broadcast"])](d))
    if kind_of(x.dtype) not in "fi":
        return None
    kept = [size if isinstance(size, int) and d.one_in(2) else 1 for size in x.shape[d.choose(x.rank + 1) :]]
    return x.apply(d.one_of([nn.AddOp, nn.MulOp, nn.MaxOp]), d.constant(x.dtype, [*[1] * d.one_in(4), *kept]))


def ragged_sequence(d):
    """Only the run knows the sizes of its elements."""
    shape = [d.between(1, 3) for _ in range(d.between(1, 3))]
    axis = d.choose(len(shape))
    if d.one_in(2):
        x, first = d.input(nn.TensorType.of(F32, shape)), d.input(nn.TensorType.of(I64, [1]), (0, shape[axis]))
        sequence = x.apply(nn.SequenceSplitOp, d.graph.concat([first, shape[axis] - first], 0), axis=axis)
    else:
        shape[d.choose(len(shape))] = d.one_of([2, sizes.symbol("n")])
        shape[axis] = d.one_of([None, shape[axis]])
        sequence = d.input(nn.SequenceType.of(F32, shape))
    stack = d.one_in(3)
    axis = d.choose(len(shape) + stack) if stack or d.one_in(4) else axis
    joined = nn.SequenceConcatOp.joined_shape(sequence.type, axis, stack)
    defines = [d.graph.fresh_symbol("size") for size in joined if size is None]
    return sequence if d.one_in(3) else sequence.apply(nn.SequenceConcatOp, axis=axis, stack=stack, defines=defines)


def sequence_with_a_size(d):
    """Its elements name a size, which a tensor or another sequence may name too, and which a result depends on."""
    n = sizes.symbol("n")
    kinds = [nn.SequenceType.of(F32, d.one_of([[n], [2, n], [n, None]])) for _ in range(d.between(1, 2))]
    sequences = [d.input(kind) for kind in kinds]
    beside = [-d.input(nn.TensorType.of(F32, [d.one_of([n, sizes.symbol("m")])]))] if d.one_in(2) else []
    lengths = [sequence.apply(nn.SequenceLengthOp) for sequence in sequences]
    return [*sequences, *lengths, *beside, d.graph.build(nn.IotaOp, count=n)]


def large_window(d):
    x, pair = d.tensor(FLOATS, [4], has_channels), lambda low, high: [d.between(low, high) for _ in range(2)]
    geometry = {"strides": pair(1, 2), "dilations": pair(1, 2), "pads": [pair(0, 6) for _ in range(2)]}
    return x.apply(nn.PoolOp, kind=d.one_of(["max", "sum", "max_index"]), window=pair(4, 6), **geometry)


def quantized_layer(d):
    """A product between dequantisations and a quantisation, as QDQ files have it."""

    def real(stored):
        zero_point = d.constant(stored.dtype, [], (0, 3))
        return stored.apply(nn.DequantizeOp, d.graph.constant(d.one_of([0.5, 0.125]), F32), zero_point)

    inner = d.between(1, 4)
    x = real(d.input(nn.TensorType.of(d.one_of([np.int8, np.uint8]), [d.size(8), inner]), (0, 20)))
    x = x.slice(0, 0, x.shape[0] // 2) if d.one_in(3) else x
    y = x.apply(nn.MatmulOp, real(d.constant(np.dtype(np.int8), [inner, d.between(1, 3)], (-9, 9))))
    y = y.maximum(0) if d.one_in(2) else y
    return y.apply(nn.QuantizeOp, d.graph.constant(d.one_of([1, 4]), F32), d.constant(np.dtype(np.int8), [], (-5, 5)))


def _requantized(d, real):
    zero_point = d.constant(np.dtype(d.one_of([np.int8, np.uint8])), d.one_of([(), real.shape[-1:]]), (0, 20))
    scale = np.full(d.one_of([(), (), real.shape[-1:]]), d.one_of([0.25, 2**-6]), F32)
    return real.apply(nn.QuantizeOp, d.graph.constant(scale), zero_point)


def _dequantized_input(d, shape):
    stored = d.input(nn.TensorType.of(d.one_of([np.int8, np.uint8]), shape))
    scale = d.graph.constant(d.one_of([0.25, 2**-5]), F32)
    return stored.apply(nn.DequantizeOp, scale, d.constant(stored.dtype, [], (0, 3)))


def quantized_concat(d):
    rows = d.size(8)
    return _requantized(d, d.graph.concat([_dequantized_input(d, [rows, d.between(1, 3)]) for _ in range(2)], 1))


def function_of_a_byte(d):
    """Long enough for a table. A second tensor, or a division by one that may be zero, must prevent it."""
    x = d.input(nn.TensorType.of(d.one_of([np.int8, np.uint8]), d.shape(2, 8)))
    y = wide = x.cast("i4")
    for _ in range(d.between(1, 20)):
        y = y / d.between(1, 3) + wide * d.between(-9, 9)
    y = y + d.partner(x.dtype, x.shape).cast("i4") if d.one_in(4) else y / wide if d.one_in(4) else y
    return y.cast(d.one_of([np.int8, np.uint8]))


def sum_of_bytes(d):
    """Rescaled and rounded. A third tensor, a product or a result that wraps around is no plane."""
    a = d.input(nn.TensorType.of(d.one_of([np.int8, np.uint8]), d.shape(2, 64)))
    b = d.input(nn.TensorType.of(d.one_of([np.int8, np.uint8]), a.shape))
    real = lambda x: (x.cast("i4") - d.between(-128, 128)).cast("f4") * (d.between(-900, 900) / 997)
    y = real(a) * real(b) / 64 if d.one_in(8) else real(a) + real(b)
    y = (y + real(d.partner(a.dtype, a.shape)) if d.one_in(8) else y).apply(nn.RoundOp).cast("i4")
    kind = np.iinfo(d.one_of([np.int8, np.uint8]))
    return (y if d.one_in(8) else y.clip(kind.min + d.between(0, 60), kind.max)).cast(kind.dtype)


def every_slice(d):
    """What an exporter makes of `unbind`."""
    shape = d.shape(d.between(1, 3), 60)
    axis, length = d.choose(len(shape)), d.between(2, 4)
    x = d.input(nn.TensorType.of(F32, [*shape[:axis], length, *shape[axis + 1 :]]))
    positions = d.permutation(length) + [d.choose(length)] * d.one_in(3)
    return [x.take(axis, position) for position in positions[d.one_in(4) :]]


def normalization(d):
    x = d.tensor(FLOATS, [1, 2, 3])
    axes = sorted({d.choose(x.rank), x.rank - 1})

    def mean(y):
        if d.one_in(12):
            return d.one_of([lambda: y.mean([0]), lambda: y.reduce("add", axes) / 7, lambda: y.reduce("max", axes)])()
        count = sizes.product(x.shape[axis] for axis in axes)
        return y.reduce("add", axes) * (1 / count) if isinstance(count, int) and count and d.one_in(2) else y.mean(axes)

    average, form = mean(x), d.one_of(["centred", "moments", "rms", "distributed"])
    base = x if form == "rms" else x - average
    variance = mean(x * x) - average * average if form == "moments" else mean(base * base)
    safe = variance if d.one_in(8) else variance + d.one_of([1e-5, 0.5, 0.5, -0.25])
    root = safe**0.5 if d.one_in(3) else safe.apply(nn.SqrtOp)
    factor = safe**-0.5 if d.one_in(3) else 1 / root
    if form == "distributed":
        factor = factor if d.one_in(4) else factor * d.partner(x.dtype, x.shape)
        return x * factor + (d.partner(x.dtype, x.shape) - average * factor)
    base = x if d.one_in(8) else base
    return base * factor if d.one_in(2) else base / root


def softmax(d):
    x = d.tensor(FLOATS, [1, 2, 3])
    axes = sorted({d.choose(x.rank) for _ in range(d.one_of([1, 1, 1, 2]))})
    shifted = x - x.reduce(d.one_of(["max", "max", "max", "min"]), [0] if d.one_in(5) else axes)
    powers = shifted.apply(nn.ExpOp)
    total = powers.reduce("add", axes)
    return shifted - total.apply(nn.LogOp) if d.one_in(2) else powers / total


def activation(d):
    x = d.tensor(FLOATS)
    return d.one_of(
        [
            lambda: d.one_of([1, x, 2]) / (d.one_of([1, 1, 2]) + (-x if d.one_in(2) else x * -1).apply(nn.ExpOp)),
            lambda: x * 0.5 * (1 + (x / d.one_of([2**0.5, 1.414, 3])).apply(nn.ErfOp)),
            lambda: d.one_of([x, 1]) * (x + 3).clip(0, 6) / d.one_of([6, 6, 5]),
        ]
    )()


def after_a_product(d):
    """Winograd is not chosen on raw input, and pays only with many channels."""
    channels, outputs = d.one_of([16, 3]), d.one_of([16, 32])
    x = d.input(nn.TensorType.of(F32, [1, d.one_of([8, sizes.symbol("n")]), d.one_of([8, 4, 12]), 2]))
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [(1, 1), (1, 1)]}
    return (x @ weights(d, [2, channels])).apply(nn.ConvOp, weights(d, [3, 3, channels, outputs]), **geometry)


def small_pool(d):
    """One axis, so that a few graphs reach each way in which a window can overhang."""
    x = d.input(nn.TensorType.of(F32, [1, d.one_of([5, 4, 6, sizes.symbol("n")]), 1]))
    kind = d.one_of(["average", "average", "average", "lp", "max", "sum"])
    geometry = {"window": [d.between(2, 3)], "strides": [d.between(1, 3)], "dilations": [d.one_of([1, 1, 2])]}
    geometry |= {"pads": [(d.one_of([0, 0, 1, 2]), d.one_of([0, 1, 2]))], "ceil_mode": d.one_in(2)}
    options = {"average": {"count_include_pad": d.one_in(2)}, "lp": {"p": d.between(1, 3)}}.get(kind, {})
    return x.apply(nn.PoolOp, kind=kind, **({} if d.one_in(10) else geometry), **options)


def bits_of(x):
    """They must match exactly, while floats may differ in the last place, or in the sign of a zero."""
    return x.apply(nn.BitcastOp, to=unsigned_like(x.dtype))


def narrow_cast(d):
    """Each narrow type as often as any other, on numbers of every magnitude and on those next to a tie."""
    narrow, other = d.one_of(sorted(NARROW, key=str)), d.one_of(d.element_types)
    if d.one_in(4):
        return d.input(nn.TensorType.of(narrow, [64])).apply(nn.CastOp, to=other)
    wide = np.dtype(d.one_of(["f4", "f8", "i4", "i8", "u4", "u8", "f4"]))
    if d.one_in(4):
        return d.input(nn.TensorType.of(other, [64])).apply(nn.CastOp, to=narrow)
    part = lambda low, high: d.input(nn.TensorType.of(wide, [300]), (low, high))
    digits = part(0, d.one_of([15, 511, 4095]))
    if wide.kind == "f":
        scales = np.resize(2.0 ** np.arange(*d.one_of([(-28, 8), (-140, 115)])), 300)
        x = digits * (1 + part(-1, 1) * float(np.finfo(wide).eps)) * d.graph.constant(scales.astype(wide))
    else:
        x = (digits << part(0, 8 * wide.itemsize - 9)) + part(0, 2) - 1
    x = x if wide.kind == "u" or d.one_in(2) else -x
    y = x.apply(nn.CastOp, to=narrow)
    return [bits_of(y), bits_of(x.apply(nn.CastOp, to=BF16))]  # only bfloat16 has the range of an integer

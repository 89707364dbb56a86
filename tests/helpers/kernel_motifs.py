"""Generators of what the passes below `nn` treat specially, and chance rarely makes."""

from functools import partial

import ml_dtypes
import numpy as np
from lowerdeck.dialects import nn
from lowerdeck.dialects.nn.op import replaced
from lowerdeck.passes.kernels.approximations import FUNCTIONS
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import BF16, F16, F32, F64, I8, I32, I64, U32
from lowerdeck.testing.draft import Draft, declarable
from lowerdeck.testing.strategies import generators_of
from motifs import bits_of, contraction, guarded, may_fault, weights


def wide_layer(d):
    """Weights that a GPU packs, a bias, and a function that a GPU lacks."""
    x = d.input(nn.TensorType.of(F32, (d.between(16, 20), 8)))
    return (x.apply(nn.MatmulOp, weights(d, [8, 64])) + weights(d, [64])).apply(nn.SigmoidOp)


def dense_layer(d):
    """Several tiles each way, with and without a remainder."""
    depth, columns = d.one_of([8, 3, 12, 17, 32]), d.one_of([16, 7, 24, 37, 64])
    x = d.input(nn.TensorType.of(F32, [*[2] * d.one_in(4), d.one_of([8, 1, 13, 32, d.size(40)]), depth]))
    batch = x.shape[:-2] if d.one_in(2) else ()
    if d.one_in(4):  # as a file often stores them
        y = x @ d.leaf(F32, [*batch, columns, depth], (-1.0, 1.0)).move_axis(-1, -2)
    elif d.one_in(8):  # as a mixture of experts picks them
        y = x @ weights(d, [2, depth, columns]).gather(d.input(nn.TensorType.of(I64, batch), (0, 1)))
    else:
        y = x @ d.leaf(F32, [*batch, depth, columns], (-1.0, 1.0))
    for _ in range(d.one_of([0, 1, 1, 2])):
        y = y + d.partner(F32, y.shape)
    if d.one_in(6):  # a bias that data picks
        y = y + weights(d, [3, columns]).gather(d.input(nn.TensorType.of(I64, y.shape[-2:-1]), (0, 2)))
    return y.move_axis(-1, 0) if d.one_in(6) else y


def window_layer(d):
    """A convolution or a pool with several tiles each way."""
    channels, side = d.one_of([4, 3, 8, 17]), d.one_of([6, 9, sizes.symbol("n")])
    x, window = d.input(nn.TensorType.of(F32, [d.between(1, 2), 4, side, channels])), [d.between(1, 3), 3]
    geometry = {"strides": [1, d.between(1, 2)], "dilations": [1, 1], "pads": [(d.choose(2), 1), (1, 1)]}
    if d.one_in(4):
        return x.apply(nn.PoolOp, kind=d.one_of(["max", "sum"]), window=window, **geometry)
    groups = d.one_of([1, channels, 2 - channels % 2])
    filters = weights(d, [*window, channels // groups, groups * (1 if groups > 2 else d.one_of([8, 3, 17]))])
    y = x.apply(nn.ConvOp, filters, groups=groups, **geometry)
    return (y + weights(d, y.shape[-1:])).maximum(0) if d.one_in(2) else y


def tied_table(d):
    """Weights that are large enough to be shared with a lookup and another product, or that differ from the table."""
    words, width = d.one_of([(515, 32), (260, 64), (130, 130)])
    table = weights(d, [words, width]).array
    other = table.copy()
    other[-1, -1] += d.one_in(3)
    looked_up = d.graph.constant(table).gather(d.input(nn.TensorType.of(I64, [8]), (0, words - 1)))
    matrix = d.graph.constant(d.one_of([np.ascontiguousarray(other.T), other, other.T, other]))
    counts = d.one_of([[2], [2, 1], [16]])
    return [looked_up, *(d.input(nn.TensorType.of(F32, [rows, matrix.shape[0]])) @ matrix for rows in counts)]


def long_sum(d):
    """Long enough to be taken in blocks."""
    shape = d.one_of([[2, 17000], [17408, 1], [130, 131], [1, 18001]])
    x, axes = d.input(nn.TensorType.of(F32, shape), (0, 3)), [at for at, size in enumerate(shape) if size > 2]
    return (
        x.apply(nn.NormalizeOp, axes=axes, epsilon=0.5)
        if d.one_in(3)
        else x.reduce("add", axes if shape[1] > 1 else [0, 1])
    )


def picture_norm(d):
    """Over the pixels, and perhaps over a group of channels, with enough pixels for several blocks."""
    shape = [d.between(1, 2), d.one_of([3, 130, 520]), d.one_of([16, 17]), 2]
    x = d.input(nn.TensorType.of(F32, shape), (0, 3))
    return x.apply(nn.NormalizeOp, axes=d.one_of([[1], [1, 3]]), epsilon=0.5, center=not d.one_in(3))


def long_sort(d):
    """On either side of where the method changes, with ties, and with few or all of the elements wanted."""
    length, dtype = d.one_of([97, 130, 100, 96, 64]), d.one_of([F32, I8, I32, F64])
    x = d.input(nn.TensorType.of(dtype, [2, length]))
    keep = x > -1 if d.one_in(3) else d.graph.constant(True)
    return x.apply(nn.SortOp, keep, count=d.one_of([length, 3, 12, length - 1, length]), descending=d.one_in(2))


def small_power(d):
    x = d.tensor("fi", [1])
    return [x.apply(nn.PowOp, d.graph.constant(power, x.dtype)) + 1 for power in range(6)]


def shared_result(d):
    """Several readers of one result, which may need each other, a later tensor, or a size that comes between them."""
    x = d.input(nn.TensorType.of(F32, [d.one_of([3, 3, sizes.symbol("n")]), d.one_of([4, 6]), d.one_of([4, 16])]))
    producers = [contraction(d, x), lambda x: x.apply(nn.SoftmaxOp, axis=2), lambda x: x.reduce("add", [1]), abs]
    producers += [
        lambda x: x.apply(nn.SortOp, d.graph.constant(True), count=x.shape[2]).cast(F32),
        lambda x: x.apply(nn.ScanOp, kind="add", axis=d.between(1, 2)),
        lambda x: d.graph.concat([x, abs(x)], d.between(1, 2)),
    ]
    made = [y := d.one_of(producers)(x)]
    readers = [
        lambda y: y * weights(d, y.shape[-1:]),
        lambda y: y + y.reduce("max", [2]),
        lambda y: y - y.flip(d.between(1, 2)),
        lambda y: y + d.input(y.type).apply(nn.ScanOp, kind="add", axis=2),
        lambda y: y + d.graph.sizes(d.graph.bind_size(d.input(nn.TensorType.of(I64), (0, 5)))).cast(F32),
        lambda y: y.pad([(0, 0), (d.choose(2), 1), (d.choose(2), 0)]),
        lambda y: d.graph.concat([y, d.one_of([y, -y, y.flip(1)])][:: d.one_of([1, -1])], d.choose(3)),
        lambda y: y.transpose([0, 2, 1]),
        lambda y: y.reshape([y.shape[0], y.shape[2], y.shape[1]]) @ weights(d, [y.shape[1], 3]),
        lambda y: y.slice(2, d.choose(2), y.shape[2] - 1),
        lambda y: y.reduce("add", [d.choose(3)]),
        lambda y: y.reduce("add", [0, 1, 2]) * 2,
        lambda y: y.slice(1, 0, 1).broadcast(y.shape) + y,
        lambda y: guarded(d, y, d.one_of([abs, may_fault])),
        lambda y: y.gather(d.input(nn.TensorType.of(I64, [3]), (-1, 0)), axis=d.between(1, 2)),
    ]
    for _ in range(d.between(2, 4)):
        source = made[-1] if d.one_in(3) and min(made[-1].shape[1:]) > 1 else y
        made.append(d.one_of(readers)(source))
    return made


def one_element(d):
    """A long formula that a map without axes reads."""
    y = x = d.tensor("f", [1, 2], lambda shape: sizes.is_static(shape) and 0 not in shape)
    for _ in range(d.between(1, 3)):
        y = abs(y * x) + 1
    return y.reshape([y.count]).slice(0, d.choose(y.count), 1) * 2


def across(d, axes):
    """The latest value, changed along one axis so that its slices meet, move, or no longer number as before."""
    x = d.values[-1]
    axis = min(d.one_of(axes), x.rank - 1)
    size, fewer = x.shape[axis], sizes.maximum(x.shape[axis] - 1, 0)
    shaped = lambda length: [length if at == axis else 1 for at in range(x.rank)]
    grown = lambda pair: x.pad([pair if at == axis else (0, 0) for at in range(x.rank)])
    other = lambda shape: d.input(nn.TensorType.of(F32, shape)) if declarable(*shape) else x
    looked_up = lambda: x.gather(d.input(nn.TensorType.of(I64, [3]), (-1, 4)), axis=axis, clamp=True)
    changes = [
        lambda: x.slice(axis, 1, fewer) * x.slice(axis, 0, fewer),
        lambda: x.slice(axis, 0, fewer) - x.slice(axis, 1, fewer),
        lambda: x.slice(axis, d.choose(2), fewer),
        lambda: x.slice(axis, 0, sizes.ceildiv(size, 2), 2),
        lambda: grown(d.one_of([(0, 1), (1, 0), (1, 2)])),
        lambda: d.graph.concat([x, other(replaced(x.shape, axis, d.one_of([1, sizes.symbol("k")])))], axis),
        lambda: x * other(shaped(size)),
        lambda: x + other(x.shape[: axis + 1] + (1,) * (x.rank - axis - 1)),
        lambda: x.reshape([sizes.product(x.shape[: axis + 2]), *x.shape[axis + 2 :]] + [1] * (axis + 2 >= x.rank)),
        lambda: x.unsqueeze([axis + 1]).broadcast([*x.shape[: axis + 1], 2, *x.shape[axis + 1 :]]),
        lambda: x.move_axis(axis, 1),
        lambda: looked_up() if sizes.at_most(1, size) else x,
    ]
    return d.one_of(changes)()


def between_layers(d, shape):
    """Any of the draft's ops, with layers that fusion leaves apart before and after them."""

    def layer():
        x = d.values[-1]
        if x.is_tensor and x.dtype == F32 and x.rank > 1 and isinstance(x.shape[-1], int) and x.shape[-1]:
            d.values.append(x @ weights(d, [x.shape[-1], d.one_of([4, 9])]))
            d.values += [d.values[-1].apply(nn.SoftmaxOp, axis=x.rank - 1)] if d.one_in(2) else []

    d.values.append(d.input(nn.TensorType.of(F32, shape)))
    layer()
    for _ in range(d.between(1, 2)):
        d.step()
    layer()


def layered(ops, *shapes, axes=()):
    """Builds such a graph, from an input of one of these shapes. With `axes`, it has changes across those too."""
    generators = [*(generators_of(ops) if ops else ()), *([partial(across, axes=axes)] if axes else ())]

    def build(choose):
        d = Draft(choose, generators, [F32], open_sizes=True)
        between_layers(d, [sizes.parse(str(size)) for size in d.one_of(shapes)])
        return d.module()

    return build


def winograd_layer(d):
    channels, window = d.between(1, 3), d.one_of([(3, 3), (3, 3), (7,), (2, 2), (1, 5), (4, 2), (2, 3, 2)])
    gaps = [d.one_of([1, 1, 2]) for _ in window]
    sides = [(taps - 1) * gap + d.between(1, 14 // len(window)) for taps, gap in zip(window, gaps)]
    x = d.input(nn.TensorType.of(F32, [d.between(1, 2), *sides, channels]))
    geometry = {"strides": [1] * len(window), "dilations": gaps, "pads": [(d.choose(3), d.choose(3)) for _ in window]}
    strategy = d.one_of(["winograd2", "winograd4"])
    return x.apply(nn.ConvOp, weights(d, [*window, channels, d.between(1, 5)]), strategy=strategy, **geometry)


def every_function(d):
    """Also beside the neighbours for which there is a shorter form."""
    reach = d.one_of([1.0, 8.0, 0.01, 80.0])
    x = d.input(nn.TensorType.of(F32, [40]), None if d.one_in(3) else (-reach, reach))
    kinds = [kind for kind in nn.OPS if kind.name.removeprefix("nn.") in FUNCTIONS]
    shorter = [x.minimum(0).apply(nn.ExpOp), (-x).apply(nn.TanhOp) + 1, (-x).apply(nn.ErfOp) + 1]
    shorter += [x.minimum(50).apply(nn.ExpOp), (x * 0.5).apply(d.one_of([nn.TanhOp, nn.ErfOp])) + 0.001]
    shorter += [x.maximum(0).apply(nn.ExpOp), (x * 0.25).apply(d.one_of([nn.TanhOp, nn.ErfOp])) - 1]
    return [*(x.apply(kind) for kind in kinds), *shorter]


def half_casts(d):
    half, reach = d.one_of([F16, F16, BF16]), d.one_of([4.0, 1e-4, 7e4])
    x, y = (d.input(nn.TensorType.of(dtype, [40]), None if d.one_in(2) else (-reach, reach)) for dtype in (F32, half))
    # Each number of the narrow type, and a half or nearly a half of its last digit.
    tie = 1 << (22 - ml_dtypes.finfo(half).nmant)
    near = (bits_of(y.cast(F32)) + d.constant(U32, [40], (tie - 1, tie + 1))).bitcast(F32)
    near = d.graph.select(abs(y.cast(F32)) < np.inf, near, 0)
    return [bits_of(x.cast(half)), bits_of(y.cast(F32)), bits_of(near.cast(half))]


def nested_concat(d):
    x = d.tensor("f", [1, 2])
    for _ in range(2):
        x = d.graph.concat([x, -x if d.one_in(2) else x.flip(0)][:: d.one_of([1, -1])], d.choose(x.rank))
    return x


def small_pads(d):
    """Every mode that repeats elements, with a few pairs of small widths."""
    x = d.input(nn.TensorType.of(F32, [d.one_of([3, 1, 2]), d.one_of([4, 2, sizes.symbol("n")])]))
    pair = lambda: (d.choose(3), d.choose(3))
    modes = ("constant", "edge", "reflect", "symmetric", "wrap")
    return [x.apply(nn.PadOp, d.graph.constant(7, F32), pads=[pair(), pair()], mode=mode) for mode in modes]


def first_layer(d):
    """A convolution of an image whose few channels come first."""
    x = d.input(nn.TensorType.of(F32, [d.between(1, 2), d.between(1, 5), 4, 6]))
    x = x.transpose(d.one_of([[0, 2, 3, 1], [0, 3, 2, 1], [3, 0, 2, 1]]))
    return contraction(d, x)(x)


def late_sizes(d):
    """Sizes that data gives, one after the other, and that an op requires to agree."""
    positions = [
        d.graph.iota(d.graph.bind_size(d.input(nn.TensorType.of(I64), (2, 3)))) for _ in range(d.between(2, 3))
    ]
    first, second = (positions[at] for at in d.permutation(len(positions))[:2])
    return [*positions, d.graph.build(nn.AddOp, first, second)]


def growing_state(d):
    """A loop that appends to its state, which can grow in place only along its first long axis."""
    x, axis = d.input(nn.TensorType.of(F32, [d.between(1, 2), d.between(1, 2), 3])), d.choose(3)

    def body(trip, state):
        more = [x + d.graph.sizes(trip).cast(F32)] * d.one_of([1, 1, 1, 2])
        return None, [d.graph.concat([*state, *more][:: d.one_of([1, 1, 1, -1])], axis)], []

    return nn.build_loop(d.graph, d.between(2, 3), None, [-x if d.one_in(2) else x], body)[0]


def added_rows(d):
    """No element may be taken twice, so a last tile cannot overlap the one before it."""
    width = d.one_of([5, 13, 21, 37])
    x, rows = (d.input(nn.TensorType.of(F32, [count, width])) for count in (4, 3))
    return x.apply(nn.ScatterOp, rows, d.leaf(I64, [3], (0, 3)), axis=0, combine=d.one_of(["add", "mul"]))

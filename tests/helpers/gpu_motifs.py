"""Generators of what a GPU spreads over many work-items, or gives to its matrix instructions."""

from decoder_motifs import N, given
from lowerdeck.dialects import nn
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F16, F32, F64, I8, I16, I32, I64, U8


def long_row(d, dtype, *lengths):
    """Its length is around where one more level of runs is needed, and may be open."""
    rows, length = d.between(1, 2), d.one_of(lengths)
    within = d.one_of([None, (-3, 3)])
    if not d.one_in(4):
        return given(d, rows, length, dtype=dtype, within=within)
    return d.graph.concat([given(d, rows, size, dtype=dtype, within=within) for size in (N, length - 2)], 1)


def long_scan(d):
    x = long_row(d, I32, 65, 128, 200, 4097, 4300)
    kind, x = d.one_of([("add", x), ("mul", x | 1)])
    return (
        x.apply(nn.ScanOp, kind=kind, axis=1) if d.one_in(2) else x.move_axis(0, 1).apply(nn.ScanOp, kind=kind, axis=0)
    )


def merged_sort(d):
    x = long_row(d, d.one_of([F32, I8, I32, F64]), 65, 128, 200, 1024, 1100)
    keep, length = x > -1 if d.one_in(2) else d.graph.constant(True), x.shape[1]
    count = d.one_of([length, length, *(sizes.minimum(length, most) for most in (1, 5, 64, 70))])
    return x.apply(nn.SortOp, keep, count=count, descending=d.one_in(2))


def many_updates(d):
    """Most places get several."""
    outer, targets, inner = [2] * d.choose(2), d.one_of([[7], [3, 4], [90]]), [3] * d.choose(2)
    picked = d.one_of([[65], [130], [9, 8]])
    make = d.one_of([d.constant, lambda dtype, shape, within: given(d, *shape, dtype=dtype, within=within)])
    indices = [make(I64, picked, (-size, size - 1)) for size in targets]
    x, updates = (given(d, *outer, *middle, *inner, dtype=I32) for middle in (targets, picked))
    return x.apply(nn.ScatterOp, updates, *indices, axis=len(outer), combine=d.one_of(["set", "add", "max", "set"]))


def many_boxes(d):
    batch, classes, count = d.between(1, 2), d.between(1, 2), d.one_of([33, 65, 100, N])
    boxes, scores = given(d, batch, count, 4, within=(0.0, 5.0)), given(d, batch, classes, count, within=(0, 20))
    limit, overlap = d.graph.constant(d.one_of([100, 3, 40]), I64), d.graph.constant(d.one_of([0.5, 0.1, 0.9]), F32)
    least = [d.graph.constant(5, F32)] * d.choose(2)
    return boxes.apply(nn.NmsOp, scores, limit, overlap, *least, count=d.graph.fresh_symbol("found"), center=False)


def narrow_product(d):
    """float16 or bytes, with whole blocks of fragments and with a remainder."""
    rows, terms, columns = d.one_of([16, 33, 64, N]), d.one_of([16, 32, 40, 64]), d.one_of([16, 24, 37, 64])
    dtype, batch = d.one_of([F16, I8, F16, I8, U8]), [2] * d.one_in(4)
    within = (-3, 3) if dtype == F16 else None
    x, is_flipped = given(d, *batch, rows, terms, dtype=dtype, within=within), d.one_in(3)
    matrix = (d.leaf if dtype == F16 else d.constant)(
        dtype, [columns, terms] if is_flipped else [terms, columns], within
    )
    matrix = matrix.move_axis(0, 1) if is_flipped else matrix
    if dtype == F16:
        return x @ matrix + d.constant(F16, [columns], within)
    shifted = d.constant(I16, [terms, columns], d.one_of([(0, 255), (-105, 150)]))  # a zero point was taken out
    return (x.cast(I16) - d.one_of([0, 3])).apply(nn.MatmulOp, d.one_of([matrix.cast(I16), shifted]), accumulator=I32)


def long_reduction(d):
    """Few results of many terms, along one axis or two."""
    shape = d.one_of([[1, 9000], [1, 16384], [1, 70, 130], [2, 3, 3000]])
    x = given(d, *shape, dtype=I32)
    if len(shape) == 2 and d.one_in(3):
        return x @ d.constant(I32, [shape[1], 3]) + d.constant(I32, [3])
    x = x.slice(x.rank - 1, 1, shape[-1] - 1) if d.one_in(2) else x
    return x.reduce(d.one_of(["add", "max", "min"]), range(1, x.rank))

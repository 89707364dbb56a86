"""Lowerings of the ops that work in order: rows run in parallel, and each has a loop."""

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import TensorType
from ...dialects.loop import Body, Scalar
from ...support import dtypes, sizes
from ...support.dtypes import BOOL, I32, U8
from ...support.sizes import Size
from .elements import apply_elementwise, looked_up, may_be_negative
from .lowering import Site, lowering, read_broadcast

_RANKED_BY_COUNTING = 96  # the longest row for which comparing all pairs beats a radix sort
_CLASH_BLOCK = 64  # kept items that are tested at once, before the search may stop


@lowering(nn.ScatterOp)
def scatter(op: nn.ScatterOp, site: Site) -> SSAValue:
    kind, updates = op.result.type, nn.shape_of(op.updates)
    end = len(updates) - (kind.rank - op.axis - len(op.indices))
    with site.map([*updates[: op.axis], *updates[end:]], kind, initial=op.input) as body:
        outer, inner, out = body.point[: op.axis], body.point[op.axis :], body.outputs[0]

        def update(*at: Size) -> None:
            if op.axis + len(at) < end:
                body.loop(updates[op.axis + len(at)], lambda counter: update(*at, counter))
                return
            found = [
                looked_up(body, read_broadcast(body, index, at), size, may_be_negative(index))
                for index, size in zip(op.indices, kind.shape[op.axis :])
            ]
            place, value = [*outer, *found, *inner], body.read(op.updates, [*outer, *at, *inner])
            body.write(
                out, place, value if op.combine == "set" else body.compute(op.combine, body.read(out, place), value)
            )

        update()
    return site.results[0]


def _sortable(key: Scalar, descending: bool) -> Scalar:
    """An unsigned integer that orders as the key does."""
    unsigned = dtypes.unsigned_like(key.dtype)
    sign, ones = 1 << 8 * unsigned.itemsize - 1, dtypes.extremes(unsigned)[1]
    if dtypes.is_float(key.dtype):
        bits = (key + 0.0).bitcast(unsigned)  # adding zero makes the two zeros one
        ordered = key.is_nan().select(ones, (bits < sign).select(bits | sign, ~bits))
    else:
        ordered = key.cast(U8) if key.dtype == BOOL else key.bitcast(unsigned) ^ (sign * dtypes.is_signed(key.dtype))
    return ~ordered if descending else ordered


@lowering(nn.SortOp)
def sort(op: nn.SortOp, site: Site) -> SSAValue:
    *rows, length = nn.shape_of(op.keys)
    unsigned = dtypes.unsigned_like(nn.type_of(op.keys).dtype)
    if sizes.at_most(length, _RANKED_BY_COUNTING):
        return _sort_by_counting(op, site)
    # Two halves, which the passes of the radix sort alternate between. One more slot takes what is not kept.
    scratch = [TensorType.of(dtype, [*rows, 2, length + 1]) for dtype in (unsigned, I32)]
    with site.map(rows, op.result.type, *scratch) as body:
        row, (out, keys, places) = body.point, body.outputs

        def keep(k: Size, count: Scalar) -> list[Scalar]:
            slot = [*row, 0, body.let(count, length + 1)]
            body.write(keys, slot, _sortable(body.read(op.keys, [*row, k]), op.descending))
            body.write(places, slot, body.index(k).cast(I32))
            return [count + read_broadcast(body, op.keep, [*row, k]).cast(I32)]

        count = body.let(body.loop(length, keep, [body.constant(0, I32)])[0], length + 1)
        with body.when(1, count):
            body.loop(unsigned.itemsize, lambda digit: _radix_pass(body, row, keys, places, count, digit))
            if unsigned.itemsize % 2:
                with body.each([count]) as (j,):
                    body.write(places, [*row, 0, j], body.read(places, [*row, 1, j]))
        found = sizes.minimum(count, op.count)
        with body.each([found]) as (j,):
            body.write(out, [*row, j], body.read(places, [*row, 0, j]))
        with body.each([op.count - found]) as (j,):
            body.write(out, [*row, found + j], -1)
    return site.results[0]


def _radix_pass(body: Body, row: list[Size], keys: SSAValue, places: SSAValue, count: Size, digit: Size) -> None:
    source, starts = digit % 2, body.local(I32, (256,))
    bucket = lambda key: body.let(((key >> 8 * digit) & 255).cast(I32), 256)

    def tally(k: Size) -> None:
        at = [bucket(body.read(keys, [*row, source, k]))]
        body.write(starts, at, body.read(starts, at) + 1)

    def accumulate(k: Size, total: Scalar) -> list[Scalar]:
        size = body.read(starts, [k])
        body.write(starts, [k], total)
        return [total + size]

    def move(k: Size) -> None:
        key = body.read(keys, [*row, source, k])
        position = body.read(starts, at := [bucket(key)])
        body.write(starts, at, position + 1)
        slot = [*row, 1 - source, body.let(position, nn.shape_of(keys)[-1])]
        body.write(keys, slot, key)
        body.write(places, slot, body.read(places, [*row, source, k]))

    with body.each([256]) as j:
        body.write(starts, j, 0)
    body.loop(count, tally)
    body.loop(256, accumulate, [body.constant(0, I32)])
    body.loop(count, move)


def _sort_by_counting(op: nn.SortOp, site: Site) -> SSAValue:
    """An element's place is the number of those that come before it."""
    *rows, length = nn.shape_of(op.keys)
    with site.map(rows, op.result.type) as body:
        row, out = body.point, body.outputs[0]
        key = lambda k: _sortable(body.read(op.keys, [*row, k]), op.descending)
        kept = lambda k: read_broadcast(body, op.keep, [*row, k])
        with body.each([op.count]) as (j,):
            body.write(out, [*row, j], -1)

        def place(i: Size) -> None:
            own, position = key(i), body.index(i).cast(I32)
            earlier = lambda k: (key(k) < own) | (key(k).equals(own) & (body.index(k).cast(I32) < position))
            ahead = body.reduce("add", [length], lambda k: (earlier(k) & kept(k)).cast(I32))
            rank = body.let(kept(i).select(ahead, length), length + 1)
            with body.when(rank, op.count):
                body.write(out, [*row, rank], position)

        body.loop(length, place)
    return site.results[0]


@lowering(nn.GreedySelectOp)
def greedy_select(op: nn.GreedySelectOp, site: Site) -> SSAValue:
    items, (batches, groups, candidates) = nn.type_of(op.items), nn.shape_of(op.order)
    features, room = range(int(str(items.shape[2]))), sizes.minimum(op.limit, candidates)
    # The features of what is kept lie in rows, so that a candidate is tested against many at once.
    scratch = items.with_shape([batches, groups, len(features), room])
    with site.map([batches, groups], op.result.type, scratch) as body:
        row, (out, kept) = body.point, body.outputs

        def consider(k: Size, _: Scalar, count: Scalar) -> list[Scalar]:
            candidate = body.read(op.order, [*row, k])
            item, held = body.let(candidate, items.shape[1]), body.let(count, room)
            own = [body.read(op.items, [row[0], item, feature]) for feature in features]

            def search(block: Size, _: Scalar) -> list[Scalar]:
                start = block * _CLASH_BLOCK
                other = lambda j: [body.read(kept, [*row, feature, start + j]) for feature in features]
                length = sizes.minimum(_CLASH_BLOCK, held - start)
                return [~body.reduce("max", [length], lambda j: _clashes(body, op, [*own, *other(j)]))]

            valid = candidate >= 0
            (free,) = body.loop(sizes.ceildiv(held, _CLASH_BLOCK), search, [valid], exits=True)
            body.write(out, [*row, held], body.index(item).cast(I32))  # and overwritten, unless it is kept
            for feature in features:
                body.write(kept, [*row, feature, held], own[feature])
            count = count + free.cast(I32)
            return [valid & (count.cast(dtypes.I64) < room), count]

        start = [body.index(room) > 0, body.constant(0, I32)]
        count = body.let(body.loop(candidates, consider, start, exits=True)[1], room + 1)
        with body.each([op.limit - count]) as (j,):
            body.write(out, [*row, count + j], -1)
    return site.results[0]


def _clashes(body: Body, op: nn.GreedySelectOp, features: list[Scalar]) -> Scalar:
    values: dict[SSAValue, Scalar] = dict(zip(op.clash.block.args, features))

    def value_of(value: SSAValue) -> Scalar:
        return values[value] if value in values else body.read(value, [])

    for inner in op.clash.ops:
        if isinstance(inner, nn.ElementwiseOp):
            values[inner.result] = apply_elementwise(body, inner, [value_of(value) for value in inner.operands])
    return value_of(nn.yielded(op.clash).operands[0])

"""Lowerings of the ops that work in order: rows run in parallel, and each has a loop.

Where that would leave a GPU idle, those of `parallel.py` take their place.
"""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import TensorType
from ...dialects.loop import Body, Scalar
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, I32
from . import parallel, parallel_selection
from .comparing import clashes, sortable
from .elements import looked_up, may_be_negative
from .lowering import LoopBuilder, lowering, read_broadcast

Term = Callable[[Size], Scalar]

_CONTEST_BLOCK = 8  # the least elements for each that is wanted, at which it pays to rule some out first
_RANKED_BY_COUNTING = 96  # the most elements for which comparing all pairs beats a radix sort
_KEEP_BLOCK = 32  # elements that a sort passes over at once if it keeps none of them
_CLASH_BLOCK = 64  # kept items that are tested at once, before the search may stop


@lowering(nn.ScatterOp)
def scatter(op: nn.ScatterOp, builder: LoopBuilder) -> SSAValue:
    kind, updates = op.result.type, nn.shape_of(op.updates)
    end = len(updates) - (kind.rank - op.axis - len(op.indices))
    if parallel.pays(builder, [*updates[: op.axis], *updates[end:]], sizes.product(updates[op.axis : end])):
        return parallel.scatter(op, builder, end)
    with builder.map([*updates[: op.axis], *updates[end:]], kind, initial=op.input) as body:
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
    return builder.results[0]


@lowering(nn.SortOp)
def sort(op: nn.SortOp, builder: LoopBuilder) -> SSAValue:
    *rows, length = nn.shape_of(op.keys)
    if builder.machine.busy_items:  # which also has no room for the private tables of a radix sort
        return parallel.sort(op, builder)
    unsigned = dtypes.unsigned_like(nn.type_of(op.keys).dtype)
    # Two halves, which the passes of the radix sort alternate between. One more slot takes what is not kept.
    scratch = [TensorType.of(dtype, [*rows, 2, length + 1]) for dtype in (unsigned, I32)]
    with builder.map(rows, op.result.type, *scratch) as body:
        row, (out, keys, places) = body.point, body.outputs
        key = lambda k: sortable(body.read(op.keys, [*row, k]), op.descending)
        kept = _contenders(body, op, key, lambda k: read_broadcast(body, op.keep, [*row, k]))
        count = _list_kept(body, kept, length, row, places)
        with body.when(count, _RANKED_BY_COUNTING + 1):
            _counting_sort(body, key, row, keys, places, count)
        if not sizes.at_most(length, _RANKED_BY_COUNTING):
            with body.when(_RANKED_BY_COUNTING, count):
                _radix_sort(body, key, row, keys, places, count)
        found = sizes.minimum(count, op.count)
        with body.each([found]) as (j,):
            body.write(out, [*row, j], body.read(places, [*row, 0, j]))
        with body.each([op.count - found]) as (j,):
            body.write(out, [*row, found + j], -1)
    return builder.results[0]


def _contenders(body: Body, op: nn.SortOp, key: Term, kept: Term) -> Term:
    """Rules most out where few are wanted: of `count` blocks, each has one that beats the worst block's best."""
    length = nn.shape_of(op.keys)[-1]
    size = length // sizes.maximum(op.count, 1)
    if sizes.at_most(size, _CONTEST_BLOCK - 1) or op.count == length or nn.constant_array(op.keep) is None:
        return kept
    last = dtypes.extremes(dtypes.unsigned_like(nn.type_of(op.keys).dtype))[1]
    best = lambda b: body.reduce("min", [size], lambda k: kept(b * size + k).select(key(b * size + k), last))
    worthwhile = sizes.is_less(_CONTEST_BLOCK - 1, size)
    bar = (body.index(worthwhile) > 0).select(body.reduce("max", [op.count * worthwhile], best), last)
    return lambda k: kept(k) & (key(k) <= bar)


def _list_kept(body: Body, kept: Term, length: Size, row: list[Size], places: SSAValue) -> Size:
    """Writes the positions of the elements that take part, and gives their number."""
    flags = body.local(BOOL, (_KEEP_BLOCK,))

    def visit(k: Size, flag: Scalar, count: Scalar) -> list[Scalar]:
        body.write(places, [*row, 0, body.let(count, length + 1)], body.index(k).cast(I32))
        return [count + flag.cast(I32)]

    def visit_block(start: Size, size: Size, count: Scalar) -> list[Scalar]:
        with body.each([size]) as (j,):
            body.write(flags, [j], kept(start + j))
        wanted = body.reduce("max", [size], lambda k: body.read(flags, [k]))
        trips = body.let(wanted.cast(I32) * size, size + 1)
        return body.loop(trips, lambda k, count: visit(start + k, body.read(flags, [k]), count), [count])

    blocks, left = length // _KEEP_BLOCK, length % _KEEP_BLOCK
    counts = body.loop(blocks, lambda b, n: visit_block(b * _KEEP_BLOCK, _KEEP_BLOCK, n), [body.constant(0, I32)])
    return body.let(
        body.loop(left, lambda k, n: visit(length - left + k, kept(length - left + k), n), counts)[0], length + 1
    )


def _radix_sort(body: Body, key_of: Term, row: list[Size], keys: SSAValue, places: SSAValue, count: Size) -> None:
    """A byte at a time from the lowest, ending in the first half of `places`."""
    digits, slots = nn.type_of(keys).dtype.itemsize, nn.shape_of(keys)[-1]
    starts = body.local(I32, (256, digits))
    bucket = lambda key, digit: [body.let(((key >> 8 * digit) & 255).cast(I32), 256), digit]

    def tally(k: Size) -> None:
        key = key_of(body.let(body.read(places, [*row, 0, k]), slots - 1))
        body.write(keys, [*row, 0, k], key)
        for at in [bucket(key, digit) for digit in range(digits)]:
            body.write(starts, at, body.read(starts, at) + 1)

    def accumulate(k: Size, *totals: Scalar) -> list[Scalar]:
        counts = [body.read(starts, [k, digit]) for digit in range(digits)]
        for digit, total in enumerate(totals):
            body.write(starts, [k, digit], total)
        return [total + size for total, size in zip(totals, counts)]

    def move(digit: Size, k: Size) -> None:
        source = digit % 2
        key, place = body.read(keys, [*row, source, k]), body.read(places, [*row, source, k])
        position = body.read(starts, at := bucket(key, digit))
        body.write(starts, at, position + 1)
        slot = [*row, 1 - source, body.let(position, slots)]
        body.write(keys, slot, key)
        body.write(places, slot, place)

    with body.each([256, digits]) as j:
        body.write(starts, j, 0)
    body.loop(count, tally)
    body.loop(256, accumulate, [body.constant(0, I32)] * digits)
    body.loop(digits, lambda digit: body.loop(count, lambda k: move(digit, k)))
    if digits % 2:
        with body.each([count]) as (j,):
            body.write(places, [*row, 0, j], body.read(places, [*row, 1, j]))


def _counting_sort(body: Body, key_of: Term, row: list[Size], keys: SSAValue, places: SSAValue, count: Size) -> None:
    """An element's place is the number of those that come before it."""
    slots = nn.shape_of(keys)[-1]

    def fetch(k: Size) -> None:
        place = body.read(places, [*row, 0, k])
        body.write(keys, [*row, 1, k], key_of(body.let(place, slots - 1)))
        body.write(places, [*row, 1, k], place)

    def move(i: Size) -> None:
        key, place = body.read(keys, [*row, 1, i]), body.read(places, [*row, 1, i])

        def is_earlier(k: Size) -> Scalar:
            other = body.read(keys, [*row, 1, k])
            is_before = body.index(k).cast(I32) < body.index(i).cast(I32)  # the places were listed in order
            return ((other < key) | (other.equals(key) & is_before)).cast(I32)

        body.write(places, [*row, 0, body.let(body.reduce("add", [count], is_earlier), slots)], place)

    body.loop(count, fetch)
    body.loop(count, move)


@lowering(nn.GreedySelectOp)
def greedy_select(op: nn.GreedySelectOp, builder: LoopBuilder) -> SSAValue:
    if parallel.pays(builder, nn.shape_of(op.order)[:2], nn.shape_of(op.order)[2]):
        return parallel_selection.greedy_select(op, builder)
    items, (batches, groups, candidates) = nn.type_of(op.items), nn.shape_of(op.order)
    features, room = range(int(str(items.shape[2]))), sizes.minimum(op.limit, candidates)
    # The features of what is kept lie in rows, so that a candidate is tested against many at once.
    scratch = items.with_shape([batches, groups, len(features), room])
    with builder.map([batches, groups], op.result.type, scratch) as body:
        row, (out, kept) = body.point, body.outputs

        def consider(k: Size, _: Scalar, count: Scalar) -> list[Scalar]:
            candidate = body.read(op.order, [*row, k])
            item, held = body.let(candidate, items.shape[1]), body.let(count, room)
            own = [body.read(op.items, [row[0], item, feature]) for feature in features]

            def search(block: Size, _: Scalar) -> list[Scalar]:
                start = block * _CLASH_BLOCK
                other = lambda j: [body.read(kept, [*row, feature, start + j]) for feature in features]
                length = sizes.minimum(_CLASH_BLOCK, held - start)
                return [~body.reduce("max", [length], lambda j: clashes(body, op, [*own, *other(j)]))]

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
    return builder.results[0]

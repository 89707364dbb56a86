"""Running sums, sorts and scatters for a GPU, as a few maps that each have a point for every element or short run.

They use no atomic operation, so every run gives the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import TensorType
from ...dialects.loop import Body, Scalar, identity
from ...symbolic import indices, sizes
from ...symbolic.sizes import Shape, Size
from ...tensors import dtypes
from ...tensors.dtypes import I32, I64, U32, U64, DType
from .comparing import sortable
from .elements import looked_up, may_be_negative
from .lowering import LoopBuilder, read_broadcast

RUN = 64  # elements that one point takes in order, or is compared with
_SCAN_LEVELS = 2  # above the elements, at an open size; the last is one run for each row, however long
_MERGED_RUNS, _MERGES = 16, 4  # the last merge takes all the runs that are left
_LEFT_OUT = 1 << 31  # added to the position of an element that is not sorted, which puts it last
Keyed = Callable[[Body, Sequence[Size], Size], tuple[Scalar, Scalar]]  # an element's unsigned key, and its position


def pays(builder: LoopBuilder, rows: Sequence[Size], length: Size) -> bool:
    """Whether rows of this length, each on one work-item, would leave most of the machine idle."""
    busy = builder.machine.busy_items
    return bool(busy) and not sizes.at_most(length, RUN) and not sizes.at_most(busy, sizes.product(rows))


def scan(op: nn.ScanOp, builder: LoopBuilder) -> SSAValue:
    shape = op.result.type.shape
    flat = [sizes.product(shape[: op.axis]), shape[op.axis], sizes.product(shape[op.axis + 1 :])]
    return builder.view(_scanned(builder, builder.view(op.input, flat), op.kind, _SCAN_LEVELS), shape)


def _scanned(builder: LoopBuilder, x: SSAValue, kind: str, levels: int) -> SSAValue:
    """Along the middle of three axes: the totals of runs are scanned, and each run goes on from the one before."""
    tensor, (outer, length, inner) = nn.type_of(x), nn.shape_of(x)
    is_last = sizes.at_most(length, RUN) or (not levels and not isinstance(length, int))
    runs, before = 1 if is_last else sizes.ceildiv(length, RUN), None
    count = lambda run: length if is_last else RUN if length % RUN == 0 else sizes.minimum(length - run * RUN, RUN)
    if not is_last:
        total = lambda body, i: body.reduce(kind, [count(i[1])], lambda k: body.read(x, [i[0], i[1] * RUN + k, i[2]]))
        before = _scanned(builder, builder.tabulate(tensor.with_shape([outer, runs, inner]), total), kind, levels - 1)
    with builder.map([outer, runs, inner], tensor) as body:
        (a, run, b), start = body.point, body.constant(identity(kind, tensor.dtype), tensor.dtype)
        if before is not None:
            start = (body.index(run) > 0).select(body.read(before, [a, sizes.maximum(run - 1, 0), b]), start)

        def step(k: Size, total: Scalar) -> list[Scalar]:
            total = body.compute(kind, total, body.read(x, [a, run * RUN + k, b]))
            body.write(body.outputs[0], [a, run * RUN + k, b], total)
            return [total]

        body.loop(count(run), step, [start])
    return builder.results[0]


def _precedes(a: tuple[Scalar, Scalar], b: tuple[Scalar, Scalar]) -> Scalar:
    return (a[0] < b[0]) | (a[0].equals(b[0]) & (a[1] < b[1]))


class _Sorting:
    """A merge sort in which each element counts those that precede it. A run keeps only its first `wanted`."""

    def __init__(self, builder: LoopBuilder, rows: Shape, length: Size, wanted: Size, dtype: DType) -> None:
        self.builder, self.rows, self.length, self.wanted, self.dtypes = builder, rows, length, wanted, (dtype, U32)

    def sorted(self, element: Keyed) -> Sequence[SSAValue]:
        """The keys and the positions, as [*rows, 1, wanted]."""
        span = None if sizes.at_most(self.length, RUN) else RUN
        arrays = self._first_runs(element, span)
        for merge in range(1, _MERGES + 1):
            if span is not None:
                is_last = merge == _MERGES or sizes.at_most(self.length, span * _MERGED_RUNS)
                arrays = self._merged(arrays, span, span := None if is_last else span * _MERGED_RUNS)
        return arrays

    def _shape(self, span: int | None) -> list[Size]:
        """Of sorted runs that each come from `span` elements, or from all."""
        if span is None:
            return [*self.rows, 1, self.wanted]
        return [*self.rows, sizes.ceildiv(self.length, span), sizes.minimum(self.wanted, span)]

    def _types(self, span: int | None) -> list[TensorType]:
        return [TensorType.of(dtype, self._shape(span)) for dtype in self.dtypes]

    def _place(
        self, body: Body, outputs: Sequence[SSAValue], run: Sequence[Size], rank: Scalar, own: Sequence[Scalar]
    ) -> None:
        width = nn.shape_of(outputs[0])[-1]
        with body.when(place := body.let(rank, width + 1), width):
            for output, value in zip(outputs, own):
                body.write(output, [*run, place], value)

    def _first_runs(self, element: Keyed, span: int | None) -> Sequence[SSAValue]:
        with self.builder.map([*self.rows, self.length], *self._types(span)) as body:
            *row, at = body.point
            run = 0 if span is None else at // span
            own, count = element(body, row, at), sizes.minimum(self.length - run * RUN, RUN)
            rank = body.reduce("add", [count], lambda k: _precedes(element(body, row, run * RUN + k), own).cast(I32))
            self._place(body, body.outputs, [*row, run], rank, own)
        return self.builder.results

    def _merged(self, arrays: Sequence[SSAValue], span: int, grown: int | None) -> Sequence[SSAValue]:
        *_, runs, width = shape = self._shape(span)
        filled = lambda run: sizes.minimum(self.length - run * span, width)
        with self.builder.map(shape, *self._types(grown)) as body:
            *row, run, at = body.point
            merged = 0 if grown is None else run // _MERGED_RUNS
            first = merged * _MERGED_RUNS
            read = lambda run, at: (body.read(arrays[0], [*row, run, at]), body.read(arrays[1], [*row, run, at]))

            def preceding(other: Size) -> Scalar:
                """By bisection."""

                def halve(_: Size, known: Scalar, step: Scalar) -> list[Scalar]:
                    probe = read(other, body.let(known + step - 1, filled(other)))
                    advances = (known + step <= filled(other)) & _precedes(probe, own)
                    return [advances.select(known + step, known), step >> 1]

                steps = (width if isinstance(width, int) else span).bit_length()
                return body.loop(steps, halve, [body.constant(0, I32), body.constant(1 << steps >> 1, I32)])[0]

            with body.when(at, filled(run)):
                own, others = read(run, at), runs if grown is None else sizes.minimum(runs - first, _MERGED_RUNS)
                rank = body.reduce("add", [others], lambda k: preceding(first + k))
                self._place(body, body.outputs, [*row, merged], rank, own)
        return self.builder.results


def sort(op: nn.SortOp, builder: LoopBuilder) -> SSAValue:
    *rows, length = nn.shape_of(op.keys)
    unsigned = dtypes.unsigned_like(nn.type_of(op.keys).dtype)

    def element(body: Body, row: Sequence[Size], at: Size) -> tuple[Scalar, Scalar]:
        kept, position = read_broadcast(body, op.keep, [*row, at]), body.index(at).cast(U32)
        key = sortable(body.read(op.keys, [*row, at]), op.descending)
        return kept.select(key, dtypes.extremes(unsigned)[1]), kept.select(position, position | _LEFT_OUT)

    _, positions = _Sorting(builder, tuple(rows), length, op.count, unsigned).sorted(element)
    return builder.tabulate(
        op.result.type, lambda body, i: body.read(positions, [*i[:-1], 0, i[-1]]).bitcast(I32).max(-1)
    )


def _by_target(op: nn.ScatterOp, builder: LoopBuilder, picked: Shape, targets: Shape) -> Sequence[SSAValue]:
    """The offset that each update goes to and the update's number, as [1, count], in the order of both."""
    count, arrays = sizes.product(picked), [nn.constant_array(index) for index in op.indices]
    known = [array for array in arrays if array is not None]
    if len(known) == len(arrays) and sizes.is_static((picked, targets)) and 0 not in targets:
        spread = [np.broadcast_to(array, sizes.static(picked)).ravel() for array in known]
        offsets = np.ravel_multi_index(spread, sizes.static(targets), mode="wrap")
        order = np.argsort(offsets, kind="stable")
        return builder.constant(offsets[order][None].astype(U64)), builder.constant(order[None].astype(U32))
    dtype = U32 if sizes.at_most(sizes.product(targets), 1 << 32) else U64

    def offset(body: Body, at: list[Size]) -> Scalar:
        found = [
            looked_up(body, read_broadcast(body, index, at), size, may_be_negative(index))
            for index, size in zip(op.indices, targets)
        ]
        return body.index(indices.flatten(found, targets)).cast(dtype)

    offsets = builder.tabulate(TensorType.of(dtype, picked), offset)
    element = lambda body, _, at: (body.read(offsets, [at]), body.index(at).cast(U32))
    return _Sorting(builder, (), count, count, dtype).sorted(element)


def scatter(op: nn.ScatterOp, builder: LoopBuilder, end: int) -> SSAValue:
    """Updates are sorted by where they go, and one point applies all that go to one place, in their order."""
    kind, updates, after = op.result.type, nn.shape_of(op.updates), op.axis + len(op.indices)
    outer, count, inner = (sizes.product(part) for part in (updates[: op.axis], updates[op.axis : end], updates[end:]))
    offsets, numbers = _by_target(op, builder, updates[op.axis : end], kind.shape[op.axis : after])
    targets = sizes.product(kind.shape[op.axis : after])
    with builder.map([outer, count, inner], kind, initial=op.input) as body:
        (a, at, b), out = body.point, body.outputs[0]
        offset = body.read(offsets, [at])
        place = [(a * targets + body.let(offset.cast(I64), targets)) * inner + b]

        def update(at: Size) -> Scalar:
            return body.read(
                op.updates, [(a * count + body.let(body.read(numbers, [at]).cast(I64), count)) * inner + b]
            )

        def is_shared_with(other: Size) -> Scalar:
            exists = (body.index(other) >= 0) & (body.index(other) < count)
            return exists & body.read(offsets, [sizes.clamp(other, 0, count - 1)]).equals(offset)

        def apply(k: Size, _: Scalar, total: Scalar) -> list[Scalar]:
            return [is_shared_with(at + k + 1), body.compute(op.combine, total, update(at + k))]

        is_set = op.combine == "set"  # then the last one wins, and else the first one takes them all
        with body.when(body.let(is_shared_with(at + 1 if is_set else at - 1).cast(I32), 2), 1):
            if is_set:
                body.write(out, place, update(at))
            else:
                start = [body.constant(True, dtypes.BOOL), body.read(out, place)]
                body.write(out, place, body.loop(count - at, apply, start, exits=True)[1])
    return builder.results[0]

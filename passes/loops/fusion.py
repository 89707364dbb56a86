"""Producer fusion: a map that computes each element from its index is inlined where it is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import loop, nn, simd
from ...dialects.loop import Body, Copier, MapOp, ReadOp, Scalar, WriteOp
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ..remarks import remark
from .axes import Reindexing
from .bodies import (
    LARGEST_BODY,
    MOST_TENSORS,
    arithmetic,
    indices_stay_small,
    is_flat,
    note_fused,
    planned_maps,
    reads_of,
    tensors_of,
)

_CHEAP_BODY = 3  # arithmetic ops that are worth doing twice to save a trip through memory
_TAPS_OF_A_SAMPLE = 4  # as many reads of one tensor, as in bilinear interpolation, are likely to overlap
_IRREGULAR = "a read that is repeated would become irregular"


def _defining_write(kernel: MapOp) -> WriteOp | None:
    """The write, if the map does no more than give each element of one tensor by a formula without loops."""
    write = kernel.body.block.last_op
    if len(kernel.results) != 1 or not isinstance(write, WriteOp) or not write.tensor.has_one_use():
        return None
    own = [(item, size) for item, size in zip(write.index, write.seen_shape) if (item, size) != (0, 1)]
    return write if is_flat(kernel) and tuple(own) == kernel.axes else None


class _Reader:
    """A map that producers go into. Its figures are kept up to date, since a walk for each would be quadratic."""

    def __init__(self, kernel: MapOp) -> None:
        self.kernel, self.is_flat = kernel, is_flat(kernel)
        self.ranges, self.work = loop.ranges_in(kernel), arithmetic(kernel.walk())
        self.tensors = tensors_of(kernel)


@dataclass(frozen=True)
class FuseProducers(ModulePass):
    """Inlines views (transposes, slices, broadcasts) into their readers, and formulas into their only reader.

    A formula goes into a map with loops only with `into_loops`, which comes after epilogues have had their chance.
    """

    name = "fuse-producers"
    into_loops: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        reader_of, planned = cache(_Reader), planned_maps(op)
        for kernel in reversed(list(loop.maps_of(op))):
            if (write := _defining_write(kernel)) is None:
                continue
            if (found := reads_of(kernel.results[0])) is None:
                remark(kernel, "not fused: it is an output, or is needed whole")
            elif not planned.isdisjoint([kernel, *found]):
                remark(kernel, "not fused: it or a reader has a schedule")
            else:
                self._fuse(kernel, write, {reader_of(reader): reads for reader, reads in found.items()})

    def _fuse(self, kernel: MapOp, write: WriteOp, readers: dict[_Reader, list[ReadOp]]) -> None:
        if obstacle := self.obstacle(kernel, write, readers):
            return remark(kernel, f"not fused: {obstacle}")
        remark(kernel, f"fused into {_counted_readers(len(readers))}")
        for reader, reads in readers.items():
            _inline(kernel, write, reader, reads)
        loop.discard(kernel)

    def obstacle(self, kernel: MapOp, write: WriteOp, readers: dict[_Reader, list[ReadOp]]) -> str | None:
        sources = sum(isinstance(op, ReadOp | loop.LetOp) for op in kernel.body.ops)
        work = arithmetic(kernel.body.ops)
        if not sources or not readers:
            return None
        if kernel.trips == 0:  # its offsets are all 0, which hides the axes that its sources vary along
            return "it is empty"
        if not all(indices_stay_small(reads, reader.ranges, kernel) for reader, reads in readers.items()):
            return "the indices would grow too long"
        if sources == 1 and not work:  # a view
            reused = [(reader, read) for reader, reads in readers.items() if _is_reused(reads) for read in reads]
            return None if all(_stays_regular(kernel, write, *pair) for pair in reused) else _IRREGULAR
        if len(readers) > 1 and _only_widens(kernel):  # each reader then fetches fewer bytes
            is_plain = all(len(reads) == 1 and not _is_repeated(reads[0]) for reads in readers.values())
            return None if is_plain else "each element would be computed several times"
        if len(readers) > 1:
            return _counted_readers(len(readers))
        ((reader, reads),) = readers.items()
        if reader.kernel.parent is not kernel.parent:
            return "its reader is in a branch or a loop"
        if not (self.into_loops or reader.is_flat):
            return "its reader has loops, so it may first become an epilogue"
        if len(reader.tensors | tensors_of(kernel)) - 2 > MOST_TENSORS:  # less the tensor between them, seen from each
            return "the kernel would have too many tensors"
        copies = len({(read.index, read.parent) for read in reads})
        if work * copies + reader.work > LARGEST_BODY:
            return "the body would be too long"
        if any(map(_is_repeated, reads)) or (work > _CHEAP_BODY and copies > 1):
            return "each element would be computed several times"
        if work > _CHEAP_BODY:
            is_in_order = self.into_loops or all(_keeps_order(read, reader.kernel) for read in reads)
            return None if is_in_order and not _is_partial(reader.kernel, reads) else "it would lose its whole vectors"
        return None if copies == 1 or all(_stays_regular(kernel, write, reader, read) for read in reads) else _IRREGULAR


def is_cheap_to_inline(kernel: MapOp) -> bool:
    """Whether it is a short formula that `into_loops` would move into its readers."""
    write, found = _defining_write(kernel), reads_of(kernel.results[0]) if kernel.results else None
    if write is None or not found or arithmetic(kernel.body.ops) > _CHEAP_BODY:
        return False
    readers = {_Reader(reader): reads for reader, reads in found.items()}
    return FuseProducers(into_loops=True).obstacle(kernel, write, readers) is None


def _only_widens(kernel: MapOp) -> bool:
    match list(kernel.body.ops):
        case [ReadOp() as read, simd.ComputeOp(FUNCTION="cast") as cast, WriteOp()]:
            return read.result.type.dtype.itemsize < cast.result.type.dtype.itemsize
    return False


def _counted_readers(count: int) -> str:
    return {1: "its reader", 2: "two readers"}.get(count, f"{count} readers")


def _around(read: Operation) -> list[tuple[sizes.Expr, Size]]:
    nests = [op for op in loop.enclosing(read) if isinstance(op, loop.NestOp)]
    return [axis for nest in reversed(nests) for axis in nest.axes]


def _is_repeated(read: ReadOp) -> bool:
    """Whether the read is likely to visit an element more than once."""
    axes, used = _around(read), sizes.symbols_of(read.index)
    trips, count = sizes.product(extent for _, extent in axes), nn.type_of(read.tensor).count
    if isinstance(trips, int) and isinstance(count, int):
        return trips > count
    reducing = any(isinstance(op, loop.ReductionOp) for op in loop.enclosing(read))
    sliding = reducing and any(sum(indices.mentions(item, v) for v, _ in axes) > 1 for item in read.index)
    return trips != count and (sliding or any(str(variable) not in used for variable, _ in axes))


def _is_reused(reads: Sequence[ReadOp]) -> bool:
    is_sampled = len({read.offset for read in reads}) >= _TAPS_OF_A_SAMPLE
    return len({read.parent for read in reads}) > 1 or any(map(_is_repeated, reads)) or is_sampled


def _is_partial(reader: MapOp, reads: Sequence[ReadOp]) -> bool:
    """Whether the reader skips through the last axis, which would leave the formula without whole vectors."""
    last = reads[0].index[-1] if reads[0].index else 0
    return bool(loop.looked_up_in(reader) & sizes.symbols_of(last))


def _keeps_order(read: ReadOp, reader: MapOp) -> bool:
    """Whether the reader's innermost axis is the tensor's too. If not, the formula is better off as an epilogue."""
    return not reader.axes or indices.stride(read.offset, reader.axes[-1][0]) == 1


def _stays_regular(view: MapOp, write: WriteOp, reader: _Reader, read: ReadOp) -> bool:
    """Whether a loop that reads elements many times can take them through the view as fast as from a copy."""
    source = next((op for op in view.body.ops if isinstance(op, ReadOp)), None)
    is_looked_up = bool(loop.looked_up_in(reader.kernel) & sizes.symbols_of(read.index))
    if (reader.is_flat and not is_looked_up) or source is None:
        return True
    ranges, outer = reader.ranges, reader.kernel.axes
    offset = ranges.simplify(sizes.substitute(source.offset, _bindings(write, read, ranges)))
    if is_looked_up:  # a run of elements must stay one
        runs = [v for v, extent in outer if indices.stride(read.offset, v) == 1 and not sizes.at_most(extent, 7)]
        if any(indices.stride(offset, variable) not in (0, 1) for variable in runs):
            return False
        if reader.is_flat:
            return True
    inner = [op.axes for op in loop.enclosing(read) if isinstance(op, loop.ReductionOp)]
    linear = Reindexing(inner, [offset], ranges)
    linear.split()
    if any(indices.stride(linear.expressions[0], variable) is None for axes in linear.nests for variable, _ in axes):
        return False
    if outer and indices.mentions(read.offset, lanes := outer[-1][0]):
        return indices.stride(offset, lanes) in (0, 1, indices.stride(read.offset, lanes))
    # A dot product of integers needs its terms side by side, and anything else would rather have them near.
    last = linear.nests[0][-1][0] if linear.nests else None
    step = 1 if last is None else indices.stride(linear.expressions[0], last)
    return step == 1 or (read.result.type.dtype.kind == "f" and isinstance(step, int) and step <= 64)


def _bindings(write: WriteOp, read: ReadOp, ranges: indices.Ranges) -> dict[str, Size]:
    index = ranges.regroup(read.index, read.seen_shape, write.seen_shape)
    return {str(variable): value for variable, value in zip(write.index, index) if not isinstance(variable, int)}


class _Inliner(Copier):
    def copy_write(self, op: WriteOp) -> None:
        self.result: Scalar = self.values[op.value]


def _inline(kernel: MapOp, write: WriteOp, reader: _Reader, reads: list[ReadOp]) -> None:
    made = {}
    for read in reads if len(reads) == 1 else [op for op in reader.kernel.walk() if op in reads]:
        assert isinstance(read, ReadOp) and read.parent is not None
        if (key := (read.offset, read.parent)) not in made:
            body = Body(read.parent, read, reader.ranges)
            inliner = _Inliner(body, _bindings(write, read, reader.ranges))
            inliner.copy_block(kernel.body.block)
            made[key] = inliner.result.ssa
            reader.work += arithmetic(value.ssa.owner for value in body.known.values())
        read.result.replace_all_uses_with(made[key])
        read.parent.erase_op(read)
    reader.tensors = (reader.tensors | tensors_of(kernel)) - {write.tensor, kernel.results[0]}
    note_fused(reader.kernel, kernel, reader.kernel)

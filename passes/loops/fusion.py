"""Producer fusion: a map that computes each element from its index is inlined where it is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import loop, nn, simd
from ...dialects.loop import Body, Copier, MapOp, ReadOp, Scalar, WriteOp
from ...support import indices, sizes
from ...support.sizes import Size
from .axes import Reindexing

LARGEST_BODY = 160  # ops; past this, fusing saves little and compiles slowly
_CHEAP_BODY = 3  # arithmetic ops that are worth doing twice to save a trip through memory


def reads_of(tensor: SSAValue) -> dict[MapOp, list[ReadOp]] | None:
    """The reads in each map, unless something else uses the tensor too."""
    found: dict[MapOp, list[ReadOp]] = {}
    for use in tensor.uses:
        if not isinstance(read := use.operation, ReadOp) or (kernel := loop.map_of(read)) is None:
            return None
        found.setdefault(kernel, []).append(read)
    return found


def is_flat(kernel: MapOp) -> bool:
    return kernel.initial is None and not any(op.regions for op in kernel.body.ops)


def defining_write(kernel: MapOp) -> WriteOp | None:
    """The write, if the map does no more than give each element of one tensor by a formula without loops."""
    write = kernel.body.block.last_op
    if len(kernel.results) != 1 or not isinstance(write, WriteOp) or not write.tensor.has_one_use():
        return None
    own = [(item, size) for item, size in zip(write.index, write.seen_shape) if (item, size) != (0, 1)]
    return write if is_flat(kernel) and tuple(own) == kernel.axes else None


def arithmetic(kernel: MapOp) -> int:
    return sum(isinstance(op, simd.ComputeOp | simd.FmaOp) for op in kernel.walk())


def note_fused(kernel: MapOp, first: MapOp, second: MapOp) -> None:
    kernel.nodes = tuple(dict.fromkeys(first.nodes + second.nodes))


@dataclass(frozen=True)
class FuseProducers(ModulePass):
    """Inlines views (transposes, slices, broadcasts) into their readers, and formulas into their only reader.

    A formula goes into a map with loops only with `into_loops`, which comes after epilogues have had their chance.
    """

    name = "fuse-producers"
    into_loops: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in reversed(list(loop.maps_of(op))):
            write = defining_write(kernel)
            readers = None if write is None else reads_of(kernel.results[0])
            if write is not None and readers is not None and self._pays(kernel, write, readers):
                for reader, reads in readers.items():
                    _inline(kernel, write, reader, reads)
                kernel.detach()
                kernel.erase()

    def _pays(self, kernel: MapOp, write: WriteOp, readers: dict[MapOp, list[ReadOp]]) -> bool:
        sources = [op for op in kernel.body.ops if isinstance(op, ReadOp | loop.LetOp)]
        work, is_view = arithmetic(kernel), len(sources) <= 1
        is_view = is_view and (not work or not sources)
        for reader, reads in readers.items():
            repeated = any(_is_repeated(read) for read in reads)
            if is_view:
                if (
                    (repeated or len({read.parent for read in reads}) > 1)
                    and sources
                    and not all(_stays_regular(kernel, write, read) for read in reads)
                ):
                    return False
                continue
            distinct = len({(read.index, read.parent) for read in reads})
            if len(readers) > 1 or repeated or reader.parent is not kernel.parent:
                return False
            if (distinct > 1 and work > _CHEAP_BODY) or not (self.into_loops or is_flat(reader)):
                return False
            if distinct > 1 and sources and not all(_stays_regular(kernel, write, read) for read in reads):
                return False
            if work * distinct + arithmetic(reader) > LARGEST_BODY or _is_partial(kernel, reader, reads):
                return False
            if not self.into_loops and not all(_keeps_order(read, reader) for read in reads) and work > _CHEAP_BODY:
                return False
        return True


def _around(read: Operation) -> list[tuple[sizes.Expr, Size]]:
    nests = [op for op in loop.enclosing(read) if isinstance(op, loop.NestOp)]
    return [axis for nest in reversed(nests) for axis in nest.axes]


def _is_repeated(read: ReadOp) -> bool:
    """Whether the read is likely to visit an element more than once."""
    axes, used = _around(read), sizes.symbols_of(read.index)
    trips, count = sizes.product(extent for _, extent in axes), nn.type_of(read.tensor).count
    if isinstance(trips, int) and isinstance(count, int):
        return trips > count
    reducing = any(isinstance(op, loop.ReduceOp) for op in loop.enclosing(read))
    sliding = reducing and any(sum(indices.mentions(item, v) for v, _ in axes) > 1 for item in read.index)
    return trips != count and (sliding or any(str(variable) not in used for variable, _ in axes))


def _is_partial(kernel: MapOp, reader: MapOp, reads: Sequence[ReadOp]) -> bool:
    """Whether the reader skips through the last axis, which would leave the formula without whole vectors."""
    last = reads[0].index[-1] if reads[0].index else 0
    return arithmetic(kernel) > _CHEAP_BODY and bool(loop.looked_up_in(reader) & sizes.symbols_of(last))


def _keeps_order(read: ReadOp, reader: MapOp) -> bool:
    """Whether the reader's innermost axis is the tensor's too. If not, the formula is better off as an epilogue."""
    return not reader.axes or indices.stride(read.offset, reader.axes[-1][0]) == 1


def _stays_regular(view: MapOp, write: WriteOp, read: ReadOp) -> bool:
    """Whether a loop that reads elements many times can take them through the view as fast as from a copy."""
    reader = loop.map_of(read)
    assert reader is not None
    if is_flat(reader):
        return True
    ranges = loop.ranges_in(reader)
    source = next((op for op in view.body.ops if isinstance(op, ReadOp)), None)
    if source is None:
        return True
    offset = ranges.simplify(sizes.substitute(source.offset, _bindings(write, read, ranges)))
    inner = [op.axes for op in loop.enclosing(read) if isinstance(op, loop.ReduceOp)]
    linear = Reindexing(inner, [offset], ranges)
    linear.split()
    if any(indices.stride(linear.expressions[0], variable) is None for axes in linear.nests for variable, _ in axes):
        return False
    if reader.axes and indices.mentions(read.offset, lanes := reader.axes[-1][0]):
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


def _inline(kernel: MapOp, write: WriteOp, reader: MapOp, reads: list[ReadOp]) -> None:
    ranges, made = loop.ranges_in(reader), {}
    for read in reads if len(reads) == 1 else [op for op in reader.walk() if op in reads]:
        assert isinstance(read, ReadOp) and read.parent is not None
        if (key := (read.offset, read.parent)) not in made:
            inliner = _Inliner(Body(read.parent, read, ranges), _bindings(write, read, ranges))
            inliner.copy_block(kernel.body.block)
            made[key] = inliner.result.ssa
        read.result.replace_all_uses_with(made[key])
        read.parent.erase_op(read)
    note_fused(reader, kernel, reader)

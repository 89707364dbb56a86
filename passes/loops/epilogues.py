"""Consumer fusion: a map that reads each element of a result once runs where that element is written."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from ...dialects import loop, nn
from ...dialects.base import Op
from ...dialects.loop import Body, Copier, MapOp, ReadOp, Scalar, WriteOp
from ...symbolic import indices, sizes
from ...symbolic.indices import Axes, Ranges
from ...symbolic.sizes import Size
from ..remarks import remark, subject_of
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
from .fusion import is_cheap_to_inline


class FuseEpilogues(ModulePass):
    """Moves bias, activation, residual, requantisation and the copies of concat and pad into the map before them."""

    name = "fuse-epilogues"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        order = {inner: position for position, inner in enumerate(_host_ops(op))}
        planned = planned_maps(op)
        for consumer in list(loop.maps_of(op)):
            if is_flat(consumer) and consumer not in planned:
                _fuse_into_a_producer(consumer, order, planned)
        for kernel in [] if planned else list(loop.maps_of(op)):  # this changes the readers too
            _drop_duplicate_results(kernel)


def _host_ops(op: Operation) -> list[Operation]:
    inner = [item for region in op.regions for item in region.ops] if not isinstance(op, MapOp) else []
    return [op, *(nested for item in inner for nested in _host_ops(item))]


class _Inverse(NamedTuple):
    """The consumer's variables in terms of the element that it reads, whose index is `digits` in their extents."""

    digits: Axes
    bindings: dict[str, Size]

    def at(self, write: WriteOp, ranges: Ranges) -> dict[str, Size]:
        index = ranges.regroup(write.index, write.seen_shape, tuple(extent for _, extent in self.digits))
        values = {str(variable): item for (variable, _), item in zip(self.digits, index)}
        return {name: ranges.simplify(sizes.substitute(value, values)) for name, value in self.bindings.items()}


def _invert(consumer: MapOp, read: ReadOp) -> _Inverse | None:
    ranges = loop.ranges_in(consumer)
    variables = [variable for variable, _ in consumer.axes]
    linear = Reindexing([consumer.axes], [ranges.simplify(read.offset), *variables], ranges)
    linear.split()
    (offset, *values), left, digits, step = linear.expressions, list(linear.nests[0]), [], 1
    while digit := next((axis for axis in left if indices.stride(offset, axis[0]) == step), None):
        left.remove(digit)
        digits.insert(0, digit)
        offset, step = offset - digit[0] * step, step * digit[1]
    whole = not left and offset == 0 and step == nn.type_of(read.tensor).count and step != 0
    return _Inverse(tuple(digits), dict(zip(map(str, variables), values))) if whole else None


def _writes(result: OpResult) -> list[WriteOp] | None:
    """The writes of a result, if each element is written once and for all."""
    kernel = result.op
    assert isinstance(kernel, MapOp)
    users = [use.operation for use in kernel.body.block.args[result.index].uses]
    writes = [op for op in users if isinstance(op, WriteOp)]
    if not writes or len(writes) != len(users) or kernel.initial is not None:
        return None
    has_control = any(isinstance(op, loop.ForOp | loop.WhenOp) for op in kernel.walk())
    return None if has_control and loop.looked_up_in(kernel) else writes


def _fuse_into_a_producer(consumer: MapOp, order: dict[Operation, int], planned: set[MapOp]) -> None:
    reads = [op for op in consumer.body.ops if isinstance(op, ReadOp)]
    owners = {read.tensor.owner for read in reads} - planned
    producers = [op for op in owners if isinstance(op, MapOp) and op.parent is consumer.parent]
    for producer in sorted(producers, key=order.__getitem__, reverse=True):
        own = [read for read in reads if read.tensor.owner is producer]
        result = own[0].tensor
        assert isinstance(result, OpResult)
        writes, inverse = _writes(result), _invert(consumer, own[0])
        if inverse is None or any((read.tensor, read.offset) != (result, own[0].offset) for read in own):
            obstacle = "it does not read each element exactly once"
        elif writes is None or any(isinstance(use.operation, loop.JoinOp) for use in result.uses):
            obstacle = "that does not write each element once and for all"
        elif len(reads) == 1 and len(list(result.uses)) > 1 and is_cheap_to_inline(consumer):
            obstacle = "both results would be stored, and its reader can compute it as well"
        elif not (obstacle := _obstacle(producer, consumer, writes, inverse, ranges := loop.ranges_in(producer))):
            if _bring_together(producer, consumer, order):
                remark(consumer, f"fused into {subject_of(producer)}")
                return _fuse(producer, consumer, result, writes, inverse, order, ranges)
            obstacle = "something between them needs the one and is needed by the other"
        remark(consumer, f"not fused into {subject_of(producer)}: {obstacle}")


def _obstacle(producer: MapOp, consumer: MapOp, writes: list[WriteOp], inverse: _Inverse, ranges: Ranges) -> str | None:
    if arithmetic(producer.walk()) + len(writes) * arithmetic(consumer.body.ops) > 2 * LARGEST_BODY:
        return "the body would be too long"
    if len(tensors_of(producer) | tensors_of(consumer)) > MOST_TENSORS:
        return "the kernel would have too many tensors"
    if not indices_stay_small(writes, ranges, consumer):
        return "the indices would grow too long"
    return None if _stays_contiguous(consumer, writes[0], inverse, ranges) else "it would lose its whole vectors"


def _stays_contiguous(consumer: MapOp, write: WriteOp, inverse: _Inverse, ranges: Ranges) -> bool:
    """Whether the producer's innermost axis still runs through memory, at least for a vector at a time."""
    axes = [axis for op in loop.enclosing(write) if isinstance(op, loop.NestOp) for axis in op.axes]
    lanes = next((axis for axis in axes if indices.stride(write.offset, axis[0]) == 1), None)
    if lanes is None or sizes.at_most(lanes[1], 4):
        return True
    bindings = inverse.at(write, ranges)
    looked_up = loop.ranges_in(consumer).extents.keys() - bindings.keys()
    for access in consumer.body.ops:
        if isinstance(access, loop.AccessOp) and not loop.is_constant(access.tensor):
            if looked_up & sizes.symbols_of(access.index):
                continue  # scattered, wherever it runs
            linear = Reindexing([(lanes,)], [ranges.simplify(sizes.substitute(access.offset, bindings))], ranges)
            linear.split(lambda variable, inner: sizes.split_multiples(inner, 16)[1] == 0)
            if indices.stride(linear.expressions[0], linear.nests[0][-1][0]) not in (0, 1):
                return False
    return True


def _bring_together(producer: MapOp, consumer: MapOp, order: dict[Operation, int]) -> bool:
    """Moves the producer down to the consumer, or sees that the consumer can run at the producer's place."""
    block, first, last = producer.parent, order[producer], order[consumer]
    assert block is not None
    users = (block.find_ancestor_op_in_block(use.operation) for result in producer.results for use in result.uses)
    if all(user is not None and order[user] >= last for user in users):
        producer.detach()
        block.insert_op_before(producer, consumer)
        order[producer] = last
        return True
    between = producer.next_op
    while between is not None and between is not consumer:
        if isinstance(between, nn.CheckOp) or (isinstance(between, Op) and between.defined_symbols()):
            return False
        between = between.next_op
    late = [x.op for x in loop.captured(consumer) if isinstance(x, OpResult) and order[x.op] >= first]
    if not all(op is producer or isinstance(op, nn.ConstantOp) for op in late):
        return False
    for constant in (op for op in late if op is not producer):
        constant.detach()
        block.insert_op_before(constant, producer)
        order[constant] = first - 1
    return True


class _Epilogue(Copier):
    source: SSAValue
    written: Scalar

    def copy_read(self, op: ReadOp) -> Scalar:
        return self.written if op.tensor is self.source else super().copy_read(op)


def _fuse(
    producer: MapOp,
    consumer: MapOp,
    result: OpResult,
    writes: list[WriteOp],
    inverse: _Inverse,
    order: dict[Operation, int],
    ranges: Ranges,
) -> None:
    block = producer.body.block
    outputs: dict[SSAValue, SSAValue] = {
        old: block.insert_arg(old.type, len(block.args)) for old in consumer.body.block.args
    }
    for write in writes:
        assert write.parent is not None
        epilogue = _Epilogue(body := Body(write.parent, write, ranges), inverse.at(write, ranges), outputs)
        epilogue.source, epilogue.written = result, Scalar(body, write.value)
        epilogue.copy_block(consumer.body.block)
    note_fused(producer, producer, consumer)
    for copy in (copy for copy in consumer.results if copy.name_hint is None):
        copy.name_hint = result.name_hint
    loop.discard(consumer)
    fused = _with_results(producer, [*producer.results, *consumer.results])
    order[fused] = order[producer]


def _with_results(kernel: MapOp, results: list[OpResult]) -> MapOp:
    """A map with this one's body, whose arguments stand for these results. Those that nothing uses go."""
    block, kept = kernel.body.block, []
    for argument, result in list(zip(block.args, results, strict=True)):
        users = [use.operation for use in argument.uses]
        if result.first_use is not None or not all(isinstance(op, WriteOp) for op in users):
            kept.append(result)
            continue
        for write in users:
            write.detach()
            write.erase()
        block.erase_arg(argument)
    new = MapOp.make((), block.arg_types, [kernel.detach_region(kernel.body)], **kernel.parameters)
    new.location = kernel.location
    assert kernel.parent is not None
    kernel.parent.insert_op_before(new, kernel)
    for old, value in zip(kept, new.results):
        old.replace_all_uses_with(value)
    kernel.parent.erase_op(kernel)
    return new


def _drop_duplicate_results(kernel: MapOp) -> None:
    """Where a value is written on its own and into a concatenation or a padded tensor, readers take the second."""
    if len(kernel.results) < 2 or kernel.initial is not None:
        return
    written = [(result, _writes(result)) for result in kernel.results]
    for result, writes in written:
        readers = reads_of(result)
        for other, copies in written:
            if other is result or writes is None or copies is None or not readers or other.first_use is None:
                continue
            shift = _translation(writes, copies)
            if shift is None or any(r.seen_shape != writes[0].seen_shape for rs in readers.values() for r in rs):
                continue
            for read in (read for reads in readers.values() for read in reads):
                read.index = tuple(a + b for a, b in zip(read.index, shift))
                read.operands[0], read.shape = other, copies[0].shape
            break
    if any(result.first_use is None for result in kernel.results):
        _with_results(kernel, list(kernel.results))


def _translation(writes: list[WriteOp], copies: list[WriteOp]) -> tuple[int, ...] | None:
    by_value = {copy.value: copy for copy in copies}
    if len(writes) != len(copies) or any(write.value not in by_value for write in writes):
        return None
    pairs = [(write.index, by_value[write.value].index) for write in writes]
    shifts = {tuple(b - a for a, b in zip(*pair)) if len(pair[0]) == len(pair[1]) else None for pair in pairs}
    shift = shifts.pop()
    return sizes.static(shift) if not shifts and shift is not None and sizes.is_static(shift) else None

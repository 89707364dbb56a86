"""Finds maps, asks what is in their bodies, and moves or drops ops there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...symbolic.sizes import Size
from ..quick_operation import ops_in
from ..simd import ComputeOp, ConstantOp, DotOp, IndexOp, TileType
from .ops import AccessOp, DefineOp, LetOp, MapOp, NamingOp, NestOp, WhenOp, YieldOp


def expressions_of(op: Operation) -> Sequence[Size]:
    """What the op computes from the variables around it."""
    match op:
        case AccessOp():
            return [op.offset]
        case IndexOp():
            return [op.value]
        case WhenOp():
            return [op.low, op.high]
        case NestOp():
            return [*(extent for _, extent in op.axes), getattr(op, "start", 0)]
        case NamingOp():
            return [op.extent, op.value] if isinstance(op, DefineOp) else [op.extent]
    return ()


def captured(kernel: Operation) -> list[SSAValue]:
    """The tensors from outside that the op or its body uses."""
    if not kernel.regions:
        return [value for value in dict.fromkeys(kernel.operands) if not isinstance(value.type, TileType)]
    inside: set[SSAValue] = set()
    used: dict[SSAValue, None] = {}
    for op in kernel.walk():
        if not isinstance(op, (ComputeOp, ConstantOp, YieldOp, DotOp)):  # these have no tensors
            for value in op.operands:
                if value not in inside and not isinstance(value.type, TileType):
                    used[value] = None
            inside.update(op.results, *[block.args for region in op.regions for block in region.blocks])
    return list(used)


def looked_up_in(kernel: Operation) -> set[str]:
    """The variables that come from data."""
    return {str(op.symbol) for op in kernel.walk() if isinstance(op, LetOp)}


def maps_of(op: Operation) -> Iterator[MapOp]:
    """Those inside the op, but not those inside other maps."""
    for inner in [inner for region in op.regions for block in region.blocks for inner in ops_in(block)]:
        if inner.regions:
            yield from [inner] if isinstance(inner, MapOp) else maps_of(inner)


def drop_unused_values(block: Block) -> None:
    for op in reversed(ops_in(block)):
        for region in op.regions:
            drop_unused_values(region.block)
        if not op.regions and [result.first_use for result in op.results] == [None]:
            block.erase_op(op)


def stages_of(kernel: MapOp) -> list[MapOp]:
    """The maps inside a map over bands, which run one after another on a part of their tensors."""
    return [op for op in ops_in(kernel.body.block) if isinstance(op, MapOp)]


def all_maps(op: Operation) -> Iterator[MapOp]:
    """Those of `maps_of`, each followed by its stages."""
    for kernel in maps_of(op):
        yield from [kernel, *stages_of(kernel)]


def move_ops(source: Block, destination: Block, before: Operation | None = None) -> None:
    for op in ops_in(source):
        source.detach_op(op)
        if before is None:
            destination.add_op(op)
        else:
            destination.insert_op_before(op, before)


def discard(kernel: MapOp) -> None:
    """Erases a map whose results have no use. Only ops on tensors use anything outside it, so the rest need no care."""
    kernel.detach()
    for op in kernel.walk():
        if isinstance(op, (AccessOp, MapOp)) and op.operands:
            op.operands = ()

"""Shares the tiles of each map out among tasks, which threads run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, Region
from xdsl.passes import ModulePass

from ...dialects import cpu, loop
from ...dialects.base import Op
from ...dialects.loop import SCHEDULE_KEY, Body, MapOp
from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Shape, Size
from ..interface import substitute_sizes
from ..kernels.scheduled import is_lowered, schedule_as
from ..needs import needs
from .forms import TILED


@needs(TILED)
class SplitTasks(ModulePass):
    """Leaves each map one axis, for its tasks. A task loops over its run of tiles, and over the stages of a band.

        loop.map (t0 < 8, t1 < 3) attributes {schedule = #cpu.tasks<tasks=2>} { … }

    becomes

        loop.map (w0 < 2) {
          loop.for (u0 < w0 * 4 + 4) <start=w0 * 4> {
            loop.define <symbol=t0, extent=8, value=u0>
            loop.for (t1 < 3) { … }
          }
        }

    The tasks that write a padded tensor share out its border too. That saves a kernel, and keeps each row in one cache.
    """

    name = "split-tasks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels, borders = [x for x in loop.maps_of(op) if not is_lowered(x)], dict[Operation, list[MapOp]]()
        for border in kernels:
            if (part := _part_inside(border)) is not None:
                borders.setdefault(part.op, []).append(_written_with(border, part))
        for kernel in (kernel for kernel in kernels if kernel.parent is not None):
            stages = loop.stages_of(kernel)
            schedule = schedule_as(kernel, cpu.Tasks)
            for stage in stages:
                loop.move_ops(_in_loops(stage.axes, stage.body.block), kernel.body.block, before=stage)
                kernel.body.block.erase_op(stage)
            del kernel.attributes[SCHEDULE_KEY]
            _split(kernel, schedule, bool(stages), borders.get(kernel, []))


def _part_inside(border: MapOp) -> OpResult | None:
    """The result of another map with which this one's is joined, if this one is a border that could run there."""
    if border.strategy != "border" or len(border.results) != 1 or border.initial or loop.stages_of(border):
        return None
    join = border.results[0].get_user_of_unique_use()
    if not isinstance(join, loop.JoinOp) or loop.captured(border):
        return None
    return next((x for x in reversed(join.parts) if isinstance(x, OpResult) and _can_take(x.op, border)), None)


def _can_take(maker: Operation, border: MapOp) -> bool:
    """With one task, it would gain nothing, and might no longer share its kernel with other maps."""
    if not isinstance(maker, MapOp) or maker.parent is not border.parent or maker.strategy == "border" or maker.initial:
        return False
    if is_lowered(maker) or maker.body.block.first_op is None or schedule_as(maker, cpu.Tasks).tasks == 1:
        return False
    earlier = border.prev_op
    while earlier is not None and earlier is not maker:
        if isinstance(earlier, Op) and earlier.defined_symbols():  # which the border may need
            return border.is_before_in_block(maker)
        earlier = earlier.prev_op
    return True


def _written_with(border: MapOp, part: OpResult) -> MapOp:
    """Detaches the border, whose body then writes to that part."""
    join = border.results[0].get_user_of_unique_use()
    assert isinstance(join, loop.JoinOp)
    join.operands = [value for value in join.parts if value.owner is not border]
    border.body.block.args[0].replace_all_uses_with(part.op.regions[0].block.args[part.index])
    border.detach()
    return border


def _in_loops(axes: Axes, block: Block) -> Block:
    """Takes the block's ops, and gives a block with a `loop.for` around them for each axis."""
    loop.move_ops(block, inner := Block())
    for axis in reversed(axes):
        inner.add_op(loop.YieldOp.make())
        inner = Block([loop.ForOp.make(regions=[Region(inner)], axes=(axis,))])
    return inner


def _split(kernel: MapOp, schedule: cpu.Tasks, is_band: bool, borders: Sequence[MapOp]) -> None:
    if kernel.body.block.first_op is None:
        kernel.axes = ()
        return
    count = 0 if schedule.tasks == 1 else schedule.parallel
    shared, rest = kernel.axes[:count], kernel.axes[count:]
    body, units = Body(Block(), ranges=loop.ranges_in(kernel)), sizes.product(extent for _, extent in shared)
    tasks, work = sizes.maximum(schedule.tasks, 1), _in_loops(rest, kernel.body.block)
    tasks = sizes.minimum(tasks, sizes.maximum(units, 1)) if isinstance(units, int) or is_band else tasks
    (task,), kernel.axes = body.axes("w", [tasks])
    _take_share(body, task, tasks, shared, work, is_coarse=is_band or bool(rest))
    for border in borders:
        old = loop.ranges_in(border).extents
        substitute_sizes(border, {name: body.variable(name[0], extent) for name, extent in old.items()})
        _take_share(body, task, tasks, border.axes, border.body.block, is_coarse=False)
    loop.move_ops(body.block, kernel.body.block)


def _take_share(body: Body, task: Size, tasks: Size, shared: Axes, work: Block, is_coarse: bool) -> None:
    """Moves the work into a loop over this task's part of the axes."""
    units = sizes.product(extents := tuple(extent for _, extent in shared))

    def define(axes: Axes, values: Sequence[Size]) -> None:
        for (variable, extent), value in zip(axes, values, strict=True):
            body.add(loop.DefineOp.make(symbol=variable, extent=extent, value=value))

    def unit(axes: Axes, values: Sequence[Size]) -> None:
        define(axes, values)
        loop.move_ops(work, body.block)

    digits: Callable[[Size, Shape], list[Size]] = body.ranges.unflatten
    if units == tasks:
        unit(shared, digits(task, extents))
    else:
        divisor = body.define("n", tasks, tasks + 1)
        start, end = task * units // divisor, (task + 1) * units // divisor
        if is_coarse or sizes.is_static(extents[1:]):
            body.loop(end, lambda number: unit(shared, digits(number, extents)), prefix="u", start=start)
        else:  # to divide by open sizes can take longer than a tile does, so it is done once for each line of tiles
            start, end, length = body.define("n", start, units + 1), body.define("n", end, units + 1), extents[-1]

            def line(number: Size) -> None:
                define(shared[:-1], digits(number, extents[:-1]))
                first, last = sizes.maximum(start - number * length, 0), sizes.minimum(end - number * length, length)
                body.loop(last, lambda at: unit(shared[-1:], [at]), prefix="u", start=first)

            body.loop(
                sizes.ceildiv(end, sizes.maximum(length, 1)), line, prefix="u", start=start // sizes.maximum(length, 1)
            )

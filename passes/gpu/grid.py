"""The work-groups and work-items of a kernel that is being built, and the code that one item runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from xdsl.ir import Block, Region, SSAValue

from ...dialects import device, loop, simd
from ...dialects.attributes import Param, TensorType
from ...dialects.loop import SCHEDULE_KEY, MapBuilder, MapOp, Scalar
from ...symbolic import sizes
from ...symbolic.indices import Axes
from ...symbolic.sizes import Size
from ...tensors.dtypes import DType
from ..kernels.scheduled import OPERATIONS_KEY
from ..kernels.vectorizer import Vectorizer

_LONGEST_ROUND = 16  # partial results that an item combines between two barriers


def named(axes: Axes, index: Sequence[Size]) -> dict[str, Size]:
    return {str(variable): item for (variable, _), item in zip(axes, index, strict=True)}


class Grid:
    """The new form of one map. Its builder calls `groups` or `spread` once, and adds an item's code inside."""

    def __init__(self, kernel: MapOp) -> None:
        self.kernel, self.body = kernel, MapBuilder([], kernel.result_types)

    @property
    def results(self) -> dict[SSAValue, SSAValue]:
        """The new map's name for each result of the old one."""
        return dict(zip(self.kernel.body.block.args, self.body.outputs))

    def item(self, bindings: Mapping[str, Size], tile: simd.Tile = (1, 1), count: Size | None = None) -> Vectorizer:
        """Copies the map's body, or a part of it, as the code of one work-item."""
        return Vectorizer(self.body, bindings, self.results, tile, count)

    @contextmanager
    def groups(self, count: Size, items: int) -> Iterator[tuple[Size, Size]]:
        """Gives the number of the group and that of the item."""
        self.body = body = MapBuilder([count], self.kernel.result_types, prefix="w")
        self.group_block = body.block
        (item,), axes = body.axes("l", [items])
        self.member, self.items = item, items
        with body.inside(block := Block()):
            yield body.point[0], item
        body.add(device.ItemsOp.make(regions=[Region(block)], axes=axes))

    @contextmanager
    def spread(self, extents: Sequence[Size], items: int) -> Iterator[list[Size]]:
        """One item for each point of these axes, in groups of `items`."""
        units = sizes.product(extents)
        with self.groups(sizes.ceildiv(units, items), items) as (group, item):
            number = group * items + item
            with self.below(number, units, items):
                yield self.digits(self.body.define("u", number, units), extents)

    @contextmanager
    def below(self, number: Size, count: Size, step: int) -> Iterator[None]:
        """For numbers that go as far as the next multiple of `step`."""
        if count % step == 0:
            yield
            return
        with self.body.when(number, count):
            yield

    def digits(self, number: Size, extents: Sequence[Size], prefix: str = "i") -> list[Size]:
        index = self.body.ranges.unflatten(number, tuple(extents))
        return [
            digit if sizes.symbol_name(digit) else self.body.define(prefix, digit, extent)
            for digit, extent in zip(index, extents)
        ]

    def local(self, dtype: DType, count: int) -> SSAValue:
        self.group_block.add_op(op := device.LocalOp.make((), [TensorType.of(dtype, [count])]))
        self.body.written.add(op.result)
        return op.result

    def barrier(self, buffers: bool = False) -> None:
        self.body.add(device.BarrierOp.make(buffers=buffers))

    def combined(self, kind: str, value: Scalar, width: int, subgroup: int) -> Scalar:
        """Reduces a tile of one lane over each `width` neighbouring items, which all get the result."""
        body, rows, done = self.body, value.tile[0], 1
        while done < min(width, subgroup):
            body.add(other := device.ShuffleOp.make([value.ssa], [value.ssa.type], partner=done))
            value, done = body.compute(kind, value, Scalar(body, other.result)), 2 * done
        while done < width:
            count, memory = min(width // done, _LONGEST_ROUND), self.local(value.dtype, rows * self.items)
            item, line = self.item({}, (rows, 1)), simd.ROW * self.items if rows > 1 else 0
            item.store(memory, line + self.member, value)
            self.barrier()
            first = body.ranges.simplify(self.member // (count * done) * (count * done) + self.member % done)
            parts = [item.load(memory, line + first + at * done) for at in range(count)]
            value, done = reduce(partial(body.compute, kind), parts), count * done
        return value

    def finish(self) -> MapOp:
        loop.drop_unused_values(self.body.block)
        mapped = self.body.finish(self.kernel.initial, strategy=self.kernel.strategy, nodes=self.kernel.nodes)
        mapped.attributes = {OPERATIONS_KEY: Param(0), **self.kernel.attributes}
        del mapped.attributes[SCHEDULE_KEY]
        return mapped


def real_lanes(start: Size, lanes: int, extent: Size) -> Size | None:
    """How many lanes of the tile from `start` on are inside the axis, unless all of them always are."""
    return None if extent % lanes == 0 else sizes.minimum(extent - start, lanes)

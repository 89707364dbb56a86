"""The work-groups and work-items of a kernel that is being built, and the code that one item runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Region, SSAValue

from ....dialects import device, loop, simd
from ....dialects.attributes import Param, TensorType
from ....dialects.loop import Copier, MapBuilder, MapOp, Scalar
from ....support import sizes
from ....support.devices import Device
from ....support.dtypes import DType
from ....support.sizes import Size
from ....support.targets import Cpu
from ...loops.normalize import drop_unused_values
from ..outlining import OPERATIONS_KEY, TRAFFIC_KEY
from ..packing import add_constant
from ..survey import Survey
from ..vectorize import Setting, Vectorizer

_ENOUGH_GROUPS = 16  # groups are made smaller until there are this many, so that every core has some
_PLAIN = Cpu("", "", "")  # with no instruction for 16-bit floats, which are then converted by their bits


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


@dataclass(frozen=True)
class _Setting(Setting):
    lanes: int = 1

    @property
    def width(self) -> int:
        return self.lanes


class Grid:
    """The new form of one map. A schedule calls `groups` or `spread` once, and builds an item's code inside."""

    def __init__(self, kernel: MapOp, described: Device) -> None:
        self.kernel, self.device, self.survey = kernel, described, Survey(kernel)
        self.lanes = described.lanes * 4 // max(self.survey.element_bytes, 4)
        self.setting = _Setting(self.survey, _PLAIN, partial(add_constant, kernel), lanes=self.lanes)
        self.body = MapBuilder([], kernel.result_types)

    @contextmanager
    def groups(self, count: Size, items: int) -> Iterator[tuple[Size, Size]]:
        """Gives the number of the group and that of the item."""
        self.body = body = MapBuilder([count], self.kernel.result_types, prefix="w")
        self.group_block = body.block
        (item,), axes = body.axes("l", [items])
        with body.inside(block := Block()):
            yield body.point[0], item
        body.add(device.ItemsOp.make(regions=[Region(block)], axes=axes))

    @contextmanager
    def spread(self, extents: Sequence[Size]) -> Iterator[list[Size]]:
        """One item for each point of these axes."""
        units, items = sizes.product(extents), self.device.items
        if isinstance(units, int):
            least = min(self.device.profile.lockstep, power_of_two(units))
            items = min(items, max(least, power_of_two(units // _ENOUGH_GROUPS)))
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

    def finish(self) -> MapOp:
        drop_unused_values(self.body.block)
        mapped = self.body.finish(self.kernel.initial, strategy=self.kernel.strategy, nodes=self.kernel.nodes)
        mapped.attributes[OPERATIONS_KEY] = Param(self.survey.operations)
        mapped.attributes[TRAFFIC_KEY] = Param(self.survey.traffic)
        return mapped


def real_lanes(start: Size, lanes: int, extent: Size) -> Size | None:
    """How many lanes of the tile from `start` on are inside the axis, unless all of them always are."""
    return None if extent % lanes == 0 else sizes.minimum(extent - start, lanes)


class Item(Vectorizer):
    """Copies the map's body, or a part of it, as the code of one work-item."""

    def __init__(
        self, grid: Grid, bindings: Mapping[str, Size], tile: simd.Tile = (1, 1), count: Size | None = None
    ) -> None:
        results = dict[SSAValue, SSAValue](zip(grid.kernel.body.block.args, grid.body.outputs))
        super().__init__(grid.setting, grid.body, bindings, results, tile, count)
        self.grid = grid

    def copy_compute(self, op: simd.ComputeOp, operands: list[Scalar]) -> Scalar:
        """Devices have their own exponentials and logarithms."""
        if op.FUNCTION == "sigmoid":
            return 1 / ((-operands[0]).apply("exp") + 1)
        return (Vectorizer if op.FUNCTION == "cast" else Copier).copy_compute(self, op, operands)

    def _inner_lanes(self, op: loop.NestOp) -> int | None:
        survey, (variable, extent) = self.grid.survey, op.axes[-1]
        if (
            self.tile != (1, 1)
            or not survey.is_innermost(op)
            or sizes.at_most(survey.most(extent), self.grid.lanes - 1)
        ):
            return None
        in_a_row = all(access.stride(variable) in (0, 1) for access in survey.accesses if op in access.nests)
        return self.grid.lanes if in_a_row else None

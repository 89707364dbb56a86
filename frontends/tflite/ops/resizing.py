"""Image resizing. Positions are computed with LiteRT's own roundings, since they choose the pixels."""

from __future__ import annotations

from typing import NamedTuple

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors import dtypes
from ....tensors.dtypes import F32, I8, I32, I64, U8
from .. import fixed_point as fx
from ..node import Node
from ..registry import converter


class _Axis(NamedTuple):
    """`steps` output pixels are as long as `span` input pixels."""

    graph: Graph
    axis: int
    count: Size
    span: Size
    steps: Size
    centers: bool

    def real_positions(self) -> Value:
        scale = self.graph.sizes(self.span).cast(F32) / self.graph.sizes(self.steps).cast(F32)
        return (self.graph.iota(self.count).cast(F32) + (0.5 if self.centers else 0)) * scale

    def pick(self, x: Value, positions: Value) -> Value:
        return x.gather(positions, axis=self.axis, clamp=True)

    def neighbours(self, integer: bool) -> tuple[Value, Value, Value]:
        """The pixel on each side, and the weight of the second, in 1024ths if `integer`."""
        if integer:
            scale = self.graph.sizes(sizes.floordiv(1024 * self.span + self.steps // 2, self.steps))
            at = self.graph.iota(self.count) * scale
            at = at + ((scale >> 1) - 512) if self.centers else at
            first, second = (at >> 10).maximum(0), (at + 1023) >> 10
            weight = at - (first << 10)
        else:
            at = self.real_positions() - 0.5 if self.centers else self.real_positions()
            first, second = at.apply(nn.FloorOp).maximum(0), at.apply(nn.CeilOp)
            weight = at - first
        return first.cast(I32), second.cast(I32), weight.unsqueeze(range(1, 4 - self.axis))


def _axes(graph: Graph, node: Node, x: Value) -> list[_Axis]:
    counts, corners, centers = node.sizes_input(1), node.flag("align_corners"), node.flag("half_pixel_centers")
    node.expect(len(counts) == 2, "its size must be a height and a width")
    axes = []
    for axis, count in enumerate(counts, 1):
        graph.require(1, count, "an image cannot be resized to {1} pixels")
        inset = sizes.is_less(1, count) if corners else 0
        axes.append(_Axis(graph, axis, count, x.shape[axis] - inset, count - inset, centers))
    return axes


@converter("RESIZE_NEAREST_NEIGHBOR", quantized=True)
def resize_nearest(graph: Graph, node: Node) -> Value:
    x = node.input(0, 4)
    for axis in reversed(_axes(graph, node, x)):
        at = axis.real_positions()
        whole = at.apply(nn.FloorOp)
        whole = graph.select(at - whole < 0.5, whole, whole + 1) if node.flag("align_corners") else whole
        x = axis.pick(x, whole.cast(I32))
    return x


def _bilinear_uint8(x: Value, rows: _Axis, columns: _Axis) -> Value:
    """In float32, whose roundings show in the result, so the four products are formed and summed in LiteRT's order."""
    (top, bottom, down), (left, right, across) = rows.neighbours(False), columns.neighbours(False)
    terms = [
        columns.pick(rows.pick(x, row), column).cast(F32) * row_weight * column_weight
        for column, column_weight in ((left, 1 - across), (right, across))
        for row, row_weight in ((top, 1 - down), (bottom, down))
    ]
    return (terms[0] + terms[1] + terms[2] + terms[3] + 0.5).cast(U8)


@converter("RESIZE_BILINEAR", quantized=True)
def resize_bilinear(graph: Graph, node: Node) -> Value:
    x = node.input(0, 4)
    (rows, columns), integer = _axes(graph, node, x), dtypes.is_integer(x.dtype)
    node.expect(not (node.flag("align_corners") and rows.centers), "it cannot align both corners and centres")
    if x.shape[1:3] == (1, 1):
        return x.broadcast([x.shape[0], rows.count, columns.count, x.shape[3]])
    if x.dtype == U8:
        return _bilinear_uint8(x, rows, columns)
    y = x.cast(I32 if x.dtype == I8 else I64) if integer else x
    for axis in (columns, rows):  # the larger pass then reads whole rows
        first, second, weight = axis.neighbours(integer)
        weight = weight.cast(y.dtype)
        y = axis.pick(y, first) * ((1024 if integer else 1) - weight) + axis.pick(y, second) * weight
    return fx.rounding_shift(y, 20).cast(x.dtype) if integer else y

"""Operators that read an image at fractional positions. Each reads all the channels of a pixel at once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.windows import window_counts
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors import dtypes
from ....tensors.dtypes import F32, I32, I64
from ..node import Node
from ..registry import converter
from .resize import cubic_weight
from .windows import channels_last, checked_weights, geometry, window_positions, with_bias

Tap = tuple[Value, Value]  # a whole position, as a float, and its weight
_MOST_AXES = 4  # the number of interpolation terms is exponential in the axes


def _taps(position: Value, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(position.apply(nn.RoundOp), position.graph.constant(1, position.dtype))]
    below = position.apply(nn.FloorOp)
    fraction = position - below
    if mode == "linear":
        return [(below, 1 - fraction), (below + 1, fraction)]
    return [(below + offset, cubic_weight(abs(fraction - offset), -0.75)) for offset in range(-1, 3)]


def _terms(
    image: Value, leading: Sequence[Value], taps: Sequence[Sequence[Tap]], zeros_outside: bool
) -> Iterator[Value]:
    """The weighted pixels around each position. Outside the image is zero, or else its nearest edge."""
    prepared = [
        [(place.cast(I32), weight, (place >= 0) & (place < size) if zeros_outside else None) for place, weight in own]
        for own, size in zip(taps, image.shape[len(leading) :])
    ]
    for corner in itertools.product(*prepared):
        places, weights, inside = zip(*corner)
        weight = reduce(Value.__mul__, weights).cast(image.dtype).unsqueeze([-1])
        term = image.gather(*leading, *places, clamp=True) * weight
        yield image.graph.select(reduce(Value.__and__, inside).unsqueeze([-1]), term, 0) if zeros_outside else term


def _reflected(place: Value, size: Size, align_corners: bool) -> Value:
    period, turn = (sizes.maximum(2 * size - 2, 1), 2 * size - 2) if align_corners else (2 * size, 2 * size - 1)
    place = place % period
    return place.minimum(turn - place)


@converter("GridSample", limits=f"up to {_MOST_AXES} spatial axes")
def grid_sample(graph: Graph, node: Node) -> Value:
    x, grid, align_corners = channels_last(node, node.input(0)), node.input(1).widened(), node.flag("align_corners")
    mode = node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    padding, axes = node.choice("padding_mode", "zeros", "border", "reflection"), x.rank - 2
    if axes > _MOST_AXES:
        raise node.unsupported(f"it has more than {_MOST_AXES} spatial axes")
    node.expect(grid.rank == x.rank, f"a grid of rank {grid.rank} does not fit an input of rank {x.rank}")
    graph.require(grid.shape[-1], axes, "the grid has {0} coordinates for {1} axes", equal=True)
    graph.require(grid.shape[0], x.shape[0], "the batch sizes {0} and {1} differ", equal=True)
    taps = []
    for axis, size in enumerate(x.shape[1:-1]):
        unit = grid.take(-1, axes - 1 - axis) + 1
        own = _taps(unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2, mode)
        taps.append([(_reflected(p, size, align_corners), w) for p, w in own] if padding == "reflection" else own)
    image = x.widened() if dtypes.is_float(x.dtype) else x if mode == "nearest" else x.cast(F32)
    terms = _terms(image, [graph.iota(grid.shape[0], 0, axes + 1)], taps, padding == "zeros")
    return reduce(Value.__add__, terms).cast(x.dtype).move_axis(-1, 1)


@converter("DeformConv", limits=f"up to {_MOST_AXES} spatial axes")
def deformable_convolution(graph: Graph, node: Node) -> Value:
    x, mask = channels_last(node, node.input(0)).widened(), node.optional_input(4)
    weights, how = checked_weights(node, x, node.input(1)).widened(), geometry(node, x.rank - 2)
    groups, sets, axes = node.integer("group", 1), node.integer("offset_group", 1), x.rank - 2
    node.expect(groups >= 1 and sets >= 1 and axes <= _MOST_AXES, "its groups or its rank are out of range")
    (batch, *spatial, channels), (outputs, _, *window) = x.shape, weights.shape
    counts = window_counts(tuple(spatial), tuple(window), how["strides"], how["dilations"], how["pads"])
    area, pixels = sizes.product(window), sizes.product(counts)

    # Everything below is [batch, pixels, area, sets, …].
    offsets = node.input(2).widened().reshape([batch, sets, area, axes, pixels]).transpose([0, 4, 2, 1, 3])
    taps = []
    for axis, regular in enumerate(window_positions(graph, node, spatial, window, counts)):
        regular = regular.broadcast([*window, *counts]).reshape([area, pixels, 1]).transpose([1, 0, 2])
        taps.append(_taps(offsets.take(-1, axis) + regular.cast(x.dtype), "linear"))
    image = x.reshape([batch, *spatial, sets, channels // sets]).move_axis(-2, 1)
    seen = reduce(Value.__add__, _terms(image, [graph.iota(batch, 0, 4), graph.iota(sets)], taps, zeros_outside=True))
    if mask is not None:
        seen = seen * mask.widened().reshape([batch, sets, area, pixels, 1]).transpose([0, 3, 2, 1, 4])

    depth = area * (channels // groups)
    seen = seen.reshape([batch * pixels, area, groups, channels // groups]).move_axis(2, 0)
    weights = weights.reshape([groups, outputs // groups, channels // groups, area]).transpose([0, 3, 2, 1])
    y = seen.reshape([groups, batch * pixels, depth]) @ weights.reshape([groups, depth, outputs // groups])
    y = y.move_axis(0, 1).reshape([batch, *counts, outputs])
    return with_bias(y.cast(node.input(0).dtype), node.optional_input(3))


def _regions(node: Node, columns: int) -> tuple[Value, Value]:
    x, regions = channels_last(node, node.input(0)).widened(), node.input(1).widened()
    node.expect(x.rank == 4 and regions.rank == 2, "it takes an image of rank 4 and a matrix of regions")
    x.graph.require(regions.shape[1], columns, "a region has {1} numbers, not {0}", equal=True)
    return x, regions


def _batch_indices(indices: Value, x: Value, count: Size, rank: int) -> Value:
    x.graph.require_all((indices >= 0) & (indices < x.shape[0]), "a region's batch index is out of range")
    return indices.reshape([count, *[1] * (rank - 1)])


def _placed(table: Value, axis: int) -> Value:
    """Reshapes [regions, bins, samples] to lie along one image axis of [regions, bins, bins, samples, samples]."""
    return table.unsqueeze([1, 3] if axis else [2, 4])


@converter("RoiAlign")
def region_align(graph: Graph, node: Node) -> Value:
    x, regions = _regions(node, 4)
    transforms = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    centred = node.choice("coordinate_transformation_mode", *transforms) == "half_pixel"
    corners = (regions * node.real("spatial_scale", 1.0) - (0.5 if centred else 0)).unsqueeze([1])
    ratio, averages = node.integer("sampling_ratio", 0), node.choice("mode", "avg", "max") == "avg"
    taps, used, samples = [], [], []
    for axis, bins in enumerate((node.integer("output_height", 1), node.integer("output_width", 1))):
        start, size = corners.slice(2, 1 - axis, 1), x.shape[1 + axis]
        extent = corners.slice(2, 3 - axis, 1) - start
        pitch = (extent if centred else extent.maximum(1)) / bins
        # Regions may differ in their number of samples. All compute the largest number, and mask the excess.
        count = graph.full([1, 1, 1], ratio, x.dtype) if ratio > 0 else pitch.apply(nn.CeilOp).maximum(0)
        steps = graph.iota(graph.bind_size(count.reduce("max", [0]).cast(I64).maximum(0), "samples")).cast(x.dtype)
        position = start + graph.iota(bins, 0, 2).cast(x.dtype) * pitch + (steps + 0.5) * pitch / count.maximum(1)
        counted = ((position >= -1) & (position <= size) & (steps < count)).cast(x.dtype)
        own = _taps(position.clip(0, size - 1), "linear")
        taps.append([(_placed(place, axis), _placed(weight * counted, axis)) for place, weight in own])
        used.append(_placed(steps < count, axis))
        samples.append(count.unsqueeze([3]))
    terms = _terms(x, [_batch_indices(node.input(2), x, regions.shape[0], 5)], taps, zeros_outside=False)
    total = samples[0] * samples[1]
    if averages:
        y = reduce(Value.__add__, terms).reduce("add", [3, 4], keep=False) / total.maximum(1)
    else:
        largest = graph.select((used[0] & used[1]).unsqueeze([5]), reduce(Value.maximum, terms), -np.inf)
        y = graph.select(total > 0, largest.reduce("max", [3, 4], keep=False), 0)
    return y.cast(node.input(0).dtype).move_axis(-1, 1)


@converter("MaxRoiPool")
def region_max_pool(graph: Graph, node: Node) -> Value:
    (x, regions), shape = _regions(node, 5), node.integers("pooled_shape")
    node.expect(len(shape) == 2, "its pooled_shape must have two entries")
    scaled = (regions * node.real("spatial_scale", 1.0)).unsqueeze([1])
    corners = (abs(scaled) + 0.5).apply(nn.FloorOp) * scaled.apply(nn.SignOp)
    places, inside = [], []
    for axis, bins in enumerate(shape):
        start, numbers = corners.slice(2, 2 - axis, 1), graph.iota(bins, 0, 2).cast(x.dtype)
        pitch = (corners.slice(2, 4 - axis, 1) - start + 1).maximum(1) / bins
        first = ((numbers * pitch).apply(nn.FloorOp) + start).clip(0, x.shape[1 + axis]).cast(I64)
        end = (((numbers + 1) * pitch).apply(nn.CeilOp) + start).clip(0, x.shape[1 + axis]).cast(I64)
        own = first + graph.iota(graph.bind_size((end - first).reduce("max", [0, 1]).maximum(1), "samples"))
        places.append(_placed(own, axis))
        inside.append(_placed(own < end, axis))
    pixels = x.gather(_batch_indices(regions.take(1, 0).cast(I64), x, regions.shape[0], 5), *places, clamp=True)
    used = (inside[0] & inside[1]).unsqueeze([5])
    largest = graph.select(used, pixels, -np.inf).reduce("max", [3, 4], keep=False)
    return graph.select(used.reduce("max", [3, 4], keep=False), largest, 0).cast(node.input(0).dtype).move_axis(-1, 1)

"""Resize and Upsample, one axis at a time. With fixed sizes, the positions and the weights fold into tables.

Coordinates are float32, as in the runtimes that models are tested with: which pixel is nearest can hang on that.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.op import replaced
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors import dtypes
from ....tensors.dtypes import F32, I32, I64
from ..node import Node
from ..registry import converter
from .slicing import distinct_axes

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_TIE = 1e-6  # a position this close to a half is taken to be a half with a float32 rounding error


@dataclass
class Method:
    mode: str
    transform: str = "asymmetric"
    rounding: str = "legacy"  # down when enlarging, and up when shrinking
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside: float = 0.0

    @property
    def repeats_pixels(self) -> bool:
        """Whether enlarging by a whole factor only repeats each pixel."""
        centred = self.transform in _TRANSFORMS[:3] and self.rounding.startswith("round")
        cornered = self.transform in ("asymmetric", "tf_half_pixel_for_nn") and self.rounding in ("floor", "legacy")
        return self.mode == "nearest" and (centred or cornered)


@dataclass
class Axis:
    index: int
    size: Size
    new_size: Size
    scale: Value
    region: tuple[Value, Value] | None = None

    def whole_factor(self) -> int | None:
        if self.scale.array is None or not float(self.scale.array).is_integer():
            return None
        factor = int(self.scale.array)
        return factor if self.new_size == self.size * factor else None


@converter("Upsample", since=1)
def upsample_image(graph: Graph, node: Node) -> Value:
    scales = graph.constant([1, 1, node.real("height_scale"), node.real("width_scale")], F32)
    return _resize_as_before_opset_11(node, scales)


@converter("Upsample", since=7)
def upsample_with_attribute(graph: Graph, node: Node) -> Value:
    return _resize_as_before_opset_11(node, graph.constant(node.reals("scales"), F32))


@converter("Upsample", since=9)
@converter("Resize", since=10)
def resize_with_scales(graph: Graph, node: Node) -> Value:
    return _resize_as_before_opset_11(node, node.input(1))


def _resize_as_before_opset_11(node: Node, scales: Value) -> Value:
    x, mode = node.input(0), node.choice("mode", "nearest", "linear", "bilinear")
    return _resize(x, Method(mode.removeprefix("bi")), _axes_from_scales(node, x, list(range(x.rank)), scales))


@converter("Resize", since=11)
def resize(graph: Graph, node: Node) -> Value:
    x, region, scales, wanted = node.input(0), node.optional_input(1), node.optional_input(2), node.optional_input(3)
    method = Method(
        node.choice("mode", "nearest", "linear", "cubic"),
        node.choice("coordinate_transformation_mode", *_TRANSFORMS),
        node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        node.real("cubic_coeff_a", -0.75),
        node.flag("antialias"),
        node.flag("exclude_outside"),
        node.real("extrapolation_value", 0.0),
    )
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    chosen = distinct_axes(node, x, node.integers("axes", []) or list(range(x.rank)))
    if wanted is not None and node.fixed(wanted.count, "the length of its sizes"):
        axes = _axes_from_sizes(node, x, chosen, policy)
    elif scales is not None:
        axes = _axes_from_scales(node, x, chosen, scales)
    else:
        raise node.invalid("it needs either scales or sizes")
    if method.transform == "tf_crop_and_resize" and region is not None and region.count != 0:
        region = region.reshape([2 * len(axes)]).cast(F32)
        for position, axis in enumerate(axes):
            start, end = region.element(position), region.element(len(axes) + position)
            axis.region = None if (start.array, end.array) == (0, 1) else (start, end)
    return _resize(x, method, axes)


def _axes_from_scales(node: Node, x: Value, chosen: list[int], scales: Value) -> list[Axis]:
    graph, axes = x.graph, []
    graph.require(scales.count, len(chosen), "there are {0} scales for {1} axes", equal=True)
    for position, index in enumerate(chosen):
        size, scale = x.shape[index], scales.element(position).cast(F32)
        node.expect(scale.array is None or 0 < scale.array < np.inf, "its scales must be positive")
        graph.require_all(scale > 0, "a scale must be positive")
        ratio = None if scale.array is None else float(scale.array).as_integer_ratio()
        if ratio and max(ratio) <= 256:
            new_size = size * ratio[0] // ratio[1]
        else:
            new_size = graph.bind_size((scale * size).cast(I64), "resized")
        axes.append(Axis(index, size, new_size, scale))
    return axes


def _axes_from_sizes(node: Node, x: Value, chosen: list[int], policy: str) -> list[Axis]:
    graph, wanted = x.graph, node.sizes_input(3)
    node.expect(len(wanted) == len(chosen), f"there are {len(wanted)} sizes for {len(chosen)} axes")
    own, scales = [x.shape[index] for index in chosen], []
    for size, new_size in zip(own, wanted):
        factor = 1 if size == new_size else new_size // size
        is_whole = isinstance(factor, int) and factor * size == new_size
        scales.append(graph.constant(factor, F32) if is_whole else graph.lift(new_size, F32) / size)
    if policy != "stretch":
        scale = reduce(Value.minimum if policy == "not_larger" else Value.maximum, scales)
        scales = [scale] * len(own)
        wanted = [graph.bind_size((scale * size + 0.5).cast(I64), "resized") for size in own]
    return [Axis(*axis) for axis in zip(chosen, own, wanted, scales)]


def _resize(x: Value, method: Method, axes: list[Axis]) -> Value:
    axes = [axis for axis in axes if axis.whole_factor() != 1 or axis.region]
    if method.repeats_pixels:
        factors = {axis.index: factor for axis in axes if (factor := axis.whole_factor())}
        x, axes = _repeated(x, factors), [axis for axis in axes if axis.index not in factors]
    if dtypes.is_float(x.dtype) and not (method.exclude_outside or method.antialias):  # every tap is the one pixel
        single = {axis.index: axis.new_size for axis in axes if axis.size == 1 and not axis.region}
        x = x.broadcast([single.get(index, size) for index, size in enumerate(x.shape)])
        axes = [axis for axis in axes if axis.index not in single]
    interpolates = method.mode != "nearest" and bool(axes)
    y, inside = x, []
    if interpolates:
        y = x.widened() if dtypes.is_float(x.dtype) else x.cast(F32)
    # Along the last axis, elements are fetched one by one, so that comes while the picture is still small.
    grows = interpolates and dtypes.is_float(x.dtype) and not any(sizes.at_most(a.new_size, a.size) for a in axes)
    for axis in sorted(axes, key=lambda axis: -axis.index) if grows else axes:
        positions = _source_positions(x.graph, method, axis)
        y = _interpolated(y, method, axis, positions) if interpolates else _nearest(y, method, axis, positions)
        if axis.region:
            inside.append(_along(y, axis, (positions >= 0) & (positions <= axis.size - 1)))
    if inside:
        y = x.graph.select(reduce(Value.__and__, inside), y, x.graph.constant(method.outside, F32).cast(y.dtype))
    rounds = interpolates and not dtypes.is_float(x.dtype) and (method.antialias or method.mode == "cubic")
    return (y.apply(nn.RoundOp) if rounds else y).cast(x.dtype)


def _repeated(x: Value, factors: dict[int, int]) -> Value:
    apart, filled = [], []
    for index, size in enumerate(x.shape):
        apart += [size, 1] if index in factors else [size]
        filled += [size, factors[index]] if index in factors else [size]
    shape = [size * factors.get(index, 1) for index, size in enumerate(x.shape)]
    return x.reshape(apart).broadcast(filled).reshape(shape)


def _source_positions(graph: Graph, method: Method, axis: Axis) -> Value:
    new, last = graph.iota(axis.new_size).cast(F32), graph.lift(axis.size - 1, F32)
    many = graph.lift(axis.new_size, I64) > 1
    match method.transform:
        case "asymmetric":
            return new / axis.scale
        case "tf_half_pixel_for_nn":
            return (new + 0.5) / axis.scale
        case "align_corners":
            return graph.select(many, new * last / (axis.new_size - 1), 0)
        case "tf_crop_and_resize":
            start, end = axis.region or (graph.constant(0, F32), graph.constant(1, F32))
            spread = start * last + new * (end - start) * last / (axis.new_size - 1)
            return graph.select(many, spread, (start + end) * 0.5 * last)
    centred = (new + 0.5) / axis.scale - 0.5
    if method.transform == "half_pixel_symmetric":
        return centred + (1 - graph.lift(axis.new_size, F32) / (axis.scale * axis.size)) * axis.size * 0.5
    return graph.select(many, centred, 0) if method.transform == "pytorch_half_pixel" else centred


def _along(x: Value, axis: Axis, table: Value) -> Value:
    return table.reshape([*table.shape, *[1] * (x.rank - axis.index - 1)])


def _nearest(x: Value, method: Method, axis: Axis, positions: Value) -> Value:
    below = positions.apply(nn.FloorOp)
    fraction = positions - below
    match method.rounding:
        case "floor":
            nearest = below
        case "ceil":
            nearest = positions.apply(nn.CeilOp)
        case "legacy":
            nearest = below + ((fraction > 0) & (axis.scale < 1)).cast(F32)
        case "round_prefer_ceil":
            nearest = below + (fraction >= 0.5 - _TIE).cast(F32)
        case _:
            nearest = below + (fraction > 0.5 + _TIE).cast(F32)
    return x.gather(nearest.cast(I32), axis=axis.index, clamp=True)


def cubic_weight(distance: Value, a: float) -> Value:
    """Keys' kernel, for a distance that is not negative."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return distance.graph.select(distance <= 1, near, distance.graph.select(distance < 2, far, 0))


def _interpolated(x: Value, method: Method, axis: Axis, positions: Value) -> Value:
    graph, radius = x.graph, 1 if method.mode == "linear" else 2
    shrink = axis.scale.minimum(1) if method.antialias else graph.constant(1, F32)  # a wider filter, when shrinking
    reach = graph.bind_size((radius / shrink).apply(nn.CeilOp).cast(I64), "reach")
    taps = positions.apply(nn.FloorOp) + (graph.iota(2 * reach, 0, 2) - (reach - 1)).cast(F32)
    distance = abs(taps - positions) * shrink
    weights = (1 - distance).maximum(0) if radius == 1 else cubic_weight(distance, method.cubic_a)
    if method.exclude_outside:
        weights = graph.select((taps >= 0) & (taps < axis.size), weights, 0)
    if method.exclude_outside or method.antialias:
        weights = weights / weights.reduce("add", [0])
    taps, weights = taps.cast(I32), weights.cast(x.dtype)
    if not isinstance(reach, int) or reach > 2:
        terms = x.gather(taps, axis=axis.index, clamp=True) * _along(x, axis, weights)
        return terms.reduce("add", [axis.index]).reshape(replaced(x.shape, axis.index, axis.new_size))
    picked = (x.gather(taps.take(0, tap), axis=axis.index, clamp=True) for tap in range(2 * reach))
    return reduce(Value.__add__, (row * _along(x, axis, weights.take(0, tap)) for tap, row in enumerate(picked)))

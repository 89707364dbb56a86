"""Convolutions and pools. ONNX puts the channels first and `nn` puts them last, so each is wrapped in transposes."""

from typing import Any

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.windows import spans, split_padding, window_counts
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import I64
from ..node import Node
from ..registry import converter


def channels_last(node: Node, x: Value) -> Value:
    node.expect(x.rank >= 3, f"its input needs a batch, channels and a spatial axis, but has rank {x.rank}")
    return x.move_axis(1, -1)


def per_axis(node: Node, name: str, axes: int, default: int) -> list[int]:
    values = node.integers(name, []) or [default] * axes
    node.expect(len(values) == axes, f"its {name} has {len(values)} entries, not {axes}")
    return values


def pad_pairs(node: Node, axes: int) -> list[tuple[int, int]]:
    pads = per_axis(node, "pads", 2 * axes, 0)
    return list(zip(pads, pads[axes:]))


def geometry(node: Node, axes: int) -> dict[str, Any]:
    """The `strides`, `dilations` and `pads` of an `nn` op. An auto-pad mode stays a mode."""
    mode, pairs = node.string("auto_pad", "") or "NOTSET", pad_pairs(node, axes)
    node.expect(mode in ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), f"its auto_pad is {mode!r}")
    strides, dilations = per_axis(node, "strides", axes, 1), per_axis(node, "dilations", axes, 1)
    node.expect(min(strides + dilations) >= 1, "its strides and dilations must be positive")
    return {"strides": strides, "dilations": dilations, "pads": pairs if mode == "NOTSET" else mode.lower()}


def checked_weights(node: Node, x: Value, weights: Value) -> Value:
    """The weights, with a static window size that must agree with `kernel_shape`."""
    node.expect(weights.rank == x.rank, f"weights of rank {weights.rank} do not fit an input of rank {x.rank}")
    window = node.integers("kernel_shape", []) or node.fixed_shape(weights.shape[2:], "the size of its window")
    node.expect(len(window) == x.rank - 2, f"its kernel_shape does not fit an input of rank {x.rank}")
    for have, want in zip(weights.shape[2:], window):
        x.graph.require(have, want, "the weights have a window of {0}, but kernel_shape says {1}", equal=True)
    return weights.reshape([*weights.shape[:2], *window])


def with_bias(y: Value, bias: Value | None) -> Value:
    """Adds the bias to a channels-last result, and moves the channels back to axis 1."""
    return (y if bias is None else y + bias.reshape(y.shape[-1:])).move_axis(-1, 1)


def convolved(node: Node, x: Value, weights: Value) -> Value:
    """The input and the result are channels-last, and the weights are as ONNX stores them."""
    weights = checked_weights(node, x, weights).transpose([*range(2, x.rank), 1, 0])
    return x.apply(nn.ConvOp, weights, groups=node.integer("group", 1), **geometry(node, x.rank - 2))


@converter("Conv")
def convolution(graph: Graph, node: Node) -> Value:
    return with_bias(convolved(node, channels_last(node, node.input(0)), node.input(1)), node.optional_input(2))


@converter("ConvTranspose")
def transposed_convolution(graph: Graph, node: Node) -> Value:
    x, groups = channels_last(node, node.input(0)), node.integer("group", 1)
    node.expect(groups >= 1, "there must be at least one group")
    weights, axes = checked_weights(node, x, node.input(1)), x.rank - 2
    inputs, outputs, *window = weights.shape
    weights = weights.reshape([groups, inputs // groups, outputs, *window]).transpose([*range(3, axes + 3), 1, 0, 2])
    weights = weights.reshape([*window, inputs // groups, groups * outputs])

    how, extra = geometry(node, axes), per_axis(node, "output_padding", axes, 0)
    wanted: list = node.integers("output_shape", [])[-axes:]
    mode = how["pads"] if isinstance(how["pads"], str) else ""
    if not wanted and any(extra) and mode.startswith("same"):
        wanted = [size * stride for size, stride in zip(x.shape[1:-1], how["strides"])]
    if wanted:
        node.expect(len(wanted) == axes, f"its output_shape has {len(wanted)} entries, not {axes}")
        covered = [span + more for span, more in zip(spans(tuple(window), how["dilations"]), extra)]
        how["pads"] = [split_padding(mode, *axis) for axis in zip(x.shape[1:-1], how["strides"], covered, wanted)]
    if any(extra):
        pairs = [(0, 0)] * axes if isinstance(how["pads"], str) else how["pads"]
        how["pads"] = [(before, after - more) for (before, after), more in zip(pairs, extra)]
    return with_bias(x.apply(nn.ConvTransposeOp, weights, groups=groups, **how), node.optional_input(2))


@converter("MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def pool(graph: Graph, node: Node) -> list[Value]:
    kind, is_global = node.op_type.removeprefix("Global").removesuffix("Pool").lower(), "Global" in node.op_type
    x = node.input(0).move_axis(1, -1) if is_global else channels_last(node, node.input(0))
    how: dict[str, Any] = {}
    if not is_global:
        how = {
            "window": node.integers("kernel_shape"),
            "ceil_mode": node.flag("ceil_mode"),
            **geometry(node, x.rank - 2),
        }
    if kind == "average" and not is_global:
        how["count_include_pad"] = node.flag("count_include_pad")
    if kind == "lp":
        how["p"] = node.real("p", 2.0) if node.opset < 2 else node.integer("p", 2)
    results = [x.apply(nn.PoolOp, kind=kind, **how)]
    if node.op_type == "MaxPool":
        column_major = node.flag("storage_order")
        if node.wants_output(1):
            results.append(_flat_indices(x, x.apply(nn.PoolOp, kind="max_index", **how), column_major))
    return [result.move_axis(-1, 1) for result in results]


def _flat_indices(x: Value, places: Value, column_major: bool) -> Value:
    """Converts indices within one spatial plane to indices into the whole channels-first input."""
    graph, (batch, *spatial, channels) = x.graph, x.shape
    if column_major:
        rest, places = places, graph.constant(0, I64)
        for size in reversed(spatial):
            divisor = sizes.maximum(size, 1)
            rest, places = rest / divisor, places * size + rest % divisor
    plane = graph.iota(batch, 0, x.rank) * channels + graph.iota(channels)
    return plane * sizes.product(spatial) + places


@converter("MaxUnpool")
def max_unpool(graph: Graph, node: Node) -> Value:
    x, indices, window = node.input(0), node.input(1), node.integers("kernel_shape")
    axes = len(window)
    node.expect(x.rank == axes + 2, f"its kernel_shape does not fit an input of rank {x.rank}")
    spatial = zip(x.shape[2:], per_axis(node, "strides", axes, 1), window, pad_pairs(node, axes))
    shape: list[Size] = [*x.shape[:2], *((size - 1) * stride + k - sum(pair) for size, stride, k, pair in spatial)]
    if node.has_input(2):
        shape = node.sizes_input(2)
    graph.require_all(indices >= 0, "an index is out of range")
    zeros = graph.full([sizes.product(shape)], 0, x.dtype)
    return zeros.apply(nn.ScatterOp, x, indices, axis=0).reshape(shape)


def window_positions(
    graph: Graph, node: Node, spatial: list[Size], window: list[Size], counts: list[Size]
) -> list[Value]:
    """For each spatial axis, the position that each tap of each window has in the image: [*window, *counts]."""
    axes = len(spatial)
    strides, dilations = per_axis(node, "strides", axes, 1), per_axis(node, "dilations", axes, 1)
    positions = []
    for axis, (before, _) in enumerate(pad_pairs(node, axes)):
        taps = graph.iota(window[axis], axis, 2 * axes) * dilations[axis]
        positions.append(taps + graph.iota(counts[axis], axes + axis, 2 * axes) * strides[axis] - before)
    return positions


@converter("Col2Im")
def columns_to_image(graph: Graph, node: Node) -> Value:
    x, spatial, window = node.input(0), node.sizes_input(1), node.sizes_input(2)
    fits = x.rank == 3 and len(spatial) == len(window) > 0
    node.expect(fits, "it takes [batch, rows, columns] and two shapes of one rank")
    how = geometry(node, len(spatial))
    counts = window_counts(tuple(spatial), tuple(window), how["strides"], how["dilations"], how["pads"])
    leading = [x.shape[0], x.shape[1] // sizes.product(window)]
    pads = [(0, 0), (0, 0), *how["pads"]]
    image = graph.full([*leading, *spatial], 0, x.dtype).pad(pads)
    places = [p + before for p, (before, _) in zip(window_positions(graph, node, spatial, window, counts), how["pads"])]
    image = image.apply(nn.ScatterOp, x.reshape([*leading, *window, *counts]), *places, axis=2, combine="add")
    return image.pad([(-before, -after) for before, after in pads])

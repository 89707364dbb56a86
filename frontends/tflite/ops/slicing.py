"""Operators that take part of a tensor, or put something around or between its elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ..node import Node
from ..registry import moves_data
from ..results import on_scale_of


def _window(x: Value, ranges: list[tuple[Size, int, Size]]) -> Value:
    if ranges == [(0, 1, size) for size in x.shape]:
        return x
    starts, steps, counts = zip(*ranges)
    return x.apply(nn.SliceOp, starts=starts, steps=steps, shape=counts)


@moves_data("SLICE")
def plain_slice(graph: Graph, node: Node) -> Value:
    """A size of -1 takes the rest of its axis."""
    x, starts, counts = node.input(0), node.sizes_input(1), node.sizes_input(2, signed=True)
    node.expect(len(starts) == len(counts) == x.rank, f"it needs a start and a size for each of {x.rank} axes")
    axes = zip(starts, counts, x.shape)
    return _window(x, [(at, 1, sizes.choose(sizes.is_equal(count, -1), size - at, count)) for at, count, size in axes])


def _wrapped(index: Size, size: Size) -> Size:
    return index + sizes.is_less(index, 0) * size


def _range(size: Size, begin: Size | None, end: Size | None, step: int, end_is_offset: bool) -> tuple[Size, int, Size]:
    """Python's `begin:end:step` as a start, a step and a count."""
    expect(step != 0, "a stride cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start = (low if step > 0 else high) if begin is None else sizes.clamp(_wrapped(begin, size), low, high)
    if end is None or (isinstance(end, int) and end >= 2**31 - 1):
        stop = low if end is None and step < 0 else high
    else:
        stop = sizes.clamp(_wrapped(end + start if end_is_offset else end, size), low, high)
    return start, step, sizes.ceildiv(sizes.maximum(stop - start if step > 0 else start - stop, 0), abs(step))


@moves_data("STRIDED_SLICE")
def strided_slice(graph: Graph, node: Node) -> Value:
    """Bit `i` of a mask belongs to entry `i` of the slice, which is not axis `i` after an ellipsis or a new axis."""
    x, begins, ends, steps = (
        node.input(0),
        node.sizes_input(1, signed=True),
        node.sizes_input(2, signed=True),
        node.constant_integers(3),
    )
    node.expect(len(begins) == len(ends) == len(steps), "its begins, ends and strides must have one length")
    masks = {name: node.integer(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    entries = [{name for name, mask in masks.items() if mask >> position & 1} for position in range(len(steps))]
    named, offset = sum(not flags & {"ellipsis", "new_axis"} for flags in entries), node.flag("offset")
    node.expect(named <= x.rank, f"it slices {named} axes of {x.rank}")
    node.expect(sum("ellipsis" in flags for flags in entries) <= 1, "it has more than one ellipsis")
    ranges: list[tuple[Size, int, Size]] = []
    shape: list[Size] = []
    for flags, begin, end, step in zip(entries, begins, ends, steps):
        if "ellipsis" in flags:
            whole = x.shape[len(ranges) :][: x.rank - named]
            ranges += [(0, 1, size) for size in whole]
            shape += whole
        elif "new_axis" in flags:
            shape.append(1)
        elif "shrink_axis" in flags:
            ranges.append((0 if "begin" in flags else _wrapped(begin, x.shape[len(ranges)]), 1, 1))
        else:
            bounds = (None if "begin" in flags else begin, None if "end" in flags else end)
            ranges.append(_range(x.shape[len(ranges)], *bounds, step, offset))
            shape.append(ranges[-1][2])
    rest = x.shape[len(ranges) :]
    return _window(x, ranges + [(0, 1, size) for size in rest]).reshape([*shape, *rest])


@moves_data("REVERSE_V2")
def reverse(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    for axis in sorted({x.axis(axis) for axis in node.constant_integers(1)}):
        x = x.flip(axis)
    return x


def _pairs(node: Node, position: int, count: int) -> list[tuple[Size, Size]]:
    flat = node.sizes_input(position)
    node.expect(len(flat) == 2 * count, f"its input {position} must have a pair for each of {count} axes")
    return list(zip(flat[::2], flat[1::2]))


def _real_zero(node: Node) -> int:
    return node.output_tensor().zero_point if node.output_tensor().is_quantized else 0


@moves_data("PAD", "PADV2")
def pad(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    filler = on_scale_of(node.operand(2), node.output_tensor()).reshape([]) if node.has_input(2) else _real_zero(node)
    return x.pad(_pairs(node, 1, x.rank), filler)


@moves_data("MIRROR_PAD")
def mirror_pad(graph: Graph, node: Node) -> Value:
    x, mode = node.input(0), node.integer("mode")
    node.expect(mode in (0, 1), "its mode is neither REFLECT nor SYMMETRIC")
    return x.pad(_pairs(node, 1, x.rank), mode="symmetric" if mode else "reflect")


def _blocks(node: Node, x: Value) -> list[int]:
    blocks = node.constant_integers(1)
    node.expect(
        len(blocks) < x.rank and min(blocks, default=1) >= 1, "its block sizes must be positive, one for each axis"
    )
    return blocks


@moves_data("SPACE_TO_BATCH_ND")
def space_to_batch(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    blocks = _blocks(node, x)
    count, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = x.pad([(0, 0), *_pairs(node, 2, count), *[(0, 0)] * len(rest)], _real_zero(node))
    outer = [size // block for size, block in zip(x.shape[1:], blocks)]
    split = x.reshape([x.shape[0], *(size for pair in zip(outer, blocks) for size in pair), *rest])
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank)]
    return split.transpose(perm).reshape([x.shape[0] * sizes.product(blocks), *outer, *rest])


@moves_data("BATCH_TO_SPACE_ND")
def batch_to_space(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    blocks = _blocks(node, x)
    count, rest, batch = len(blocks), x.shape[len(blocks) + 1 :], x.shape[0] // sizes.product(blocks)
    split = x.reshape([*blocks, batch, *x.shape[1:]])
    paired = (axis for inner in range(count) for axis in (count + 1 + inner, inner))
    joined = split.transpose([count, *paired, *range(2 * count + 1, split.rank)])
    joined = joined.reshape([batch, *(size * block for size, block in zip(x.shape[1:], blocks)), *rest])
    crops = [(0, 0), *_pairs(node, 2, count), *[(0, 0)] * len(rest)]
    return _window(joined, [(first, 1, size - first - last) for size, (first, last) in zip(joined.shape, crops)])


def dilated(x: Value, factors: Sequence[int], filler: Value) -> Value:
    """Inserts `factor - 1` copies of the filler between neighbours along each axis."""
    expect(len(factors) == x.rank and min(factors, default=1) >= 1, "it needs a positive factor for each axis")
    if max(factors, default=1) == 1:
        return x
    pads: list[Any] = [pair for factor in factors for pair in ((0, 0), (0, factor - 1))]
    lengths = [size * factor for size, factor in zip(x.shape, factors)]
    spread = x.unsqueeze(range(1, 2 * x.rank, 2)).pad(pads, filler).reshape(lengths)
    return _window(spread, [(0, 1, sizes.maximum(size - factor + 1, 0)) for size, factor in zip(lengths, factors)])


@moves_data("DILATE")
def dilate(graph: Graph, node: Node) -> Value:
    return dilated(node.input(0), node.constant_integers(1), node.input(2).reshape([]))


@moves_data("STABLEHLO_PAD")
def pad_edges_and_interior(graph: Graph, node: Node) -> Value:
    x, filler = node.input(0), node.input(1).reshape([])
    low, high, interior = (
        node.integers(name) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    node.expect(len(low) == len(high) == len(interior) == x.rank, f"it needs three pads for each of {x.rank} axes")
    node.expect(min(interior, default=0) >= 0, "its interior padding cannot be negative")
    return dilated(x, [count + 1 for count in interior], filler).pad(list(zip(low, high)), filler)

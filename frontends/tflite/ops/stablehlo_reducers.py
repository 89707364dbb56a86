"""StableHLO's operators that combine two values, alone and as the body of a reduction over windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....dialects import nn
from ....dialects.base import expect
from ....dialects.nn import Graph, Value
from ....dialects.nn.op import replaced
from ....dialects.nn.windows import window_counts
from ....symbolic import sizes
from ....tensors import dtypes
from ....tensors.dtypes import BOOL, U8
from ..node import Node
from ..registry import converter
from .slicing import dilated

_ARITHMETIC = {
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "mul",
    "STABLEHLO_MAXIMUM": "max",
    "STABLEHLO_MINIMUM": "min",
}
_BODIES = _ARITHMETIC | {"ADD": "add", "MUL": "mul", "MAXIMUM": "max", "MINIMUM": "min"}
_BODIES |= {"STABLEHLO_AND": "and", "LOGICAL_AND": "and", "STABLEHLO_OR": "or", "LOGICAL_OR": "or"}
_FUNCTIONS = dict(enumerate(("add", "mul", "min", "max", "and", "or"), start=1))  # by their number in the schema
_ON_BOOLEANS = {"add": "max", "or": "max", "mul": "min", "and": "min"}
_OPS = {"add": nn.AddOp, "mul": nn.MulOp, "max": nn.MaxOp, "min": nn.MinOp}

BODY_LIMITS = "the body is one sum, product, maximum or minimum, or a logical and or or"


def _kind_for(node: Node, kind: str) -> str:
    """The `nn` reduction kind for this way of combining elements of the first input's type."""
    x = node.input_tensor(0)
    if x.dtype == BOOL:
        return _ON_BOOLEANS.get(kind, kind)
    if kind in ("and", "or"):
        raise node.unsupported(f"it reduces {x.type_name} with '{kind}', which only booleans can be")
    if x.is_quantized and (kind in ("add", "mul") or x.quantization != node.output_tensor().quantization):
        raise node.unsupported(f"it computes with the quantised tensor '{x.name}'", "keep this operator in float")
    return kind


def body_kind(node: Node, option: str) -> str:
    """What the subgraph of a reduction or a scatter does with its two inputs. With "set", it gives the second."""
    body = node.scope.importer.subgraph(node.integer(option))
    if len(body.inputs) == 2 and not body.operators and body.outputs == body.inputs[1:]:
        return _kind_for(node, "set")
    if len(body.inputs) == 2 and len(body.operators) == 1:
        (only,) = body.operators
        is_plain = not only.is_custom and not only.chosen - {"pot_scale_int16"} and only.kind in _BODIES
        if is_plain and sorted(only.inputs) == sorted(body.inputs) and only.outputs == body.outputs:
            return _kind_for(node, _BODIES[only.kind])
    raise node.unsupported("its body is not one sum, product, maximum, minimum, and or or of two values")


def identity(kind: str, dtype: dtypes.DType) -> Any:
    """The identity element of the reduction. For a sum of floats that is -0.0."""
    lowest, highest = dtypes.extremes(dtype)
    return {"add": -0.0 if dtypes.is_float(dtype) else 0, "mul": 1, "max": lowest, "min": highest}[kind]


def _combined(kind: str, a: Value, b: Value) -> Value:
    if a.dtype == BOOL:
        return a | b if kind == "max" else a & b
    return a.graph.elementwise(_OPS[kind], a, b)


@converter(*_ARITHMETIC)
def arithmetic(graph: Graph, node: Node) -> Value:
    return _combined(_kind_for(node, _ARITHMETIC[node.op_type]), node.input(0), node.input(1))


def _pooled(x: Value, kind: str, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Value:
    """As `nn.pool`, where the axes that the window does not move along are the batch and the channels."""
    if x.dtype == BOOL:
        return _pooled(x.cast(U8), kind, window, strides, dilations).cast(BOOL)
    if kind == "min":
        reverse = nn.NegOp if dtypes.is_float(x.dtype) else nn.NotOp
        return _pooled(x.apply(reverse), "max", window, strides, dilations).apply(reverse)
    spatial = [axis for axis in range(x.rank) if (window[axis], strides[axis]) != (1, 1)]
    if not spatial:
        return x
    batch = [] if 0 in spatial else [0]
    channels = [axis for axis in range(1, x.rank) if axis not in spatial]
    order, groups = [*batch, *spatial, *channels], [batch, *([axis] for axis in spatial), channels]
    image = x.transpose(order).reshape(sizes.product(x.shape[axis] for axis in group) for group in groups)
    geometry = {"window": window, "strides": strides, "dilations": dilations}
    geometry = {name: [values[axis] for axis in spatial] for name, values in geometry.items()}
    pooled = image.apply(nn.PoolOp, kind="sum" if kind == "add" else kind, **geometry)
    counts = dict(zip(spatial, pooled.shape[1:]))
    return pooled.reshape(counts.get(axis, x.shape[axis]) for axis in order).transpose(map(order.index, range(x.rank)))


def _window_products(x: Value, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Value:
    counts = window_counts(x.shape, tuple(window), tuple(strides), tuple(dilations), "valid")
    for axis, (count, size, stride, dilation) in enumerate(zip(counts, window, strides, dilations)):
        if (size, stride) != (1, 1):
            taps = x.graph.iota(count, 0, 2) * stride + x.graph.iota(size) * dilation
            x = x.gather(taps, axis=axis, clamp=True).reduce("mul", [axis + 1], keep=False)
    return x


def _running(x: Value, kind: str, window: Sequence[int], pads: Sequence[tuple[int, int]]) -> Value | None:
    """Recognises a cumulative sum, which JAX writes as a full-length window that slides in from the padding."""
    for axis, size in enumerate(window):
        if size > 1 and size == x.shape[axis] and tuple(window) == tuple(replaced([1] * x.rank, axis, size)):
            if tuple(pads) == tuple(replaced([(0, 0)] * x.rank, axis, (size - 1, 0))):
                return x.apply(nn.ScanOp, kind=kind, axis=axis)
            if tuple(pads) == tuple(replaced([(0, 0)] * x.rank, axis, (0, size - 1))):
                return x.flip(axis).apply(nn.ScanOp, kind=kind, axis=axis).flip(axis)
    return None


def _reduced_windows(
    x: Value, start: Value, kind: str, geometry: Sequence[Sequence[int]], pads: Sequence[tuple[int, int]]
) -> Value:
    """`geometry` is the window, its strides and its dilations. `start` is also what the padding holds."""
    fits = all(len(values) == x.rank and min(values, default=1) >= 1 for values in geometry)
    expect(fits, f"it needs a positive window size, stride and dilation for each of {x.rank} axes")
    expect(start.dtype == x.dtype, f"its initial value must be {x.dtype}, not {start.dtype}")
    window, strides, dilations = geometry
    is_neutral = start.array is not None and bool(start.array == identity(kind, x.dtype))
    may_run = is_neutral and kind in ("add", "mul") and {*strides, *dilations} == {1}
    if may_run and (running := _running(x, kind, window, pads)) is not None:
        return running
    x = x.pad(pads, start)
    reduced = _window_products(x, *geometry) if kind == "mul" else _pooled(x, kind, *geometry)
    return reduced if is_neutral else _combined(kind, reduced, start)


@converter("STABLEHLO_REDUCE_WINDOW", quantized=True, limits=f"one input; {BODY_LIMITS}")
def stablehlo_reduce_window(graph: Graph, node: Node) -> Value:
    if node.input_count > 2:
        raise node.unsupported("it reduces several tensors together")
    x, start, kind = node.input(0), node.input(1).reshape([]), body_kind(node, "body_subgraph_index")
    if kind == "set":
        raise node.unsupported("its body ignores the running value, so the result depends on the order")
    names = ("base_dilations", "window_dimensions", "window_strides", "window_dilations")
    factors, *geometry = (node.integers(name) or (1,) * x.rank for name in names)
    padding = node.integers("padding") or (0, 0) * x.rank
    node.expect(len(padding) == 2 * x.rank, f"it needs two pads for each of {x.rank} axes")
    return _reduced_windows(dilated(x, factors, start), start, kind, geometry, list(zip(padding[::2], padding[1::2])))


@converter("REDUCE_WINDOW", quantized=True)
def reduce_window(graph: Graph, node: Node) -> Value:
    x, function = node.input(0), node.integer("reduce_function")
    node.expect(function in _FUNCTIONS, "it names no function to reduce with")
    kind, geometry = _kind_for(node, _FUNCTIONS[function]), [node.constant_integers(position) for position in (2, 3, 4)]
    return _reduced_windows(x, node.input(1).reshape([]), kind, geometry, [(0, 0)] * x.rank)

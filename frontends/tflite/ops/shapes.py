"""Operators that read shapes, make tensors from them, or rearrange a whole tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....errors import UnsupportedError
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors import dtypes
from ....tensors.dtypes import F32, I32, I64, U8
from ...compositions import left_over, pieces, range_length, tiled, with_left_over
from ..model import Tensor
from ..node import Node, Operand
from ..registry import converter, moves_data
from ..results import rounded, saturated


def _resolved(graph: Graph, wanted: Sequence[Size], neutral: int, rest_of: Callable[[list[Size]], Size]) -> list[Size]:
    """Replaces a size of -1 by `rest_of(sizes)`, in whose argument the -1 is replaced by `neutral`."""
    wild = [sizes.is_less(size, 0) for size in wanted]
    graph.require(sizes.total(wild), 1, "only one size may be -1, but {0} are negative")
    for size in wanted:
        graph.require(-1, size, "a size cannot be {1}")
    rest = rest_of([sizes.choose(flag, neutral, size) for flag, size in zip(wild, wanted)])
    return [sizes.choose(flag, rest, size) for flag, size in zip(wild, wanted)]


def _resolved_at_run_time(graph: Graph, wanted: Sequence[Size | Value], count: Size) -> list[Size]:
    """Resolves -1 with tensor ops, since a symbolic product of signed sizes could overflow an index."""
    values = with_left_over(graph.stack([graph.lift(size, I64) for size in wanted], 0), count)
    return [
        size if not isinstance(size, Value) and sizes.at_most(0, size) else graph.bind_size(values.take(0, axis))
        for axis, size in enumerate(wanted)
    ]


@moves_data("RESHAPE")
def reshape(graph: Graph, node: Node) -> Value:
    """Old files have the shape in the options, where [0] is a scalar."""
    x, listed = node.input(0), node.integers("new_shape")
    listed = [] if listed == [0] else listed
    wanted = node.elements(1) if node.has_input(1) and node.input(1).rank == 1 else listed
    known = [size for size in wanted if not isinstance(size, Value)]
    if len(known) < len(wanted):
        return x.reshape(_resolved_at_run_time(graph, wanted, x.count))
    return x.reshape(_resolved(graph, known, 1, lambda given: left_over(x.shape, given)))


@moves_data("SQUEEZE")
def squeeze(graph: Graph, node: Node) -> Value:
    x, axes = node.input(0), node.integers("squeeze_dims")
    if not axes:
        node.fixed_shape(x.shape, "to know which sizes are 1")
    return x.squeeze(axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@moves_data("EXPAND_DIMS")
def expand_dims(graph: Graph, node: Node) -> Value:
    return node.input(0).unsqueeze([node.constant_integer(1)])


@moves_data("TRANSPOSE")
def transpose(graph: Graph, node: Node) -> Value:
    return node.input(0).transpose(node.constant_integers(1))


@moves_data("SHAPE")
def shape(graph: Graph, node: Node) -> Value:
    node.ignore("out_type")
    node.expect(node.output_dtype() in (I32, I64), "a shape must be int32 or int64")
    return graph.sizes(node.input(0).shape, node.output_dtype())


@moves_data("RANK")
def rank(graph: Graph, node: Node) -> Value:
    return graph.constant(node.input(0).rank, I32)


def _stored_like(piece: Operand, result: Tensor) -> Value:
    """An operand of a concatenation, on the result's scale. Only uint8 may need rescaling, which is in float32."""
    if not (piece.is_quantized and result.is_quantized) or piece.quantization == result.quantization:
        return piece.value
    if piece.dtype != U8:
        raise UnsupportedError(f"'{piece.name}' is not quantised like the result", "put a QUANTIZE before it")
    scale = piece.scale * (1 / result.scale)
    real = piece.value.cast(F32) * scale + -piece.zero_point * scale
    return saturated(rounded(real, dtypes.I16).cast(I32), result)


@moves_data("CONCATENATION")
def concatenation(graph: Graph, node: Node) -> Value:
    stored = [_stored_like(node.operand(i), node.output_tensor()) for i in range(max(node.input_count, 1))]
    return graph.concat([piece.with_rank(1) for piece in stored], node.integer("axis"))


@moves_data("PACK")
def pack(graph: Graph, node: Node) -> Value:
    node.ignore("values_count")
    return graph.stack(node.inputs(), node.integer("axis"))


@moves_data("UNPACK")
def unpack(graph: Graph, node: Node) -> list[Value]:
    node.ignore("num")
    x, count = node.input(0), node.output_count
    axis = x.axis(node.integer("axis"))
    graph.require(x.shape[axis], count, "an axis of size {0} cannot be unpacked into {1} tensors", equal=True)
    return graph.build_all(nn.UnbindOp, x.reshape([*x.shape[:axis], count, *x.shape[axis + 1 :]]), axis=axis)


@moves_data("SPLIT")
def split(graph: Graph, node: Node) -> list[Value]:
    node.ignore("num_splits")
    x, count = node.input(1), node.output_count
    axis = x.axis(node.constant_integer(0))
    return pieces(x, axis, [sizes.floordiv(x.shape[axis], count)] * count)


@moves_data("SPLIT_V")
def split_v(graph: Graph, node: Node) -> list[Value]:
    node.ignore("num_splits")
    x = node.input(0)
    axis = x.axis(node.constant_integer(2))
    lengths = _resolved(graph, node.sizes_input(1, signed=True), 0, lambda given: x.shape[axis] - sizes.total(given))
    return pieces(x, axis, lengths)


@moves_data("TILE")
def tile(graph: Graph, node: Node) -> Value:
    x, repeats = node.input(0), node.sizes_input(1)
    node.expect(len(repeats) == x.rank, f"it needs a count for each of {x.rank} axes")
    return tiled(x, repeats)


@moves_data("BROADCAST_TO")
def broadcast_to(graph: Graph, node: Node) -> Value:
    return node.input(0).broadcast(node.sizes_input(1))


@converter("BROADCAST_ARGS")
def broadcast_args(graph: Graph, node: Node) -> Value:
    shapes = tuple(node.sizes_input(0)), tuple(node.sizes_input(1))
    common = nn.common_shape(*shapes)
    for have, want in (pair for shape in shapes for pair in zip(shape[::-1], common[::-1])):
        stretched = sizes.choose(sizes.is_equal(have, 1), want, have)
        graph.require(stretched, want, "sizes of {0} and {1} do not broadcast", equal=True)
    return graph.sizes(common, node.input(0).dtype)


@moves_data("FILL")
def fill(graph: Graph, node: Node) -> Value:
    return node.input(1).reshape([]).broadcast(node.sizes_input(0))


@converter("ZEROS_LIKE")
def zeros_like(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return graph.full(x.shape, 0, x.dtype)


@converter("RANGE")
def arange(graph: Graph, node: Node) -> Value:
    start, limit, step = (node.input(position).reshape([]) for position in range(3))
    graph.require_all(~step.equal(0), "the step of a range is zero")
    if dtypes.is_float(step.dtype):
        count = graph.bind_size(((limit - start) / step).apply(nn.CeilOp).cast(I64).maximum(0), "length")
    else:
        count = range_length(start, limit, step)
    return graph.iota(count).cast(step.dtype) * step + start


def _block_size(node: Node) -> int:
    node.expect(node.integer("block_size") >= 1, "its block size must be positive")
    return node.integer("block_size")


@moves_data("SPACE_TO_DEPTH")
def space_to_depth(graph: Graph, node: Node) -> Value:
    x, block = node.input(0, 4), _block_size(node)
    batch, rows, columns, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3]
    blocks = x.reshape([batch, rows, block, columns, block, depth]).transpose([0, 1, 3, 2, 4, 5])
    return blocks.reshape([batch, rows, columns, block * block * depth])


@moves_data("DEPTH_TO_SPACE")
def depth_to_space(graph: Graph, node: Node) -> Value:
    x, block = node.input(0, 4), _block_size(node)
    (batch, rows, columns), depth = x.shape[:3], x.shape[3] // (block * block)
    blocks = x.reshape([batch, rows, columns, block, block, depth]).transpose([0, 1, 3, 2, 4, 5])
    return blocks.reshape([batch, rows * block, columns * block, depth])

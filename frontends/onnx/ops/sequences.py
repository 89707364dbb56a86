"""Sequence operators. While a sequence's elements are known one by one, they are followed, and keep their sizes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from xdsl.ir import Block

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.op import replaced
from ....dialects.nn.sequences import BAD_LENGTHS
from ....symbolic import sizes
from ....symbolic.sizes import Expr, Size
from ....tensors import dtypes
from ....tensors.dtypes import F32, I64, DType
from ..node import Node
from ..registry import converter
from ..tensors import element_type

MOST_LISTED = 256  # the most pieces of a split that become separate SSA values; more would slow compiling
ONE_RANK = "the elements must have one rank"


def _listed(sequence: Value) -> list[Value] | None:
    if isinstance(sequence.type, nn.EmptySequenceType):
        return []
    owner = sequence.ssa.owner
    return list(map(sequence.graph.wrap, owner.elements)) if isinstance(owner, nn.SequenceConstructOp) else None


def _known_length(sequence: Value) -> Size | None:
    match sequence.ssa.owner:
        case nn.UnbindOp() as unbind:
            return nn.shape_of(unbind.input)[unbind.axis]
        case nn.SequenceSplitOp() as split:
            return nn.shape_of(split.lengths)[0]
    return None if (elements := _listed(sequence)) is None else len(elements)


def _length(sequence: Value) -> Value:
    known = _known_length(sequence)
    return sequence.apply(nn.SequenceLengthOp) if known is None else sequence.graph.sizes(known)


def _sequence_of(graph: Graph, elements: Sequence[Value], dtype: DType) -> Value:
    return graph.build(nn.SequenceConstructOp, *elements) if elements else graph.build(nn.SequenceEmptyOp, dtype=dtype)


def _position(node: Node, index: int) -> Value | None:
    if (position := node.optional_input(index)) is None:
        return None
    node.expect(dtypes.is_integer(position.dtype), f"its position must be an integer, not {position.dtype}")
    return position.cast(I64).reshape([])


def _listed_place(sequence: Value, position: Value, spare: int = 0) -> tuple[list[Value], int] | None:
    """The sequence's elements and the index, if both are static. An index out of range is left to fail at run time."""
    elements = _listed(sequence)
    if elements is None or position.array is None or not -len(elements) <= position.array < len(elements) + spare:
        return None
    return elements, int(position.array) + (len(elements) if position.array < 0 else 0)


def _symbols_for(graph: Graph, shape: Sequence[Size | None]) -> list[Expr]:
    return [graph.fresh_symbol("size") for size in shape if size is None]


def _ranked_sequence(node: Node) -> Value:
    if isinstance((sequence := node.sequence(0)).type, nn.EmptySequenceType):
        raise node.invalid("its sequence has no element")
    return sequence


def _element(sequence: Value, position: Value) -> Value:
    if found := _listed_place(sequence, position):
        return found[0][found[1]]
    return sequence.apply(nn.SequenceAtOp, position, defines=_symbols_for(sequence.graph, sequence.shape))


def _unbound(x: Value, axis: int) -> Value:
    length = x.shape[axis]
    if isinstance(length, int) and 0 < length <= MOST_LISTED:
        return _sequence_of(x.graph, x.graph.build_all(nn.UnbindOp, x, axis=axis), x.dtype)
    return x.apply(nn.UnbindOp, axis=axis, as_sequence=True)


def _pieces(x: Value, axis: int, lengths: Value) -> Value:
    if lengths.array is None or not 0 < lengths.array.size <= MOST_LISTED:
        return x.apply(nn.SequenceSplitOp, lengths, axis=axis)
    counts = lengths.array.tolist()
    x.graph.require(0, min(counts), BAD_LENGTHS)
    x.graph.require(sum(counts), x.shape[axis], BAD_LENGTHS, equal=True)
    pieces = [x.slice(axis, start, count) for start, count in zip(accumulate(counts, initial=0), counts)]
    return _sequence_of(x.graph, pieces, x.dtype)


@converter("SplitToSequence", since=11)
def split_to_sequence(graph: Graph, node: Node) -> Value:
    x, split, keep_axis = node.input(0), node.optional_input(1), node.flag("keepdims", True)
    axis = x.axis(node.integer("axis", 0))
    # PyTorch writes `unbind` with a split of 1, and counts on ONNX Runtime to drop the axis all the same.
    if node.producer == "pytorch" and not keep_axis and split is not None and not split.rank and split.array == 1:
        split = None
    if split is None:  # only then does `keepdims` count
        return _unbound(x.unsqueeze([axis + 1]) if keep_axis else x, axis)
    node.expect(dtypes.is_integer(split.dtype) and split.rank <= 1, "its split must be an integer scalar or vector")
    if split.rank:
        return _pieces(x, axis, split.cast(I64))
    size, chunk = x.shape[axis], graph.bind_size(split, "chunk")
    graph.require(1, chunk, "the length of a piece must be positive, but is {1}")
    if isinstance(chunk, int) and size % chunk == 0:
        return _unbound(x.reshape(replaced(x.shape, axis, size // chunk, chunk)), axis)
    starts = graph.iota(sizes.ceildiv(size, chunk)) * chunk
    return _pieces(x, axis, (graph.sizes(size) - starts).minimum(chunk))


@converter("SequenceEmpty", since=11)
def sequence_empty(graph: Graph, node: Node) -> Value:
    return graph.build(nn.SequenceEmptyOp, dtype=node.dtype("dtype", F32))


@converter("SequenceConstruct", since=11, limits=ONE_RANK)
def sequence_construct(graph: Graph, node: Node) -> Value:
    return graph.build(nn.SequenceConstructOp, *node.inputs())


@converter("SequenceLength", since=11)
def sequence_length(graph: Graph, node: Node) -> Value:
    return _length(node.sequence(0))


@converter("SequenceAt", since=11)
def sequence_at(graph: Graph, node: Node) -> Value:
    if (position := _position(node, 1)) is None:
        raise node.invalid("its position is missing")
    return _element(_ranked_sequence(node), position)


@converter("SequenceInsert", since=11, limits=ONE_RANK)
def sequence_insert(graph: Graph, node: Node) -> Value:
    sequence, element, position = node.sequence(0), node.input(1), _position(node, 2)
    node.expect(sequence.dtype == element.dtype, f"a sequence of {sequence.dtype} cannot hold {element.dtype}")
    if found := _listed_place(sequence, _length(sequence) if position is None else position, spare=1):
        elements, place = found
        return _sequence_of(graph, [*elements[:place], element, *elements[place:]], element.dtype)
    return sequence.apply(nn.SequenceInsertOp, element, *([] if position is None else [position]))


@converter("SequenceErase", since=11)
def sequence_erase(graph: Graph, node: Node) -> Value:
    sequence, position = node.sequence(0), _position(node, 1)
    position = graph.constant(-1, I64) if position is None else position
    if (found := _listed_place(sequence, position)) and len(found[0]) > 1:
        # Erasing the only element would lose the rank.
        return _sequence_of(graph, replaced(*found), sequence.dtype)
    return sequence.apply(nn.SequenceEraseOp, position)


@converter("ConcatFromSequence", since=11)
def concat_from_sequence(graph: Graph, node: Node) -> Value:
    sequence, stack = _ranked_sequence(node), node.flag("new_axis")
    axis = sequence.axis(node.integer("axis"), extra=int(stack))
    if elements := _listed(sequence):
        return graph.stack(elements, axis) if stack else graph.concat(elements, axis)
    defines = _symbols_for(graph, nn.SequenceConcatOp.joined_shape(sequence.type, axis, stack))
    joined = sequence.apply(nn.SequenceConcatOp, axis=axis, stack=stack, defines=defines)
    length, each = _known_length(sequence), 1 if stack else sequence.shape[axis]
    return joined if length is None or each is None else joined.reshape(replaced(joined.shape, axis, length * each))


@converter("SequenceMap", since=17)
def sequence_map(graph: Graph, node: Node) -> list[Value]:
    first, body, declared = node.sequence(0), node.subgraph("body"), node.graph_proto("body").output
    inputs = [first, *(node.value(position) for position in range(1, node.input_count))]
    sequences = [value for value in inputs if value is not None and not value.is_tensor]
    length, *others = (graph.bind_size(_length(sequence), "length") for sequence in sequences)
    for other in others:
        graph.require(length, other, "the sequences must have one length, but have {0} and {1}", equal=True)
    codes = [output.type.tensor_type.elem_type for output in declared]
    if any(isinstance(sequence.type, nn.EmptySequenceType) for sequence in sequences):
        return [_sequence_of(graph, [], element_type(code) if code else first.dtype) for code in codes]

    def mapped(trip: Size) -> list[Value]:
        items = [value if value is None or value.is_tensor else _element(value, graph.sizes(trip)) for value in inputs]
        outputs = body(items)
        tensors = [value for value in outputs if value is not None and value.is_tensor]
        node.expect(len(tensors) == len(outputs), "its body must give tensors")
        return tensors

    def step(trip: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        return None, [so_far.apply(nn.SequenceInsertOp, item) for so_far, item in zip(state, mapped(trip))], []

    if all(codes):
        kinds = [element_type(code) for code in codes]
    else:  # a body need not declare its types
        with graph.inside(trial := Block()):
            kinds = [item.dtype for item in mapped(graph.fresh_symbol())]
        trial.drop_all_references()
    return nn.build_loop(graph, length, None, [_sequence_of(graph, [], dtype) for dtype in kinds], step)[0]

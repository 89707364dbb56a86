"""Sequences, which ONNX has too."""

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...tensors.dtypes import I64
from .writers import writes

_OPERATORS = {
    nn.SequenceConstructOp: "SequenceConstruct",
    nn.SequenceInsertOp: "SequenceInsert",
    nn.SequenceEraseOp: "SequenceErase",
    nn.SequenceLengthOp: "SequenceLength",
    nn.SequenceAtOp: "SequenceAt",
}


@writes(*_OPERATORS)
def namesake(op: nn.SequenceOp, opset: int, *operands: Value) -> Value:
    return node(_OPERATORS[type(op)], op.results[0].type, *operands, defines=getattr(op, "defines", ()))


@writes(nn.UnbindOp)
def unbind(op: nn.UnbindOp, opset: int, x: Value) -> list[Value]:
    if any(isinstance(kind, nn.SequenceType) for kind in op.result_types):
        return [node("SplitToSequence", op.results[0].type, x, axis=op.axis, keepdims=0)]
    return [x.take(op.axis, position) for position in range(len(op.results))]


@writes(nn.SequenceSplitOp)
def split(op: nn.SequenceSplitOp, opset: int, x: Value, lengths: Value) -> Value:
    return node("SplitToSequence", op.result.type, x, lengths, axis=op.axis)


@writes(nn.SequenceConcatOp)
def concat(op: nn.SequenceConcatOp, opset: int, sequence: Value) -> Value:
    """`ConcatFromSequence` fails on an empty sequence, which therefore takes another branch."""
    graph, kind = sequence.graph, op.result.type
    own = [graph.fresh_symbol() if size in op.defines else size for size in kind.shape]
    defines = [size for size, old in zip(own, kind.shape) if old in op.defines]
    settings = {"axis": op.axis, "new_axis": int(op.stack), "defines": defines}
    joined = lambda: [node("ConcatFromSequence", kind.with_shape(own), sequence, **settings)]
    nothing = lambda: [graph.full([0 if size in op.defines else size for size in kind.shape], 0, kind.dtype)]
    (result,) = nn.build_if(graph, node("SequenceLength", nn.TensorType.of(I64), sequence) > 0, joined, nothing)
    return node("Identity", kind, result, defines=op.defines)

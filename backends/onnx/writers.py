"""The table from `nn` ops to their writers. A writer gives ONNX nodes, or simpler ops that are written in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Block, Operation
from xdsl.traits import Pure

from ...dialects import nn
from ...dialects.base import Op
from ...dialects.exported import NodeOp, refusal
from ...dialects.nn import Value
from ...errors import UnsupportedError
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType

# Takes the op, the opset and the operands. It gives the results, or None to leave the op to the next writer.
Writer = Callable[..., Value | Sequence[Value] | None]
_WRITERS: dict[type, list[Writer]] = {}
# `graphs.py` writes these as they are.
_STRUCTURE = (NodeOp, nn.ConstantOp, nn.SizesOp, nn.BindSizeOp, nn.SequenceEmptyOp, nn.ControlOp)


def writes(*kinds: type[Operation], first: bool = False) -> Callable[[Writer], Writer]:
    """Registers a writer. One that goes `first` looks for a formula that ONNX has a single operator for."""

    def register(writer: Writer) -> Writer:
        for kind in kinds:
            known = _WRITERS.setdefault(kind, [])
            known.insert(0 if first else len(known), writer)
        return writer

    return register


def no_form(op: Operation, cause: str, way_out: str) -> UnsupportedError:
    return refusal(op, "ONNX", cause, way_out)


def carrier(dtype: DType) -> DType:
    """A type that holds every value of this one, and for which runtimes have most operators."""
    if dtypes.is_float(dtype):
        return F64 if dtype == F64 else F32
    return I64 if dtype in (U32, I64) else U64 if dtype == U64 else I32


def computed_in(op: Any, dtype: DType, operands: Sequence[Value], count: int | None = None) -> Value:
    """The op in another type, to which the first `count` operands are cast. Integers wrap back as they should."""
    moved = [x.cast(dtype) for x in operands[:count]]
    return moved[0].apply(type(op), *moved[1:], *operands[len(moved) :], **op.parameters).cast(op.result.type.dtype)


def ordered_type(dtype: DType) -> DType | None:
    """The type to compare, divide or choose in, if not this one."""
    return None if carrier(dtype) == dtype else carrier(dtype)


def wrapping_type(dtype: DType) -> DType | None:
    """The same for an op that gives the same bits whether or not they have a sign."""
    return I64 if dtype == U64 else ordered_type(dtype)


def is_empty(kind: Any) -> bool:
    return isinstance(kind, nn.TensorType) and 0 in kind.shape


def write_block(block: Block, opset: int) -> None:
    """Users go first, so that a writer sees its operands' producers as the `nn` ops that they are."""
    assert block.last_op is not None
    op = block.last_op.prev_op
    while op is not None:
        is_unused = not any(result.first_use for result in op.results) and op.has_trait(Pure)
        is_dead = is_unused and not (isinstance(op, Op) and op.defined_symbols())
        is_done = is_dead or isinstance(op, nn.CheckOp | nn.AssertOp)  # ONNX has no way to stop a run
        if not is_done and not isinstance(op, _STRUCTURE):
            is_done = _write(op, opset)
        elif isinstance(op, nn.ControlOp):
            for region in op.regions:
                write_block(region.block, opset)
        op, written = op.prev_op, op
        if is_done:
            block.erase_op(written)


def _write(op: Operation, opset: int) -> bool:
    graph = nn.Graph.before(op)
    operands = [graph.wrap(operand) for operand in op.operands]
    writers = [writer for kind in type(op).__mro__ for writer in _WRITERS.get(kind, ())]
    for writer in [_nothing, *writers]:
        if (made := writer(op, opset, *operands)) is not None:
            for old, new in zip(op.results, [made] if isinstance(made, Value) else made, strict=True):
                old.replace_all_uses_with((new.reshape(nn.shape_of(old)) if new.is_tensor else new).ssa)
            return True
    raise no_form(op, f"there is no operator for {op.name}", "give the op an expand, or rewrite it with a pattern")


def _nothing(op: Operation, opset: int, *operands: Value) -> Value | None:
    """A result with no element needs no operator, and runtimes refuse many such."""
    if not isinstance(op, nn.NNOp) or op.defined_symbols() or len(op.results) != 1 or not operands:
        return None
    if not is_empty(kind := nn.type_of(op.results[0])):
        return None
    graph, zero = operands[0].graph, operands[0].graph.constant(False, BOOL)
    if all(isinstance(size, int) for size in kind.shape):
        return graph.full(kind.shape, 0, kind.dtype)
    flags = NodeOp.make([zero.ssa, graph.sizes(kind.shape).ssa], [kind.with_dtype(BOOL)], kind="Expand")
    made = graph.insert(flags).results
    if kind.dtype != BOOL:
        made = graph.insert(NodeOp.make(made, [kind], kind="Cast", settings=[("to", kind.dtype)])).results
    return graph.wrap(made[0])

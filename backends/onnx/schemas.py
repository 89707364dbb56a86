"""Holds each node to the schema that the chosen opset has for it, so that a refusal can name the node."""

from functools import cache

from onnx import TensorProto, defs, helper
from xdsl.ir import Attribute

from ...dialects import nn
from ...dialects.attributes import ShapedType
from ...dialects.exported import NodeOp
from ...errors import UnsupportedError
from ...tensors import dtypes
from ...tensors.dtypes import DType
from .writers import no_form

_REDUCTIONS_SINCE = {("ScatterND", ("reduction", kind)): 18 for kind in ("min", "max")}  # which no schema tells


def type_code(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


@cache
def _type_text(kind: Attribute) -> str:
    assert isinstance(kind, ShapedType)
    tensor = f"tensor({TensorProto.DataType.Name(type_code(kind.dtype)).lower()})"
    return tensor if isinstance(kind, nn.TensorType) else f"seq({tensor})"


def _obstacle(op: NodeOp, opset: int) -> str | None:
    if not defs.has(op.kind, opset):
        return f"has no {op.kind}"
    schema = defs.get_schema(op.kind, opset)
    for name, value in op.settings:
        if name not in schema.attributes or opset < _REDUCTIONS_SINCE.get((op.kind, (name, value)), 0):
            return f"has no {op.kind} with {name}={value}"
    inputs: list[Attribute | None] = list(op.operand_types)
    for position in op.absent:
        inputs.insert(position, None)
    for formals, types in ((schema.inputs, inputs), (schema.outputs, op.result_types)):
        for position, kind in enumerate(types):
            if isinstance(kind, ShapedType) and _type_text(kind) not in formals[min(position, len(formals) - 1)].types:
                form = "" if isinstance(kind, nn.TensorType) else "a sequence of "
                return f"has no {op.kind} for {form}{dtypes.NAMES[kind.dtype]}"
    return None


def _way_out(op: NodeOp, opset: int) -> str:
    later = next((n for n in range(opset, defs.onnx_opset_version() + 1) if not _obstacle(op, n)), None)
    return f"choose opset {later} or later" if later else "cast to a wider type first"


def check_node(op: NodeOp, opset: int) -> None:
    if obstacle := _obstacle(op, opset):
        raise no_form(op, f"opset {opset} {obstacle}", _way_out(op, opset))


def check_port(name: str, dtype: DType, opset: int) -> None:
    """`Identity` takes every type that its opset knows."""
    probe = NodeOp.make([], [nn.TensorType.of(dtype)], kind="Identity")
    if _obstacle(probe, opset):
        cause = f"opset {opset} has no type {dtypes.NAMES[dtype]}"
        raise UnsupportedError(f"the tensor '{name}' cannot be written as ONNX: {cause}", _way_out(probe, opset))

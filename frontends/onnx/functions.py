"""Finds the body of an operator that ONNX, or the model, defines as a function of other operators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from onnx import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs, helper

from ...dialects.nn import Value
from .registry import plain_domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in imports}


def has_standard_body(schema: defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # pyright: ignore


def standard_body(
    schema: defs.OpSchema,
    opset: int,
    node: NodeProto,
    attributes: Iterable[AttributeProto],
    inputs: Sequence[Value | None],
) -> FunctionProto:
    """The function body of an ONNX schema, for these attributes and input types, with its default attributes."""
    versions = schema.context_dependent_function_opset_versions  # pyright: ignore
    if versions:
        call = NodeProto(op_type=node.op_type, domain=node.domain, output=node.output, attribute=attributes)
        call.input.extend("" if value is None else name for name, value in zip(node.input, inputs))
        types = [_type_proto(value).SerializeToString() for value in inputs]
        build = schema.get_context_dependent_function_with_opset_version  # pyright: ignore
        text = build(_nearest(versions, opset), call.SerializeToString(), types)
    else:
        text = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))  # pyright: ignore
    if not text:
        raise ValueError("ONNX defines no body for these attributes and inputs")
    return _with_defaults(text, schema)


@lru_cache(maxsize=256)
def _with_defaults(text: bytes, schema: defs.OpSchema) -> FunctionProto:
    body = FunctionProto.FromString(text)
    body.attribute.extend(schema.attributes)
    body.attribute_proto.extend(item.default_value for item in schema.attributes.values() if item.default_value.type)
    return body


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [size if size is None or isinstance(size, int) else str(size) for size in value.shape]
    tensor = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
    return tensor if value.is_tensor else helper.make_sequence_type_proto(tensor)

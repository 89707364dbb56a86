"""All that a rewrite pattern, a pass or a new op needs, in one import. docs/rewriting.md explains it."""

from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, result_def
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from .dialects import nn
from .dialects.base import expect, param
from .dialects.custom import CustomOp, custom_op
from .dialects.nn import Graph, TensorType, Value, constant_array
from .extensions import load
from .passes.remarks import remark
from .passes.rewriting import PatternPass, producer, replace, sole_user

__all__ = [
    "CustomOp",
    "Graph",
    "ModulePass",
    "PatternPass",
    "PatternRewriter",
    "RewritePattern",
    "SSAValue",
    "TensorType",
    "Value",
    "constant_array",
    "custom_op",
    "expect",
    "load",
    "nn",
    "op_type_rewrite_pattern",
    "operand_def",
    "param",
    "producer",
    "remark",
    "replace",
    "result_def",
    "sole_user",
]

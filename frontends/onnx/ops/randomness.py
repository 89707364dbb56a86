"""Random operators. Each number is a hash of the seed, the node, the call and its own position.

So a model gives new numbers on each call, and the same series on every target and after `reset()`.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors import dtypes
from ....tensors.dtypes import BOOL, F32, F64, I32, U64, DType
from ..node import Node
from ..registry import converter

_STEP = 0x9E3779B97F4A7C15


def _mixed(bits: Value) -> Value:
    """SplitMix64's finaliser."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _uniform(graph: Graph, node: Node, shape: Sequence[Size], dtype: DType, stream: int = 0) -> Value:
    """In [0, 1), as float64 if `dtype` is that and else as float32."""
    seed = node.integer("seed", 0) if node.op_type == "Dropout" else node.real("seed", 0.0)
    key = graph.constant(np.float64(seed).view(U64))
    for part in (*node.draw_identity(), stream):
        key = _mixed(key + _STEP) + part
    bits = _mixed(graph.iota(sizes.product(shape)).cast(U64) * _STEP + _mixed(key))
    fraction = (bits >> 11).cast(F64) * 2.0**-53 if dtype == F64 else (bits >> 40).cast(I32).cast(F32) * 2.0**-24
    return fraction.reshape(shape)


def _shape_and_type(node: Node) -> tuple[Sequence[Size], DType]:
    like = node.input(0) if node.op_type.endswith("Like") else None
    dtype = node.dtype("dtype", F32 if like is None else like.dtype)
    node.expect(dtypes.is_float(dtype), f"it gives floats, not {dtype}")
    return node.integers("shape") if like is None else like.shape, dtype


@converter("RandomUniform", "RandomUniformLike")
def uniform(graph: Graph, node: Node) -> Value:
    (shape, dtype), low, high = _shape_and_type(node), node.real("low", 0.0), node.real("high", 1.0)
    return (_uniform(graph, node, shape, dtype) * (high - low) + low).cast(dtype)


@converter("RandomNormal", "RandomNormalLike")
def normal(graph: Graph, node: Node) -> Value:
    """By the Box-Muller transform."""
    shape, dtype = _shape_and_type(node)
    radius = ((1 - _uniform(graph, node, shape, dtype)).apply(nn.LogOp) * -2).apply(nn.SqrtOp)
    angle = _uniform(graph, node, shape, dtype, stream=1) * (2 * math.pi)
    return (radius * angle.apply(nn.CosOp) * node.real("scale", 1.0) + node.real("mean", 0.0)).cast(dtype)


@converter("Bernoulli")
def bernoulli(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return (_uniform(graph, node, x.shape, x.dtype) < x.widened()).cast(node.dtype("dtype", x.dtype))


@converter("Multinomial")
def multinomial(graph: Graph, node: Node) -> Value:
    logits = node.input(0).cast(F64)
    node.expect(logits.rank == 2, "its input must be [batch, classes]")
    bounds = logits.apply(nn.SoftmaxOp, axis=1).apply(nn.ScanOp, kind="add", axis=1).unsqueeze([1])
    draws = _uniform(graph, node, [logits.shape[0], node.integer("sample_size", 1), 1], F64) * bounds.reduce("max", [2])
    return (bounds <= draws).cast(I32).reduce("add", [2], keep=False).cast(node.dtype("dtype", I32))


@converter("Dropout")
def dropout(graph: Graph, node: Node) -> list[Value]:
    x, ratio, training = node.input(0), node.optional_input(1), node.optional_input(2)
    node.ignore("ratio", "is_test", "seed")  # before opset 12 it never drops anything at inference
    if training is None or (training.array is not None and not training.array.any()):
        return [x, graph.full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)] if node.wants_output(1) else [x]
    wide = x.widened()
    ratio = graph.constant(0.5, wide.dtype) if ratio is None else ratio.reshape([]).cast(wide.dtype)
    ratio = graph.select(training.as_condition(), ratio, 0)
    kept = _uniform(graph, node, x.shape, x.dtype) >= ratio
    return [(wide * kept.cast(wide.dtype) / (1 - ratio)).cast(x.dtype), kept]

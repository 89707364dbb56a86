"""What the models of `ai.onnx.ml` share: rows of features in, and scores and labels out.

The spec leaves much of this open, and the exporters write for ONNX Runtime, so these are its conventions.
"""

import math

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....tensors.dtypes import F32, I64, DType
from ..node import Node
from ..registry import converter

ML = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of their numbers
NO_STRINGS = "no strings"
INTEGER_LABELS = (
    "train on integer labels; for trees and linear models, "
    "skl2onnx's options={'nocl': True, 'zipmap': False} also gives each class as its number"
)


def feature_rows(node: Node, dtype: DType = F32) -> Value:
    """The input as a matrix. A vector is one row."""
    x = node.input(0)
    node.expect(x.rank in (1, 2), f"it takes one row of features or a matrix of them, not {x.rank} axes")
    return x.with_rank(2).cast(dtype)


def float_matrix(node: Node, name: str, rows: int) -> np.ndarray:
    numbers = np.array(node.reals(name), F32)
    node.expect(rows > 0 and numbers.size % rows == 0, f"its {numbers.size} {name} do not make {rows} rows")
    return numbers.reshape(rows, numbers.size // rows)


def class_labels(node: Node, name: str) -> np.ndarray:
    if node.strings("classlabels_strings", []):
        raise node.unsupported("its class labels are strings, which are not supported", INTEGER_LABELS)
    labels = np.array(node.integers(name), I64)
    node.expect(labels.size, "it has no class labels")
    return labels


def best_label(scores: Value, labels: np.ndarray) -> Value:
    """Of equal scores, the first wins."""
    best = scores.apply(nn.ArgReduceOp, kind="max", axis=1).squeeze([1])
    return scores.graph.constant(labels).gather(best, clamp=True)


def label_of_two(is_second: Value, labels: np.ndarray) -> Value:
    return is_second.graph.constant(labels).gather(is_second.squeeze([1]).cast(I64), clamp=True)


def post_transform(node: Node) -> str:
    return node.choice("post_transform", *TRANSFORMS)


def transformed(scores: Value, transform: str) -> Value:
    """Applies `post_transform`. Before opset 5, only PROBIT changes a single column."""
    return scores if scores.shape[1] == 1 and transform != "PROBIT" else apply_transform(scores, transform)


def apply_transform(scores: Value, transform: str) -> Value:
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE":
        return scores
    if transform == "LOGISTIC":
        return scores.apply(nn.SigmoidOp)
    if transform == "SOFTMAX_ZERO":
        scores = scores.graph.select(abs(scores) <= 1e-7, -math.inf, scores)
    return scores.apply(nn.SoftmaxOp, axis=1)


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse of erf, as in ONNX's reference. Its relative error is 2e-3."""
    a, centered = 0.147, 2 * p - 1
    log = ((1 - centered) * (1 + centered)).apply(nn.LogOp)
    middle = 2 / (math.pi * a) + log / 2
    squared = (middle * middle - log / a).apply(nn.SqrtOp) - middle
    return centered.apply(nn.SignOp) * (2 * squared.maximum(0)).apply(nn.SqrtOp)


def scores_of_two(node: Node, score: Value, transform: str, is_probability: bool) -> Value:
    """The columns of both classes, from the score of the second: a probability, or else a margin around zero."""
    if transform == "PROBIT":
        raise node.unsupported("PROBIT is not defined for two classes that share one score")
    if transform == "LOGISTIC":
        return score.graph.concat([-score, score], 1).apply(nn.SigmoidOp)
    return score.graph.concat([1 - score if is_probability else -score, score], 1)


@converter("ZipMap", domain=ML, limits="always refused, with the export option that avoids it")
def zip_map(graph: Graph, node: Node) -> Value:
    way_out = (
        "export with options={'zipmap': False} in skl2onnx or zipmap=False in onnxmltools, "
        f"or ask for the tensor '{node.input_name(0)}' with outputs="
    )
    raise node.unsupported("it gives a list of dictionaries, and not a tensor", way_out)

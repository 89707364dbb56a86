"""The linear models and support vector machines of `ai.onnx.ml`. They compute in float32, whatever the input."""

import numpy as np

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.regions import build_loop
from ....symbolic.sizes import Expr
from ....tensors.dtypes import BOOL, F32, I32
from ..node import Node
from ..registry import converter
from .ml_scores import (
    ML,
    NO_STRINGS,
    best_label,
    class_labels,
    feature_rows,
    float_matrix,
    label_of_two,
    post_transform,
    scores_of_two,
    transformed,
)

# LIBSVM's constants, on which the probabilities depend.
_LEAST_PROBABILITY, _MOST_SWEEPS, _TOLERANCE = 1e-7, 100, 0.005


def _rows_for(node: Node, vectors: np.ndarray) -> Value:
    x = feature_rows(node)
    x.graph.require(vectors.shape[1], x.shape[1], "it takes {0} features, but a row has {1}", equal=True)
    return x.reshape([x.shape[0], vectors.shape[1]])


def _dot_products(node: Node, vectors: np.ndarray) -> Value:
    x = _rows_for(node, vectors)
    return x @ x.graph.constant(vectors.T)


def _one_for_each(node: Node, name: str, count: int) -> np.ndarray:
    numbers = np.array(node.reals(name), F32)
    node.expect(len(numbers) == count, f"its attribute '{name}' must have {count} entries, not {len(numbers)}")
    return numbers


def _linear(node: Node, count: int) -> Value:
    scores = _dot_products(node, float_matrix(node, "coefficients", count))
    return scores + _one_for_each(node, "intercepts", count) if node.reals("intercepts", []) else scores


@converter("LinearRegressor", domain=ML)
def linear_regressor(graph: Graph, node: Node) -> Value:
    return transformed(_linear(node, node.integer("targets", 1)), post_transform(node))


@converter("LinearClassifier", domain=ML, limits=NO_STRINGS)
def linear_classifier(graph: Graph, node: Node) -> list[Value]:
    node.ignore("multi_class")  # it tells how the model was trained
    labels, transform = class_labels(node, "classlabels_ints"), post_transform(node)
    count = len(node.reals("intercepts", [])) or len(labels)
    scores = _linear(node, count)
    if count == 1 and len(labels) == 2:
        return [label_of_two(scores > 0, labels), scores_of_two(node, scores, transform, is_probability=True)]
    node.expect(count == len(labels), f"it has {count} scores for {len(labels)} classes")
    label = label_of_two(scores > 0, np.arange(2)) if count == 1 else best_label(scores, labels)
    return [label, transformed(scores, transform)]


def _kernel(node: Node, count: int) -> Value:
    """The SVM kernel of each row with each of the `count` support vectors."""
    kind = node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    vectors, parameters = float_matrix(node, "support_vectors", count), node.reals("kernel_params", []) or [0.0] * 3
    node.expect(len(parameters) == 3, "its kernel_params must be gamma, coef0 and the degree")
    gamma, offset, degree = parameters
    if kind == "RBF":  # expanding to |x|² - 2xv + |v|² would cancel for near points
        apart = _rows_for(node, vectors).unsqueeze([2]) - vectors.T
        return ((apart * apart).reduce("add", [1], keep=False) * -gamma).apply(nn.ExpOp)
    products = _dot_products(node, vectors)
    if kind == "LINEAR":
        return products
    scaled = products * gamma + offset
    return scaled**degree if kind == "POLY" else scaled.apply(nn.TanhOp)


def _without_support_vectors(node: Node, count: int) -> Value:
    node.ignore("kernel_type", "kernel_params", "support_vectors")
    rho = node.reals("rho")
    node.expect(rho, "its rho is empty")
    return _dot_products(node, float_matrix(node, "coefficients", count)) + rho[0]


@converter("SVMRegressor", domain=ML, limits="no `post_transform`")
def svm_regressor(graph: Graph, node: Node) -> Value:
    node.choice("post_transform", "NONE")  # ONNX Runtime ignores it, and ONNX's reference does not
    if count := node.integer("n_supports", 0):
        weights = graph.constant(_one_for_each(node, "coefficients", count)[:, None])
        score = _kernel(node, count) @ weights + _one_for_each(node, "rho", 1)
    else:
        score = _without_support_vectors(node, 1)
    return graph.select(score > 0, graph.constant(1, F32), -1) if node.flag("one_class") else score


@converter("SVMClassifier", domain=ML, limits=NO_STRINGS)
def svm_classifier(graph: Graph, node: Node) -> list[Value]:
    """Each pair of classes has a decision, and the class that wins the most of its pairs is the label."""
    labels, transform = class_labels(node, "classlabels_ints"), post_transform(node)
    count, per_class = len(labels), np.array(node.integers("vectors_per_class", []), int)
    has_probabilities = bool(node.reals("prob_a", []) + node.reals("prob_b", []))
    if not per_class.any():
        scores = _without_support_vectors(node, count)
        label = best_label(scores, labels)
        if count == 2 and not has_probabilities:  # ONNX Runtime takes the best score as that of the second class
            best = scores.reduce("max", [1], keep=False)
            label = graph.select(best >= 0.5 if min(node.reals("coefficients")) >= 0 else best > 0, labels[1], label)
        return [label, transformed(scores, transform)]
    node.expect(len(per_class) == count > 1 and per_class.min() >= 0, "it needs two classes, and vectors for each")
    rho = _one_for_each(node, "rho", count * (count - 1) // 2)
    decisions = _pair_sums(node, per_class) + rho
    is_first = np.triu(np.ones((count, count), BOOL), 1)
    wins = _by_classes(decisions > 0, count).equal(is_first) & ~np.eye(count, dtype=BOOL)
    label = best_label(wins.cast(I32).reduce("add", [2], keep=False), labels)
    if has_probabilities:
        slope, offset = (_one_for_each(node, name, len(rho)) for name in ("prob_a", "prob_b"))
        first = (-(decisions * slope + offset)).apply(nn.SigmoidOp).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        first = _by_classes(first, count)
        pairwise = graph.select(graph.constant(is_first), first, 1 - first) * ~np.eye(count, dtype=BOOL)
        return [label, transformed(_coupled(pairwise, count), transform)]
    if count == 2:
        return [label, scores_of_two(node, decisions, transform, is_probability=transform != "NONE")]
    return [label, transformed(decisions, transform)]


def _pair_sums(node: Node, per_class: np.ndarray) -> Value:
    """[rows, pairs]. The vectors are in the order of their classes, and have a coefficient for each other class."""
    count, total = len(per_class), int(per_class.sum())
    kernel, coefficients = _kernel(node, total), float_matrix(node, "coefficients", count - 1)
    node.expect(coefficients.shape[1] == total, f"it needs {count - 1} coefficients for each support vector")
    graph = kernel.graph
    if count == 2:
        return kernel @ graph.constant(coefficients.T)
    # Each class is padded with zero-weight vectors, so that one batched product serves all.
    place = np.arange(per_class.max())
    vectors = np.minimum((per_class.cumsum() - per_class)[:, None] + place, total - 1)
    weights = np.where((place < per_class[:, None])[..., None], coefficients.T[vectors], F32.type(0))
    sums = (kernel.gather(graph.constant(vectors), axis=1).move_axis(1, 0) @ graph.constant(weights)).move_axis(0, 1)
    first, second = np.triu_indices(count, 1)
    share = lambda own, other: sums.gather(graph.constant(own), graph.constant(other), axis=1)
    return share(first, second - 1) + share(second, first)


def _by_classes(of_pairs: Value, count: int) -> Value:
    """[rows, pairs] → [rows, classes, classes], symmetric. The diagonal means nothing."""
    pair = np.zeros((count, count), I32)
    pair[np.triu_indices(count, 1)] = np.arange(count * (count - 1) // 2)
    return of_pairs.gather(of_pairs.graph.constant(pair + pair.T), axis=1)


def _coupled(pairwise: Value, count: int) -> Value:
    """The classes' probabilities p, from the chance `pairwise[row, i, j]` that class i beats class j.

    This is the second method of Wu, Lin and Weng (2004), which minimises pQp one class at a time. Each row stops
    where LIBSVM does, which is too early for the exact minimum to stand in for it.
    """
    graph, against = pairwise.graph, pairwise.transpose([0, 2, 1])
    diagonal = (against * against).reduce("add", [2], keep=False)
    q = graph.select(graph.constant(np.eye(count, dtype=BOOL)), diagonal.unsqueeze([2]), -(pairwise * against))

    def sweep(_: Expr, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        qp = (q * state[0].unsqueeze([1])).reduce("add", [2], keep=False)
        is_off = (abs(qp - (state[0] * qp).reduce("add", [1])) >= _TOLERANCE / count).reduce("max", [1])

        def improve(i: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
            p, qp = state
            change = ((p * qp).reduce("add", [1]) - qp.slice(1, i, 1)) / diagonal.slice(1, i, 1)
            change = graph.select(is_off, change, 0)
            p = p + change * graph.iota(count).equal(i).cast(F32)
            return None, [p / (1 + change), (qp + change * q.take(1, i)) / (1 + change)], []

        p = build_loop(graph, count, None, [state[0], qp], improve)[0][0]
        return is_off.reduce("max", [0]), [p], []

    (p,), _ = build_loop(graph, _MOST_SWEEPS, None, [graph.full(diagonal.shape, 1 / count, F32)], sweep)
    return p

"""The tree ensembles of `ai.onnx.ml`, in both of their encodings."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.nn import Graph, Value
from ....tensors.dtypes import BOOL, F32, F64, I64
from ...forests import Comparison, Forest, Votes, always_votes, combined_votes
from ..node import REQUIRED, Node
from ..registry import converter
from .ml_scores import (
    ML,
    NO_STRINGS,
    TRANSFORMS,
    apply_transform,
    best_label,
    class_labels,
    feature_rows,
    label_of_two,
    post_transform,
    scores_of_two,
    transformed,
)

_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # in the order of their numbers
_MEMBER, _LEAF = 6, -1
_MODES = {f"BRANCH_{comparison.name}": comparison.value for comparison in Comparison} | {"LEAF": _LEAF}


def _rows(node: Node) -> Value:
    return feature_rows(node, F64 if node.input(0).dtype == F64 else F32)


def _columns(node: Node, length: int, *names: str) -> list[np.ndarray]:
    """Lists of integers that go together."""
    columns = [np.array(node.integers(name, REQUIRED if length else []), I64) for name in names]
    for name, column in zip(names, columns):
        node.expect(len(column) == length, f"its attribute '{name}' must have {length} entries, not {len(column)}")
    return columns


def _missing_is_true(node: Node, length: int) -> np.ndarray:
    name = "nodes_missing_value_tracks_true"
    return _columns(node, length, name)[0].astype(BOOL) if node.integers(name, []) else np.zeros(length, BOOL)


def _numbers(node: Node, name: str) -> np.ndarray:
    """A list of floats, from the attribute or from its float64 form, which is a tensor."""
    twin = f"{name}_as_tensor"
    return node.tensor(twin).ravel() if node.has(twin) else np.array(node.reals(name, []), F32)


def _aggregated(x: Value, forest: Forest, votes: Votes, aggregate: str) -> Value:
    votes = replace(votes, weights=votes.weights.astype(x.dtype))
    total = combined_votes(x, forest, votes, _AGGREGATES[aggregate])
    return total / len(forest.roots) if aggregate == "AVERAGE" else total


def _read_by_ids(node: Node, prefix: str, target_count: int) -> tuple[Forest, Votes]:
    """Reads the encoding of opsets 1 and 3, which identifies a node or a leaf by a tree id and a node id."""
    node.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    names = node.strings("nodes_modes")
    node.expect(names and _MODES.keys() >= set(names), f"its nodes_modes must be of {', '.join(_MODES)}")
    modes = np.array([_MODES[name] for name in names])
    thresholds, weights = _numbers(node, "nodes_values"), _numbers(node, f"{prefix}_weights")
    node.expect(len(thresholds) == len(modes), "it needs one of its nodes_values for each node")
    fields = (f"nodes_{field}ids" for field in ("tree", "node", "feature", "truenode", "falsenode"))
    trees, ids, features, if_true, if_false = _columns(node, len(modes), *fields)
    voters = _columns(node, len(weights), f"{prefix}_treeids", f"{prefix}_nodeids")
    (targets,) = _columns(node, len(weights), f"{prefix}_ids")

    keys, order = np.unique(trees << 32 ^ ids, return_index=True)
    node.expect(len(keys) == len(modes), "two of its nodes have the same ids")
    is_leaf, is_branch = modes == _LEAF, modes != _LEAF
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(is_branch) - 1)

    def find(tree_ids: np.ndarray, node_ids: np.ndarray) -> np.ndarray:
        found = order[np.searchsorted(keys, tree_ids << 32 ^ node_ids).clip(max=len(keys) - 1)]
        node.expect(
            ((trees[found] == tree_ids) & (ids[found] == node_ids)).all(), "it names a node that does not exist"
        )
        return found

    children = [find(trees[is_branch], child[is_branch]) for child in (if_true, if_false)]
    has_parent = np.zeros(len(modes), BOOL)
    has_parent[np.concatenate(children)] = True
    orphans = np.flatnonzero(~has_parent)
    roots = np.sort(orphans[np.unique(trees[orphans], return_index=True)[1]])
    node.expect(len(roots) == len(np.unique(trees)), "a tree has a cycle")
    tests = (column[is_branch] for column in (modes, features, thresholds, _missing_is_true(node, len(modes))))
    forest = Forest(numbers[roots], *tests, *(numbers[child] for child in children), leaf_count=int(is_leaf.sum()))
    voter = numbers[find(*voters)]
    at_leaf = voter < 0  # old exporters give weights to branches too
    return forest, Votes(~voter[at_leaf], targets[at_leaf], weights[at_leaf], target_count)


def _with_base(node: Node, scores: Value, base: np.ndarray, count: int) -> Value:
    node.expect(len(base) <= count, f"it has {len(base)} base values for {count} scores")
    return scores + np.pad(base, (0, count - len(base))) if len(base) else scores


@converter("TreeEnsembleRegressor", domain=ML)
def tree_regressor(graph: Graph, node: Node) -> Value:
    count, base = node.integer("n_targets"), _numbers(node, "base_values")
    node.expect(count > 0 and len(base) in (0, count), "it needs a target, and a base value for each or for none")
    aggregate = node.choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    scores = _aggregated(_rows(node), *_read_by_ids(node, "target", count), aggregate)
    return transformed(_with_base(node, scores, base, count).cast(F32), post_transform(node))


@converter("TreeEnsembleClassifier", domain=ML, limits=NO_STRINGS)
def tree_classifier(graph: Graph, node: Node) -> list[Value]:
    x, labels, base = _rows(node), class_labels(node, "classlabels_int64s"), _numbers(node, "base_values")
    forest, votes = _read_by_ids(node, "class", len(labels))
    if len(labels) == 2 and np.unique(votes.targets).tolist() in ([0], [1]):
        return _two_classes_by_one_score(node, x, forest, votes, labels, base)
    scores = ranked = _with_base(node, _aggregated(x, forest, votes, "SUM"), base, len(labels))
    if len(labels) > 2 and len(base) < len(labels) and not always_votes(forest, votes):
        # A class without a vote has the score 0, but cannot win.
        has_vote = _aggregated(x, forest, replace(votes, weights=np.ones(len(votes.weights))), "SUM") > 0
        ranked = graph.select(has_vote | (np.arange(len(labels)) < len(base)), scores, -np.inf)
    return [best_label(ranked, labels), transformed(scores.cast(F32), post_transform(node))]


def _two_classes_by_one_score(
    node: Node, x: Value, forest: Forest, votes: Votes, labels: np.ndarray, base: np.ndarray
) -> list[Value]:
    """Exporters store the second class's score under the first's id. It is a probability if no weight is negative."""
    is_stored_first, is_probability = votes.targets[0] == 0, not (votes.weights < 0).any()
    if base.any() and (len(base) > 1 or not is_stored_first):
        cause = "two classes share one score, and it is not defined how these base values add to that"
        raise node.unsupported(cause, "give the weights the class id 0, and give one base value")
    single = replace(votes, targets=np.zeros_like(votes.targets), target_count=1)
    score = _with_base(node, _aggregated(x, forest, single, "SUM"), base[:1], 1)
    label, score = label_of_two(score > (0.5 if is_probability else 0), labels), score.cast(F32)
    if is_stored_first and len(base) < 2:
        return [label, scores_of_two(node, score, post_transform(node), is_probability)]
    return [label, transformed(score.pad([(0, 0), (0, 1) if is_stored_first else (1, 0)]), post_transform(node))]


@converter("TreeEnsemble", domain=ML, since=5)
def tree_ensemble(graph: Graph, node: Node) -> Value:
    """In this encoding, branches and leaves go by their positions, and a leaf has one vote."""
    node.ignore("nodes_hitrates")
    modes, thresholds, weights = (node.tensor(name).ravel() for name in ("nodes_modes", "nodes_splits", "leaf_weights"))
    node.expect(len(thresholds) == len(modes), "it needs one of its nodes_splits for each node")
    node.expect(np.isin(modes, range(_MEMBER + 1)).all(), f"its nodes_modes must be from 0 to {_MEMBER}")

    def children(side: str) -> np.ndarray:
        positions, is_leaf = _columns(node, len(modes), f"nodes_{side}nodeids", f"nodes_{side}leafs")
        node.expect((positions >= 0).all(), "it names a node that does not exist")
        return np.where(is_leaf, ~positions, positions)

    roots, count = np.array(node.integers("tree_roots"), I64), node.integer("n_targets")
    node.expect(count > 0 and (roots >= 0).all(), "it needs a target, and roots that exist")
    (features,), (targets,) = (
        _columns(node, len(modes), "nodes_featureids"),
        _columns(node, len(weights), "leaf_targetids"),
    )
    branches = modes, features, thresholds, _missing_is_true(node, len(modes)), children("true"), children("false")
    members = node.tensor("membership_values", np.zeros(0)).ravel()
    forest = Forest(roots, *_without_sets(node, branches, members), leaf_count=len(weights))
    votes = Votes(np.arange(len(weights)), targets, weights, count)
    scores = _aggregated(_rows(node), forest, votes, _numbered(node, "aggregate_function", tuple(_AGGREGATES), 1))
    return apply_transform(scores, _numbered(node, "post_transform", TRANSFORMS, 0)).cast(node.input(0).dtype)


def _numbered(node: Node, name: str, choices: tuple[str, ...], default: int) -> str:
    number = node.integer(name, default)
    node.expect(0 <= number < len(choices), f"its {name} must be from 0 to {len(choices) - 1}, not {number}")
    return choices[number]


def _without_sets(node: Node, branches: tuple[np.ndarray, ...], members: np.ndarray) -> list[np.ndarray]:
    """Each test for membership becomes a binary search of its set. In `members`, a NaN ends a set."""
    testers = np.flatnonzero(branches[0] == _MEMBER)
    if not len(testers):
        return list(branches)
    sets = np.split(members, np.flatnonzero(np.isnan(members[:-1])) + 1)
    node.expect(len(members) and len(sets) == len(testers), "it needs one set of membership_values for each such node")
    rows: list[tuple[Any, ...]] = list(zip(*(column.tolist() for column in branches)))

    def search(tester: int, values: list[float]) -> tuple[Any, ...]:
        _, feature, _, missing_is_true, if_true, if_false = rows[tester]
        if len(values) < 2:
            return Comparison.EQ, feature, values[0] if values else np.nan, missing_is_true, if_true, if_false
        half = len(values) // 2
        rows.extend([search(tester, values[:half]), search(tester, values[half:])])
        return Comparison.LT, feature, values[half], missing_is_true, len(rows) - 2, len(rows) - 1

    for tester, values in zip(testers.tolist(), sets):
        rows[tester] = search(tester, np.unique(values[~np.isnan(values)]).tolist())
    return [np.array(column) for column in zip(*rows)]

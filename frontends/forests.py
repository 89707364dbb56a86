"""Ensembles of decision trees, as tables that `nn` ops look up.

Every row walks all trees together, one level a step and without branching, so the code's size does not depend on the
trees. A leaf leads to itself until the deepest tree is done.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..dialects import nn
from ..dialects.base import expect
from ..dialects.nn import Value
from ..dialects.nn.regions import build_loop
from ..symbolic import sizes
from ..tensors.dtypes import I32, DType

_GROUP_ELEMENTS = 1 << 17  # the most elements in a tensor for one group of rows, which bounds memory for large batches
_MOST_WASTE = 32  # the most cells per actual vote that a dense table of leaves × targets may have
_NO_VOTE = {"add": 0.0, "min": np.inf, "max": -np.inf}
_UNREACHED, _SHARED = -1, -2  # markers in place of a node's tree number


class Comparison(IntEnum):
    """How a branch compares a feature with its threshold. The names and numbers are ONNX's."""

    LEQ, LT, GTE, GT, EQ, NEQ = range(6)


@dataclass(frozen=True)
class Forest:
    """Each array but `roots` has an entry for each branch. A root or a child is a branch's number, or `~leaf`."""

    roots: np.ndarray
    comparisons: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    missing_is_true: np.ndarray  # otherwise a NaN passes only NEQ
    if_true: np.ndarray
    if_false: np.ndarray
    leaf_count: int


@dataclass(frozen=True)
class Votes:
    """The weights that leaves contribute to targets (output columns). A leaf may have any number of votes."""

    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    target_count: int


def combined_votes(x: Value, forest: Forest, votes: Votes, kind: str) -> Value:
    """[rows, targets]: the "add", "min" or "max" of the votes of the leaves that a row reaches, or 0 without any."""
    for numbers, count, what in (
        (votes.leaves, forest.leaf_count, "leaf"),
        (votes.targets, votes.target_count, "target"),
    ):
        expect(((numbers >= 0) & (numbers < count)).all(), f"a weight belongs to a {what} that does not exist")
    levels, tree_of_leaf = _levels_and_trees(forest)
    roots, tally = _plan_tally(forest, tree_of_leaf, votes, kind)
    walk = _Walk(forest, levels, roots, x.dtype)
    needed = int(forest.features.max(initial=-1)) + 1
    x.graph.require(needed, x.shape[1], "the trees read {0} features, but a row has {1}")
    width = max(len(roots) * tally.weights.shape[1], len(walk.columns), votes.target_count)
    return _in_groups(x, max(_GROUP_ELEMENTS // width, 16), lambda rows: tally.total(walk.leaves(rows)))


def always_votes(forest: Forest, votes: Votes) -> bool:
    """Whether each target has a tree in which every leaf votes for it."""
    tree_of_leaf, count = _levels_and_trees(forest)[1], votes.target_count
    leaves, targets = np.divmod(np.unique(votes.leaves * count + votes.targets), count)
    pairs, voters = np.unique((tree_of_leaf[leaves] * count + targets)[tree_of_leaf[leaves] >= 0], return_counts=True)
    is_whole = voters == np.bincount(tree_of_leaf[tree_of_leaf >= 0])[pairs // count]
    return _SHARED not in tree_of_leaf and len(np.unique(pairs[is_whole] % count)) == count


def _in_groups(x: Value, most: int, compute: Callable[[Value], Value]) -> Value:
    """`compute(x)`, for at most `most` rows at a time. The groups are of one size, so the last may repeat a row."""
    graph, count = x.graph, x.shape[0]
    if sizes.at_most(count, most):
        return compute(x)
    trips = graph.named(sizes.ceildiv(count, most), "groups")
    rows = graph.named(sizes.ceildiv(count, sizes.maximum(trips, 1)), "rows")
    group = lambda trip: x.gather(graph.iota(rows) + graph.sizes(trip * rows), clamp=True)
    _, (stacked,) = build_loop(graph, trips, None, [], lambda trip, _: (None, [], [compute(group(trip))]))
    return stacked.reshape([stacked.shape[0] * rows, stacked.shape[2]]).slice(0, 0, count)


def _levels_and_trees(forest: Forest) -> tuple[list[np.ndarray], np.ndarray]:
    """A breadth-first walk that gives the branches of each level, and the tree of each leaf."""
    count, children = len(forest.features), np.stack([forest.if_true, forest.if_false], 1)
    for nodes in (forest.roots, children):
        expect(((nodes >= -forest.leaf_count) & (nodes < count)).all(), "a tree names a node that does not exist")
    expect(len(forest.roots) and (forest.features >= 0).all(), "it needs a tree, and no feature's number is negative")
    # Leaves are at the end of these arrays, where `~leaf` finds them. A node may have several parents.
    tree_of = np.full(count + forest.leaf_count, _UNREACHED)

    def reach(nodes: np.ndarray, trees: np.ndarray) -> None:
        nodes, trees = nodes[trees != _UNREACHED], trees[trees != _UNREACHED]
        before = tree_of[nodes]
        tree_of[nodes] = trees
        tree_of[nodes[(tree_of[nodes] != trees) | ((before != _UNREACHED) & (before != trees))]] = _SHARED

    reach(forest.roots, np.arange(len(forest.roots)))
    parents_left = np.bincount(children[children >= 0], minlength=count)
    levels, level = [], np.flatnonzero(parents_left == 0)
    while len(level):
        levels.append(level)
        below = children[level].ravel()
        reach(below, tree_of[level].repeat(2))
        branches, times = np.unique(below[below >= 0], return_counts=True)
        parents_left[branches] -= times
        level = branches[parents_left[branches] == 0]
    expect(not parents_left.any(), "a tree has a cycle")
    return levels, tree_of[count:][::-1]


class _Walk:
    """Tables with a slot for each root, and two adjacent slots for the children of each branch, level by level.

    A step is `slot = first_child[slot] + (keys[column[slot]] > threshold[slot])`. The keys are integers that order as
    the features do, which makes `x < t` the same as `x <= t - 1`. A column is a feature with NaN as the lowest key or
    as the highest, so a missing value finds its side without a test of its own.
    """

    def __init__(self, forest: Forest, levels: list[np.ndarray], roots: np.ndarray, dtype: DType) -> None:
        self.depth, self.tree_count, self.key_type = len(levels), len(roots), np.dtype(f"i{dtype.itemsize}")
        self.lowest, self.highest = np.iinfo(self.key_type).min, np.iinfo(self.key_type).max
        compares = lambda *comparisons: np.isin(forest.comparisons, comparisons)
        true_is_second = compares(Comparison.GT, Comparison.GTE, Comparison.NEQ)
        missing_is_second = (forest.missing_is_true | compares(Comparison.NEQ)) == true_is_second
        self.columns, column = np.unique(2 * forest.features + missing_is_second, return_inverse=True)

        limits = forest.thresholds.astype(dtype)
        keys = abs(limits).view(self.key_type) * np.where(limits < 0, -1, 1) - compares(Comparison.LT, Comparison.GTE)
        never_true = np.where(compares(Comparison.GT, Comparison.GTE), self.highest - 1, self.lowest)
        keys = np.where(np.isnan(limits), never_true, keys)

        order = np.concatenate([np.zeros(0, int), *levels])
        pairs = np.stack([forest.if_true, forest.if_false], 1)
        pairs[true_is_second] = pairs[true_is_second, ::-1]
        nodes = np.concatenate([roots, pairs[order].ravel()])

        def by_slot(of_branches: np.ndarray, of_leaves: np.ndarray | int) -> np.ndarray:
            table = np.full(len(nodes), of_leaves, np.int64)
            table[nodes >= 0] = of_branches[nodes[nodes >= 0]]
            return table

        self.leaf = np.maximum(~nodes, 0).astype(I32)
        self.threshold = by_slot(keys, self.highest).astype(self.key_type)
        # One word holds a slot's first child, its column and whether it tests for equality, to save look-ups.
        first_child = by_slot(len(roots) + 2 * np.argsort(order), np.arange(len(nodes)))
        is_equality = by_slot(compares(Comparison.EQ, Comparison.NEQ), 0)
        self.column_bits, self.has_equality = len(self.columns).bit_length(), bool(is_equality.any())
        word = (first_child << self.column_bits | by_slot(column, 0)) << self.has_equality | is_equality
        self.word = word.astype(I32) if word.max() < 1 << 31 else word

    def leaves(self, x: Value) -> Value:
        """[rows, trees]"""
        graph, shape = x.graph, [x.shape[0], self.tree_count]
        slots = graph.iota(self.tree_count, 1, 2).cast(I32)
        if self.depth:
            keys, tables = self._keys(x), (graph.constant(self.word), graph.constant(self.threshold))
            slots = self._step(slots, keys, *tables)
            step = lambda _, state: (None, [self._step(state[0], keys, *tables)], [])
            if self.depth > 1:
                (slots,), _ = build_loop(graph, self.depth - 1, None, [slots], step)
        return graph.constant(self.leaf).gather(slots, clamp=True).broadcast(shape)

    def _keys(self, x: Value) -> Value:
        graph = x.graph
        bits = x.gather(graph.constant(self.columns // 2), axis=1, clamp=True).bitcast(self.key_type)
        magnitude, infinity = bits & self.highest, np.array(np.inf, x.dtype).view(self.key_type)
        missing = np.where(self.columns % 2, self.highest, self.lowest).astype(self.key_type)
        return graph.select(magnitude > infinity, missing, graph.select(bits < 0, -magnitude, magnitude))

    def _step(self, slots: Value, keys: Value, words: Value, thresholds: Value) -> Value:
        word, threshold = words.gather(slots, clamp=True), thresholds.gather(slots, clamp=True)
        column = ((word >> int(self.has_equality)) & ((1 << self.column_bits) - 1)).cast(I32)
        key = keys.gather(keys.graph.iota(keys.shape[0], 0, 2), column, clamp=True)
        is_second = key > threshold
        if self.has_equality:
            is_second = is_second | ((word & 1).equal(1) & (key < threshold) & (key > self.lowest))
        return (word >> (self.column_bits + self.has_equality)).cast(I32) + is_second.cast(I32)


@dataclass(frozen=True)
class _Tally:
    """A row of weights for each leaf. Without `targets`, those of a row's leaves are a matrix of [rounds, targets]."""

    kind: str
    target_count: int
    weights: np.ndarray
    targets: np.ndarray | None = None

    def total(self, leaves: Value) -> Value:
        graph, (rows, trees) = leaves.graph, leaves.shape
        weights, nothing = graph.constant(self.weights).gather(leaves, clamp=True), _NO_VOTE[self.kind]
        if self.targets is not None:
            start = graph.full([rows, self.target_count], nothing, weights.dtype)
            places = graph.iota(rows, 0, 3), graph.constant(self.targets).gather(leaves, clamp=True)
            total = start.apply(nn.ScatterOp, weights, *places, axis=0, combine=self.kind)
        else:
            rounds = trees * self.weights.shape[1] // self.target_count
            weights = weights.reshape([rows, rounds, self.target_count])
            if self.kind == "add":
                # A scan adds in the trees' order. Another order would round differently, and break ties between
                # classes.
                return weights.apply(nn.ScanOp, kind="add", axis=1).take(1, rounds - 1)
            total = weights.reduce(self.kind, [1], keep=False)
        return graph.select(total.equal(nothing), 0, total)


def _plan_tally(forest: Forest, tree_of_leaf: np.ndarray, votes: Votes, kind: str) -> tuple[np.ndarray, _Tally]:
    """Chooses how votes are accumulated, and orders the roots to suit. It may add a leaf that has no votes."""
    count, rows = votes.target_count, forest.leaf_count + 1
    matters = (tree_of_leaf[votes.leaves] != _UNREACHED) & (votes.weights != _NO_VOTE[kind])
    leaves, targets, weights = votes.leaves[matters], votes.targets[matters], votes.weights[matters]

    def table(columns: np.ndarray, width: int) -> np.ndarray:
        cells = np.full((rows, width), _NO_VOTE[kind], weights.dtype)
        {"add": np.add, "min": np.minimum, "max": np.maximum}[kind].at(cells, (leaves, columns), weights)
        return cells

    # Boosting grows a tree for each target in each round, so that a leaf needs one weight and not one for each target.
    trees, target_of_tree = tree_of_leaf[leaves], np.arange(len(forest.roots)) % count
    if (trees >= 0).all():
        target_of_tree[trees] = targets
        rounds = _places_among_equals(target_of_tree)
        if (target_of_tree[trees] == targets).all() and (rounds.max() + 1) * count <= 2 * len(forest.roots):
            roots = np.full((rounds.max() + 1, count), ~forest.leaf_count)
            roots[rounds, target_of_tree] = forest.roots
            return roots.ravel(), _Tally(kind, count, table(np.zeros_like(leaves), 1))
    if rows * count <= _MOST_WASTE * max(len(leaves), rows):
        return forest.roots, _Tally(kind, count, table(targets, count))
    places = _places_among_equals(leaves)
    listed = np.zeros((rows, places.max(initial=0) + 1), I32)
    listed[leaves, places] = targets
    return forest.roots, _Tally(kind, count, table(places, listed.shape[1]), listed)


def _places_among_equals(numbers: np.ndarray) -> np.ndarray:
    """For each element, how many earlier elements have the same value."""
    order, places = np.argsort(numbers, kind="stable"), np.empty_like(numbers)
    places[order] = np.arange(len(numbers)) - np.searchsorted(numbers[order], numbers[order])
    return places

"""The tree ensembles of `ai.onnx.ml`, against ONNX Runtime."""

import lowerdeck
import numpy as np
import pytest
from ml_models import MODES, edge_rows, ml_node, on_targets, trees_by_ids, trees_by_position
from onnx import numpy_helper
from onnx_models import assert_close, assert_matches_peer, floats, noise, op_names, peer

from targets import TARGETS

ROWS = edge_rows(200)
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")


def for_all(count):
    return lambda rng, tree: dict(enumerate(rng.normal(size=count)))


def for_some(count, most=2):
    return lambda rng, tree: {target: rng.normal() for target in rng.integers(count, size=most)}


def by_tree(count):
    return lambda rng, tree: {tree % count: rng.normal()}


def probability(target, trees=6):
    return lambda rng, tree: {target: rng.random() / trees}


def regressor(count, votes, x=ROWS, shape=None, **attributes):
    trees = trees_by_ids("target", votes, **shape or {})
    return ml_node("TreeEnsembleRegressor", x, n_targets=count, **trees | attributes)


def classifier(count, votes, x=ROWS, shape=None, **attributes):
    attributes = {"classlabels_int64s": range(7, 7 - 2 * count, -2)} | attributes
    return ml_node("TreeEnsembleClassifier", x, **trees_by_ids("class", votes, **shape or {}) | attributes)


def by_position(count, dtype=np.float32, **attributes):
    x = ROWS.round().astype(dtype)  # ONNX Runtime cuts the fraction off before it looks in some sets
    return ml_node("TreeEnsemble", x, version=5, **trees_by_position(count, dtype) | attributes)


def in_doubles():
    """With thresholds that float32 cannot tell apart."""
    close = 1 + np.arange(5) * 1e-12
    trees = trees_by_ids("target", for_all(1), thresholds=close)
    for name in ("nodes_values", "target_weights"):
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(trees.pop(name)))
    return ml_node("TreeEnsembleRegressor", np.random.default_rng(0).choice(close, (50, 5)), n_targets=1, **trees)


CASES = {
    **{mode: regressor(1, for_all(1), shape={"modes": [mode]}) for mode in MODES},
    **{
        f"{aggregate} {layout}": regressor(count, votes, aggregate_function=aggregate)
        for aggregate in ("SUM", "AVERAGE", "MIN", "MAX")
        for layout, count, votes in [
            ("dense", 3, for_all(3)),
            ("some", 5, for_some(5)),
            ("sparse", 300, for_some(300)),
            ("uneven rounds", 4, by_tree(4)),
        ]
    },
    **{f"one target {name}": regressor(1, for_all(1), post_transform=name) for name in TRANSFORMS},
    "average with a base": regressor(3, for_all(3), aggregate_function="AVERAGE", base_values=noise(3)),
    "probit": regressor(1, probability(0), post_transform="PROBIT"),
    "only leaves": regressor(2, for_all(2), shape={"depth": 0}),
    "stumps": regressor(2, for_all(2), shape={"depth": 1}),
    "doubles": in_doubles(),
    "integers": classifier(3, for_all(3), np.random.default_rng(0).integers(-2, 4, (50, 5))),
    **{f"classes {name}": classifier(9, for_some(9), post_transform=name) for name in TRANSFORMS},
    "boosted classes": classifier(3, by_tree(3), post_transform="SOFTMAX", base_values=noise(3)),
    "boosted classes without a base": classifier(3, by_tree(3), post_transform="SOFTMAX"),
    "a class without a vote": classifier(9, lambda rng, tree: {rng.integers(9): -rng.random()}),
    "tied votes": classifier(3, lambda rng, tree: {rng.integers(3): 1 / 70}, shape={"trees": 70, "depth": 2}),
    "two tied": classifier(2, lambda rng, tree: {0: rng.integers(2) / 70}, shape={"trees": 70, "depth": 2}),
    **{
        f"two classes {kind} {name} {len(base)}": classifier(2, votes, post_transform=name, **base)
        for kind, votes in [("probability", probability(0)), ("margin", for_all(1))]
        for name in TRANSFORMS[:3]
        for base in [{}, {"base_values": [0.05]}]
    },
    "two classes, the second stored": classifier(2, probability(1), post_transform="SOFTMAX"),
    "two classes, both stored": classifier(
        2, lambda rng, tree: dict(enumerate(rng.normal() * floats(-1, 1))), classlabels_int64s=[0, 1]
    ),
    **{f"by position, aggregate {number}": by_position(3, aggregate_function=number) for number in range(4)},
    "by position, SOFTMAX_ZERO": by_position(4, post_transform=3),
    "by position, doubles": by_position(1, np.float64),
}
COMPILED = ["MIN sparse", "MAX some", "only leaves", "doubles", "two tied", "two classes margin LOGISTIC 1"]


@pytest.mark.parametrize(("name", "target"), on_targets(CASES, COMPILED, ["tied votes", "by position, aggregate 0"]))
def test_ensembles_match_onnx_runtime(name, target):
    assert_matches_peer(*CASES[name], target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_large_ensemble_takes_any_number_of_rows(target):
    shape = {"trees": 150, "depth": 7, "modes": ["LT"], "thresholds": noise(99)}
    model, _ = classifier(3, by_tree(3), shape=shape, post_transform="SOFTMAX")
    compiled = lowerdeck.compile(model, target=target)
    for rows in (1, 2003):
        assert_close(compiled.run({"in0": noise(rows, 5)}), peer(model, {"in0": noise(rows, 5)}))
    assert [result.shape for result in compiled.run({"in0": noise(0, 5)})] == [(0,), (0, 3)]


def test_a_target_without_a_vote_keeps_its_base_value():
    """ONNX Runtime gives it 0."""
    model, feeds = regressor(9, for_some(9), base_values=noise(9))
    (without_base,) = peer(*regressor(9, for_some(9)))
    assert (without_base == 0).any()
    assert_close(lowerdeck.compile(model, target="interp").run(feeds), [without_base + noise(9)])


def test_a_set_holds_exactly_its_members():
    members, x = floats(40, 1, -2.5, 0.25, 7, np.nan), floats(1, 1.5, 40, 0, 0.25, -2.5, -2, 7, np.inf, np.nan)[:, None]
    tensors = {"nodes_modes": np.uint8([6]), "nodes_splits": floats(0), "leaf_weights": floats(1, 0)}
    tensors = {
        name: numpy_helper.from_array(array) for name, array in (tensors | {"membership_values": members}).items()
    }
    zeros = dict.fromkeys(["tree_roots", "nodes_featureids", "nodes_truenodeids"], (0,))
    ones = dict.fromkeys(["nodes_trueleafs", "nodes_falsenodeids", "nodes_falseleafs"], (1,))
    model, feeds = ml_node("TreeEnsemble", x, version=5, n_targets=1, leaf_targetids=[0, 0], **tensors, **zeros, **ones)
    assert_close(lowerdeck.compile(model, target="interp").run(feeds), [np.isin(x, members).astype(np.float32)])


@pytest.mark.parametrize("count", [1, 4])
def test_transforms_have_the_numbers_of_the_spec(count):
    """ONNX Runtime swaps these two, and applies neither to a single target."""
    raised = np.exp(peer(*by_position(count))[0])
    for number, want in [(1, raised / raised.sum(1, keepdims=True)), (2, raised / (1 + raised))]:
        model, feeds = by_position(count, post_transform=number)
        assert_close(lowerdeck.compile(model, target="interp").run(feeds), [want])


def test_the_code_does_not_grow_with_the_trees():
    small, large = (regressor(1, for_all(1), shape={"trees": n, "depth": n // 2})[0] for n in (6, 20))
    assert len(op_names(small)) == len(op_names(large))


STUMP = {
    "nodes_treeids": [4, 4, 4],
    "nodes_nodeids": [9, 2, 5],
    "nodes_modes": ["LEAF", "BRANCH_LEQ", "LEAF"],
    "nodes_featureids": [0, 1, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [0, 5, 0],
    "nodes_falsenodeids": [0, 9, 0],
    "class_treeids": [4, 4, 4, 4],
    "class_nodeids": [5, 5, 9, 9],
    "class_ids": [0, 1, 0, 1],
    "class_weights": [0.75, 0.25, 0.125, 0.875],
    "classlabels_int64s": [10, 20],
}


def stump(**changes):
    return ml_node("TreeEnsembleClassifier", floats([0, -1], [0, 1]), **STUMP | changes)


@pytest.mark.parametrize("target", TARGETS)
def test_two_classes_with_a_score_each_follow_the_spec(target):
    """ONNX Runtime gives the label 1 to both rows, and leaves the second class's weights out of the scores."""
    model, feeds = stump(base_values=[1.0, 1.25])
    want = [np.array([10, 20]), floats([1.75, 1.5], [1.125, 2.125])]
    assert_close(lowerdeck.compile(model, target=target).run(feeds), want)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 2, 0]}, "cycle"),
        (
            {
                "nodes_modes": ["BRANCH_LT"] * 2 + ["LEAF"],
                "nodes_truenodeids": [9, 5, 0],
                "nodes_falsenodeids": [5, 9, 0],
            },
            "cycle",
        ),
        ({"nodes_truenodeids": [0, 3, 0]}, "a node that does not exist"),
        ({"nodes_nodeids": [9, 2, 9]}, "the same ids"),
        ({"nodes_featureids": [0, 2, 0]}, "read 3 features, but a row has 2"),
        ({"nodes_featureids": [0, -1, 0]}, "negative"),
        ({"nodes_featureids": [0, 1]}, "'nodes_featureids' must have 3 entries"),
        ({"class_ids": [0, 1, 0, 2]}, "a target that does not exist"),
        ({"class_ids": [0] * 4, "base_values": [1.0, 2.0]}, "base values"),
        ({"class_ids": [0] * 4, "post_transform": "PROBIT"}, "PROBIT"),
    ],
)
def test_broken_trees_are_refused(changes, message):
    with pytest.raises(lowerdeck.LowerdeckError, match=f"(?s)the_node.*{message}"):
        lowerdeck.import_model(stump(**changes)[0])

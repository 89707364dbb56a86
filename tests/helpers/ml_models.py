"""Builds models of one `ai.onnx.ml` node, and random trees for them."""

import numpy as np
from onnx import numpy_helper
from onnx_models import Fed, one_node

from targets import DEVICES, TARGETS

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
# Features and thresholds are both drawn from these, so they are often equal.
EDGES = (-np.inf, -2, -1, -1e-45, -0.0, 0, 1e-45, 0.5, 1, 1 + 2**-23, 2, 3, np.inf, np.nan)


def ml_node(op_type, *inputs, version=3, **attributes):
    """The model and its feeds. A bare array is fed, with an open batch."""
    inputs = [x if isinstance(x, Fed) else Fed(x, [0]) for x in inputs]
    outputs = 2 if op_type.endswith("Classifier") else 1
    model, feeds = one_node(op_type, *inputs, domain="ai.onnx.ml", outputs=outputs, **attributes)
    model.opset_import[1].version = version
    return model, feeds


def on_targets(cases, compiled, opencl):
    """Pairs of a case's name and a target: all cases are interpreted, and the named ones are compiled too."""
    assert {*compiled, *opencl} <= cases.keys()
    chosen = {"interp": cases} | dict.fromkeys(DEVICES, opencl)
    return [(name, target) for target in TARGETS for name in chosen.get(target, [*compiled, *opencl])]


def edge_rows(count, dtype=np.float32):
    return np.random.default_rng(count).choice(EDGES, (count, 5)).astype(dtype)


def trees_by_ids(prefix, votes, trees=6, depth=4, modes=MODES, thresholds=EDGES):
    """The attributes of opsets 1 and 3. `votes(rng, tree)` gives a leaf's weights by target."""
    rng, nodes, weights = np.random.default_rng([trees, depth]), [], []

    def grow(tree, left, ids):
        own, place = next(ids), len(nodes)
        nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
        if left == 0 or rng.random() < 0.15:
            weights.extend((tree, own, int(target), float(weight)) for target, weight in votes(rng, tree).items())
        else:
            test = f"BRANCH_{rng.choice(modes)}", rng.integers(5), float(rng.choice(thresholds)), rng.integers(2)
            nodes[place] = (tree, own, *test, grow(tree, left - 1, ids), grow(tree, left - 1, ids))
        return own

    for tree in range(trees):
        grow(tree, depth, iter(range(2 << depth)))
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    attributes = {f"nodes_{name}": column for name, column in zip(names, zip(*nodes))}
    fields = ("treeids", "nodeids", "ids", "weights")
    return attributes | {f"{prefix}_{name}": column for name, column in zip(fields, zip(*weights))}


def trees_by_position(targets, dtype=np.float32, trees=7, depth=4):
    """The attributes of opset 5, with tests for membership among the others."""
    rng, nodes, leaves, members = np.random.default_rng([trees, depth]), [], [], []

    def grow(left):
        if left == 0 or (left < depth and rng.random() < 0.15):
            leaves.append((rng.integers(targets), rng.normal()))
            return len(leaves) - 1, 1
        place, mode = len(nodes), min(rng.integers(9), 6)
        nodes.append(None)
        members.extend([*rng.integers(-2, 5, rng.integers(1, 7)), np.nan] if mode == 6 else [])
        nodes[place] = (mode, rng.choice(EDGES), rng.integers(5), rng.integers(2), *grow(left - 1), *grow(left - 1))
        return place, 0

    roots = [grow(depth)[0] for _ in range(trees)]
    (modes, splits, *columns), (leaf_targets, weights) = zip(*nodes), zip(*leaves)
    names = ["featureids", "missing_value_tracks_true", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"]
    tensor = lambda values, kind=dtype: numpy_helper.from_array(np.array(values, kind))
    return {f"nodes_{name}": column for name, column in zip(names, columns)} | {
        "nodes_modes": tensor(modes, np.uint8),
        "nodes_splits": tensor(splits),
        "membership_values": tensor(members),
        "leaf_weights": tensor(weights),
        "leaf_targetids": leaf_targets,
        "tree_roots": roots,
        "n_targets": targets,
    }

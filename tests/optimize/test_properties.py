"""Each pass of `optimize` keeps the results of generated graphs, and changes at least one of those graphs."""

import motifs
import numpy as np
import pytest
from lowerdeck.dialects import nn
from lowerdeck.passes import optimize
from lowerdeck.passes.optimize.simplify import Simplify
from lowerdeck.tensors.dtypes import BF16, BOOL, F16, F32, F64, I8, STORAGE_ONLY, U32
from lowerdeck.testing import check_rewrite, graphs
from lowerdeck.testing.draft import FLOATS
from lowerdeck.testing.strategies import ALL_TYPES
from lowering import random_array
from motifs import graphs_with, near_misses


def names(text):
    return [f"nn.{name}" for name in text.split()]


MOVES = names("reshape transpose broadcast slice pad concat gather")
FLEXIBLE = [*MOVES, *names("transpose transpose transpose add select reduce softmax normalize scan arg_reduce matmul")]
ARITHMETIC = names("add sub mul div pow min max and or xor shl neg not select broadcast reshape")
UNIT_STEPS = {"strides": [1, 1], "dilations": [1, 1], "pads": [(0, 0), (0, 0)]}
LAYERS = (
    motifs.channels_first_layer,
    motifs.classifier,
    motifs.split_and_join,
    motifs.piece_of_concat,
    motifs.padded_window,
)
COMPOSITES = (motifs.normalization, motifs.softmax, motifs.activation)
COMPUTED_TYPES = [dtype for dtype in ALL_TYPES if dtype not in STORAGE_ONLY]


def nearly_narrow(d):
    """Weights that 16 bits hold, perhaps but for one."""
    weights = random_array(F32, 256, 256, seed=d.choose(3)).astype(d.one_of([BF16, F16])).astype(F32)
    weights[d.choose(256), d.choose(256)] = d.one_of([1, 1 + 2**-9, 1 + 2**-12, 1e6, 2**-30, -0.0])
    return d.graph.constant(np.eye(256, dtype=F32)) @ d.graph.constant(weights)


def widely_dilated(d):
    """Some taps meet a part of the image, and some none of it."""
    rank = d.between(1, 2)
    sides, gaps, window = ([d.between(*within) for _ in range(rank)] for within in ((1, 6), (2, 5), (2, 3)))
    reaches = [gap * (taps - 1) for gap, taps in zip(gaps, window)]
    pads = [(before := d.between(0, reach), reach - before + d.between(0, 1)) for reach in reaches]
    x, weights = d.input(nn.TensorType.of(F32, [d.size(2), *sides, 128])), random_array(F32, *window, 128, 3)
    weights.flat[0], groups = d.one_of([1, 1, 1, np.inf]), d.one_of([1, 1, 1, 3])
    x = d.graph.concat([x] * groups, rank + 1)
    geometry = {"strides": [d.one_of([1, 1, 1, 2])] * rank, "dilations": gaps, "pads": pads}
    return x.apply(nn.ConvOp, d.graph.constant(weights), groups=groups, **geometry)


def few_outputs(d):
    """On enough pixels for the taps to become channels."""
    sides = d.one_of([[1100], [35, 36]])
    gaps, window = ([d.between(*within) for _ in sides] for within in ((1, 2), (2, 3)))
    pads = [(d.between(0, 2), d.between(0, 2)) for _ in sides]
    x, weights = d.input(nn.TensorType.of(F32, [1, *sides, 16])), random_array(F32, *window, 16, d.between(1, 3))
    weights.flat[0] = d.one_of([1, 1, 1, np.inf])
    geometry = {"strides": [d.one_of([1, 1, 1, 2])] * len(sides), "dilations": gaps, "pads": pads}
    return x.apply(nn.ConvOp, d.graph.constant(weights), groups=1, **geometry)


def cast_twice(d):
    """The type in the middle holds every value of the first, or does not."""
    return (
        d.input(nn.TensorType.of(d.one_of(COMPUTED_TYPES), [24]))
        .cast(d.one_of(COMPUTED_TYPES))
        .cast(d.one_of(COMPUTED_TYPES))
    )


def extremes(d):
    x = d.input(nn.TensorType.of(d.one_of([F32, F32, F32, I8]), d.one_of([[512, 512], [3, 300, 301], [262147]])))
    kinds = d.one_of([("min", "max"), ("max", "min"), ("max", "add", "min"), ("max", "max")])
    return [x.reduce(kind, range(d.one_in(6) and x.rank > 1, x.rank)) + 1 for kind in kinds]


def shared_channels(d):
    """Pieces that repeat along rows, along channels or not at all, before a product that may see a window."""
    rows = [d.size(2), d.one_of([4, 17]), d.one_of([16, 5])]
    source = lambda width: [*(d.one_of([1, 1, size]) for size in rows), d.one_of([width, width, width, 1])]
    piece = lambda width: d.input(nn.TensorType.of(F32, source(width))).broadcast([*rows, width])
    pieces = [d.input(nn.TensorType.of(F32, [*rows, 3])), *(piece(d.between(1, 3)) for _ in range(d.between(1, 2)))]
    x = d.graph.concat([pieces[at] for at in d.permutation(len(pieces))], 3)
    if d.one_in(3):
        return x @ d.graph.constant(random_array(F32, x.shape[3], 5))
    window, pad, step = (d.one_of([usual] * 5 + [usual + 1]) for usual in (1, 0, 1))
    geometry = {"strides": [step, 1], "dilations": [1, 1], "pads": [(pad, 0), (0, 0)]}
    return x.apply(nn.ConvOp, d.graph.constant(random_array(F32, 1, window, x.shape[3], 5)), **geometry)


def upsampled(d):
    """Interpolation, repetition and what only looks like them, before a product, alone or beside other channels."""
    batch, width = d.size(1), d.one_of([1, 3, 4])
    x, other = (d.input(nn.TensorType.of(F32, [batch, side, side, width])) for side in (2, 4))
    taps = lambda x, axis: x.gather(d.graph.constant([d.choose(2) for _ in range(4)], np.int32), axis=axis)
    scale = lambda axis: d.graph.constant(np.abs(random_array(F32, 4, *[1] * (2 - axis), d.one_of([1] * 7 + [width]))))
    for axis in (1, 2):
        if d.one_in(3):
            x = x.unsqueeze([axis + 1]).broadcast([*x.shape[: axis + 1], 2, *x.shape[axis + 1 :]])
            x = x.reshape([*x.shape[:axis], 4, *x.shape[axis + 2 :]])
        else:
            x = taps(x, axis) * scale(axis) + taps(abs(x) if d.one_in(8) else x, axis) * scale(axis)
    x = d.one_of([x, x, x.slice(1, 3, 4, -1), x + 1, x * other.slice(3, 0, 1)]).reshape([batch, 16, 1, width])
    x = d.graph.concat([other.reshape(x.shape), x], 3) if d.one_in(2) else x
    weights = d.graph.constant(random_array(F32, 1, 1, x.shape[3], d.between(1, 3)))
    return x @ weights.squeeze([0, 1]) if d.one_in(2) else x.apply(nn.ConvOp, weights, **UNIT_STEPS)


def pooled_product(d):
    weights = d.graph.constant(random_array(F32, d.one_of([1] * 5 + [2]), 1, 3, 4))
    y = d.input(nn.TensorType.of(F32, [d.size(1), 6, 5, 3])).apply(nn.ConvOp, weights, **UNIT_STEPS)
    geometry = {"window": [2, 3], "strides": [2, d.between(1, 3)], "dilations": [1, 1], "pads": [(d.choose(2), 0)] * 2}
    return y.apply(nn.PoolOp, kind=d.one_of(["sum", "sum", "max"]), **geometry)


def few_rows(d):
    """Steps that mostly keep to their rows, and a selection of some rows or of parts of them."""
    batch, count, width = d.size(1), d.one_of([4, 7]), d.one_of([3, 4])
    weights = lambda *shape: d.graph.constant(random_array(F32, *shape))
    steps = (
        lambda x: x @ weights(*[x.shape[-2]] * (x.rank == 4), width, width),
        lambda x: x + x @ weights(width, width),
        lambda x: x * d.input(nn.TensorType.of(F32, [d.one_of([1, size]) for size in x.shape[d.choose(x.rank) :]])),
        lambda x: x - x.reduce("max", [d.one_of([x.rank - 1, d.choose(x.rank)])]),
        lambda x: x.apply(nn.SoftmaxOp, axis=d.one_of([x.rank - 1, d.choose(x.rank)])),
        lambda x: x.apply(nn.NormalizeOp, axes=range(x.rank - d.one_of([1, 1, 2]), x.rank), epsilon=0.5),
        lambda x: x.reshape(d.one_of([[batch * count, width], [count, batch, width], [batch, count, 1, width]])),
        lambda x: abs(x.reshape([batch, width, count])).reshape(x.shape),
    )
    made = [x := d.input(nn.TensorType.of(F32, [batch, count, width])) @ weights(width, width)]
    for _ in range(d.between(0, 4)):
        made.append(x := d.one_of(steps)(x))
    x = x.reshape([batch, count, width])
    if d.one_in(3):
        taken = x.gather(d.graph.constant(d.one_of([-1, [2, 0], [[1]]]), np.int64), axis=d.one_of([1, 1, 1, 2]))
    else:
        taken = x.slice(1, 2, d.between(1, 2), d.one_of([1, -2])).slice(2, 0, width - d.one_in(6))
    return taken + d.one_of(made).flatten().reduce("max", [0]) if d.one_in(5) else taken


def growing_concats(d):
    x = d.tensor(FLOATS, [2])
    pieces, axis = [x, -x, x * x, abs(x)], d.choose(2)
    made = [d.graph.concat(pieces[d.one_in(5) : n], d.one_of([axis] * 4 + [0])) for n in (2, 3, 4)]
    return d.graph.concat([own.flatten() for own in made], 0)


CASES = {
    "pin-checks": [graphs(names("gather pad arg_reduce if loop"))],
    "simplify": [
        graphs_with(*LAYERS, motifs.with_scalars, ops=[*MOVES, *ARITHMETIC], max_ops=8, dtypes=[F32, I8, U32, BOOL]),
        graphs_with(motifs.integer_or_nearly, max_ops=1, dtypes=[I8, U32]),
        graphs_with(cast_twice, max_ops=3),
    ],
    "merge-duplicates": [graphs(names("neg constant if loop"), dtypes=["f32"])],
    "recognize-composites": [graphs_with(*COMPOSITES, max_ops=2)],
    "assign-layouts": [graphs(FLEXIBLE, max_ops=12, dtypes=["f32"]), graphs_with(*LAYERS * 3, ops=FLEXIBLE, max_ops=8)],
    "fit-byte-planes": [graphs_with(motifs.sum_of_bytes, max_ops=1)],
    "tabulate-bytes": [graphs_with(motifs.function_of_a_byte, max_ops=1)],
    "fold-batch-norm": [graphs_with(motifs.batch_norm, max_ops=2, dtypes=types) for types in ([F32], [F16, BF16, F64])],
    "merge-siblings": [graphs_with(motifs.siblings, max_ops=2)],
    "separate-pools": [graphs_with(motifs.large_window, max_ops=1)],
    "split-taps": [graphs_with(widely_dilated, max_ops=1), graphs_with(few_outputs, max_ops=1)],
    "hoist-broadcasts": [graphs_with(motif, max_ops=1) for motif in (shared_channels, upsampled)],
    "hoist-pools": [graphs_with(pooled_product, max_ops=1)],
    "hoist-slices": [graphs_with(few_rows, max_ops=1)],
    "pair-extremes": [graphs_with(extremes, max_ops=1)],
    "chain-concats": [graphs_with(growing_concats, max_ops=1)],
    "narrow-weights": [graphs_with(nearly_narrow, max_ops=1)],
    "legalize,optimize": [graphs(), graphs_with(*LAYERS, *COMPOSITES, motifs.batch_norm, motifs.siblings, ops=MOVES)],
}


@pytest.mark.parametrize(
    ("pipeline", "position"), [(name, position) for name, cases in CASES.items() for position in range(len(cases))]
)
def test_results_are_kept(pipeline, position):
    check_rewrite(pipeline, CASES[pipeline][position], examples=40)


RULE_MOTIFS = (
    *(*LAYERS[1:], motifs.with_scalars, motifs.known_branch, motifs.function_of_a_move),
    *(motifs.neutral_or_nearly, motifs.integer_or_nearly, motifs.twice, motifs.padded_twice, motifs.regular_gather),
    motifs.indexed_rows,
)
FLOAT_TYPES = (F32, F64, F16)
# The graphs, and on how many of them the pass must fire. A miss that it sees through costs little, as nothing runs.
NEAR_MISSES = {
    "simplify": (near_misses(*RULE_MOTIFS, dtypes=ALL_TYPES), 200),
    "recognize-composites": (near_misses(motifs.normalization, *COMPOSITES, dtypes=FLOAT_TYPES), 60),
    "fold-batch-norm": (near_misses(motifs.batch_norm, dtypes=FLOAT_TYPES), 60),
    "merge-siblings": (near_misses(motifs.siblings, dtypes=FLOAT_TYPES), 40),
    "assign-layouts": (near_misses(*LAYERS[:2]), 25),
    "fit-byte-planes": (near_misses(motifs.sum_of_bytes), 20),
    "tabulate-bytes": (near_misses(motifs.function_of_a_byte), 10),
    "separate-pools": (near_misses(motifs.large_window), 15),
    "split-taps": (near_misses(widely_dilated), 30),
    "hoist-broadcasts": (near_misses(upsampled), 40),
    "hoist-slices": (near_misses(few_rows), 60),
    "chain-concats": (near_misses(growing_concats), 20),
}


@pytest.mark.parametrize("pipeline", NEAR_MISSES)
def test_near_misses_keep_results(pipeline):
    check_rewrite(pipeline, NEAR_MISSES[pipeline][0], examples=NEAR_MISSES[pipeline][1])


FOR_RULES = graphs_with(
    *RULE_MOTIFS,
    ops=[*MOVES, *ARITHMETIC, *names("cast bitcast check assert conv pool reduce")],
    max_ops=3,
    dtypes=ALL_TYPES,
)


@pytest.mark.parametrize("rule", Simplify.patterns, ids=lambda rule: f"simplify-{type(rule).__name__}")
def test_each_rule_keeps_results(rule):
    """Alone, so that the graphs are steered towards it."""
    check_rewrite(rule, FOR_RULES, examples=25)


def test_every_pass_is_covered():
    elsewhere = {"check-core", "choose-conv-strategies"}  # they change no result that the interpreter computes
    assert {step.name for step in optimize.PASSES} - elsewhere <= set(CASES)

"""Each pass of `optimize` keeps the results of generated graphs, and changes at least one of those graphs."""

import motifs
import pytest
from lowerdeck.passes import optimize
from lowerdeck.tensors.dtypes import BOOL, F32, I8, U32
from lowerdeck.testing import check_rewrite, graphs
from motifs import graphs_with


def names(text):
    return [f"nn.{name}" for name in text.split()]


MOVES = names("reshape transpose broadcast slice pad concat gather")
FLEXIBLE = [*MOVES, *names("transpose transpose transpose add select reduce softmax normalize scan arg_reduce matmul")]
ARITHMETIC = names("add sub mul div pow min max and or xor shl neg not select broadcast reshape")
LAYERS = (
    motifs.channels_first_layer,
    motifs.classifier,
    motifs.split_and_join,
    motifs.piece_of_concat,
    motifs.padded_window,
)
COMPOSITES = (motifs.normalization, motifs.softmax, motifs.activation)

CASES = {
    "pin-checks": [graphs(names("gather pad arg_reduce if loop"))],
    "simplify": [
        graphs(MOVES, dtypes=["f32"]),
        graphs(ARITHMETIC, dtypes=["f32", "i8", "ui32", "i1"]),
        graphs_with(motifs.with_scalars, dtypes=[F32, I8, U32, BOOL]),
        graphs(names("cast cast cast bitcast")),
        graphs_with(*LAYERS, ops=["nn.slice"]),
    ],
    "cse": [graphs(names("neg constant if loop"), dtypes=["f32"])],
    "recognize-composites": [graphs_with(*COMPOSITES, max_ops=2)],
    "assign-layouts": [graphs(FLEXIBLE, max_ops=12, dtypes=["f32"]), graphs_with(*LAYERS * 3, ops=FLEXIBLE, max_ops=8)],
    "tabulate-bytes": [graphs_with(motifs.function_of_a_byte, max_ops=1)],
    "fold-batch-norm": [graphs_with(motifs.batch_norm, max_ops=2)],
    "merge-siblings": [graphs_with(motifs.siblings, max_ops=2)],
    "separate-pools": [graphs_with(motifs.large_window, max_ops=1)],
    "legalize,optimize": [graphs(), graphs_with(*LAYERS, *COMPOSITES, motifs.batch_norm, motifs.siblings, ops=MOVES)],
}


@pytest.mark.parametrize(
    ("pipeline", "position"), [(name, position) for name, cases in CASES.items() for position in range(len(cases))]
)
def test_results_are_kept(pipeline, position):
    check_rewrite(pipeline, CASES[pipeline][position], examples=40)


def test_every_pass_is_covered():
    elsewhere = {"check-core", "choose-conv-strategies"}  # they change no result that the interpreter computes
    assert {step.name for step in optimize.PASSES} - elsewhere <= set(CASES)

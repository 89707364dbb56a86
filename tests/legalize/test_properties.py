"""Each pass of `legalize` keeps the results of generated graphs, and changes at least one of those graphs."""

import random

import integer_motifs
import motifs
import pytest
from lowerdeck.dialects import nn
from lowerdeck.passes import legalize
from lowerdeck.passes.value_ranges import range_of
from lowerdeck.testing import check_rewrite, graphs
from lowerdeck.testing.counterexamples import Recorder
from lowerdeck.testing.oracle import run_interpreted
from lowerdeck.testing.strategies import ALL_TYPES, build_graph
from lowerdeck.testing.values import trial_inputs
from motifs import graphs_with, near_misses

SEQUENCES = [kind for kind in nn.OPS if issubclass(kind, nn.SequenceOp)]

CASES = {
    "recognize-unbind": graphs_with(motifs.every_slice, ops=["nn.unbind", *SEQUENCES]),
    "legalize-unbind": graphs(
        ["nn.unbind", "nn.sequence_at", "nn.sequence_length", "nn.sequence_construct", "nn.neg"], max_ops=3
    ),
    "note-sequences,legalize-unbind,legalize-sequences": graphs(
        [*SEQUENCES, "nn.unbind", "nn.loop", "nn.if"], max_ops=4
    ),
    "fold-quantization-pairs": graphs_with(motifs.quantized_layer, motifs.quantized_concat, max_ops=1),
    "legalize-quantization": graphs(["nn.quantize", "nn.dequantize", "nn.requantize"], max_ops=2),
    "legalize-autopad": graphs(["nn.conv", "nn.conv_transpose", "nn.pool"], max_ops=3),
    "legalize-pools": graphs(["nn.pool"], max_ops=2),
    "legalize-conv-transpose": graphs(["nn.conv_transpose"], max_ops=1),
    "legalize-nms": graphs(["nn.nms"], max_ops=1),
    "legalize-narrow-types": graphs(
        ["nn.cast", "nn.add", "nn.select", "nn.matmul", "nn.scatter"], dtypes=["f16", "f8E5M2", "i4", "f32"]
    ),
}


# These choose among many formulas.
MORE_CASES = {
    "fold-quantization-pairs": graphs_with(integer_motifs.quantized_network, max_ops=1),
    "legalize-quantization": graphs_with(integer_motifs.requantized_sum, max_ops=2),
    "set-target{kind=opencl profile=mobile},legalize-quantization": graphs_with(
        integer_motifs.near_tie, integer_motifs.requantized_sum, integer_motifs.saturated_product, max_ops=1
    ),
    "legalize-narrow-types": graphs_with(motifs.narrow_cast, max_ops=1, dtypes=ALL_TYPES),
    "note-sequences,legalize-sequences": graphs_with(
        *[motifs.ragged_sequence] * 4, ops=[*SEQUENCES, "nn.if", "nn.loop"], max_ops=2
    ),
    "legalize-pools": graphs_with(motifs.small_pool, max_ops=3),
}
AT_THE_LIMITS = {
    "fold-quantization-pairs": (
        graphs_with(
            integer_motifs.quantized_sum, integer_motifs.quantization_pair, integer_motifs.quantized_pool, max_ops=1
        ),
        200,
    ),
    "legalize-quantization": (graphs_with(integer_motifs.requantized_extreme, max_ops=3), 120),
    "note-sequences,legalize-sequences": (graphs_with(motifs.sequence_with_a_size, max_ops=1), 20),
}
NEAR_MISSES = {
    "recognize-unbind": near_misses(motifs.every_slice),
    "fold-quantization-pairs": near_misses(integer_motifs.quantized_network, integer_motifs.quantization_pair),
}


@pytest.mark.parametrize("pipeline", CASES)
def test_results_are_kept(pipeline):
    check_rewrite(pipeline, CASES[pipeline], examples=25)


@pytest.mark.parametrize("pipeline", MORE_CASES)
def test_every_formula_keeps_results(pipeline):
    check_rewrite(pipeline, MORE_CASES[pipeline], examples=80)


@pytest.mark.parametrize("pipeline", AT_THE_LIMITS)
def test_results_are_kept_at_the_limits(pipeline):
    check_rewrite(pipeline, AT_THE_LIMITS[pipeline][0], examples=AT_THE_LIMITS[pipeline][1])


@pytest.mark.parametrize("pipeline", NEAR_MISSES)
def test_near_misses_keep_results(pipeline):
    check_rewrite(pipeline, NEAR_MISSES[pipeline], examples=80)


def test_values_stay_within_their_ranges():
    for seed in range(100):
        module = build_graph(random.Random(seed).randrange, [integer_motifs.integer_formula], 1)
        for inputs in trial_inputs(module, 4, seed):
            run_interpreted(module, inputs, recorder := Recorder())
            for value, array in recorder.seen.items():
                low, high = range_of(value)
                assert low <= array.min() and array.max() <= high, f"out of range in\n{module}"


def test_every_pass_is_covered():
    elsewhere = {"check-core", "expand-custom-ops"}  # one changes nothing, and the other only users' ops
    assert {step.name for step in legalize.PASSES} - elsewhere <= {name for key in CASES for name in key.split(",")}

"""The lowerings that only large or special layers get, through all the passes of a target."""

import random

import decoder_motifs as decoders
import gpu_motifs
import lowerdeck
import numpy as np
import pytest
from lowerdeck.dialects import program
from lowerdeck.passes.optimize.conv_strategies import ChooseConvStrategies
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.state import keep_state
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing.draft import Draft
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.near_misses import nearly
from lowerdeck.testing.oracle import run_interpreted
from lowerdeck.testing.schedules import DrawSchedules
from lowerdeck.testing.values import make_inputs
from lowering import AVX2, after
from pass_checks import alone, built, compare

ZEN, ARM = SetTarget("cpu", "znver5", 3), SetTarget("cpu", "cortex-a76", 2)
AMPERE, TURING = (SetTarget("cuda", profile=name) for name in ("sm_80", "sm_75"))
INSTINCT, RADEON = (SetTarget("rocm", profile=name) for name in ("gfx942", "gfx1100"))
ATTENTION, BLOCKS = GENERATORS["nn.attention"], GENERATORS["nn.dequantize_blocks"]
# The generator, the targets that take turns, and the number of graphs.
CASES = {
    "cpu-attention": (ATTENTION, [AVX2, ZEN], 24),
    "cpu-attention-spelled": (decoders.spelled_attention, [AVX2, ZEN], 36),
    "cpu-attention-long": (decoders.long_context, [AVX2, ZEN], 8),
    "gpu-attention-spelled": (decoders.spelled_attention, [AMPERE], 16),
    "gpu-attention-long": (decoders.long_context, [AMPERE], 8),
    "blocks": (BLOCKS, [AVX2, ZEN, ARM, AMPERE], 48),
    "halves": (decoders.product_in_halves, [ZEN, ZEN, AMPERE], 36),
    "pairs": (decoders.paired_terms, [ZEN], 16),
    "narrow": (decoders.narrow_matrix, [AVX2], 8),
    "aligned": (decoders.wide_activations, [AVX2], 2),
    "gpu-scan": (gpu_motifs.long_scan, [AMPERE], 10),
    "gpu-sort": (gpu_motifs.merged_sort, [AMPERE], 12),
    "gpu-scatter": (gpu_motifs.many_updates, [AMPERE], 10),
    "gpu-selection": (gpu_motifs.many_boxes, [AMPERE], 6),
    "gpu-matrices": (gpu_motifs.narrow_product, [AMPERE, INSTINCT, TURING, RADEON], 20),
    "gpu-reduction": (gpu_motifs.long_reduction, [AMPERE], 8),
}
SLOW_IF_DRAWN = ("gpu-reduction",)  # the interpreter would take thousands of terms one by one


@pytest.mark.parametrize("name", CASES)
def test_large_kernels_keep_results(name):
    generator, targets, count = CASES[name]
    compared = 0
    for number, module in enumerate(built([alone(generator)] * count, name)):
        drawn = [DrawSchedules(number)] * random.Random(number).randrange(1 if name in SLOW_IF_DRAWN else 2)
        compared += compare(pipeline(targets[number % len(targets)], extra={"loops": drawn}), module, number, trials=2)
    assert compared > count // 2


@pytest.mark.parametrize("step", [ChooseConvStrategies(force="winograd_dot")], ids=["forced"])
def test_a_strategy_is_given_only_to_products_that_it_suits(step):
    def product(d):
        rank, batch = d.between(2, 3), d.one_of([[], [1], [2], [1, 1]])
        x = decoders.given(d, *[2] * (rank - 2), 3, d.one_of([2, 12, 13]), within=(-1.0, 1.0))
        return x @ d.leaf(x.dtype, [*batch, x.shape[-1], 5], (-1.0, 1.0))

    for number, module in enumerate(built([alone(product), alone(nearly(product))] * 12, "forced")):
        compare(pipeline(ZEN, until="loops", extra={"optimize": [step]}), module, number, trials=2)


def test_caches_keep_results():
    """Three calls, against the plain graph that is fed its own first output."""
    for seed in range(24):
        draft = Draft(random.Random(seed).randrange, [], [F32], open_sizes=True)
        results = [value.ssa for value in decoders.growing_cache(draft)]
        ports = program.numbered_ports("x", draft.block.args), program.numbered_ports("y", results)
        module = program.build_module(draft.block, results, *ports)
        keep_state(stateful := module.clone(), {"x0": "y0"})
        model = lowerdeck.compile(after(pipeline(AVX2), stateful), "interp")
        past = make_inputs(module, "counting", seed, [0, 2])["x0"]
        for call in range(3):
            inputs = make_inputs(module, "counting", seed + call, [0, 2])
            past, *want = run_interpreted(module, inputs | {"x0": past})
            got = model.run({name: array for name, array in inputs.items() if name != "x0"})
            for have, right in zip(got, want, strict=True):
                np.testing.assert_allclose(have, right)

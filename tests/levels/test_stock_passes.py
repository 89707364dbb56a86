"""Effects are true, so xDSL's own passes are safe after every one of ours."""

import random
from contextlib import suppress

import motifs
import pytest
from chains import chain
from lowerdeck.passes.cpu.bands import FuseBands
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of
from lowerdeck.testing.subjects import Compiling, Rewriting, passes_of
from lowerdeck.testing.values import trial_inputs
from lowering import GPU, after

STOCK = ["dce", "cse", "canonicalize"]
CPU = SetTarget(threads=2)
FAMILIES = [
    (generators_of(None), ALL_TYPES),
    (generators_of(COMMON), [F32]),
    (generators_of(["nn.if", "nn.loop", "nn.concat", "nn.scatter", "nn.gather", "nn.neg"]), [F32]),
    (generators_of(["nn.softmax", "nn.normalize", "nn.reduce", "nn.scan", "nn.sort", "nn.nms"]), [F32]),
    ([motifs.batch_norm, motifs.split_and_join, motifs.quantized_layer], [F32]),
]


def modules(first):
    for seed in range(first, first + 10):
        generators, dtypes = FAMILIES[seed % len(FAMILIES)]
        yield build_graph(random.Random(f"stock {seed}").randrange, generators, 5, dtypes)
    yield chain(first)


@pytest.mark.parametrize("machine", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("stock", STOCK)
def test_after_every_pass(stock, machine):
    ours = [FuseBands(bands=2) if step == FuseBands() else step for step in pipeline(machine)]
    mixed = [one for step in ours for one in (step, *passes_of(stock))]
    compared = 0
    for number, module in enumerate(modules(10 * STOCK.index(stock))):
        interpreted, compiled = Rewriting(mixed), lambda module: Compiling("cpu", threads=2)(after(mixed, module))
        with suppress(NothingCompared):
            example = find(
                compiled if machine == CPU and number % 2 else interpreted, module, trial_inputs(module, 3, 0)
            )
            assert example is None, interpreted.explain(example)
            compared += 1
    assert compared > 7

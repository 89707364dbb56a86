"""Compiled code gives the interpreter's results, for every op and for whole graphs."""

import random

import lowerdeck
import motifs
import pytest
from lowerdeck.testing import check_pipeline, graphs
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of

import targets

pytestmark = pytest.mark.parametrize("target", targets.COMPILED)


def check_seeded(target, generators, seeds, max_ops, dtypes=ALL_TYPES):
    """With few graphs to spend, chance covers more than Hypothesis, whose first examples are the simplest."""
    compared = 0
    for seed in seeds:
        try:
            check_pipeline(build_graph(random.Random(seed).randrange, generators, max_ops, dtypes), target)
            compared += 1
        except lowerdeck.InputError as error:
            assert "ran on none of the inputs" in error.message
    assert compared


@pytest.mark.parametrize("name", sorted(GENERATORS))
def test_op(target, name):
    count = 4 if name in [kind.name for kind in COMMON] else 2
    check_seeded(target, generators_of([name]), [f"{name} {i}" for i in range(count)], max_ops=3)


@pytest.mark.parametrize(
    "motif", [motifs.batch_norm, motifs.siblings, motifs.channels_first_layer, motifs.quantized_layer]
)
def test_layers(target, motif):
    check_seeded(target, [motif], range(targets.affordable(target, 4)), max_ops=3, dtypes=[motifs.F32])


def test_graphs(target):
    check_pipeline(graphs(max_ops=10), target, examples=targets.affordable(target, 30))

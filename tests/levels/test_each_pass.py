"""Each pass below `nn`, alone: the interpreter gives the same results on what it gets and on what it leaves."""

import random
from contextlib import suppress

import motifs
import pytest
from lowerdeck.dialects import nn
from lowerdeck.passes import cpu, gpu, loops
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of
from lowerdeck.testing.subjects import Rewriting
from lowerdeck.testing.values import trial_inputs
from lowering import AVX2, GPU, after, random_array

CONTROL = ["nn.if", "nn.loop", "nn.concat", "nn.scatter", "nn.reshape", "nn.neg"]
ROWS = ["nn.softmax", "nn.normalize", "nn.reduce", "nn.scan", "nn.sort", "nn.arg_reduce", "nn.add", "nn.transpose"]
LAYERS = [motifs.batch_norm, motifs.channels_first_layer, motifs.split_and_join, motifs.quantized_layer]


def wide_layer(draft):
    """Weights that a GPU packs, a bias, and a function that a GPU lacks."""
    x = draft.input(nn.TensorType.of(F32, (draft.between(16, 20), 8)))
    product = x.apply(nn.MatmulOp, x.graph.constant(random_array(F32, 8, 64)))
    return (product + x.graph.constant(random_array(F32, 64))).apply(nn.SigmoidOp)


FAMILIES = [
    (generators_of(None), ALL_TYPES),
    (generators_of(COMMON), [F32]),
    (generators_of(CONTROL), [F32]),
    (generators_of(ROWS), [F32]),
    (LAYERS, [F32]),
    ([wide_layer], [F32]),
]
GRAPHS = 20
FOR_INTEGERS = (cpu.Tile(), cpu.PackWeights(), cpu.Vectorize())
CASES = [
    *((AVX2, step) for step in (*loops.PASSES, *cpu.PLANNING, *cpu.LOWERING)),
    *((SetTarget("cpu", name, 3), step) for name in ("cascadelake", "cortex-a76") for step in FOR_INTEGERS),
    (SetTarget("cpu", "x86-64-v4", 3), cpu.SplitTasks()),
    *((GPU, step) for step in (*gpu.PLANNING, *gpu.LOWERING)),
    (SetTarget("opencl", profile="cpu"), gpu.Distribute()),
]
FOR_LARGE_TENSORS = ("split-batches", "fuse-bands")  # these have their own tests
CASES = [case for case in CASES if not case[1].name.startswith(("check-", *FOR_LARGE_TENSORS))]


@pytest.mark.parametrize(("target", "step"), CASES, ids=[f"{step}-{on.profile or on.cpu}" for on, step in CASES])
def test_results_are_kept(target, step):
    passes, subject = pipeline(target), Rewriting([step])
    for number in range(GRAPHS):
        generators, dtypes = FAMILIES[number % len(FAMILIES)]
        chance = random.Random(f"{step} {target.profile or target.cpu} {number}")
        module = after(passes[: passes.index(step)], build_graph(chance.randrange, generators, 6, dtypes))
        with suppress(NothingCompared):
            example = find(subject, module, trial_inputs(module, 4, number))
            assert example is None, subject.explain(example)
    assert subject.fired

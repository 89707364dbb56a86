"""Each pass below `nn`: the interpreter gives the graph's results on the IR that the pass leaves."""

import random
from contextlib import suppress
from functools import partial

import integer_motifs
import kernel_motifs
import motifs
import pytest
from lowerdeck.dialects import nn, program
from lowerdeck.errors import RunError
from lowerdeck.passes import cpu, gpu, loops
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32, I32
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.oracle import run_interpreted
from lowerdeck.testing.schedules import DrawSchedules
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of
from lowerdeck.testing.subjects import Rewriting
from lowerdeck.testing.values import RANGES_KEY, trial_inputs
from lowerdeck.testing.watching import Idle, Watch
from lowering import AVX2, GPU, after

CONTROL = ["nn.if", "nn.loop", "nn.concat", "nn.scatter", "nn.reshape", "nn.neg"]
ROWS = ["nn.softmax", "nn.normalize", "nn.reduce", "nn.scan", "nn.sort", "nn.arg_reduce", "nn.add", "nn.transpose"]
MOVES = ["nn.transpose", "nn.reshape", "nn.slice", "nn.broadcast", "nn.pad", "nn.concat", "nn.add", "nn.reduce"]
LAYERS = [motifs.batch_norm, motifs.channels_first_layer, motifs.split_and_join, motifs.quantized_layer]


def family(generators, max_ops=6, dtypes=(F32,)):
    return partial(build_graph, generators=generators, max_ops=max_ops, dtypes=dtypes)


def alone(generator):
    return family([generator], 1, ALL_TYPES)


GENERAL = [
    family(generators_of(None), dtypes=ALL_TYPES),
    *(family(generators_of(ops)) for ops in (COMMON, CONTROL, ROWS)),
    family(LAYERS),
    alone(kernel_motifs.wide_layer),
] * 3
DENSE, INTEGERS = alone(kernel_motifs.dense_layer), alone(integer_motifs.integer_product)
ROW = family(generators_of(ROWS[:6]), 1)
OF_INTEGERS = [INTEGERS, INTEGERS, alone(integer_motifs.widened_sum)] * 4
ELEMENTWISE = [kind.name for kind in nn.OPS if issubclass(kind, nn.ElementwiseOp)]
EACH_OP = [alone(GENERATORS[name]) for name in GENERATORS for _ in range(1 if name in ELEMENTWISE else 4)]
EACH_OP += [alone(GENERATORS[name]) for name in ("nn.pad", "nn.gather", "nn.conv", "nn.pool", "nn.softmax")] * 6
FUSING = [family(generators_of(MOVES), 8)] * 20
FUNCTIONS = [alone(kernel_motifs.every_function), alone(kernel_motifs.half_casts)] * 5
VNNI, ARM, SSE = (SetTarget("cpu", name, 3) for name in ("cascadelake", "cortex-a76", "x86-64"))
# Besides the general graphs, a pass gets those in which it has most to do.
MORE = {
    "lower-to-loops": [*EACH_OP, *map(alone, [kernel_motifs.winograd_layer, kernel_motifs.nested_concat] * 6)],
    "fuse-producers": FUSING,
    "fuse-epilogues": FUSING,
    "fold-biases": [DENSE] * 6,
    "pack-gpu-weights": [DENSE] * 6,
    "distribute": [DENSE] * 32 + [ROW] * 16,
}
STANDARD = [
    *((AVX2, step) for step in (*loops.PASSES, *cpu.PLANNING, *cpu.LOWERING)),
    (SetTarget("cpu", "x86-64-v4", 3), cpu.SplitTasks()),
    *((GPU, step) for step in (*gpu.PLANNING, *gpu.LOWERING)),
]
FOR_LARGE_TENSORS = ("split-batches", "fuse-bands", "split-reductions")  # these have their own tests
CASES = [
    *(
        (target, step, [*MORE.get(step.name, []), *GENERAL])
        for target, step in STANDARD
        if not step.name.startswith(("check-", *FOR_LARGE_TENSORS))
    ),
    *((target, step, OF_INTEGERS) for target in (VNNI, ARM) for step in (cpu.PackWeights(), cpu.Vectorize())),
    (SetTarget("opencl", profile="cpu"), gpu.Distribute(), GENERAL),
    (VNNI, loops.LowerToLoops(), [INTEGERS] * 30),
    (SSE, cpu.ExpandFunctions(), FUNCTIONS),
]


@pytest.mark.parametrize(
    ("target", "step", "families"), CASES, ids=[f"{step}-{on.profile or on.cpu}" for on, step, _ in CASES]
)
def test_results_are_kept(target, step, families):
    compared = 0
    for number, build in enumerate(families):
        is_drawn = build in (DENSE, INTEGERS, ROW) and number % 3
        passes = pipeline(target, extra={"loops": [DrawSchedules(number)] if is_drawn else []})
        earlier, watch = passes[: passes.index(step)], Watch([step], stops_idle=True)
        module = build(random.Random(f"{step} {target.profile or target.cpu} {number}").randrange)
        subject = lambda module: Rewriting([watch.wrap(step)])(after(earlier, module))  # noqa: B023
        with suppress(NothingCompared, Idle):
            example = find(subject, module, trial_inputs(module, 4, number))
            assert example is None, Rewriting([*earlier, step]).explain(example)
            compared += 1
    assert compared, "it never fired"


def faults(module, inputs):
    try:
        run_interpreted(module, inputs)
    except RunError:
        return True
    return False


def division(d):
    x = d.tensor("i")
    return x.apply(d.one_of([nn.DivOp, nn.ModOp, nn.RemOp]), d.input(x.type))


@pytest.mark.parametrize("generator", [GENERATORS["nn.gather"], GENERATORS["nn.scatter"], division])
def test_faults_are_kept(generator):
    """Other tests skip the inputs on which a graph faults."""
    outcomes = set()
    for seed in range(12):
        module = build_graph(random.Random(seed).randrange, [generator], 1, [I32], open_sizes=False)
        program.main_function(module).attributes.pop(RANGES_KEY, None)
        lowered = after([AVX2, *loops.PASSES], module)
        outcomes |= {(faults(module, inputs), faults(lowered, inputs)) for inputs in trial_inputs(module, 2, seed)}
    assert outcomes == {(True, True), (False, False)}

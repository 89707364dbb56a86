"""Any pipeline is right or refused."""

import random
from contextlib import suppress

import lowerdeck
import numpy as np
import pytest
import small_models as models
from legalizing import module_of, tensor
from lowerdeck.passes.loops import LowerToLoops
from lowerdeck.passes.needs import checking_needs
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.rewriting import nn
from lowerdeck.tensors.dtypes import BY_NAME, F16, F32, I64
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.pipelines import Refused, allowing_refusal, disordered
from lowerdeck.testing.schedules import DrawSchedules
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of
from lowerdeck.testing.subjects import Compiling, Rewriting
from lowerdeck.testing.values import trial_inputs
from lowering import AVX2, GPU

AVERAGE = "m (float[1, 1, 4] x) => (float[1, 1, 2] y) { y = AveragePool<kernel_shape = [2], strides = [2]>(x) }"
FAMILIES = [
    (generators_of(None), ALL_TYPES),
    (generators_of(COMMON), [F32]),
    (generators_of(["nn.if", "nn.loop", "nn.concat", "nn.scatter", "nn.gather", "nn.neg"]), [F32]),
    (generators_of(["nn.pool", "nn.conv", "nn.conv_transpose", "nn.pad", "nn.quantize", "nn.dequantize"]), ALL_TYPES),
]
STANDARD = ",".join(map(str, pipeline(SetTarget(threads=2))))


@pytest.mark.parametrize("machine", [SetTarget(threads=2), GPU], ids=["cpu", "gpu"])
def test_disordered_pipelines(machine):
    compared = refused = 0
    for seed in range(40):
        chance = random.Random(f"{machine} {seed}")
        generators, dtypes = FAMILIES[seed % len(FAMILIES)]
        module, steps = build_graph(chance.randrange, generators, 4, dtypes), disordered(pipeline(machine), chance)
        subject = Rewriting(steps) if machine is GPU else Compiling("cpu", threads=2, steps=steps)
        with suppress(NothingCompared):
            try:
                example = find(allowing_refusal(subject), module, trial_inputs(module, 2, seed))
            except Refused:
                refused += 1
                continue
            assert example is None, subject.explain(example)
            compared += 1
    assert compared > 15 and refused > 3


@pytest.mark.parametrize("machine", [AVX2, GPU], ids=["cpu", "gpu"])
def test_ordered_pipelines_are_never_refused(machine):
    """Also with schedules that are written before fusion, which must then leave those maps alone."""
    for seed in range(24):
        generators, dtypes = FAMILIES[seed % len(FAMILIES)]
        module, steps = build_graph(random.Random(seed).randrange, generators, 6, dtypes), pipeline(machine)
        if seed % 3 == 0:
            steps.insert(steps.index(LowerToLoops()) + 1, DrawSchedules(seed))
        with suppress(NothingCompared), checking_needs(True):
            example = find(subject := Rewriting(steps), module, trial_inputs(module, 2, seed))
            assert example is None, subject.explain(example)


@pytest.mark.parametrize("passes", ["loops", "loops,loops", "schedule,schedule", STANDARD, "legalize-pools,loops"])
def test_an_average_stays_an_average(passes):
    model = lowerdeck.compile(models.from_text(AVERAGE), passes=passes)
    assert model(np.float32([[[1, 3, 5, 7]]])).tolist() == [[[2, 6]]]


@pytest.mark.parametrize(
    ("passes", "missing"),
    [
        ("lower-to-loops", "legalize-pools"),
        ("optimize,assign-buffers", "lower-to-loops"),
        ("loops,tile", "choose-schedules"),
        ("loops,choose-schedules,vectorize", "tile"),
        ("loops,choose-schedules,assign-buffers", "tile and split-tasks"),
        ("loops,tile-loops,outline-kernels", "assign-buffers"),
        ("loops,assign-buffers,outline-kernels", "choose-schedules, tile and split-tasks before outline-kernels"),
        ("loops,assign-buffers,choose-schedules", "it before assign-buffers"),
        ("optimize,end-phase{phase=schedule}", "lower-to-loops"),
    ],
)
def test_a_refusal_names_the_missing_pass(passes, missing):
    with pytest.raises(lowerdeck.InputError, match=f"help: run {missing}"):
        lowerdeck.compile(models.from_text(AVERAGE), passes=passes)


def test_a_lowered_module_cannot_change_its_processor():
    with pytest.raises(lowerdeck.InputError, match="lowered for the old one"):
        lowerdeck.compile(models.from_text(AVERAGE), passes="schedule,set-target{cpu=x86-64}")


def test_an_index_is_checked_even_without_the_pass_for_that():
    module = module_of(lambda g, x, at: [x.gather(at)], tensor(F32, 3), tensor(I64, 1))
    model = lowerdeck.compile(module, passes="optimize,lower-to-loops,end-phase{phase=loops}")
    with pytest.raises(lowerdeck.RunError, match="out of range"):
        model(np.float32([1, 2, 3]), np.int64([3]))


def test_quantising_saturates_at_the_narrow_type():
    build = lambda g, x: [x.apply(nn.QuantizeOp, g.constant(1, F32), g.constant(0, BY_NAME["i4"]))]
    with pytest.raises(lowerdeck.InputError, match="run legalize-quantization"):
        lowerdeck.compile(module_of(build, tensor(F32, 2)), passes="legalize-narrow-types")


def test_a_back_end_is_not_given_a_function_that_it_lacks():
    module = module_of(lambda g, x: [x.cast(F32).apply(nn.SigmoidOp)], tensor(F16, 2))
    with pytest.raises(lowerdeck.InputError, match="run expand-functions"):
        lowerdeck.compile(module, passes=STANDARD.replace("expand-functions,", ""))


def test_a_size_that_only_a_kernel_uses_is_not_dead():
    def build(g, x, n):
        return [x + g.sizes(g.bind_size(n, "count")).cast(F32)]

    model = lowerdeck.compile(module_of(build, tensor(F32, 2), tensor(I64)), passes="schedule,simplify")
    assert model(np.float32([1, 2]), np.int64(5)).tolist() == [6, 7]


def test_planning_the_arena_twice_keeps_its_buffers():
    build = lambda g, x: [(y := x @ x) @ y]
    model, x = (
        lowerdeck.compile(module_of(build, tensor(F32, 64, 64)), passes="schedule,plan-arena"),
        np.eye(64, dtype=F32),
    )
    assert model.executable.program.arena_bytes >= x.nbytes
    np.testing.assert_array_equal(model(2 * x), 16 * x)

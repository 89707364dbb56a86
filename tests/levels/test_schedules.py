"""Every legal schedule gives the interpreter's result, and one that a person wrote is obeyed."""

import random
import re
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import lowerdeck
import motifs
import numpy as np
import pytest
import small_models
from commands import succeeding
from hypothesis import given, settings
from hypothesis import strategies as st
from integer_motifs import integer_product
from ir import parsed, printed
from kernel_motifs import dense_layer, layered, tied_table, window_layer
from lowerdeck.dialects import loop
from lowerdeck.loops import schedule_of, set_schedule
from lowerdeck.machines.cpus import NAMED_CPUS, Cpu
from lowerdeck.passes.groups import ChooseSchedules
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.remarks import Listener, listening
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing import graphs
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.schedules import DrawSchedules
from lowerdeck.testing.strategies import ALL_TYPES, COMMON, build_graph, generators_of
from lowerdeck.testing.subjects import Compiling
from lowerdeck.testing.values import trial_inputs
from lowering import AVX2, GPU, after, random_array
from motifs import after_a_product
from onnx_models import assert_close
from pass_checks import alone, built, compare

import targets

FAMILIES = [
    (generators_of(None), ALL_TYPES),
    (generators_of(COMMON), [F32]),
    (generators_of(["nn.softmax", "nn.normalize", "nn.reduce", "nn.scan", "nn.sort", "nn.transpose"]), [F32]),
    ([motifs.batch_norm, motifs.channels_first_layer, motifs.split_and_join, motifs.quantized_layer], [F32]),
    (generators_of(["nn.matmul", "nn.conv", "nn.add"]), [F32]),
    (generators_of(["nn.matmul", "nn.conv"]), ALL_TYPES),
]
LAYER = "m (float[13, 9] x) => (float[13, 21] y) { p = MatMul(x, w) y = Relu(p) }"


def check_drawn(subject_for, seeds):
    compared = 0
    for seed in seeds:
        generators, dtypes = FAMILIES[seed % len(FAMILIES)]
        module = build_graph(random.Random(seed).randrange, generators, 4, dtypes)
        subject = subject_for({"loops": [DrawSchedules(seed)]})
        with suppress(NothingCompared):
            example = find(subject, module, trial_inputs(module, 3, seed))
            assert example is None, subject.explain(example)
            compared += 1
    assert compared > len(seeds) // 2


@pytest.mark.parametrize("machine", [AVX2, SetTarget("cpu", "cascadelake"), GPU], ids=["avx2", "vnni", "gpu"])
def test_drawn_schedules_in_the_interpreter(machine):
    compared = 0
    for seed in range(48):
        generators, dtypes = FAMILIES[seed % len(FAMILIES)]
        module = build_graph(random.Random(seed).randrange, generators, 4, dtypes)
        compared += compare(pipeline(machine, extra={"loops": [DrawSchedules(seed)]}), module, seed, trials=2)
    assert compared > 24


@pytest.mark.parametrize("cpu", ["x86-64-v3", "cascadelake"])
def test_chosen_schedules_with_small_caches(cpu):
    """So that small graphs get the choices that large ones do: blocks, prefetching, bands, groups and tasks."""
    costs = replace(NAMED_CPUS[cpu].costs, task=50, least_shared_work=200, stage_start=1, barrier=10_000)
    small = {"l1_bytes": 1 << 8, "l2_bytes": 1 << 12, "shared_cache_bytes": 1 << 13, "costs": costs}
    layers = layered(["nn.conv", "nn.pool", "nn.add"], ["n", 6, 8], [1, 24, 8, 8], [1, "n", "m", 4])
    families = [layers, layers, *map(alone, [dense_layer, window_layer, integer_product, after_a_product])] * 3
    with mock.patch.multiple(Cpu, **small), listening(Listener()):
        for seed, module in enumerate(built([*families, alone(tied_table)], cpu)):
            compare(pipeline(SetTarget("cpu", cpu, 3)), module, seed, trials=1)


@pytest.mark.parametrize("target", targets.COMPILED)
def test_drawn_schedules_in_compiled_code(target):
    check_drawn(lambda extra: Compiling(target, extra, threads=2), range(100, 100 + targets.affordable(target, 48)))


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(graphs(["nn.matmul", "nn.conv"], max_ops=2), st.integers(0, 1000), st.sampled_from([AVX2, GPU]))
def test_schedules_are_kept_through_text_and_through_choosing(module, seed, machine):
    module = after(pipeline(machine, until="loops", extra={"loops": [DrawSchedules(seed)]}), module)
    schedules = lambda ir: [kernel.attributes.get(loop.SCHEDULE_KEY) for kernel in loop.all_maps(ir)]
    chosen = after([ChooseSchedules()], parsed(printed(module)))
    assert None not in schedules(chosen)
    copy = module.clone()
    for kernel, own in zip(loop.all_maps(copy), loop.all_maps(module)):
        set_schedule(kernel, None)
        assert schedule_of(kernel) is None
        set_schedule(kernel, schedule_of(own))
    assert schedules(copy) == schedules(module)
    assert set(schedules(module)) - {None} <= set(schedules(chosen))


EDITS = {
    "cpu": "#cpu.tiles<lane_axis=i0, lanes=5, row_axes=[i1], rows=2, tasks=3>",
    "gpu": "#gpu.tiles<item=[3, 1], group=[2, 4], staged=4>",
}


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_schedule_that_was_edited_runs(target, tmp_path):
    weights, x = random_array(F32, 9, 21), random_array(F32, 13, 9)
    source = small_models.saved(small_models.from_text(LAYER, w=weights), tmp_path / "m.onnx")
    a, b = tmp_path / "a.mlir", tmp_path / "b.mlir"
    succeeding("lowerdeck-opt", source, "--target", target, "--until", "loops", "-o", a)
    succeeding("lowerdeck-opt", a, "-p", "choose-schedules", "-o", b)
    chosen = succeeding("lowerdeck-opt", b, "--until", "schedule")
    text, count = re.subn(r"#[cg]pu\.\w+<[^>]*>", EDITS.get(target, EDITS["gpu"]), b.read_text(encoding="utf-8"))
    b.write_text(text, encoding="utf-8")
    assert count == 1 and succeeding("lowerdeck-opt", b, "--until", "schedule") != chosen
    assert_close([lowerdeck.compile(b, target)(x)], [np.maximum(x @ weights, 0)])

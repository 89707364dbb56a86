"""Chains of layers that are forced to run band by band give the results that they give whole."""

from unittest import mock

import lowerdeck
import numpy as np
import pytest
from chains import chain
from kernel_motifs import layered
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import loop, nn, program, simd
from lowerdeck.machines.cpus import Cpu
from lowerdeck.passes.cpu import TileLoops
from lowerdeck.passes.cpu.bands import FuseBands
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.running import first_defect
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing.strategies import COMMON
from lowering import AVX2, after, random_array
from pass_checks import built, compare, up_to


def check(module, threads, count, cases):
    """Returns how many chains were nested."""
    passes = pipeline(SetTarget(threads=threads))
    cut = passes.index(FuseBands())
    nested = after([*passes[:cut], FuseBands(bands=count)], module)
    scheduled = after(passes[cut + 1 :], nested)
    assert first_defect(nested) is None and first_defect(scheduled) is None
    model = lowerdeck.compile(scheduled, threads=threads)
    for case in cases:
        x = random_array(F32, *sizes.substitute(nn.shape_of(program.main_function(module).args[0]), case))
        results = [*(interpret(ir, [x]) for ir in (module, nested, scheduled)), model.run({"x0": x})]
        for want, *others in zip(*results, strict=True):
            for got in others:
                np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(initial=1), strict=True)
    return len({op.parent_op() for op in nested.walk() if isinstance(op, loop.MapOp) and loop.map_of(op.parent_op())})


@pytest.mark.parametrize("first_seed", range(0, 28, 4))
def test_results_are_kept(first_seed):
    seeds = range(first_seed, first_seed + 4)
    assert sum(check(chain(seed), 2 + seed % 2, 1 + seed % 3, [{"n": 3}]) for seed in seeds)


@pytest.mark.parametrize("first_seed", range(0, 16, 4))
def test_results_are_kept_at_open_sizes(first_seed):
    cases = [{"n": 3, "h": 13, "w": 10}, {"n": 1, "h": 24, "w": 17}]
    seeds = range(first_seed, first_seed + 4)
    assert sum(check(chain(seed, {"h": 13, "w": 10}), 2 + seed % 2, 1 + seed % 3, cases) for seed in seeds)


@pytest.mark.parametrize("count", [2, 3])
def test_results_are_kept_around_any_op(count):
    ops = [*COMMON, *[nn.ConvOp, nn.PoolOp, nn.SoftmaxOp] * 3, nn.ScanOp, nn.NormalizeOp, nn.ScatterOp]
    graphs = layered(ops, [1, 11, 4, 3], [2, 7, 4], [13, 4], ["n", 8, 3], [2, "n", "m", 3], ["n", "m", 4])
    passes = up_to(pipeline(SetTarget("cpu", "x86-64-v3", 4 - count)), FuseBands(bands=count))
    assert sum(compare(passes, module, seed, 1) for seed, module in enumerate(built([graphs] * 50, count))), (
        "it never fired"
    )


@pytest.mark.parametrize("count", [2, 3])
def test_results_are_kept_where_rows_meet_or_change_in_number(count):
    graphs = layered([], [1, 11, 4, 3], [2, 7, 4], [13, 4], [3, 9, 4], ["n", 8, 3], [2, "n", "m", 3], axes=[1, 1, 0, 2])
    passes = up_to(pipeline(SetTarget("cpu", "x86-64-v3", 4 - count)), FuseBands(bands=count))
    assert sum(compare(passes, module, seed, 1) for seed, module in enumerate(built([graphs] * 28, count))), (
        "it never fired"
    )


def separable(g, x):
    """The depthwise result is an output too, so its last row is wanted where the pool leaves it out."""
    same = {"strides": [1, 1], "dilations": [1, 1], "pads": [(1, 1), (1, 1)]}
    y = x.apply(nn.ConvOp, g.constant(random_array(F32, 3, 3, 1, 16)), groups=16, **same)
    pooled = y.apply(nn.PoolOp, kind="max", window=(2, 2), strides=[2, 2], dilations=[1, 1], pads=[(0, 0), (0, 0)])
    return [y * 2, pooled @ g.constant(random_array(F32, 16, 20))]


def self_attention(g, x):
    return [(x @ x.transpose([0, 1, 3, 2]) / 8).apply(nn.SoftmaxOp, axis=3) @ x]


@pytest.mark.parametrize(("build", "least"), [(separable, 2), (self_attention, 0)])
def test_open_bands_at_the_smallest_sizes(build, least):
    points = [(1, least, least), (0, 5, 5), (2, 3, least), (1, least, 4), (1, 2, 3), (2, 5, 7), (1, 19, 37)]
    assert check(module_of(build, tensor(F32, "n", "h", "w", 16)), 3, 1, [dict(zip("nhw", p)) for p in points])


@pytest.mark.parametrize(("rows", "is_fetched"), [(64, False), (1024, True)])
def test_an_input_beyond_the_cache_is_fetched_a_band_ahead(rows, is_fetched):
    module = module_of(lambda g, x: separable(g, x)[1:], tensor(F32, 1, rows, 64, 16))
    tiled = after([*pipeline(AVX2, until="loops"), FuseBands(), TileLoops()], module)
    fetched = [op.operands[0] for op in tiled.walk() if isinstance(op, simd.PrefetchOp)]
    assert (program.main_function(tiled).args[0] in fetched) == is_fetched


def convolutions(g, x):
    """Two of 3 × 3 after a pointwise one, so that both may take Winograd's method."""
    for taps in (1, 3, 3):
        same = {"strides": [1, 1], "dilations": [1, 1], "pads": [(taps // 2, taps // 2)] * 2}
        x = x.apply(nn.ConvOp, g.constant(random_array(F32, taps, taps, 32, 32) / 8), groups=1, **same)
    return [x]


def test_a_picture_of_any_size_runs_in_bands():
    module = after(pipeline(AVX2, until="loops"), module_of(convolutions, tensor(F32, 1, 2160, 3840, 32)))
    kernels = [kernel for kernel in loop.maps_of(after([FuseBands()], module)) if kernel.strategy == "winograd4"]
    assert [len(loop.stages_of(kernel)) for kernel in kernels] == [3, 3]


def test_winograds_products_fetch_the_input_and_the_output_of_its_transforms():
    module = module_of(convolutions, tensor(F32, 1, 256, 256, 32))
    tiled = after([*pipeline(AVX2, until="loops"), FuseBands(), TileLoops()], module)
    fetched = {nn.shape_of(op.operands[0]) for op in tiled.walk() if isinstance(op, simd.PrefetchOp)}
    assert {(1, 258, 258, 32), (1, 256, 256, 32)} <= fetched


@pytest.mark.parametrize("shape", [(1, 30, 41, 32), (3, 18, 22, 32)])
def test_results_are_kept_where_tensors_outgrow_the_caches(shape):
    module, x = module_of(convolutions, tensor(F32, *shape)), random_array(F32, *shape)
    with mock.patch.multiple(Cpu, l2_bytes=1 << 15, shared_cache_bytes=1 << 15):
        wide = after(pipeline(SetTarget("cpu", "x86-64-v4", 2)), module)
        got = lowerdeck.compile(module, threads=2, cache=False)(x)
    assert any(op.nontemporal for op in wide.walk() if isinstance(op, simd.StoreOp))
    (want,) = interpret(module, [x])
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())

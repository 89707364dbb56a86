"""A batch that is forced to run a few items at a time gives the results that it gives whole."""

import lowerdeck
import numpy as np
import pytest
from chains import chain
from kernel_motifs import layered
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import nn, program
from lowerdeck.passes.cpu import FuseBands, SplitBatches
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.running import first_defect
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.tensors.dtypes import F32, I64
from lowerdeck.testing.strategies import COMMON
from lowerdeck.tools.performance.profiling import profile
from lowering import after, random_array
from pass_checks import built, compare, up_to


def check(module, cases, threads=2, items=1):
    """Returns how many loops were made."""
    passes = pipeline(SetTarget(threads=threads))
    cut = passes.index(SplitBatches())
    split = after([*passes[:cut], SplitBatches(items=items)], module)
    scheduled = after([FuseBands(bands=2), *passes[cut + 2 :]], split)
    assert first_defect(split) is None and first_defect(scheduled) is None
    model = lowerdeck.compile(scheduled, threads=threads)
    for case in cases:
        inputs = [
            random_array(F32, *sizes.substitute(nn.shape_of(x), case)) for x in program.main_function(module).args
        ]
        results = [*(interpret(ir, inputs) for ir in (module, split, scheduled))]
        results.append(model.run({f"x{at}": x for at, x in enumerate(inputs)}))
        for want, *others in zip(*results, strict=True):
            for got in others:
                np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(initial=1), strict=True)
    return sum(isinstance(op, nn.LoopOp) for op in split.walk())


@pytest.mark.parametrize("least", [None, {"h": 13, "w": 10}])
@pytest.mark.parametrize("first_seed", range(0, 12, 4))
def test_results_are_kept(first_seed, least):
    cases = [{"n": n, "h": 13, "w": 10} for n in (5, 1, 0)]
    seeds = range(first_seed, first_seed + 4)
    assert sum(check(chain(seed, least, batch="n"), cases, 1 + seed % 3, 1 + seed % 2) for seed in seeds)


@pytest.mark.parametrize("items", [1, 2])
def test_results_are_kept_around_any_op(items):
    ops = [*COMMON, nn.PadOp, nn.ConcatOp, nn.GatherOp, nn.SliceOp, nn.ScanOp, nn.SoftmaxOp, nn.ScatterOp, nn.SortOp]
    graphs = layered(ops, ["n", 3, 4], ["n", 4], ["n", "m", 3], ["n", "n", 3])
    passes = up_to(pipeline(SetTarget("cpu", "x86-64-v3", 2)), SplitBatches(items=items))
    assert sum(compare(passes, module, seed) for seed, module in enumerate(built([graphs] * 35, items))), (
        "it never fired"
    )


@pytest.mark.parametrize("items", [1, 2])
def test_results_are_kept_where_items_meet_or_change_in_number(items):
    graphs = layered([], ["n", 3, 4], ["n", 4], ["n", "m", 3], axes=[0, 0, 0, 1])
    passes = up_to(pipeline(SetTarget("cpu", "x86-64-v3", 2)), SplitBatches(items=items))
    modules = built([graphs] * 25, items)
    assert sum(compare(passes, module, seed, also_empty=True) for seed, module in enumerate(modules)), "it never fired"


def layer(x):
    return (x @ x.graph.constant(random_array(F32, x.shape[-1], 8) / 4)).apply(nn.SoftmaxOp, axis=x.rank - 1)


BETWEEN_LAYERS = {
    "a mean of the batch": lambda g, x: x - x.mean([0]),
    "a softmax across it": lambda g, x: x.apply(nn.SoftmaxOp, axis=0),
    "its order reversed": lambda g, x: x.flip(0),
    "a running sum": lambda g, x: x.apply(nn.ScanOp, kind="add", axis=0),
    "its size as a value": lambda g, x: x / g.sizes(x.shape[0]).cast(F32),
    "each item's number": lambda g, x: x + g.iota(x.shape[0]).cast(F32).reshape([x.shape[0], 1, 1]),
    "the first item for all": lambda g, x: x * x.slice(0, 0, 1),
    "the item before": lambda g, x: x + x.pad([(1, 0), (0, 0), (0, 0)]).slice(0, 0, x.shape[0]),
    "items looked up": lambda g, x: x.gather((x.reduce("max", [1, 2], False) > 0.5).cast(I64), axis=0),
    "items against items": lambda g, x: (x.transpose([1, 0, 2]) @ x.transpose([1, 2, 0])).reduce("add", [2]),
    "a transpose seen as the same shape": lambda g, x: x.transpose([1, 0, 2]).reshape(x.shape),
    "two batches end to end": lambda g, x: g.concat([layer(x), layer(x * 2)], 0),
    "a join with what mixes items": lambda g, x: g.concat([layer(x), layer(x.flip(0))], 2),
    "nothing": lambda g, x: x,
}


@pytest.mark.parametrize("between", BETWEEN_LAYERS)
def test_items_that_meet_are_not_parted(between):
    build = lambda g, x: [layer(BETWEEN_LAYERS[between](g, layer(x)))]
    assert check(module_of(build, tensor(F32, "n", 3, 16)), [{"n": 2}, {"n": 7}])


def test_two_batches_and_an_input_without_one():
    build = lambda g, x, y, z: [layer(x * z), layer(y + z), layer(x).reshape([x.shape[0] * 3, 8])]
    module = module_of(build, tensor(F32, "n", 3, 16), tensor(F32, "m", 16), tensor(F32, 16))
    assert check(module, [{"n": 4, "m": 9}, {"n": 0, "m": 1}]) >= 2


def test_a_reshape_to_a_size_that_only_a_check_ties_to_the_batch():
    build = lambda g, x, y: [layer(layer(x).reshape([y.shape[0], 24])) + y]
    check(module_of(build, tensor(F32, "n", 3, 16), tensor(F32, "m", 8)), [{"n": 4, "m": 4}])


def test_an_operand_with_aligned_rows_is_not_handed_on():
    check(module_of(lambda g, x, y: [y.transpose([1, 0]) @ x], tensor(F32, "n", 17), tensor(F32, "n", 300)), [{"n": 3}])


def test_a_profile_counts_the_work_of_all_groups():
    def build(g, x):
        wide = (x @ g.constant(random_array(F32, 16, 256))).apply(nn.SoftmaxOp, axis=2)
        return [wide.transpose([0, 2, 1]) @ wide.slice(2, 0, 4)]

    def kernels(batch):
        model = lowerdeck.compile(module_of(build, tensor(F32, batch, 200, 16)), threads=1)
        return profile(model, {"x0": random_array(F32, 7, 200, 16)}, "cpu", 0).kernels

    grouped, whole = kernels("n"), kernels(7)
    assert 1 < max(kernel.launches for kernel in grouped) < 7
    assert sum(k.operations for k in grouped) == pytest.approx(sum(k.operations for k in whole), rel=0.01)
    assert all(kernel.bytes is not None for kernel in grouped)

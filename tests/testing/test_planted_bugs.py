"""The kit can fail: each of these slips, planted in one of the project's own passes, is caught and blamed on it."""

import inspect
import textwrap
from functools import reduce
from importlib import import_module

import motifs
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import host, loop, simd
from lowerdeck.passes.registry import own_passes
from lowerdeck.tensors.dtypes import F32, I8, I16
from lowerdeck.testing import assert_equivalent, check_rewrite, checks, graphs
from motifs import graphs_with


def plant(monkeypatch, place, right, wrong):
    """Recompiles a function with one piece of its source changed."""
    module, _, path = place.partition(":")
    function = reduce(getattr, path.split("."), import_module(f"lowerdeck.passes.{module}"))
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(right) == 1, f"{place} has changed, so this bug must be planted anew"
    scope = {}
    exec(source.replace(right, wrong), function.__globals__, scope)
    monkeypatch.setattr(function, "__code__", inspect.unwrap(scope[function.__name__]).__code__)


def single(*ops):
    return graphs([f"nn.{op}" for op in ops], max_ops=len(ops), dtypes=["f32"])


# The pass to blame, where the bug goes, the right and the wrong source, and graphs that can show it.
BUGS = {
    "a pad off by one": (
        "legalize-pools",
        ("legalize.pools:_divisor", "(places < high)", "(places <= high)"),
        single("pool"),
    ),
    "a swapped overlap test": (
        "legalize-nms",
        ("legalize.nms:_keep_greedily", "> iou_threshold", "< iou_threshold"),
        single("nms"),
    ),
    "too few candidates": (
        "legalize-nms",
        ("legalize.nms:_best_first", "(scores > threshold).cast", "(scores > threshold + 1).cast"),
        single("nms"),
    ),
    "halves round the wrong way": (
        "legalize-quantization",
        ("legalize.quantization:_rounded", '== "half_even"', '!= "half_even"'),
        single("quantize"),
    ),
    "a window that is not mirrored": (
        "legalize-conv-transpose",
        ("legalize.conv_transpose:_phases", "reversed(range(window))", "range(window)"),
        single("conv_transpose"),
    ),
    "a wrong pad for the last window": (
        "legalize-pools",
        ("legalize.pools:_covering_pads", "(count - 1) * stride + span - size - before", "span + stride"),
        single("pool"),
    ),
    "the inner step is forgotten": (
        "simplify",
        ("optimize.movement:MergeSlices.rewrite", "first + start * step", "first + start"),
        graphs(["nn.slice"], dtypes=["f32"]),
    ),
    "zero pads a maximum": (
        "simplify",
        ("optimize.movement:FoldPadIntoWindow.rewrite", "dtypes.extremes(x.dtype)[0]", "0"),
        graphs_with(motifs.padded_window, max_ops=1),
    ),
    "infinity times zero is zero": (
        "simplify",
        ("optimize.arithmetic:AbsorbOperand.rewrite", "if dtypes.is_float(a.dtype):", "if False:"),
        single("mul"),
    ),
    "a cast that wraps in place of saturating": (
        "simplify",
        ("optimize.arithmetic:MergeCasts.rewrite", "(saturates or ", "("),
        graphs_with(ops=["nn.cast"], dtypes=[I16, F32, I8]),
    ),
    "an axis that does not follow the layout": (
        "assign-layouts",
        ("optimize.orders:Flexible.parameters", "= operands.index(value)", "= value"),
        graphs(["nn.transpose", "nn.scan"], dtypes=["f32"]),
    ),
    "a shift that is not scaled": (
        "fold-batch-norm",
        ("optimize.batch_norm:Affine.then", "self.shift * other.scale", "self.shift"),
        graphs_with(motifs.batch_norm, max_ops=1),
    ),
    "every sibling gets the first channels": (
        "merge-siblings",
        ("optimize.siblings:_merge", "start += width", "start += 0"),
        graphs_with(motifs.siblings, max_ops=1),
    ),
    "a forgotten epsilon": (
        "recognize-composites",
        ("optimize.composites:_Spread.normalized", "epsilon=self.epsilon", "epsilon=0.0"),
        graphs_with(motifs.normalization, max_ops=1),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_bug_is_caught_and_blamed(bug, monkeypatch):
    culprit, change, strategy = BUGS[bug]
    monkeypatch.setattr(checks, "SHRINK_STEPS", 0)  # other tests are about the size of the counterexample
    monkeypatch.setattr(checks, "shrink", lambda subject, example: example)
    plant(monkeypatch, *change)
    with pytest.raises(AssertionError, match=f"^(after )?the pass '{culprit}'"):
        check_rewrite("legalize,optimize", strategy, examples=400)


def drop_last_lane(op):
    if isinstance(op, simd.StoreOp) and op.tile[1] > 1:
        op.count = (op.tile[1] if op.count is None else op.count) - 1


def read_one_further(op):
    if isinstance(op, loop.ReadOp):
        op.index = (*op.index[:-1], op.index[-1] + 1)


def shorten_sums(op):
    if isinstance(op, loop.ReductionOp):
        (variable, extent), *others = op.axes
        op.axes = [(variable, extent - 1), *others]


def overlap_buffers(op):
    if isinstance(op, host.AllocOp) and op.offset:
        op.offset = 0


# Below `nn`, the slip is made in the IR that the pass leaves.
LOWERING_BUGS = {
    "a dropped tile remainder": ("vectorize", drop_last_lane),
    "an index off by one": ("fuse-epilogues", read_one_further),
    "a sum that stops early": ("normalize-loops", shorten_sums),
    "live buffers that share memory": ("plan-arena", overlap_buffers),
}


@pytest.mark.parametrize("bug", LOWERING_BUGS)
def test_the_lowering_bug_is_caught_and_blamed(bug, monkeypatch):
    culprit, spoil = LOWERING_BUGS[bug]
    kind = own_passes()[culprit]
    apply = kind.apply

    def buggy(self, context, module):
        apply(self, context, module)
        for op in module.walk():
            spoil(op)

    module = module_of(lambda graph, x: (x @ x) @ ((x + 1) @ x), tensor(F32, 19, 19))
    assert_equivalent("legalize,optimize,loops,schedule", module)
    monkeypatch.setattr(kind, "apply", buggy)
    with pytest.raises(AssertionError, match=f"^(after )?the pass '{culprit}'"):
        assert_equivalent("legalize,optimize,loops,schedule", module)
